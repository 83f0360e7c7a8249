"""Carries an actor's WebSocket over an ASGI host, which does the framing and the pings."""

from contextlib import suppress
from functools import partial
from urllib.parse import quote

import trio
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from agentsrt.runtime.buffers import OVERLOADED
from agentsrt.runtime.errors import OverloadedError
from agentsrt.runtime.requests import SOCKET_KEY, make_request
from agentsrt.runtime.server import responses
from agentsrt.runtime.server.clients import Visit
from agentsrt.runtime.server.frames import NO_STATUS, size_of, too_big
from agentsrt.runtime.server.handler import RequestHandler
from agentsrt.runtime.server.pump import CLOSE_TIMEOUT
from agentsrt.runtime.server.traffic import Traffic
from agentsrt.runtime.settings import Settings
from agentsrt.runtime.sockets import TRY_AGAIN_LATER, Close, Outgoing, Socket

_HTTP_SCHEMES = {"ws": "http", "wss": "https"}


def as_http_scope(scope: Scope) -> Scope:
    """A handler sees every request as HTTP, with the keys that ASGI lets a host leave out."""
    request = {"method": "GET", "query_string": b"", "root_path": "", **scope, "type": "http"}
    scheme = scope.get("scheme", "http")
    request["scheme"] = _HTTP_SCHEMES.get(scheme, scheme)
    request["raw_path"] = scope.get("raw_path") or quote(scope["path"]).encode()
    return request


def paced(receive: Receive, visit: Visit | None) -> Receive:
    """While a message waits for its turn, no more are taken from the host."""
    if visit is None:
        return receive
    early: list[Message] = []

    async def receive_in_turn() -> Message:
        if not early:  # A call that was cancelled while it waited has left its message.
            early.append(await receive())
            if early[0]["type"] == "websocket.receive":
                await visit.pace()
        return early.pop()

    return receive_in_turn


async def turn_away(scope: Scope, refusal: Response, receive: Receive, send: Send) -> None:
    if (await receive())["type"] != "websocket.connect":
        return
    if _can_respond(scope):
        await _refuse(refusal, send)
    else:  # The host's bare 403 would not say that a later try may succeed.
        await send({"type": "websocket.accept"})
        await send(_as_event(Close(TRY_AGAIN_LATER, bytes(refusal.body).decode())))


def _can_respond(scope: Scope) -> bool:
    return "websocket.http.response" in (scope.get("extensions") or {})


async def carry_socket(
    handler: RequestHandler, traffic: Traffic, scope: Scope, receive: Receive, send: Send
) -> None:
    if (await receive())["type"] != "websocket.connect":
        return
    socket = Socket(handler.settings.max_outbox_bytes, traffic.buffers)
    try:
        await _answer(handler, scope, socket, send)
        if socket.accepted:
            with socket.lifetime:
                await _Relay(socket, receive, send, handler.settings).run()
    finally:
        socket.ended()
        socket.release()


async def _answer(handler: RequestHandler, scope: Scope, socket: Socket, send: Send) -> None:
    response = await handler.fetch(make_request({**scope, SOCKET_KEY: socket}))
    try:
        if socket.accepted:
            subprotocol = responses.chosen_subprotocol(scope, response)
            headers = responses.handshake_headers(response)
            await send({"type": "websocket.accept", "subprotocol": subprotocol, "headers": headers})
        elif _can_respond(scope):
            await _refuse(response, send)
        else:
            await send({"type": "websocket.close"})  # The host answers 403.
    finally:
        await responses.close_body(response)


async def _refuse(response: Response, send: Send) -> None:
    async def write(chunk: bytes) -> None:
        await send({"type": "websocket.http.response.body", "body": chunk, "more_body": True})

    status, headers = response.status_code, response.raw_headers
    await send({"type": "websocket.http.response.start", "status": status, "headers": headers})
    await responses.write_body(response, write)
    await send({"type": "websocket.http.response.body", "body": b""})


class _Relay:
    def __init__(self, socket: Socket, receive: Receive, send: Send, settings: Settings) -> None:
        self._socket = socket
        self._receive = receive
        self._send = send
        self._settings = settings
        self._close: Close | None = None
        self._error: Exception | None = None
        self._is_sending = False

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            self._socket.on_drop = partial(self._drop, nursery.cancel_scope)
            nursery.start_soon(self._write, nursery.cancel_scope)
            await self._read()
            nursery.cancel_scope.cancel()
        if self._close is not None:
            self._socket.ended(self._close.code, self._close.reason, self._error)

    async def _read(self) -> None:
        limit = self._settings.max_message_bytes
        while (event := await self._receive())["type"] == "websocket.receive":
            message = event["bytes"] if event.get("text") is None else event["text"]
            if size_of(message) <= limit:
                self._socket.received(message)
            elif not self._socket.closing:
                violation = too_big(limit)
                self._error = violation.error
                self._socket.close(violation.close.code, violation.close.reason)
            await trio.lowlevel.checkpoint()  # A host with messages at hand may not yield.
        if self._close is None:
            self._close = Close(int(event.get("code", NO_STATUS)), event.get("reason") or "")

    async def _write(self, relay: trio.CancelScope) -> None:
        with suppress(OSError, RuntimeError):  # How hosts say that the peer has left.
            while self._close is None:
                if not await self._send_batch(await self._socket.outgoing()):
                    relay.cancel()  # Returning is all that ASGI offers to drop a connection.
                    return
                self._socket.written()
        relay.deadline = trio.current_time() + CLOSE_TIMEOUT

    async def _send_batch(self, batch: list[Outgoing]) -> bool:
        account = self._socket.account if self._socket.taken_bytes else None
        size = 0
        self._is_sending = True
        for item in batch:
            if isinstance(item, Close):
                self._close = item  # Hosts differ in the code that they report back.
            elif account is not None:
                # The host makes a copy, and may keep it until it takes the next message.
                account.moved(size)
                account.add(len(item), len(item))
                if account.was_dropped:
                    return False
            with trio.move_on_after(self._settings.slow_reader_timeout) as patience:
                await self._send(_as_event(item))
            if patience.cancelled_caught:
                return False
            if account is not None and not isinstance(item, Close):
                account.add(-size, -size)
                size = len(item)
        if account is not None:
            account.add(-size, -size)
        self._is_sending = False
        return True

    def _drop(self, relay: trio.CancelScope) -> None:
        self._error = OverloadedError(OVERLOADED)
        if self._is_sending:  # Otherwise the close is next, and the peer may yet get it.
            self._close = Close(TRY_AGAIN_LATER, OVERLOADED)
            relay.cancel()


def _as_event(item: Outgoing) -> Message:
    if isinstance(item, Close):
        return {"type": "websocket.close", "code": item.code, "reason": item.reason}
    return {"type": "websocket.send", "text" if isinstance(item, str) else "bytes": item}
