"""One WebSocket after another to the same agent, and the messages that wait for one."""

from __future__ import annotations

import logging
import random
import secrets
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import trio

from agentsrt.agents.client.address import Address
from agentsrt.agents.client.dialing import CLOSE_TIMEOUT, cause_of, dial
from agentsrt.agents.client.errors import ClientConnectionError
from agentsrt.agents.client.waiting import background
from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.errors import LimitError, again
from agentsrt.runtime.waiting import Changes

if TYPE_CHECKING:
    from trio_websocket import CloseReason, WebSocketConnection

GREETING_TIMEOUT = 1
"""An agent may be set to send no greeting at all."""
FIRST_DELAY = 0.1
MAX_DELAY = 5
STEADY_AFTER = 2
"""A connection that ends sooner counts as one more failed attempt."""
MAX_OUTBOX_SIZE = 64 * 2**20
MAX_OUTBOX_MESSAGES = 10_000

_ABNORMAL, _POLICY_VIOLATION = 1006, 1008
_WORTH_RETRYING = (408, 425, 429)
_CHECK_PATH = " Check the path: it is /agents/{class-in-kebab-case}/{name}."
_CHECK_CREDENTIALS = " Check the credentials in the headers or the query."
_CURES = {
    400: _CHECK_PATH,
    401: _CHECK_CREDENTIALS,
    403: _CHECK_CREDENTIALS + _CHECK_PATH,  # An upgrade that matches no route gets this too.
    404: _CHECK_PATH,
}


class Listener(Protocol):
    def opened(self) -> None: ...

    def received(self, message: str | bytes) -> None: ...

    def lost(self, error: ClientConnectionError) -> None:
        """The socket has gone. If it is for good, the link's `error` is set."""


@dataclass(slots=True, eq=False)
class Outgoing:
    message: str | bytes
    outlives_socket: bool
    has_left: bool = False


class ClientLink:
    def __init__(self, address: Address, listener: Listener, reconnect_timeout: float) -> None:
        self.address = address
        self.changes = Changes()
        self.error: ClientConnectionError | None = None
        self.is_open = False
        self.is_ready = False
        """Open, and past the agent's greeting."""
        self.has_been_ready = False
        self._listener = listener
        self._reconnect_timeout = reconnect_timeout
        self._connection_id = secrets.token_hex(12)
        self._outbox: deque[Outgoing] = deque()
        self._outbox_size = 0
        self._is_closing = False

    def send(self, message: str | bytes, *, outlives_socket: bool = True) -> Outgoing:
        self.check()
        is_full = self._outbox_size + len(message) > MAX_OUTBOX_SIZE
        if is_full or len(self._outbox) >= MAX_OUTBOX_MESSAGES:
            raise LimitError(f"Too much is waiting to go to {self.address}. Send less at a time.")
        self._outbox.append(outgoing := Outgoing(message, outlives_socket))
        self._outbox_size += len(message)
        self.changes.announce()
        return outgoing

    def withdraw(self, outgoing: Outgoing) -> None:
        if not outgoing.has_left and outgoing in self._outbox:
            self._outbox.remove(outgoing)
            self._outbox_size -= len(outgoing.message)

    def check(self) -> None:
        if self.error is not None:
            raise again(self.error)

    def greeted(self) -> None:
        self.is_ready = self.has_been_ready = True
        self.changes.announce()

    async def close(self) -> None:
        """Send what is waiting, and say goodbye."""
        self._is_closing = True
        self.changes.announce()
        with trio.move_on_after(CLOSE_TIMEOUT):
            await self.changes.until(lambda: not self.is_open)

    async def run(self) -> None:
        error = ClientConnectionError("The client is closed. Use it inside its `async with` block.")
        try:
            error = await self._stay_connected() or error
        finally:
            self.error = error
            self._drop(error)

    async def _stay_connected(self) -> ClientConnectionError | None:
        delay, down_since = FIRST_DELAY, trio.current_time()
        while not self._is_closing:
            started = trio.current_time()
            error = await self._attempt()
            if self._is_closing:
                break
            if _is_final(error) or not self.has_been_ready:
                return error
            now = trio.current_time()
            if self.is_ready and now - started >= STEADY_AFTER:
                delay, down_since = FIRST_DELAY, now
            if now - down_since >= self._reconnect_timeout:
                return ClientConnectionError(f"Gave up reconnecting. {error}")
            self._drop(error)
            log(logging.DEBUG, "client:reconnecting", reason=str(error), delay=delay)
            await trio.sleep(delay * random.uniform(0.5, 1))
            delay = min(delay * 2, MAX_DELAY)
        return None

    def _drop(self, error: ClientConnectionError) -> None:
        self.is_open = self.is_ready = False
        self._outbox = deque(each for each in self._outbox if each.outlives_socket)
        self._outbox_size = sum(len(each.message) for each in self._outbox)
        self._listener.lost(error)
        self.changes.announce()

    async def _attempt(self) -> ClientConnectionError:
        """Carries one socket from start to end, and returns why it ended."""
        import trio_websocket
        from wsproto.utilities import ProtocolError

        address, failure = self.address, None
        try:
            async with dial(address, address.socket_target(self._connection_id)) as socket:
                await self._carry(socket)
        except* trio_websocket.ConnectionRejected as group:
            status = getattr(group.exceptions[0], "status_code", 0)
            text = f"{address} refused the connection with HTTP {status}.{_CURES.get(status, '')}"
            failure = ClientConnectionError(text, status=status)
        except* trio.TooSlowError:
            failure = ClientConnectionError(f"{address} did not answer in time.")
        except* (OSError, ProtocolError, trio.BrokenResourceError) as group:
            cause = cause_of(group)
            failure = ClientConnectionError(
                f"Cannot connect to {address}: {cause}. Is the server running there?"
            )
        return failure or self._closed_by_server(socket.closed)

    def _closed_by_server(self, reason: CloseReason | None) -> ClientConnectionError:
        if reason is None or reason.code == _ABNORMAL:
            return ClientConnectionError(f"The connection to {self.address} was lost.")
        why = f": {reason.reason}" if reason.reason else "."
        text = f"{self.address} closed the connection with code {reason.code:d}{why}"
        return ClientConnectionError(text, close_code=int(reason.code))

    async def _carry(self, socket: WebSocketConnection) -> None:
        from trio_websocket import ConnectionClosed

        self.is_open = True
        self._listener.opened()
        async with background() as nursery:
            nursery.start_soon(self._write, socket)
            try:
                while True:
                    self._listener.received(await socket.get_message())
            except ConnectionClosed:
                if self._is_closing:  # Wait for the server's goodbye: it has then read everything.
                    await self.changes.until(lambda: not self.is_ready)

    async def _write(self, socket: WebSocketConnection) -> None:
        from trio_websocket import ConnectionClosed

        # The greeting holds the state, which would seem to undo a write that had gone before it.
        with trio.move_on_after(GREETING_TIMEOUT):
            await self.changes.until(lambda: self.is_ready)
        self.greeted()
        try:
            while self._outbox or not self._is_closing:
                await self.changes.until(lambda: self._outbox or self._is_closing)
                while self._outbox and not socket.closed:
                    outgoing = self._outbox.popleft()
                    self._outbox_size -= len(outgoing.message)
                    outgoing.has_left = True
                    await socket.send_message(outgoing.message)
                if socket.closed:
                    return
            await socket.aclose()
        except ConnectionClosed:
            pass  # The reader meets it too, after the messages that came before.
        finally:
            if self._is_closing:
                self.is_ready = False
                self.changes.announce()


def _is_final(error: ClientConnectionError) -> bool:
    if error.status is not None:
        return error.status < 500 and error.status not in _WORTH_RETRYING
    code = error.close_code or 0
    return code == _POLICY_VIOLATION or 4000 <= code <= 4999
