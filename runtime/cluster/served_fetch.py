"""A request, and the socket that it may become, on the node that owns the actor.

To the actor this is one more carrier, like the server's own.
"""

from collections import deque
from collections.abc import Iterable

import trio
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Scope

from agentsrt.runtime.cluster import faults, frames
from agentsrt.runtime.cluster.link import Link
from agentsrt.runtime.errors import ConnectionLostError
from agentsrt.runtime.server.responses import close_body
from agentsrt.runtime.settings import Settings
from agentsrt.runtime.sockets import ABNORMAL_CLOSURE, Close, Outgoing, Socket
from agentsrt.runtime.waiting import Nudge, Reply


class ServedFetch:
    def __init__(self, link: Link, number: int, socket: Socket | None, settings: Settings) -> None:
        self.reply: Reply[Response] = Reply()
        self.socket = socket
        self._link = link
        self._number = number
        self._patience = settings.slow_reader_timeout
        self._wanted = trio.CancelScope()
        self._window = frames.WINDOW_BYTES
        self._credited = Nudge()

    def receive(
        self, frame: frames.Credit | frames.Unwanted | frames.Message | frames.Closed
    ) -> None:
        match frame:
            case frames.Credit():
                self._window += frame.size
                self._credited.give()
            case frames.Unwanted():
                self._wanted.cancel()
            case frames.Message() if self.socket is not None:
                self.socket.received(frame.data)
            case frames.Closed() if self.socket is not None:
                error = None if frame.fault is None else faults.rebuild(frame.fault)
                self.socket.ended(frame.code, frame.reason, error)
                self._wanted.cancel()

    def link_lost(self) -> None:
        self._wanted.cancel()

    async def run(self, scope: Scope) -> None:
        try:
            response = await self.reply.wait()
            try:
                with self._wanted:
                    await self._answer(response, scope)
            finally:
                await close_body(response)
        except Exception as error:
            self._link.send(frames.Failed(self._number, faults.describe(error)))
        finally:
            self._link.exchanges.pop(self._number, None)
            if self.socket is not None:
                self.socket.ended()
                self.socket.release()

    async def _answer(self, response: Response, scope: Scope) -> None:
        status, headers = _well_formed(response.status_code, response.raw_headers)
        if self.socket is not None and self.socket.accepted:
            self._link.send(frames.Head(self._number, status, headers, b"", False, True))
            await self._carry(self.socket)
            return
        if isinstance(response, StreamingResponse):
            self._send_head(status, headers, is_streamed=True)
            async for chunk in response.body_iterator:
                await self._write(chunk if isinstance(chunk, str) else bytes(chunk))
        elif not hasattr(response, "body"):  # A FileResponse alone knows how to send itself.
            await response(scope, _never_disconnects, self._send_as_asgi)
        elif len(body := bytes(response.body)) > frames.WINDOW_BYTES:
            self._send_head(status, headers, is_streamed=False)
            await self._write(body)
        else:
            self._link.send(frames.Head(self._number, status, headers, body, False, False))
            return
        self._link.send(frames.BodyEnd(self._number))

    def _send_head(self, status: int, headers: frames.Headers, *, is_streamed: bool) -> None:
        self._link.send(frames.Head(self._number, status, headers, None, is_streamed, False))

    async def _send_as_asgi(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._send_head(*_well_formed(message["status"], message["headers"]), is_streamed=True)
        else:
            await self._write(message.get("body", b""))

    async def _write(self, data: str | bytes) -> None:
        for start in range(0, len(data), frames.CHUNK_BYTES):
            with trio.move_on_after(self._patience) as patience:
                await self._link.wait_for_room()
                while self._window <= 0:
                    await self._credited.wait()
            if patience.cancelled_caught:
                raise ConnectionLostError()
            chunk = data[start : start + frames.CHUNK_BYTES]
            self._window -= frames.weight_of(chunk)
            self._link.send(frames.Chunk(self._number, chunk))

    async def _carry(self, socket: Socket) -> None:
        """Until the other node says that the client is gone, or the actor's side cuts it."""
        batch: deque[Outgoing] = deque()
        socket.on_drop = batch.clear
        with socket.lifetime:
            while True:
                batch.extend(await socket.outgoing())
                while batch:
                    # The link copies each socket's frame, so one broadcast alone could overfill it.
                    if self._link.is_congested:
                        await self._link.wait_for_room()
                    else:
                        self._pass_on(batch.popleft())
                socket.written()
        self._link.send(frames.Closing(self._number, ABNORMAL_CLOSURE, ""))

    def _pass_on(self, item: Outgoing) -> None:
        if isinstance(item, Close):
            self._link.send(frames.Closing(self._number, int(item.code), item.reason))
        else:
            self._link.send(frames.Message(self._number, item))


def _well_formed(status: int, headers: Iterable[tuple[bytes, bytes]]) -> tuple[int, frames.Headers]:
    """Raises here. A frame that the other node cannot decode ends the link, for every actor."""
    return int(status), [(bytes(name), bytes(value)) for name, value in headers]


async def _never_disconnects() -> Message:
    await trio.sleep_forever()
