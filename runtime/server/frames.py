"""WebSocket frames to and from bytes (RFC 6455, section 5), with no I/O.

A server with no extensions needs little of the protocol, and wsproto's general parser costs
several times as much for each frame. A test holds this one to the same answers.
"""

import struct
from collections.abc import Iterator
from functools import cache

import msgspec

from agentsrt.runtime.errors import LimitError
from agentsrt.runtime.sockets import MESSAGE_TOO_BIG, SENDABLE_CODES, Close, Outgoing, outbox_size

NO_STATUS = 1005
"""Never sent: it stands for a close frame that has no code."""
PROTOCOL_ERROR = 1002
INVALID_TEXT = 1007

_CONTINUATION, _TEXT, _BINARY, _CLOSE, _PING, _PONG = 0, 1, 2, 8, 9, 10
_FINAL, _RESERVED, _OPCODE = 0x80, 0x70, 0x0F
_MASKED, _LENGTH = 0x80, 0x7F
_MAX_SHORT_LENGTH = 125
_LONG_LENGTHS = {126: (2, 126), 127: (8, 2**16)}
"""For each marker, the bytes that the real length takes and the least that it may be."""
_MASK_BYTES = 4
_LONG_PIECE_BYTES = 2048
MAX_SHARED_BATCH_BYTES = 1024 * 1024


class Ping(msgspec.Struct, frozen=True):
    payload: bytes


class Violation(msgspec.Struct, frozen=True):
    """The peer broke the protocol or a limit."""

    close: Close
    error: Exception


Incoming = str | bytes | Ping | Close | Violation


def too_big(limit: int) -> Violation:
    error = LimitError(
        f"A WebSocket message may take {limit} bytes. "
        "Send it in pieces, or raise Settings.max_message_bytes."
    )
    return Violation(Close(MESSAGE_TOO_BIG, f"A message may take {limit} bytes"), error)


def size_of(message: str | bytes) -> int:
    if isinstance(message, str) and not message.isascii():
        return len(message.encode())
    return len(message)


class _Refused(Exception):
    def __init__(self, violation: Violation) -> None:
        self.violation = violation


def _malformed(fault: str, code: int = PROTOCOL_ERROR) -> _Refused:
    error = ValueError(f"The peer sent a malformed WebSocket frame: {fault}")
    return _Refused(Violation(Close(code, "Malformed frame"), error))


class FrameReader:
    __slots__ = ("_first", "_kind", "_limit", "_mask", "_missing", "_unread", "unfinished")

    def __init__(self, max_message_bytes: int) -> None:
        self._limit = max_message_bytes
        self._unread = b""
        # The frame being read: its first byte, its mask, and how much of it is still to come.
        self._first = 0
        self._mask = b""
        self._missing = 0
        # The message being read: text or binary, and what has come of it.
        self._kind: int | None = None
        self.unfinished = bytearray()

    def read(self, data: bytes) -> Iterator[Incoming]:
        """Do not call it again after a `Close` or a `Violation`."""
        data, at = self._unread + data, 0
        try:
            while at < len(data):
                if not self._missing:
                    if (payload_at := self._begin_frame(data, at)) is None:
                        break
                    at = payload_at
                payload = self._unmask(data[at : at + self._missing])
                at += len(payload)
                if (item := self._take(payload)) is not None:
                    yield item
        except _Refused as refused:
            self.unfinished.clear()
            yield refused.violation
        self._unread = data[at:]

    def _begin_frame(self, data: bytes, at: int) -> int | None:
        """Returns where the payload starts, or `None` if more data must come first."""
        if len(data) < at + 2:
            return None
        first, second = data[at], data[at + 1]
        opcode, size = first & _OPCODE, second & _LENGTH
        if first & _RESERVED or not second & _MASKED:
            raise _malformed("it has a reserved bit set, or no mask")
        length_bytes, least = _LONG_LENGTHS.get(size, (0, 0))
        mask_at = at + 2 + length_bytes
        payload_at = mask_at + _MASK_BYTES
        if len(data) < payload_at:
            return None
        if length_bytes and not least <= (size := int.from_bytes(data[at + 2 : mask_at])) < 2**63:
            raise _malformed("its length is not in the shortest form")
        if opcode in (_CLOSE, _PING, _PONG):
            if size > _MAX_SHORT_LENGTH or not first & _FINAL:
                raise _malformed("a control frame is too long, or in pieces")
            if len(data) < payload_at + size:
                return None
        else:
            self._begin_fragment(opcode, size)
        self._first, self._mask, self._missing = first, data[mask_at:payload_at], size
        return payload_at

    def _begin_fragment(self, opcode: int, size: int) -> None:
        if self._kind is None and opcode in (_TEXT, _BINARY):
            self._kind = opcode
        elif self._kind is None or opcode != _CONTINUATION:
            raise _malformed(f"opcode {opcode} is unknown or out of place")
        if len(self.unfinished) + size > self._limit:
            raise _Refused(too_big(self._limit))

    def _unmask(self, piece: bytes) -> bytes:
        size, mask = len(piece), self._mask
        repeats, odd = divmod(size, _MASK_BYTES)
        self._missing -= size
        if self._missing:
            self._mask = mask[odd:] + mask[:odd]  # The next piece starts partway through it.
        # Either way the loop over the bytes runs in C. Numbers start sooner, tables go faster.
        if size < _LONG_PIECE_BYTES:
            key = int.from_bytes(mask * repeats + mask[:odd])
            return (int.from_bytes(piece) ^ key).to_bytes(size)
        plain = bytearray(piece)
        for at, byte in enumerate(mask):
            plain[at::_MASK_BYTES] = plain[at::_MASK_BYTES].translate(_xor_table(byte))
        return bytes(plain)

    def _take(self, payload: bytes) -> Incoming | None:
        opcode = self._first & _OPCODE
        if opcode == _CLOSE:
            return _close_from(payload)
        if opcode in (_PING, _PONG):
            return Ping(payload) if opcode == _PING else None
        if self._missing or not self._first & _FINAL:
            self.unfinished += payload
            return None
        if self.unfinished:
            payload, self.unfinished = b"".join([self.unfinished, payload]), bytearray()
        kind, self._kind = self._kind, None
        return _text_from(payload) if kind == _TEXT else payload


@cache
def _xor_table(key: int) -> bytes:
    return bytes(byte ^ key for byte in range(256))


def _text_from(payload: bytes) -> str:
    try:
        return payload.decode()
    except UnicodeDecodeError:
        raise _malformed("its text is not UTF-8", INVALID_TEXT) from None


def _close_from(payload: bytes) -> Close:
    if not payload:
        return Close(NO_STATUS, "")
    if (code := int.from_bytes(payload[:2])) not in SENDABLE_CODES:
        raise _malformed(f"{code} is not a close code")
    return Close(code, _text_from(payload[2:]))


class Encoded(bytes):
    """A whole frame, in the place of a large message in an outbox."""

    __slots__ = ()


def encode_ahead(message: str | bytes) -> Encoded:
    return Encoded(encode(message))


def encode(item: Outgoing) -> bytes:
    if isinstance(item, str):
        return _frame(_TEXT, item.encode())
    if isinstance(item, bytes):
        return item if isinstance(item, Encoded) else _frame(_BINARY, item)
    if item.code == NO_STATUS:
        return _frame(_CLOSE, b"")
    return _frame(_CLOSE, struct.pack("!H", item.code) + item.reason.encode())


class BatchEncoder:
    """The sockets that follow one stream write the same batch in turn. It is encoded once."""

    def __init__(self) -> None:
        self._latest: tuple[list[Outgoing], bytes] = ([], b"")

    def encode(self, batch: list[Outgoing]) -> bytes:
        """For a batch with no `Encoded` frame, which could equal a binary message."""
        known, data = self._latest
        if batch != known:
            data = b"".join(map(encode, batch))
            if len(data) <= MAX_SHARED_BATCH_BYTES:
                self._latest = (batch, data)
        return data

    def pieces(self, batch: list[Outgoing]) -> Iterator[bytes]:
        """Whole frames, a few at a time, so that a stalled reader costs no copy of its batch."""
        run: list[Outgoing] = []
        size = 0
        for item in batch:
            if run and (isinstance(item, Encoded) or size > MAX_SHARED_BATCH_BYTES):
                yield self.encode(run)
                run, size = [], 0
            if isinstance(item, Encoded):
                yield item
            else:
                run.append(item)
                size += 0 if isinstance(item, Close) else outbox_size(item)
        if run:
            yield self.encode(run)


def ping() -> bytes:
    return _frame(_PING, b"")


def pong(answered: Ping) -> bytes:
    return _frame(_PONG, answered.payload)


def _frame(opcode: int, payload: bytes) -> bytes:
    """A server's frames are not masked, so this is all there is to them."""
    first, size = _FINAL | opcode, len(payload)
    if size <= _MAX_SHORT_LENGTH:
        return struct.pack("!BB", first, size) + payload
    if size < 2**16:
        return struct.pack("!BBH", first, 126, size) + payload
    return struct.pack("!BBQ", first, 127, size) + payload
