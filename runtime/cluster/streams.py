"""Both ends of a stream between nodes: a call, with items and credit flowing before its reply."""

from agentsrt.runtime.calls.streams import Sink
from agentsrt.runtime.calls.stubs import Call
from agentsrt.runtime.cluster import frames
from agentsrt.runtime.cluster.calls import SentCall, ServedCall, sendable
from agentsrt.runtime.cluster.link import Link
from agentsrt.runtime.errors import ConnectionLostError
from agentsrt.runtime.settings import Settings
from agentsrt.runtime.waiting import Reply


class SentStream(SentCall):
    """On the reader's node, where it stands for the generator."""

    def __init__(self, link: Link, number: int, reply: Reply[bytes], call: Call) -> None:
        super().__init__(link, number, reply, call)
        assert call.sink is not None
        self.sink = call.sink

    def receive(self, frame: frames.InExchange) -> None:
        if isinstance(frame, frames.Chunk):
            self.sink.put(frame.data)
        else:
            super().receive(frame)

    def credit(self, size: int) -> None:
        self._link.send(frames.Credit(self._number, size))

    def stop(self) -> None:
        if self._number in self._link.exchanges:
            self._link.send(frames.Unwanted(self._number))


class ServedStream(ServedCall, Sink):
    """On the owner, where it stands for the reader."""

    def __init__(self, link: Link, number: int, settings: Settings) -> None:
        ServedCall.__init__(self, link, number, settings)
        Sink.__init__(self)
        link.exchanges[number] = self

    def put(self, item: bytes) -> None:
        if not self.reply.done:
            self._link.send(frames.Chunk(self._number, sendable(self._link, item)))

    def receive(self, frame: frames.InExchange) -> None:
        if isinstance(frame, frames.Unwanted):
            self.reply.resolve(b"")
        elif not isinstance(frame, frames.Credit):
            super().receive(frame)
        elif self._source is not None:
            self._source.credit(frame.size)

    def link_lost(self) -> None:
        self.reply.reject(ConnectionLostError())
        super().link_lost()

    def _ended(self) -> None:
        super()._ended()
        self._send_outcome()
        self._leave_if_idle()

    def _leave_if_idle(self) -> None:
        if self.reply.done:
            super()._leave_if_idle()
