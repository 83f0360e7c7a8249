"""HTTP requests to actors. Bodies go in whole; a streamed response comes out through the gate."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING

import trio
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Scope

from agentsrt.runtime.aio.crossing import app_library, await_trio, call_app, iterate_app
from agentsrt.runtime.errors import ConnectionLostError
from agentsrt.runtime.instance.mailbox import Event
from agentsrt.runtime.sockets import Socket
from agentsrt.runtime.waiting import Nudge, Reply

if TYPE_CHECKING:
    from agentsrt.runtime.instance.instance import Instance

SOCKET_KEY = "agentsrt.socket"
"""In the scope of a request that asks for a WebSocket. Its type is still "http"."""
STREAM_BUFFER_CHUNKS = 16
STREAM_BUFFER_BYTES = 256 * 1024
"""With more than this unread, the body's generator waits before it makes its next chunk."""

Chunk = str | bytes | memoryview


def make_request(scope: Scope, body: bytes = b"") -> Request:
    async def receive() -> Message:
        return {"type": "http.request", "body": body, "more_body": False}

    request = Request(scope, receive)
    request._body = body  # So a stub can pass it on without a wait.
    return request


def socket_of(request: Request) -> Socket | None:
    socket: Socket | None = request.scope.get(SOCKET_KEY)
    return socket


def is_refusal(status: int) -> bool:
    return status >= 300


async def answer_request(instance: Instance, scope: Scope, body: bytes) -> Response:
    response = await call_app(instance.actor.fetch, make_request(scope, body))
    if not isinstance(response, Response):
        raise TypeError(
            f"A request handler of {instance.id.class_name} returned {type(response).__name__}. "
            "Return a Starlette Response, such as JSONResponse(value)."
        )
    socket: Socket | None = scope.get(SOCKET_KEY)
    if socket and socket.accepted and not socket.dismissed and is_refusal(response.status_code):
        socket.refuse()
    if response.background is not None:
        instance.check_outward()
        work = partial(call_app, response.background)
        instance.tasks.spawn(work, "response background task", keeps_awake=True)
        response.background = None
    # Such as sse-starlette's, which is no StreamingResponse but runs a generator of the app's.
    sends_itself = hasattr(response, "body_iterator") and app_library.get() == "asyncio"
    if isinstance(response, StreamingResponse) or sends_itself:
        return _relayed(instance, response, scope)
    return response


def _relayed(instance: Instance, response: Response, scope: Scope) -> StreamingResponse:
    """The body's generator is the actor's code, so it runs in the actor, as an event."""
    sender, receiver = trio.open_memory_channel[Chunk](STREAM_BUFFER_CHUNKS)
    wanted = trio.CancelScope()
    produced: Reply[None] = Reply(sender.close)
    handlers_context = copy_context()

    unread, taken = 0, Nudge()

    async def forward(chunk: Chunk) -> None:
        nonlocal unread
        await instance.pass_gate()
        unread += len(chunk)
        with trio.move_on_after(instance.settings.slow_reader_timeout) as patience:
            await sender.send(chunk)
        if patience.cancelled_caught:
            raise ConnectionLostError()
        if unread > STREAM_BUFFER_BYTES:
            # Running out of time is no fault here: a slow client may be busy with a large chunk.
            with trio.move_on_after(instance.settings.slow_reader_timeout):
                while unread > STREAM_BUFFER_BYTES:
                    await taken.wait()

    async def send(message: Message) -> None:
        if message.get("body"):
            await await_trio(forward(message["body"]))

    async def receive() -> Message:
        return await await_trio(trio.sleep_forever())  # A client that leaves cancels it instead.

    async def produce(_: Instance) -> None:
        for variable, value in handlers_context.items():
            variable.set(value)
        with wanted:
            if not isinstance(response, StreamingResponse):
                await call_app(response, scope, receive, send)
                return
            body = iterate_app(response.body_iterator)
            try:
                async for chunk in body:
                    await forward(chunk)
            finally:
                if isinstance(body, AsyncGenerator):
                    await body.aclose()

    async def take() -> Chunk | None:
        nonlocal unread
        if (chunk := await anext(receiver, None)) is not None:
            unread -= len(chunk)
            taken.give()
        return chunk

    async def consume() -> AsyncIterator[Chunk]:
        try:
            while (chunk := await await_trio(take())) is not None:
                yield chunk
        finally:
            wanted.cancel()
        # Raises if it was cut off, which must not look like the end.
        await await_trio(produced.wait())

    instance.check_outward()
    instance.mailbox.post(Event("response stream", produce, produced))
    relayed = StreamingResponse(consume(), response.status_code)
    relayed.raw_headers = list(response.raw_headers)
    return relayed
