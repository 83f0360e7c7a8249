"""One simulated WebSocket, and the promises that hold for the frames on it.

A frame arrives the moment it passes the output gate. So whatever a fault does next, the client
has seen it, which is the worst case for a server.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

import trio
from starlette.types import Scope

from agentsrt.agents import wire
from agentsrt.agents.chat.browser import frames
from agentsrt.agents.chat.messages.message import Message
from agentsrt.runtime.cell import Cell
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.settings import Settings
from agentsrt.runtime.sockets import ABNORMAL_CLOSURE, Close, Shares, Socket

if TYPE_CHECKING:
    from agentsrt.testing.stage import Stage

_URL_SAFE = "%/:@!$&'()*+,;=?[]"


def scope_for(method: str, target: str, headers: Mapping[str, str]) -> Scope:
    url = urlsplit(quote(target, safe=_URL_SAFE))
    given = {"host": "localhost", **{key.lower(): value for key, value in headers.items()}}
    return {
        "type": "http",
        "method": method,
        "scheme": "http",
        "path": unquote(url.path),
        "raw_path": url.path.encode(),
        "query_string": url.query.encode(),
        "headers": [(key.encode(), value.encode()) for key, value in given.items()],
        "server": ("127.0.0.1", 80),
    }


class SimSocket(Socket):
    def __init__(
        self, stage: Stage, on_message: Callable[[str | bytes, wire.Frame | None], None]
    ) -> None:
        super().__init__(Settings.max_outbox_bytes)
        self._stage = stage
        self._on_message = on_message
        self.actor: ActorId | None = None
        self.closed: Close | None = None
        self.has_closed = trio.Event()
        self._next_seq: dict[str, int] = {}
        self.done: set[str] = set()
        self._acked: set[str] = set()
        self._streaming: str | None = None
        self.requests: set[str] = set()
        """Sent on this socket, and not yet done."""
        self.probes: set[str] = set()
        self.is_promised = False

    # The server's end.

    def queue(self, message: str | bytes, size: int, shares: Shares | None = None) -> bool:
        """It has no outbox, so there is never anything to flush."""
        if self.closed is None:
            self._arrive(message)
        return False

    def _arrive(self, message: str | bytes) -> None:
        if isinstance(self.owner, Cell):
            self.actor = self.owner.id
        frame = wire.parse_frame(message)
        if frame is not None and self.actor is not None:
            self._check(self.actor, frame)
        self._on_message(message, frame)
        text = message if isinstance(message, str) else repr(message)
        self._stage.record("send", self.actor, text)

    def close(self, code: int, reason: str = "") -> None:
        self.closing = True
        self.cut(code, reason)

    # The client's end.

    def cut(self, code: int = ABNORMAL_CLOSURE, reason: str = "") -> None:
        if self.closed is None:
            self.closed = Close(code, reason)
            self._stage.links.pop(self, None)
            self._stage.record("closed", self.actor, f"{code} {reason}")
            self.has_closed.set()

    def post(self, message: str | bytes) -> None:
        if self.closed is not None:
            return
        frame = wire.parse_frame(message) or {"type": ""}
        if frame["type"] == frames.REQUEST and isinstance(request_id := frame.get("id"), str):
            self.requests.add(request_id)
        elif frame["type"] == frames.PROBE and isinstance(probe_id := frame.get("probeId"), str):
            self.probes.add(probe_id)
        elif frame["type"] == frames.ACK and isinstance(request_id := frame.get("id"), str):
            self._acked.add(request_id)
        self._stage.record(
            "client", self.actor, message if isinstance(message, str) else repr(message)
        )
        self.received(message)

    def _check(self, actor: ActorId, frame: wire.Frame) -> None:
        ledger, kind = self._stage.ledger(actor), frame["type"]
        if kind == wire.STATE:
            ledger.saw_state(frame.get("state"))
        elif kind in (frames.MESSAGES, frames.PAGE):
            ledger.chat.saw_messages(wire.fit(frame["messages"], list[Message]))
        elif kind == frames.CHANGES:
            ledger.chat.saw_messages([wire.fit(each["message"], Message) for each in frame["put"]])
        elif kind == frames.MESSAGE_UPDATED:
            ledger.chat.saw_messages([wire.fit(frame["message"], Message)])
        elif kind in (frames.PENDING, frames.RESUMING, frames.RESUME_NONE):
            self.probes.discard(frame.get("probeId", ""))
            self.is_promised = kind == frames.PENDING
        elif kind == frames.RESPONSE and frame["done"]:
            self._check_done(actor, frame)
        elif kind == frames.RESPONSE and "seq" in frame:
            self._check_chunk(actor, frame)

    def _check_chunk(self, actor: ActorId, frame: wire.Frame) -> None:
        request_id, seq = frame["id"], frame["seq"]
        expected = 0 if frame.get("replay") and seq == 0 else self._next_seq.get(request_id, 0)
        if seq != expected:
            self._stage.violate(actor, f"chunk {seq} of {request_id} came where {expected} was due")
        elif request_id in self.done:
            self._stage.violate(actor, f"a chunk of {request_id} came after its done frame")
        elif self._streaming not in (None, request_id):
            self._stage.violate(actor, f"{request_id} streamed while {self._streaming} still did")
        self._next_seq[request_id], self._streaming = seq + 1, request_id
        self._stage.ledger(actor).chat.saw_chunk(frame)

    def _check_done(self, actor: ActorId, frame: wire.Frame) -> None:
        request_id = frame["id"]
        self.requests.discard(request_id)
        if self._streaming == request_id:
            self._streaming = None
        if frame.get("replay") or not request_id:
            return
        # A stored error is sent to each ack in the very form of a live one.
        if request_id in self.done and not (frame.get("error") and request_id in self._acked):
            self._stage.violate(actor, f"{request_id} ended twice")
        self.done.add(request_id)
        self._stage.ledger(actor).chat.saw_done(frame)
