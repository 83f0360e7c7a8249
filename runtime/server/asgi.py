"""A `RequestHandler` as an ASGI app, for hosts that run trio or asyncio in the runtime's thread."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from agentsrt.runtime.aio.crossing import await_trio, in_trio_code
from agentsrt.runtime.requests import make_request
from agentsrt.runtime.server.asgi_socket import as_http_scope, carry_socket, paced, turn_away
from agentsrt.runtime.server.clients import Visit
from agentsrt.runtime.server.handler import RequestHandler
from agentsrt.runtime.server.metered import MeteredResponse, closing, head_of, overloaded, read_body
from agentsrt.runtime.server.responses import close_body, write_body
from agentsrt.runtime.server.traffic import Traffic, is_probe


class HandlerAsgi:
    """Our own server also gives the visit of the TCP connection, and a way to cut that."""

    def __init__(
        self,
        handler: RequestHandler,
        traffic: Traffic | None = None,
        connection: Visit | None = None,
        cut: Callable[[], None] | None = None,
    ) -> None:
        self._handler = handler
        self._traffic = traffic or Traffic(handler.settings)
        self._connection = connection
        self._cut = cut

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await _answer_lifespan(receive, send)
        elif not in_trio_code():
            from agentsrt.runtime.aio.app_task import call

            await await_trio(self(scope, partial(call, receive), partial(call, send)))
        else:
            await self._admit(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler, request = self._handler, as_http_scope(scope)
        is_for_actor, is_socket = handler.is_for_actor(request), scope["type"] == "websocket"
        if not is_for_actor and is_probe(scope):
            await handler.own_routes(scope, receive, send)
            return
        visit = self._traffic.visit(request, self._connection)
        try:
            if visit is not None and (refusal := visit.refusal(request)) is not None:
                if is_socket:
                    await turn_away(request, refusal, receive, send)
                else:
                    refusal = refusal if visit.has_place else closing(refusal, scope)
                    await refusal(scope, receive, send)
            elif is_socket and is_for_actor:
                await carry_socket(handler, self._traffic, request, paced(receive, visit), send)
            elif is_socket:
                await handler.own_routes(scope, paced(receive, visit), send)
            else:
                answer = MeteredResponse(send, self._traffic.buffers, self._cut)
                with answer.account, answer.scope:
                    if is_for_actor:
                        with suppress(ClientDisconnect):
                            await self._answer(request, receive, answer)
                    else:
                        await handler.own_routes(scope, receive, answer.send)
                if answer.owes_refusal:
                    await closing(overloaded(), scope)(scope, receive, send)
        finally:
            if visit is not None and visit is not self._connection:
                visit.leave()

    async def _answer(self, scope: Scope, receive: Receive, answer: MeteredResponse) -> None:
        response = await self._fetch(scope, receive)
        if not isinstance(response, StreamingResponse) and hasattr(response, "body"):
            sending = answer.send_whole(response)
            del response  # Its body may be swapped for an equal one that is shared.
            await sending
            return
        try:
            if isinstance(response, StreamingResponse):
                await _send_streamed(response, scope, receive, answer.send)
            else:  # Such as a FileResponse, which alone knows how to send itself.
                await response(scope, receive, answer.send)
        finally:
            await close_body(response)

    async def _fetch(self, scope: Scope, receive: Receive) -> Response:
        body = await read_body(scope, receive, self._handler.settings, self._traffic.buffers)
        if isinstance(body, Response):
            return body
        return await self._handler.fetch(make_request(scope, body))


async def _answer_lifespan(receive: Receive, send: Send) -> None:
    await receive()
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await send({"type": "lifespan.shutdown.complete"})


async def _send_streamed(response: Response, scope: Scope, receive: Receive, send: Send) -> None:
    """If the body raises, so does this, with the response unfinished: the host then cuts it."""

    async def write(chunk: bytes) -> None:
        await send({"type": "http.response.body", "body": chunk, "more_body": True})

    async def cancel_when_client_leaves() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        nursery.cancel_scope.cancel()

    await send(head_of(response))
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
