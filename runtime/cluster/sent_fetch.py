"""A request, and the socket that it may become, on the node where the client is.

The link never waits for the client. A body is held back by credit, and a socket's frames go
straight to its outbox, whose bound drops a client that has stopped reading.
"""

from collections import deque
from collections.abc import AsyncIterator

from starlette.responses import Response, StreamingResponse

from agentsrt.runtime.cluster import faults, frames
from agentsrt.runtime.cluster.link import Link
from agentsrt.runtime.diagnostics.logs import log_error
from agentsrt.runtime.errors import ConnectionLostError
from agentsrt.runtime.requests import is_refusal
from agentsrt.runtime.sockets import (
    ABNORMAL_CLOSURE,
    INTERNAL_ERROR,
    SERVICE_RESTART,
    TRY_AGAIN_LATER,
    Socket,
)
from agentsrt.runtime.waiting import Nudge, Reply


class SentFetch:
    def __init__(
        self, link: Link, number: int, reply: Reply[Response], socket: Socket | None
    ) -> None:
        self._link = link
        self._number = number
        self._reply = reply
        self._socket = socket
        self._head: frames.Head | None = None
        self._chunks: deque[str | bytes] = deque()
        self._body: Reply[None] | None = None
        self._nudge = Nudge()

    def receive(self, frame: frames.Head | frames.Chunk | frames.BodyEnd | frames.Failed) -> None:
        match frame:
            case frames.Head():
                self._begin(frame)
            case frames.Chunk():
                assert self._head is not None
                self._chunks.append(frame.data)
                self._nudge.give()
                if not self._head.is_streamed:
                    self._give_credit(frame.data)
            case frames.BodyEnd():
                self._end()
            case frames.Failed():
                del self._link.exchanges[self._number]
                self._fail(faults.rebuild(frame.fault))

    def link_lost(self) -> None:
        self._fail(ConnectionLostError())

    def _begin(self, head: frames.Head) -> None:
        self._head = head
        if head.body is not None:
            del self._link.exchanges[self._number]
            if head.accepts_socket and self._socket is not None:
                self._socket.dismissed = is_refusal(head.status)  # Its close is on the way.
                SentSocket(self._link, self._number, self._socket).begin()
            self._answer(Response(head.body, head.status))
        elif head.is_streamed:
            self._body = Reply(self._nudge.give)
            self._answer(StreamingResponse(self._stream(self._body), head.status))

    def _end(self) -> None:
        assert self._head is not None
        del self._link.exchanges[self._number]
        if self._body is not None:
            self._body.resolve(None)
        else:
            body = b"".join(each for each in self._chunks if isinstance(each, bytes))
            self._answer(Response(body, self._head.status))

    def _answer(self, response: Response) -> None:
        assert self._head is not None
        response.raw_headers = self._head.headers
        self._reply.resolve(response)

    def _fail(self, error: Exception) -> None:
        (self._body or self._reply).reject(error)

    async def _stream(self, body: Reply[None]) -> AsyncIterator[str | bytes]:
        try:
            while self._chunks or not body.done:
                if self._chunks:
                    self._give_credit(self._chunks[0])
                    yield self._chunks.popleft()
                else:
                    await self._nudge.wait()
        finally:
            if self._link.exchanges.pop(self._number, None) is not None:
                self._link.send(frames.Unwanted(self._number))
        body.outcome()  # Raises if it was cut off, which must not look like the end.

    def _give_credit(self, chunk: str | bytes) -> None:
        self._link.send(frames.Credit(self._number, frames.weight_of(chunk)))


class SentSocket:
    """Owns the client's socket in the actor's stead."""

    def __init__(self, link: Link, number: int, socket: Socket) -> None:
        self._link = link
        self._number = number
        self._socket = socket

    def begin(self) -> None:
        self._socket.accepted = True
        if self._socket.closing:  # The client left while the request was on its way.
            self.socket_ended(self._socket, ABNORMAL_CLOSURE, "", None)
        else:
            self._socket.owner = self
            self._link.exchanges[self._number] = self

    def receive(self, frame: frames.Message | frames.Closing | frames.Failed) -> None:
        if isinstance(frame, frames.Message):
            self._socket.send(frame.data)
        elif isinstance(frame, frames.Closing):
            self._socket.close(frame.code, frame.reason)
        else:
            log_error("link:error", faults.rebuild(frame.fault), peer=self._link.peer)
            self._socket.close(INTERNAL_ERROR)

    def link_lost(self) -> None:
        self._socket.close(SERVICE_RESTART)

    def socket_received(self, socket: Socket, message: str | bytes) -> None:
        if self._link.is_congested:
            socket.close(TRY_AGAIN_LATER, "The way to the agent's node is overloaded")
        else:
            self._link.send(frames.Message(self._number, message))

    def socket_ended(self, socket: Socket, code: int, reason: str, error: Exception | None) -> None:
        self._link.exchanges.pop(self._number, None)
        fault = None if error is None else faults.describe(error)
        self._link.send(frames.Closed(self._number, code, reason, fault))
