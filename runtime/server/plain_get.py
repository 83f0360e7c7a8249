"""A GET for an actor, such as a page's request for its chat, on a connection that we own.

It has no body to read, so it needs none of the queues and timers that Hypercorn gives a request.
"""

from email.utils import formatdate

import h11
import trio
from starlette.responses import Response
from starlette.types import Message, Scope

from agentsrt.runtime.diagnostics.logs import log_error
from agentsrt.runtime.server.asgi import HandlerAsgi
from agentsrt.runtime.server.metered import BODY_IS_AT_HAND
from agentsrt.runtime.server.parser import RequestParser
from agentsrt.runtime.server.wire import Wire

_NOT_PLAIN = frozenset((b"content-length", b"transfer-encoding", b"upgrade", b"expect"))
_STATUSES_WITHOUT_BODY = (204, 304)


def is_plain_get(scope: Scope) -> bool:
    is_get = scope["method"] == "GET" and scope["http_version"] == "1.1"
    return is_get and _NOT_PLAIN.isdisjoint(name for name, _ in scope["headers"])


class PlainGet:
    """`parser` has read the request's head."""

    def __init__(self, wire: Wire, parser: RequestParser) -> None:
        self._wire = wire
        self._parser = parser
        self._unsent_head = b""
        self._has_body = True
        self._is_request_read = False
        self._has_left = trio.Event()

    async def answer(self, app: HandlerAsgi, scope: Scope) -> bool:
        """Returns whether the connection can take another request."""
        self._parser.next_event()  # The request's end.
        # In a task of its own, or context variables that the app sets would reach the next request.
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run, app, scope)
        return self._parser.our_state is self._parser.their_state is h11.DONE

    async def _run(self, app: HandlerAsgi, scope: Scope) -> None:
        try:
            await app(scope, self._receive, self._send)
        except Exception as error:
            log_error("server:error", error)
        if self._parser.our_state is h11.SEND_RESPONSE:
            failure = Response(status_code=500, headers={"connection": "close"})
            await failure(scope, self._receive, self._send)

    async def _receive(self) -> Message:
        if not self._is_request_read:
            self._is_request_read = True
            return {"type": "http.request", "body": b"", "more_body": False}
        if next_request := await self._wire.receive():
            self._wire.put_back(next_request)
            await self._has_left.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = [(name.strip(), value.strip()) for name, value in message["headers"]]
            headers.append((b"date", formatdate(usegmt=True).encode()))
            head = h11.Response(status_code=message["status"], headers=headers)
            self._has_body = head.status_code not in _STATUSES_WITHOUT_BODY
            self._unsent_head = self._parser.send(head)
            if not message.get(BODY_IS_AT_HAND):
                await self._write(b"")
            return
        body = message.get("body") if self._has_body else None
        data = self._parser.send(h11.Data(body)) if body else b""
        if message.get("more_body"):
            await self._write(data)
            await trio.lowlevel.checkpoint()  # The body may never await.
        else:
            await self._write(data + self._parser.send(h11.EndOfMessage()))

    async def _write(self, data: bytes) -> None:
        data, self._unsent_head = self._unsent_head + data, b""
        try:
            await self._wire.send(data)
        except trio.BrokenResourceError:
            self._wire.cut()
            self._has_left.set()
