"""The durable queue: one row for each turn, from its acceptance to its end."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from agentsrt.agents.chat.history.overflow import Overflow
from agentsrt.agents.chat.messages.message import Message
from agentsrt.agents.chat.recovery.budget import Incident
from agentsrt.agents.chat.results import ClientTool
from agentsrt.runtime.context import ActorContext
from agentsrt.runtime.storage.sql import Table

_SCHEMA = """
CREATE TABLE agentsrt_turns (
    position INTEGER PRIMARY KEY,
    conversation TEXT NOT NULL,
    id TEXT NOT NULL,
    size INTEGER NOT NULL,
    json BLOB NOT NULL,
    UNIQUE (conversation, id)
)
"""
_PUT = """
INSERT INTO agentsrt_turns (conversation, id, size, json) VALUES (?1, ?2, ?3, ?4)
ON CONFLICT DO UPDATE SET size = ?3, json = ?4
"""

TurnKind = Literal["submit", "regenerate", "server", "continue", "auto-continue"]


class Turn(msgspec.Struct, kw_only=True, omit_defaults=True, eq=False):
    """A turn has one run, and a further one, under a new request id, for each recovery."""

    id: str
    kind: TurnKind
    status: Literal["queued", "running", "interrupted", "scheduled"] = "queued"
    not_before: float = 0
    later_request_ids: list[str] = []

    # Its input. A body or tools of `None` are inherited from the conversation.
    body: dict[str, Any] | None = None
    client_tools: list[ClientTool] | None = None
    to_store: list[Message] | None = None
    user_message_ids: list[str] = []
    """As its clients know it: the user messages that the request ended with."""
    waiting_ids: list[str] = []
    """Messages that it brought, which the turns ahead of it do not see."""
    brings_nothing_new: bool = False
    overlapped: bool = False
    merges: bool = False
    outcomes: list[tuple[str, str]] = []
    """Message and call ids of replaced tool results, if it is only there to have them read."""

    # Its reply.
    anchor: str | None = None
    """The message that it answers, or extends."""
    extends: bool = False
    reply_id: str = ""
    follows_calls_of: str | None = None
    """For a continuation that is a new message: the one whose calls were answered."""
    owed_calls: list[str] = []
    """Calls of the extended or followed message that this run may have started."""
    repeatable_calls: list[str] = []
    stash: Any = None

    progress: int = 0
    incident: Incident | None = None

    @property
    def request_id(self) -> str:
        return self.later_request_ids[-1] if self.later_request_ids else self.id

    @property
    def is_continuation(self) -> bool:
        return self.extends or self.follows_calls_of is not None

    @property
    def has_begun(self) -> bool:
        return self.status != "queued"

    def may_have_run(self, call_id: str) -> bool:
        return call_id in self.owed_calls or call_id in self.repeatable_calls

    def answers_to(self, request_id: str) -> bool:
        return request_id == self.id or request_id in self.later_request_ids


class Turns:
    def __init__(self, ctx: ActorContext, conversation: str) -> None:
        self._conversation = conversation
        self._table = _table(ctx)
        self._overflow = Overflow(ctx, conversation, "turn")
        self._storage = ctx.storage
        self._abandoned: list[Turn] = []
        query = "SELECT id, json, size FROM agentsrt_turns WHERE conversation = ? ORDER BY position"
        self._queue = [
            msgspec.json.decode(self._overflow.get(*row), type=Turn)
            for row in self._table.read(query, conversation)
        ]

    def __iter__(self) -> Iterator[Turn]:
        return iter(list(self._queue))

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def head(self) -> Turn | None:
        return self._queue[0] if self._queue else None

    def find(self, request_id: str) -> Turn | None:
        return next((turn for turn in self._queue if turn.answers_to(request_id)), None)

    def waiting_ids(self) -> set[str]:
        return {each for turn in self._queue[1:] for each in turn.waiting_ids}

    def add(self, turn: Turn) -> None:
        self.save(turn)
        self._queue.append(turn)

    def save(self, turn: Turn) -> None:
        self.delete_abandoned()  # After a crash, one of those would take this turn's log.
        data = msgspec.json.encode(turn)
        first = self._overflow.put(turn.id, data)
        self._table.write(_PUT, self._conversation, turn.id, len(data), first)

    def forget(self, turn: Turn) -> None:
        """Take it out of this instance's queue. Apart from `delete`, as storage may be failing."""
        self._queue.remove(turn)

    def delete(self, turn: Turn) -> None:
        query = "DELETE FROM agentsrt_turns WHERE conversation = ? AND id = ?"
        self._table.read(query, self._conversation, turn.id)
        self._overflow.drop(turn.id)

    def abandon(self, turn: Turn) -> None:
        """It has ended, but storage failed and its row is still there."""
        self._abandoned.append(turn)

    @property
    def has_abandoned(self) -> bool:
        return bool(self._abandoned)

    def delete_abandoned(self) -> None:
        if self._abandoned:
            for turn in self._abandoned:
                self.delete(turn)
            self._storage.when_kept(self._abandoned.clear)


def conversations_with_turns(ctx: ActorContext) -> list[str]:
    rows = _table(ctx).read("SELECT DISTINCT conversation FROM agentsrt_turns")
    return [conversation for (conversation,) in rows]


def _table(ctx: ActorContext) -> Table:
    return Table(ctx.storage.sql, "agentsrt_turns", _SCHEMA)
