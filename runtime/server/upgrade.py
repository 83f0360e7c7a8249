"""The opening handshake of a WebSocket to an actor, on a connection that we own."""

import base64
import hashlib
from contextlib import suppress
from http import HTTPStatus

import h11
import trio
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Scope

from agentsrt.runtime.requests import SOCKET_KEY, make_request
from agentsrt.runtime.server import responses
from agentsrt.runtime.server.clients import Visit
from agentsrt.runtime.server.frames import encode_ahead
from agentsrt.runtime.server.handler import RequestHandler
from agentsrt.runtime.server.pump import Pump
from agentsrt.runtime.server.traffic import Traffic
from agentsrt.runtime.server.wire import Wire
from agentsrt.runtime.sockets import Socket

_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_KEY_SUFFIX = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
"""Fixed by RFC 6455, section 1.3."""


def is_upgrade(scope: Scope) -> bool:
    """Whether it is a well-formed request for a WebSocket over HTTP/1.1."""
    headers = Headers(raw=list(scope["headers"]))
    options = ",".join(headers.getlist("connection")).lower().split(",")
    return (
        (scope["method"], scope["http_version"]) == ("GET", "1.1")
        and "upgrade" in map(str.strip, options)
        and headers.get("upgrade", "").lower() == "websocket"
        and headers.get("sec-websocket-version") == "13"
        and "sec-websocket-key" in headers
    )


async def carry_upgrade(
    handler: RequestHandler, traffic: Traffic, wire: Wire, scope: Scope, connection: Visit | None
) -> None:
    visit = traffic.visit(scope, connection)
    socket = Socket(handler.settings.max_outbox_bytes, traffic.buffers, encode_ahead)
    wire.account = socket.account
    try:
        with suppress(trio.BrokenResourceError):
            if visit is not None and (refusal := visit.refusal(scope)) is not None:
                await refuse(wire, refusal)
                return
            await _answer(handler, wire, scope, socket)
            scope.clear()  # Or every open socket would keep its headers and cookies in memory.
            if socket.accepted:
                with socket.lifetime:
                    await Pump(wire, socket, handler.settings, visit).run()
                if socket.lifetime.cancelled_caught:
                    wire.cut()
    finally:
        socket.ended()
        socket.release()
        if visit is not None:
            visit.leave()


async def _answer(handler: RequestHandler, wire: Wire, scope: Scope, socket: Socket) -> None:
    response = await handler.fetch(make_request({**scope, SOCKET_KEY: socket}))
    try:
        if socket.accepted:
            await wire.send(_acceptance(scope, response))
        else:
            socket.on_drop = wire.cut
            await refuse(wire, response)
    finally:
        await responses.close_body(response)


def _acceptance(scope: Scope, response: Response) -> bytes:
    key = dict(scope["headers"])[b"sec-websocket-key"]
    proof = base64.b64encode(hashlib.sha1(key + _KEY_SUFFIX, usedforsecurity=False).digest())
    headers = [
        (b"upgrade", b"websocket"),
        (b"connection", b"Upgrade"),
        (b"sec-websocket-accept", proof),
    ]
    chosen = responses.handshake_headers(response)
    if (subprotocol := responses.chosen_subprotocol(scope, response)) is not None:
        chosen.append((b"sec-websocket-protocol", subprotocol.encode("latin-1")))
    if chosen:  # h11 refuses a header that could pass for two.
        headers += h11.InformationalResponse(status_code=101, headers=chosen).headers.raw_items()
    lines = b"".join(b"%s: %s\r\n" % header for header in headers)
    return b"HTTP/1.1 101 Switching Protocols\r\n%s\r\n" % lines


async def refuse(wire: Wire, response: Response) -> None:
    """Sends the response as the connection's last."""
    writer = _response_writer()

    async def write(chunk: bytes) -> None:
        if chunk:
            await wire.send(writer.send(h11.Data(chunk)))

    status, headers = response.status_code, [*response.raw_headers, (b"connection", b"close")]
    head = h11.Response(status_code=status, headers=headers, reason=_PHRASES.get(status, ""))
    await wire.send(writer.send(head))
    await responses.write_body(response, write)
    await wire.send(writer.send(h11.EndOfMessage()))
    await wire.linger()


def _response_writer() -> h11.Connection:
    """h11 checks headers and frames bodies, but only once it has seen a request of this kind."""
    writer = h11.Connection(h11.SERVER)
    writer.receive_data(b"GET / HTTP/1.1\r\nhost: -\r\nupgrade: websocket\r\n\r\n")
    writer.next_event()
    return writer
