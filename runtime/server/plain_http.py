"""Hypercorn, run on one of our connections, and kept from waiting on it for ever."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any, cast

import h11
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from starlette.types import Message, Receive, Scope, Send

from agentsrt.runtime.buffers import Account
from agentsrt.runtime.diagnostics.logs import log_error
from agentsrt.runtime.server.asgi import HandlerAsgi
from agentsrt.runtime.server.asgi_socket import as_http_scope
from agentsrt.runtime.server.clients import Visit
from agentsrt.runtime.server.handler import RequestHandler
from agentsrt.runtime.server.parser import RequestParser
from agentsrt.runtime.server.traffic import Traffic
from agentsrt.runtime.server.upgrade import carry_upgrade, is_upgrade
from agentsrt.runtime.server.wire import KEEP_ALIVE_TIMEOUT, Wire

_BAD_REQUEST = b"HTTP/1.1 400 \r\ncontent-length: 0\r\nconnection: close\r\n"
"""Hypercorn's answer to a bad WebSocket handshake, after which it neither closes nor times out."""
_ALREADY_ANSWERED = ("can't handle event type", "Can't send data when our state is ERROR")
"""From h11, if the app answers while Hypercorn is refusing what the client sent meanwhile."""


class HttpCarrier:
    def __init__(self, handler: RequestHandler, traffic: Traffic) -> None:
        self._handler = handler
        self._traffic = traffic
        self._context = WorkerContext(max_requests=None)
        self._config = config = Config()
        config.accesslog = config.errorlog = None
        config.include_server_header = False
        config.keep_alive_timeout = KEEP_ALIVE_TIMEOUT
        config.websocket_max_message_size = handler.settings.max_message_bytes

    async def close_idle_connections(self) -> None:
        await self._context.terminated.set()

    async def carry(self, wire: Wire, visit: Visit | None) -> None:
        # A request's task may begin after the connection has ended, so accounts close last.
        async with AsyncExitStack() as accounts, trio.open_nursery() as nursery:
            connection = _Connection(self._handler, self._traffic, wire, visit, nursery)
            accounts.callback(connection.close_account)
            app, stream = ASGIWrapper(cast(Any, connection.answer)), cast(Any, connection)
            server = _Http1Server(app, self._config, self._context, {}, stream)
            connection.unfinished_bytes = server.unfinished_bytes
            nursery.start_soon(server.run_until_confused, nursery.cancel_scope)
            try:
                await trio.sleep_forever()
            finally:
                connection.detach()  # Hypercorn shields its writes from cancellation.
        await wire.linger()


class _Http1Server(TCPServer):
    async def run_until_confused(self, connection: trio.CancelScope) -> None:
        """A client can make Hypercorn answer twice, or decode a header that is not ASCII."""
        try:
            await self.run()
        except* (h11.ProtocolError, UnicodeDecodeError):
            connection.cancel()

    def unfinished_bytes(self) -> int:
        """Of a WebSocket message that is not whole yet."""
        stream = cast(Any, self.protocol.protocol).stream
        return 0 if stream is None else int(stream.buffer.length)

    async def _idle_timeout(self) -> None:
        """The first request has come already, so a stop must not close under it."""
        if cast(Any, self.protocol.protocol).keep_alive_requests:
            await super()._idle_timeout()

    async def _read_data(self) -> None:
        protocol = cast(Any, self.protocol.protocol)
        protocol.connection = RequestParser()
        # A switch to HTTP/2 would escape our bounds, and a proxy's rules. No setting forbids it.
        protocol._check_protocol = _ignore_upgrade
        await super()._read_data()


async def _ignore_upgrade(request: h11.Request) -> None:
    pass


class _Connection:
    """Both sides of one `TCPServer`: the stream under it, and the ASGI app above it.

    It cancels `nursery` once the stream is done with and no request is being handled.
    """

    def __init__(
        self,
        handler: RequestHandler,
        traffic: Traffic,
        wire: Wire,
        visit: Visit | None,
        nursery: trio.Nursery,
    ) -> None:
        self.socket = wire.socket
        self._handler = handler
        self._traffic = traffic
        self._wire = wire
        self._visit = visit
        self.unfinished_bytes: Callable[[], int] = lambda: 0
        self._account: Account | None = None
        """While one of the app's own routes has a WebSocket here, which Hypercorn reads."""
        self._nursery = nursery
        self._handlers = 0
        self._finished = False
        self._detached = False

    async def receive_some(self, max_bytes: int) -> bytes:
        if (account := self._account) is not None:
            change = self.unfinished_bytes() - account.held
            account.moved(max(change, 0))
            account.add(change, change)
        data = b"" if self._detached else await self._wire.receive()
        if not data:
            self._finish()
        return data

    async def send_all(self, data: bytes) -> None:
        if self._detached:
            raise trio.ClosedResourceError
        try:
            await self._wire.send(data)
        except trio.BrokenResourceError:
            self._wire.cut()
            self._finish()
            raise
        if data.startswith(_BAD_REQUEST):
            self._nursery.cancel_scope.cancel()

    async def send_eof(self) -> None:
        if not self._detached:
            self._wire.finish_sending()

    async def aclose(self) -> None:
        self.detach()

    def detach(self) -> None:
        """To Hypercorn the connection is closed from now on."""
        if not self._detached:
            self._detached = True
            self._wire.interrupt()
            self._finish()

    async def answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = _Exchange(receive, send, self._nursery)
        self._handlers += 1
        try:
            if scope["type"] == "websocket" and self._is_ours(upgrade := as_http_scope(scope)):
                self.detach()  # A reused connection's socket gets the same pump as any other.
                await carry_upgrade(self._handler, self._traffic, self._wire, upgrade, self._visit)
                self._wire.close()
            else:
                if scope["type"] == "websocket" and self._account is None:
                    self._account = Account(self._traffic.buffers, self._wire.cut)
                app = HandlerAsgi(self._handler, self._traffic, self._visit, self._wire.cut)
                await app(scope, exchange.receive, exchange.send)
        except Exception as error:
            log_error("server:error", error)
            if exchange.is_mid_response and scope["http_version"] != "1.1":
                self._wire.cut()  # Only chunked bodies show by themselves that they are cut short.
        finally:
            exchange.discard_input()
            self._handlers -= 1
            if self._finished:
                self._finish()

    def close_account(self) -> None:
        if self._account is not None:
            self._account.close()

    def _is_ours(self, scope: Scope) -> bool:
        return is_upgrade(scope) and self._handler.is_for_actor(scope)

    def _finish(self) -> None:
        self._finished = True
        if not self._handlers:
            self._nursery.cancel_scope.cancel()


class _Exchange:
    """One request. Hypercorn cannot end it while its queue is full of input that nobody reads."""

    def __init__(self, receive: Receive, send: Send, nursery: trio.Nursery) -> None:
        self._receive = receive
        self._send = send
        self._nursery = nursery
        self._more_input = True
        self._discarding = False
        self.is_mid_response = False

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"].endswith(".disconnect") or message.get("more_body") is False:
            self._more_input = False
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.is_mid_response = True
        elif message["type"] == "http.response.body" and not message.get("more_body"):
            self.is_mid_response = False
            self.discard_input()
        try:
            await self._send(message)
        except h11.LocalProtocolError as error:
            if not str(error).startswith(_ALREADY_ANSWERED):
                raise

    def discard_input(self) -> None:
        if self._more_input and not self._discarding:
            self._discarding = True
            self._nursery.start_soon(self._discard)

    async def _discard(self) -> None:
        while self._more_input:
            await self.receive()
