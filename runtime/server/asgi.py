"""A `RequestHandler` as an ASGI app, for hosts that run trio or asyncio in the runtime's thread."""

from contextlib import suppress
from functools import partial

import trio
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from agentsrt.runtime.aio.crossing import await_trio, in_trio_code
from agentsrt.runtime.requests import make_request
from agentsrt.runtime.server.asgi_socket import as_http_scope, carry_socket
from agentsrt.runtime.server.handler import RequestHandler
from agentsrt.runtime.server.responses import close_body, write_body
from agentsrt.runtime.settings import Settings

_MAX_LENGTH_DIGITS = 20


class HandlerAsgi:
    def __init__(self, handler: RequestHandler) -> None:
        self._handler = handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._handler
        if scope["type"] == "lifespan":
            await _answer_lifespan(receive, send)
        elif not in_trio_code():
            from agentsrt.runtime.aio.app_task import call

            await await_trio(self(scope, partial(call, receive), partial(call, send)))
        elif not handler.is_for_actor(request_scope := as_http_scope(scope)):
            await handler.own_routes(scope, receive, send)
        elif scope["type"] == "websocket":
            await carry_socket(handler, request_scope, receive, send)
        else:
            with suppress(ClientDisconnect):
                await self._answer(request_scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = await _read_body(scope, receive, self._handler.settings)
        if isinstance(body, Response):
            await _send_whole(body, send)
            return
        response = await self._handler.fetch(make_request(scope, body))
        try:
            if isinstance(response, StreamingResponse):
                await _send_streamed(response, scope, receive, send)
            elif hasattr(response, "body"):
                await _send_whole(response, send)
            else:  # Such as a FileResponse, which alone knows how to send itself.
                await response(scope, receive, send)
        finally:
            await close_body(response)


async def _answer_lifespan(receive: Receive, send: Send) -> None:
    await receive()
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await send({"type": "lifespan.shutdown.complete"})


async def _read_body(scope: Scope, receive: Receive, settings: Settings) -> bytes | Response:
    """The body, or the response that refuses it."""
    limit = settings.max_message_bytes
    too_large = _declared_length(scope) > limit
    body = bytearray()
    while not too_large:
        with trio.move_on_after(settings.slow_reader_timeout) as patience:
            message = await receive()
        if patience.cancelled_caught:
            return _refusal(408, "The request's body stopped arriving.", scope)
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        too_large = len(body) > limit
        if not too_large and not message.get("more_body"):
            return bytes(body)
    return _refusal(413, f"A request's body may take {limit} bytes. Send it in pieces.", scope)


def _declared_length(scope: Scope) -> int:
    length = Headers(raw=list(scope["headers"])).get("content-length", "")
    return int(length[:_MAX_LENGTH_DIGITS]) if length.isdecimal() else 0


def _refusal(status: int, text: str, scope: Scope) -> Response:
    is_http_1 = scope.get("http_version", "1.1").startswith("1")
    return PlainTextResponse(text, status, {"connection": "close"} if is_http_1 else None)


async def _send_head(response: Response, send: Send) -> None:
    status, headers = response.status_code, response.raw_headers
    await send({"type": "http.response.start", "status": status, "headers": headers})


async def _send_whole(response: Response, send: Send) -> None:
    await _send_head(response, send)
    await send({"type": "http.response.body", "body": bytes(response.body)})


async def _send_streamed(response: Response, scope: Scope, receive: Receive, send: Send) -> None:
    """If the body raises, so does this, with the response unfinished: the host then cuts it."""

    async def write(chunk: bytes) -> None:
        await send({"type": "http.response.body", "body": chunk, "more_body": True})

    async def cancel_when_client_leaves() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        nursery.cancel_scope.cancel()

    await _send_head(response, send)
    failure: Exception | None = None
    is_complete = False
    async with trio.open_nursery() as nursery:
        nursery.start_soon(cancel_when_client_leaves)
        try:
            if scope["method"] != "HEAD":
                await write_body(response, write)
            is_complete = True
        except Exception as error:
            failure = error  # Raised below, or the nursery would wrap it in a group.
        nursery.cancel_scope.cancel()
    if failure is not None:
        raise failure
    if is_complete:
        await send({"type": "http.response.body", "body": b""})
