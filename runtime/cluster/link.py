"""One authenticated connection between two nodes.

Frames are handled as they arrive, by code that never waits. So no slow client or busy actor can
hold up the others that share the link, and a link that falls silent has lost its peer.
"""

import logging
import struct
from collections.abc import Callable
from typing import Any, Protocol

import msgspec
import trio

from agentsrt.runtime.cluster.frames import Frame, Heartbeat, InExchange
from agentsrt.runtime.cluster.handshake import Greeted
from agentsrt.runtime.diagnostics.logs import log, log_error
from agentsrt.runtime.settings import MIB
from agentsrt.runtime.waiting import Nudge

HEARTBEAT_INTERVAL = 1.0
SILENCE_TIMEOUT = 5.0
CONGESTED_BYTES = 64 * MIB
"""With this much unsent, new calls are refused and sockets wait."""
MAX_UNSENT_BYTES = 1024 * MIB
"""Replies cannot be refused. If they pile up this far, the link is cut."""
FRAMES_PER_TURN = 64
"""After this many, actors get to run, so that a burst does not fill a mailbox."""

_LENGTH = struct.Struct("!I")


def _plain_text(value: object) -> str:
    """msgspec refuses subclasses of `str`, which a single node would send."""
    if not isinstance(value, str):
        raise TypeError(f"A {type(value).__name__} cannot be sent to another node.")
    return str.__str__(value)


_encoder = msgspec.msgpack.Encoder(enc_hook=_plain_text)
_decoder: msgspec.msgpack.Decoder[Frame] = msgspec.msgpack.Decoder(Frame)


def _encode(frame: Frame) -> bytes:
    encoded = _encoder.encode(frame)
    return _LENGTH.pack(len(encoded)) + encoded


_HEARTBEAT = _encode(Heartbeat())


class Exchange(Protocol):
    """One side of one call, request or socket."""

    def receive(self, frame: Any) -> None: ...

    def link_lost(self) -> None: ...


class Link:
    def __init__(self, greeted: Greeted, peer: str) -> None:
        self.peer = peer
        self.peer_level = greeted.level
        self.exchanges: dict[int, Exchange] = {}
        self.is_open = True
        self._wire = greeted.wire
        self._outbox = bytearray()
        self._nudge = Nudge()
        self._room = trio.lowlevel.ParkingLot()
        self.is_finishing = False

    @property
    def is_congested(self) -> bool:
        return self.is_open and len(self._outbox) > CONGESTED_BYTES

    async def wait_for_room(self) -> None:
        while self.is_congested:
            await self._room.park()

    def send(self, frame: Frame) -> None:
        if not self.is_open:
            return
        encoded = _encode(frame)
        if len(self._outbox) + len(encoded) > MAX_UNSENT_BYTES:
            self._wire.cut()
            return
        self._outbox += encoded
        self._nudge.give()

    def finish(self) -> None:
        """Hang up once everything is sent."""
        self.is_finishing = True
        self._nudge.give()

    async def run(self, receive: Callable[[Frame], None]) -> None:
        """Until the link ends. `receive` gets each frame that is not for a known exchange."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write)
                await self._read(receive)
                nursery.cancel_scope.cancel()
        except Exception as error:  # One link must not end the node.
            log_error("link:error", error, peer=self.peer)
        finally:
            self.is_open = False
            self._wire.close()
            self._room.unpark_all()
            lost, self.exchanges = self.exchanges, {}
            for exchange in lost.values():
                exchange.link_lost()

    async def _read(self, receive: Callable[[Frame], None]) -> None:
        buffer = bytearray()
        while data := await self._receive():
            buffer += data
            handled = 0
            while (frame := _take_frame(buffer)) is not None:
                if isinstance(frame, InExchange) and frame.exchange in self.exchanges:
                    self.exchanges[frame.exchange].receive(frame)
                else:
                    receive(frame)
                handled += 1
                if handled % FRAMES_PER_TURN == 0:
                    await trio.lowlevel.checkpoint()

    async def _receive(self) -> bytes:
        with trio.move_on_after(SILENCE_TIMEOUT):
            return await self._wire.receive()
        log(logging.WARNING, "link:silent", peer=self.peer, seconds=SILENCE_TIMEOUT)
        return b""

    async def _write(self) -> None:
        try:
            while self._outbox or not self.is_finishing:
                await self._nudge.wait(HEARTBEAT_INTERVAL)
                batch = bytes(self._outbox) or _HEARTBEAT
                self._outbox.clear()
                await self._wire.send(batch)
                self._room.unpark_all()
        except trio.BrokenResourceError:
            return  # The reader may yet find the peer's last frames.
        self._wire.finish_sending()


def _take_frame(buffer: bytearray) -> Frame | None:
    if len(buffer) < _LENGTH.size:
        return None
    end = _LENGTH.size + _LENGTH.unpack_from(buffer)[0]
    if len(buffer) < end:
        return None
    frame = _decoder.decode(buffer[_LENGTH.size : end])
    del buffer[:end]
    return frame
