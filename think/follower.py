"""Lets code read a turn's chunks by cursor, through recoveries, as a browser does."""

from collections import OrderedDict

import msgspec
import trio

from agentsrt.agents.chat.turns.engine import Engine
from agentsrt.agents.chat.turns.listener import Watcher
from agentsrt.agents.chat.turns.run import Run

MAX_RUNS_KEPT = 16
"""A run that has ended stays readable, since its reader may be a few chunks behind."""
MAX_CHUNKS_PER_READ = 512
MAX_CHARS_PER_READ = 1024 * 1024
LONGEST_READ = 60


class Cursor(msgspec.Struct, frozen=True):
    request_id: str | None = None
    seq: int = 0


class Progress(msgspec.Struct, frozen=True):
    cursor: Cursor
    chunks: list[str] = []
    """As JSON."""
    earlier_text: str | None = None
    """Set when a run is new to the reader: what the reply held before it."""
    has_ended: bool = False


class Follower(Watcher):
    def __init__(self) -> None:
        self._runs: OrderedDict[str, Run] = OrderedDict()
        self._changed: trio.Event | None = None

    def run_advanced(self, run: Run) -> None:
        if run.turn.kind == "server":
            self._runs[run.turn.id] = run
            self._runs.move_to_end(run.turn.id)
            if len(self._runs) > MAX_RUNS_KEPT:
                self._runs.popitem(last=False)
            self.note_change()

    def note_change(self) -> None:
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    async def read(self, engine: Engine, turn_id: str, cursor: Cursor) -> Progress:
        """Waits for news, but not for ever: it may come back with none."""
        with trio.move_on_after(LONGEST_READ):
            while (news := self._news(engine, turn_id, cursor)) is None:
                if self._changed is None:
                    self._changed = trio.Event()
                await self._changed.wait()
            return news
        return Progress(cursor)

    def _news(self, engine: Engine, turn_id: str, cursor: Cursor) -> Progress | None:
        if (run := self._runs.get(turn_id)) is not None:
            start = cursor.seq if run.request_id == cursor.request_id else 0
            if chunks := _batch(run.chunks[start : start + MAX_CHUNKS_PER_READ]):
                earlier_text = None if start else run.base.text
                return Progress(Cursor(run.request_id, start + len(chunks)), chunks, earlier_text)
        if engine.turns.find(turn_id) is not None:
            return None
        self._runs.pop(turn_id, None)
        return Progress(cursor, has_ended=True)


def _batch(chunks: list[str]) -> list[str]:
    size = 0
    for count, chunk in enumerate(chunks):
        if size > MAX_CHARS_PER_READ:
            return chunks[:count]
        size += len(chunk)
    return chunks
