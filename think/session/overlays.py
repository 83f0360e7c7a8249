"""Summaries that stand in for runs of messages. The messages themselves stay."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import msgspec

from agentsrt.agents.chat.messages.message import Message
from agentsrt.runtime.context import ActorContext
from agentsrt.runtime.storage.sql import Table

SUMMARY_PREFIX = "compaction_"
MAX_OVERLAYS = 32
"""Of one session. Where an older one was still in use, its messages show again."""

_SCHEMA = """
CREATE TABLE agentsrt_compactions (
    conversation TEXT NOT NULL, id TEXT NOT NULL, summary TEXT NOT NULL, covered BLOB NOT NULL,
    UNIQUE (conversation, id)
)
"""
_ALL = "FROM agentsrt_compactions WHERE conversation = ?"


@dataclass(frozen=True, slots=True)
class Overlay:
    id: str
    summary: str
    covered: list[str]
    """Every id rather than the two ends, so that a message put in between is never hidden."""

    def message(self) -> Message:
        parts = [{"type": "text", "text": self.summary}]
        return Message(SUMMARY_PREFIX + self.id, "assistant", parts)


def overlaid(
    path: Sequence[str], newest_first: Iterable[Overlay], is_system: Callable[[str], bool]
) -> list[str | Overlay]:
    """The path with each summary in place of its range. System messages are never covered."""
    position = {message_id: index for index, message_id in enumerate(path)}
    shown: list[str | Overlay | None] = list(path)
    for overlay in newest_first:
        start, end = position.get(overlay.covered[0]), position.get(overlay.covered[-1])
        if start is None or end is None:
            continue
        spots = [index for index in range(start, end + 1) if not is_system(path[index])]
        if [shown[index] for index in spots] == overlay.covered:
            for index in spots:
                shown[index] = None
            shown[start] = overlay
    return [each for each in shown if each is not None]


class Overlays:
    def __init__(self, ctx: ActorContext, conversation: str) -> None:
        self._ctx = ctx
        self._conversation = conversation
        self._table = Table(ctx.storage.sql, "agentsrt_compactions", _SCHEMA)
        self._loaded: list[Overlay] = []
        self._loaded_at_undo_count: int | None = None

    def newest_first(self) -> list[Overlay]:
        if self._loaded_at_undo_count != (undo_count := self._ctx.storage.undo_count):
            query = f"SELECT id, summary, covered {_ALL} ORDER BY rowid DESC"
            rows = self._table.read(query, self._conversation)
            self._loaded = [Overlay(id, text, msgspec.json.decode(ids)) for id, text, ids in rows]
            self._loaded_at_undo_count = undo_count
        return self._loaded

    def add(self, summary: str, covered: list[str]) -> None:
        row = (self._ctx.new_id(), summary, msgspec.json.encode(covered))
        query = "INSERT INTO agentsrt_compactions VALUES (?, ?, ?, ?)"
        self._table.write(query, self._conversation, *row)
        self._loaded_at_undo_count = None
        self._drop(self.newest_first()[MAX_OVERLAYS:])

    def drop_those_covering(self, message_id: str) -> None:
        """A summary must not go on telling of a message that was edited or deleted."""
        self._drop([each for each in self.newest_first() if message_id in each.covered])

    def clear(self) -> None:
        self._drop(self.newest_first())

    def _drop(self, overlays: list[Overlay]) -> None:
        for overlay in overlays:
            self._table.write(f"DELETE {_ALL} AND id = ?", self._conversation, overlay.id)
            self._loaded_at_undo_count = None


def is_summary(message: Message) -> bool:
    """The id alone does not tell, since a client chooses those of its own messages."""
    return message.role == "assistant" and message.id.startswith(SUMMARY_PREFIX)
