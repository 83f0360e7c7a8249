"""One TCP connection, on which no write waits for ever.

It drives the bare socket, so that the usual write, which fits the kernel's buffer, costs one
system call and no trip through the scheduler.
"""

import socket
import struct
from contextlib import nullcontext, suppress

import trio

from agentsrt.runtime.buffers import Account

READ_BYTES = 64 * 1024
KEEP_ALIVE_TIMEOUT = 75.0
"""Longer than clients and proxies keep an idle connection, so that we do not close under them."""
LINGER_TIMEOUT = 2.0
"""How long a peer may go on sending after our last word."""
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Wire:
    __slots__ = ("_turn", "_unread", "_unsent", "_write_timeout", "account", "alive_at", "socket")

    def __init__(self, stream: trio.SocketStream, write_timeout: float) -> None:
        self.socket = socket.socket(fileno=stream.socket.detach())
        self.socket.setblocking(False)
        self.alive_at = trio.current_time()
        """When the peer last sent something, or made room for a write that was waiting."""
        self.account: Account | None = None
        """Where data counts while it waits for the peer."""
        self._write_timeout = write_timeout
        self._turn = trio.StrictFIFOLock()
        self._unread = b""
        self._unsent = b""

    def put_back(self, data: bytes) -> None:
        self._unread = data + self._unread

    def skip(self, size: int) -> None:
        """Drop the start of what was put back."""
        self._unread = self._unread[size:]

    async def receive(self) -> bytes:
        """Empty once the peer is gone, however it went."""
        if self._unread:
            data, self._unread = self._unread, b""
            return data
        while self.socket.fileno() >= 0:
            try:
                await trio.lowlevel.wait_readable(self.socket)
                data = self.socket.recv(READ_BYTES)
            except BlockingIOError:
                continue
            except (OSError, trio.ClosedResourceError):
                break
            self.alive_at = trio.current_time()
            return data
        return b""

    @property
    def is_writing(self) -> bool:
        return bool(self._unsent) or self._turn.locked()

    def start_sending(self, data: bytes) -> bool:
        """Not while `is_writing`. If it returns false, the rest goes out with the next `send`."""
        try:
            self._unsent = data[self._send_some(data) :]
        except trio.BrokenResourceError:
            self._unsent = data
        return not self._unsent

    async def send(self, data: bytes) -> None:
        """Writes of several tasks leave whole and in order. Raises `trio.BrokenResourceError`."""
        sent = 0 if self.is_writing else self._send_some(data)
        if sent == len(data) and not self._unsent:
            return
        earlier, self._unsent = self._unsent, b""
        try:
            with nullcontext(data) if self.account is None else self.account.sending(data) as data:
                async with self._turn:
                    await self._send_slowly(memoryview(earlier))
                    await self._send_slowly(memoryview(data)[sent:])
        except BaseException:
            self.cut()  # Nothing may follow half a write.
            raise

    def finish_sending(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    async def linger(self) -> None:
        """Say that we are done, and hear the peer out.

        Closing with input unread sends a reset, which can destroy our last words on their way.
        """
        self.finish_sending()
        with trio.move_on_after(LINGER_TIMEOUT):
            while await self.receive():
                pass

    def interrupt(self) -> None:
        """Make a waiting `receive` give up. A write under way can only be ended by a cut."""
        if self._turn.locked():
            self.cut()
        else:
            self._wake_waiters()

    def cut(self) -> None:
        """Close with a reset, so that what the peer got does not look complete."""
        with suppress(OSError):
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self.close()

    def close(self) -> None:
        self._wake_waiters()
        self.socket.close()

    def _wake_waiters(self) -> None:
        if self.socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self.socket)

    async def _send_slowly(self, rest: memoryview) -> None:
        while rest:
            if self.socket.fileno() < 0 or (self.account is not None and self.account.was_dropped):
                raise trio.BrokenResourceError("The connection is closed.")
            try:
                with trio.move_on_after(self._write_timeout) as patience:
                    await trio.lowlevel.wait_writable(self.socket)
            except trio.ClosedResourceError:
                raise trio.BrokenResourceError("The connection is closed.") from None
            # Try even after a timeout: the kernel reports room only once there is plenty.
            if sent := self._send_some(rest):
                rest = rest[sent:]
                self.alive_at = trio.current_time()
                if self.account is not None:
                    self.account.moved(sent)
            elif patience.cancelled_caught:
                raise trio.BrokenResourceError("The peer has stopped reading.")

    def _send_some(self, data: bytes | memoryview) -> int:
        try:
            return self.socket.send(data)
        except BlockingIOError:
            return 0
        except OSError as error:
            raise trio.BrokenResourceError("The peer is gone.") from error
