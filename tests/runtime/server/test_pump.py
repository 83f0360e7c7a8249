import pytest
import trio
from hypothesis import given, settings, strategies as st
from trio_websocket import ConnectionRejected, open_websocket_url

from agentsrt.runtime.errors import LimitError
from agentsrt.runtime.server.frames import FrameReader
from agentsrt.runtime.server.pump import Pump
from agentsrt.runtime.server.wire import Wire
from agentsrt.runtime.settings import Settings
from agentsrt.runtime.sockets import Socket
from support.loopback import BINARY, CLOSE, PING, PONG, TEXT, UPGRADE, frame, serving


async def test_text_and_bytes_of_every_length_class_come_back_unchanged():
    async with serving() as server, open_websocket_url(server.ws_url + "/actor") as client:
        for message in ["", b"", "é☃", *(b"x" * n for n in (125, 126, 65_535, 65_536, 500_000))]:
            await client.send_message(message)
            assert await client.get_message() == message


async def test_the_actor_sees_the_target_as_it_was_sent():
    async with serving() as server, open_websocket_url(server.ws_url + "/actor/a%2Fb?q=a%20b"):
        assert server.journal.entries["target"] == (b"/actor/a%2Fb", b"q=a%20b")


async def test_a_refused_upgrade_gets_the_actors_response():
    async with serving() as server:
        with pytest.raises(ConnectionRejected) as refusal:
            async with open_websocket_url(server.ws_url + "/actor/refuse"):
                pass
        assert (refusal.value.status_code, refusal.value.body) == (403, b"not you")


async def test_only_what_the_response_names_is_negotiated():
    offers = b"Sec-WebSocket-Protocol: a, b\r\nSec-WebSocket-Extensions: permessage-deflate\r\n"
    async with serving() as server:
        plain = await (await server.connect(UPGRADE % (b"/actor", offers))).head()
        target = b"/actor?sec-websocket-protocol=b&set-cookie=c"
        named = await (await server.connect(UPGRADE % (target, offers))).head()
    assert b"s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in plain
    assert b"sec-websocket-protocol" not in plain and b"deflate" not in plain
    assert b"sec-websocket-protocol: b\r\n" in named and b"set-cookie: c\r\n" in named


async def test_a_frame_sent_along_with_the_handshake_is_not_lost():
    async with serving() as server:
        client = await server.connect(UPGRADE % (b"/actor", b"") + frame(TEXT, b"early"))
        await client.head()
        assert await client.frame() == (TEXT, b"early")


async def test_a_ping_between_fragments_is_answered_and_the_message_is_whole():
    async with serving() as server:
        client = await server.open_socket()
        await client.send(frame(TEXT, b"\xc3", final=False) + frame(PING, b"p"))
        assert await client.frame() == (PONG, b"p")
        await client.send(frame(0, b"\xa9"))
        assert await client.frame() == (TEXT, "é".encode())


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text("aé☃😀") | st.binary()), st.integers(1, 9), st.integers(1, 9))
def test_messages_do_not_depend_on_how_they_were_cut(messages, fragment, packet):
    stream = b""
    for message in messages:
        opcode, data = (TEXT, message.encode()) if isinstance(message, str) else (BINARY, message)
        for at in range(0, len(data) + 1, fragment):
            stream += frame(0 if at else opcode, data[at:][:fragment], at + fragment > len(data))
    reader = FrameReader(10**6)
    packets = [stream[at : at + packet] for at in range(0, len(stream), packet)]
    assert [item for each in packets for item in reader.read(each)] == messages


@pytest.mark.parametrize(
    "data",
    [
        frame(TEXT, "é".encode() * 501),
        frame(BINARY, b"x" * 600, final=False) + frame(0, b"x" * 401),
        frame(BINARY, b"x" * 2000, size=2**40),
    ],
    ids=["counted in bytes", "in fragments", "never finished"],
)
async def test_a_message_over_the_limit_closes_with_1009(data):
    async with serving(max_message_bytes=1000) as server:
        client = await server.open_socket()
        await client.send(frame(BINARY, b"x" * 1000))
        assert await client.frame() == (BINARY, b"x" * 1000)
        await client.send(data)
        assert await client.close_code() == 1009
        assert (await server.journal.wait_for("close"))[::2] == (1009, False)
        assert isinstance(server.journal.entries["error"], LimitError)


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"\x81\x02hi", 1002),
        (frame(3), 1002),
        (frame(0, b"orphan"), 1002),
        (frame(CLOSE, b"\x00\x01"), 1002),
        (frame(TEXT, b"\xff"), 1007),
    ],
)
async def test_a_malformed_frame_closes_its_socket_and_no_other(data, code):
    async with serving() as server:
        client, other = await server.open_socket(), await server.open_socket()
        await client.send(data)
        assert await client.close_code() == code
        assert "malformed" in str(await server.journal.wait_for("error"))
        await other.send(frame(TEXT, b"still here"))
        assert await other.frame() == (TEXT, b"still here")


@pytest.mark.parametrize(
    ("payload", "seen"), [(b"\x0f\xa7done", (4007, "done", True)), (b"", (1005, "", True))]
)
async def test_the_peers_close_is_reported_exactly_and_echoed(payload, seen):
    async with serving() as server:
        client = await server.open_socket()
        await client.send(frame(CLOSE, payload))
        assert await client.frame() == (CLOSE, payload)
        assert await client.rest() == b""
        assert await server.journal.wait_for("close") == seen


async def test_a_vanished_peer_is_reported_as_1006():
    async with serving() as server:
        await (await server.open_socket()).stream.aclose()
        assert await server.journal.wait_for("close") == (1006, "", False)


@pytest.mark.parametrize("steps", range(12))
async def test_an_answer_to_a_peer_that_is_just_vanishing_raises_nothing(steps):
    async def carry():
        await Pump(Wire(trio.SocketStream(ours), 1), accepted, Settings()).run()
        accepted.ended()

    for _ in range(20):  # Trio shuffles the tasks of each step.
        accepted = Socket(1000)
        ours, theirs = trio.socket.socketpair()
        with theirs:
            await theirs.send(frame(TEXT, b"question"))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(carry)
            for _ in range(steps):
                await trio.lowlevel.checkpoint()
            if accepted.queue("answer", 6):
                accepted.flush()


async def test_a_peer_that_never_answers_a_close_is_dropped(monkeypatch):
    monkeypatch.setattr("agentsrt.runtime.server.pump.CLOSE_TIMEOUT", 0.05)
    async with serving() as server:
        client = await server.open_socket()
        await client.send(frame(TEXT, b"leave"))
        assert await client.frame() == (CLOSE, b"\x0f\xa1bye")
        assert await client.rest() == b""


async def test_a_silent_peer_is_kept_only_while_it_answers_pings():
    async with serving(ping_interval=0.25) as server:
        client = await server.open_socket()
        for _ in range(2):
            assert await client.frame() == (PING, b"")
            await client.send(frame(PONG))
        assert await client.rest() == b"\x89\x00"
        assert await server.journal.wait_for("close") == (1006, "", False)


async def test_a_peer_that_stops_reading_is_dropped():
    async with serving(slow_reader_timeout=0.2) as server:
        client = await server.open_socket()
        await client.send(frame(TEXT, b"flood"))
        assert await server.journal.wait_for("close") == (1006, "", False)


async def test_pongs_do_not_pile_up_behind_a_write_or_land_inside_it():
    async with serving() as server:
        client = await server.open_socket()
        await client.send(frame(TEXT, b"flood"))
        await client.take(10)
        await client.send(frame(PING, b"old") * 5000 + frame(PING, b"last"))
        await client.send(frame(TEXT, b"note"))
        await server.journal.wait_for("note")
        assert await client.take(16_000_000) == b"x" * 16_000_000
        earlier = 0
        while await client.frame() != (PONG, b"last"):
            earlier += 1
        assert earlier < 200


async def test_a_burst_larger_than_the_mailbox_is_delivered_in_order():
    messages = [b"%d" % n for n in range(3000)]
    async with serving(max_pending_events=300) as server:
        client = await server.open_socket()
        await client.send(b"".join(frame(TEXT, each) for each in messages))
        assert [(await client.frame())[1] for _ in messages] == messages


async def test_a_socket_on_a_reused_connection_is_carried_as_well_as_any():
    async with serving() as server:
        client = await server.connect(b"GET /actor HTTP/1.1\r\nHost: test\r\n\r\n")
        assert (await client.head()).startswith(b"HTTP/1.1 200")
        await client.send(UPGRADE % (b"/actor", b""))
        assert (await client.head()).startswith(b"HTTP/1.1 101")
        await client.send(frame(TEXT, b"hi"))
        assert await client.frame() == (TEXT, b"hi")
        await client.send(frame(CLOSE, b"\x0f\xa7"))
        assert await server.journal.wait_for("close") == (4007, "", True)
        server.stop.set()
        await client.stream.aclose()
        await server.returned.wait()


async def test_the_apps_own_sockets_are_served():
    async with serving() as server, open_websocket_url(server.ws_url + "/own") as client:
        await client.send_message("hi")
        assert await client.get_message() == "own hi"


async def test_a_response_header_cannot_add_lines_to_the_handshake():
    async with serving() as server:
        client = await server.connect(UPGRADE % (b"/actor?note=a%0D%0Aadded:%20b", b""))
        assert b"added" not in await client.rest()
