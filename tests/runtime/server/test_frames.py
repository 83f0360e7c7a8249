"""Our frame parser, held to wsproto's answers."""

import random

import pytest
from hypothesis import given, settings, strategies as st
from wsproto.frame_protocol import FrameProtocol, Opcode, ParseFailed

from agentsrt.runtime.server.frames import BatchEncoder, FrameReader, Ping, Violation, encode
from agentsrt.runtime.sockets import Close

CLOSE_CODES = [0, 999, 1000, 1003, 1004, 1005, 1006, 1011, 1015, 2999, 3000, 4999, 5000]


@st.composite
def frames(draw):
    """Mostly well formed, with each rule broken now and then."""
    opcode = draw(st.sampled_from([0, 0, 1, 1, 1, 2, 2, 8, 9, 10, 3, 11]))
    first = opcode | draw(st.sampled_from([0x80] * 8 + [0] * 4 + [0xC0]))
    payload = draw(st.text("aé😀", max_size=9).map(str.encode) | st.binary(max_size=3))
    payload *= draw(st.sampled_from([1, 1, 1, 40]))
    if opcode == 8 and draw(st.booleans()):
        payload = draw(st.sampled_from(CLOSE_CODES)).to_bytes(2) + payload
    if len(payload) < 126 and draw(st.integers(0, 19)) < 19:
        length = bytes([0x80 | len(payload)])
    else:
        length = b"\xfe" + len(payload).to_bytes(2)
    mask = draw(st.binary(min_size=4, max_size=4))
    masked = bytes(byte ^ mask[at % 4] for at, byte in enumerate(payload))
    return bytes([first]) + length + mask + masked


def read_by_wsproto(stream):
    protocol, pieces = FrameProtocol(client=False, extensions=[]), []
    protocol.receive_bytes(stream)
    try:
        for opcode, payload, _, finished in protocol.received_frames():
            if opcode is Opcode.CLOSE:
                yield Close(*payload)
                return
            if opcode is Opcode.PING:
                yield Ping(payload)
            elif opcode is not Opcode.PONG:
                pieces.append(payload)
                if finished:
                    yield payload[:0].join(pieces)
                    pieces.clear()
    except ParseFailed:
        yield "refused"


def read_by_us(stream, packet):
    reader = FrameReader(10**6)
    for at in range(0, len(stream), packet):
        for item in reader.read(stream[at : at + packet]):
            yield "refused" if isinstance(item, Violation) else item
            if isinstance(item, Close | Violation):
                return


def is_cut_text(frame):
    return frame[0] in (0, 1)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(frames(), max_size=6), st.sampled_from([1, 3, 7, 10_000]))
def test_a_stream_reads_as_wsproto_reads_it(sent, packet):
    stream = b"".join(sent)
    ours, theirs = list(read_by_us(stream, packet)), list(read_by_wsproto(stream))
    if theirs[-1:] == ["refused"] and any(map(is_cut_text, sent)):
        # It refuses bad UTF-8 in the first fragment that shows it, and we at the message's end.
        assert ours[: len(theirs) - 1] == theirs[:-1]
        assert all(
            isinstance(each, Ping | Close) or each == "refused" for each in ours[len(theirs) - 1 :]
        )
    else:
        assert ours == theirs


@pytest.mark.parametrize("packet", [1001, 2049, 4099, 65_536, 10**6])
def test_a_long_message_is_unmasked_wherever_its_packets_end(packet):
    message = random.Random(0).randbytes(70_001)
    stream = bytes(FrameProtocol(client=True, extensions=[]).send_data(message))
    assert list(read_by_us(stream, packet)) == [message]


def test_a_batch_shares_bytes_only_with_an_equal_one():
    batches = BatchEncoder()
    assert batches.encode(["a", "b"]) is batches.encode(["a", "b"])
    for batch in (["a", "b"], ["a", b"b"], ["a"], ["a", Close(1000, "")], []):
        assert batches.encode(batch) == b"".join(map(encode, batch))
