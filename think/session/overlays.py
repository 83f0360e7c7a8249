"""Summaries that stand in for runs of messages. The messages themselves stay.

A run is known by its two ends and its length, so a summary costs the same however much it covers.
One is dropped as soon as its run changes, since it must not tell of a message that was edited or
deleted, nor hide one that was put in between.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass

from agentsrt.agents.chat.history.transcript import Transcript
from agentsrt.agents.chat.messages.message import Message
from agentsrt.agents.chat.window.reading import StandIn
from agentsrt.runtime.context import ActorContext
from agentsrt.runtime.storage.sql import Table

SUMMARY_PREFIX = "compaction_"
MAX_OVERLAYS = 32
"""Of one session. Those that a later one has taken in go first."""

_SCHEMA = """
CREATE TABLE agentsrt_summaries (
    conversation TEXT NOT NULL, id TEXT NOT NULL, summary TEXT NOT NULL,
    first TEXT NOT NULL, last TEXT NOT NULL, count INTEGER NOT NULL,
    UNIQUE (conversation, id)
)
"""
_ALL = "FROM agentsrt_summaries WHERE conversation = ?"


@dataclass(frozen=True, slots=True)
class Overlay:
    id: str
    summary: str
    first: str
    last: str
    count: int
    """Without system messages, which are never covered."""

    def message(self) -> Message:
        parts = [{"type": "text", "text": self.summary}]
        return Message(SUMMARY_PREFIX + self.id, "assistant", parts)


@dataclass(frozen=True, slots=True)
class _Path:
    position: Callable[[str], int | None]
    system_positions: list[int]

    def run_of(self, overlay: Overlay) -> range | None:
        """`None` unless all of the run is on this path, and nothing else is within it."""
        start, end = self.position(overlay.first), self.position(overlay.last)
        if start is None or end is None:
            return None
        inside = bisect_right(self.system_positions, end) - bisect_left(
            self.system_positions, start
        )
        return range(start, end + 1) if end + 1 - start - inside == overlay.count else None


class Overlays:
    def __init__(self, ctx: ActorContext, conversation: str, transcript: Transcript) -> None:
        self._ctx = ctx
        self._conversation = conversation
        self._transcript = transcript
        self._table = Table(ctx.storage.sql, "agentsrt_summaries", _SCHEMA)
        self._loaded: list[Overlay] = []
        self._loaded_at_undo_count: int | None = None
        self._ids_elsewhere: dict[str, set[str]] = {}
        """For an overlay on another branch, the ids on the way to it. Finding them is slow."""

    def stand_ins(self) -> list[StandIn]:
        """On the active path."""
        return self._stand_ins(self._active_path()) if self._newest_first() else []

    def on(self, leaf_id: str | None) -> list[str | Message]:
        """The ids on the active path or the one to a leaf, with summaries in place."""
        ids, path = self._path_to(leaf_id or self._transcript.last_id())
        shown: list[str | Message | None] = list(ids)
        for each in self._stand_ins(path):
            shown[each.start : each.end + 1] = [each.message, *[None] * (each.end - each.start)]
        for position in path.system_positions:
            shown[position] = ids[position]
        return [each for each in shown if each is not None]

    def add(self, summary: str, replaced: Sequence[Message]) -> Overlay | None:
        """`None`, and nothing is stored, if they are not an unbroken run as things stand now."""
        earlier = {each.message().id: each for each in self._newest_first()}
        runs = []
        for message in replaced:
            if is_summary(message) and message.id in earlier:
                runs.append(earlier[message.id])
            elif self._transcript.get_anywhere(message.id) == message:
                runs.append(Overlay("", "", message.id, message.id, 1))
            else:
                return None
        count = sum(each.count for each in runs)
        overlay = Overlay(self._ctx.new_id(), summary, runs[0].first, runs[-1].last, count)
        if self._path_with(overlay).run_of(overlay) is None:
            return None
        query = "INSERT INTO agentsrt_summaries VALUES (?, ?, ?, ?, ?, ?)"
        self._table.write(query, self._conversation, *astuple(overlay))
        self._loaded_at_undo_count = None
        in_use = {each.message.id for each in self.stand_ins()}
        ranked = sorted(self._newest_first(), key=lambda each: each.message().id not in in_use)
        self._drop(ranked[MAX_OVERLAYS:])
        return overlay

    def follow(self, message_id: str, is_new: bool) -> None:
        """Call it once a message has been added, changed or removed."""
        if not self._newest_first():
            return
        near = self._transcript.id_after(message_id) if is_new else message_id
        if near is not None:
            self._drop([e for e in self._newest_first() if self._is_stale(e, message_id, near)])

    def clear(self) -> None:
        self._drop(self._newest_first())

    def _is_stale(self, overlay: Overlay, message_id: str, near: str) -> bool:
        if overlay.last in self._transcript:
            self._ids_elsewhere.pop(overlay.id, None)
            path = self._active_path()
        elif near in self._ids_elsewhere.get(overlay.id, (near,)):
            ids, path = self._path_to(overlay.last)
            self._ids_elsewhere[overlay.id] = set(ids)
        else:
            return False
        run, position = path.run_of(overlay), path.position(message_id)
        is_covered = position is not None and position not in path.system_positions
        return run is None or (is_covered and position in run)

    def _stand_ins(self, path: _Path) -> list[StandIn]:
        """Where two overlap, the newer counts."""
        chosen: list[StandIn] = []
        for overlay in self._newest_first():
            run = path.run_of(overlay)
            if run and all(run[-1] < each.start or each.end < run[0] for each in chosen):
                chosen.append(StandIn(run[0], run[-1], overlay.message()))
        return chosen

    def _path_with(self, overlay: Overlay) -> _Path:
        is_active = overlay.last in self._transcript
        return self._active_path() if is_active else self._path_to(overlay.last)[1]

    def _active_path(self) -> _Path:
        transcript = self._transcript
        return _Path(
            lambda id: transcript.position(id) if id in transcript else None,
            transcript.system_positions(),
        )

    def _path_to(self, leaf_id: str | None) -> tuple[list[str], _Path]:
        roles = self._transcript.roles_up_to(leaf_id) if leaf_id else {}
        systems = [position for position, role in enumerate(roles.values()) if role == "system"]
        return list(roles), _Path({id: n for n, id in enumerate(roles)}.get, systems)

    def _newest_first(self) -> list[Overlay]:
        if self._loaded_at_undo_count != (undo_count := self._ctx.storage.undo_count):
            query = f"SELECT id, summary, first, last, count {_ALL} ORDER BY rowid DESC"
            self._loaded = [Overlay(*row) for row in self._table.read(query, self._conversation)]
            self._loaded_at_undo_count = undo_count
            self._ids_elsewhere = {}
        return self._loaded

    def _drop(self, overlays: list[Overlay]) -> None:
        for overlay in overlays:
            self._table.write(f"DELETE {_ALL} AND id = ?", self._conversation, overlay.id)
            self._loaded_at_undo_count = None


def is_summary(message: Message) -> bool:
    """The id alone does not tell, since a client chooses those of its own messages."""
    return message.role == "assistant" and message.id.startswith(SUMMARY_PREFIX)
