"""The tables of runs, and of the events that they have not yet read."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from agentsrt.runtime.context import ActorContext
from agentsrt.runtime.errors import LimitError
from agentsrt.runtime.storage.sql import SqlValue, Table
from agentsrt.scheduler.callbacks import to_json
from agentsrt.scheduler.journal import Journal
from agentsrt.scheduler.workflows.records import Run, Step, Values

MAX_UNFINISHED = 1_000_000
MAX_UNREAD_EVENTS = 1000

# The large columns come last, so that reading the others never touches them.
_RUNS = """
CREATE TABLE agentsrt_runs (
    position INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    idempotency_key TEXT,
    workflow TEXT NOT NULL,
    status TEXT NOT NULL,
    reason TEXT,
    wake_at REAL,
    ended_at REAL,
    data TEXT NOT NULL,
    input TEXT NOT NULL,
    metadata TEXT NOT NULL,
    result TEXT
);
CREATE UNIQUE INDEX agentsrt_runs_by_key ON agentsrt_runs (idempotency_key)
    WHERE idempotency_key NOT NULL;
CREATE INDEX agentsrt_runs_by_status ON agentsrt_runs (status);
CREATE INDEX agentsrt_runs_by_wake ON agentsrt_runs (wake_at) WHERE wake_at NOT NULL;
CREATE INDEX agentsrt_runs_blocked ON agentsrt_runs (reason) WHERE reason = 'code';
"""
_EVENTS = """
CREATE TABLE agentsrt_run_events (
    position INTEGER PRIMARY KEY,
    token TEXT NOT NULL,
    name TEXT NOT NULL,
    sent_at REAL NOT NULL,
    payload TEXT NOT NULL
);
CREATE INDEX agentsrt_run_events_by_name ON agentsrt_run_events (token, name);
"""
_AMONG = "IN (SELECT value FROM json_each(?))"


class Event(NamedTuple):
    position: int
    sent_at: float
    payload: str


class RunTable:
    def __init__(self, ctx: ActorContext) -> None:
        self._ctx = ctx
        self._runs = Table(ctx.storage.sql, "agentsrt_runs", _RUNS)
        self._events = Table(ctx.storage.sql, "agentsrt_run_events", _EVENTS)
        self._writes = 0

    @property
    def version(self) -> tuple[int, int]:
        """Changes whenever a run's row may have."""
        return self._writes, self._ctx.storage.undo_count

    def journal(self, run: Run) -> Journal[Step]:
        return Journal(self._ctx, run.token, Step)

    # Runs.

    def add(self, run: Run, input: str, metadata: str) -> None:
        # There are no more runs than the highest position, so counting is seldom needed.
        if self._number("max(position) FROM agentsrt_runs") >= MAX_UNFINISHED <= self._unfinished():
            raise LimitError(
                f"{self._ctx.id} already has {MAX_UNFINISHED} unfinished workflow runs. "
                "Spread them over more instances."
            )
        self._runs.write(
            "INSERT INTO agentsrt_runs VALUES (NULL, ?, ?, ?, ?, NULL, ?, NULL, ?, ?, ?, NULL)",
            *(run.id, run.idempotency_key, run.workflow, run.status, run.wake_at),
            *(to_json(run), input, metadata),
        )

    def save(self, run: Run) -> None:
        self._writes += 1
        self._runs.change(
            "UPDATE agentsrt_runs SET status = ?, reason = ?, wake_at = ?, ended_at = ?, data = ? "
            "WHERE id = ?",
            *(run.status, run.reason, run.wake_at, run.ended_at, to_json(run), run.id),
        )

    def set_result(self, run: Run, result: str | None) -> None:
        self._runs.change("UPDATE agentsrt_runs SET result = ? WHERE id = ?", result, run.id)

    def delete(self, run: Run) -> None:
        self._writes += 1
        self.forget_progress(run)
        self._runs.change("DELETE FROM agentsrt_runs WHERE id = ?", run.id)

    def forget_progress(self, run: Run) -> None:
        self.journal(run).forget_all()
        self.forget_events(run)

    def get(self, id: str) -> Run | None:
        return next(iter(self._where("id = ?", id)), None)

    def get_by_key(self, key: str) -> Run | None:
        return next(iter(self._where("idempotency_key = ?", key)), None)

    def values(self, run: Run) -> Values:
        query = "SELECT input, metadata, result FROM agentsrt_runs WHERE id = ?"
        return Values(*self._runs.read(query, run.id)[0])

    def newest(
        self,
        workflows: Sequence[str] | None,
        statuses: Sequence[str] | None,
        before: str | None,
        limit: int,
    ) -> list[Run]:
        given = {
            f"workflow {_AMONG}": None if workflows is None else to_json(workflows),
            f"status {_AMONG}": None if statuses is None else to_json(statuses),
            "position < (SELECT position FROM agentsrt_runs WHERE id = ?)": before,
        }
        tests = {test: value for test, value in given.items() if value is not None}
        condition = " AND ".join(tests) or "true"
        return self._where(f"{condition} ORDER BY position DESC LIMIT ?", *tests.values(), limit)

    def oldest_ended(self, statuses: Sequence[str], before: float, limit: int) -> list[Run]:
        condition = f"+status {_AMONG} AND ended_at < ? ORDER BY position LIMIT ?"
        return self._where(condition, to_json(statuses), before, limit)

    def unfinished(self) -> list[Run]:
        return self._where("ended_at IS NULL")

    def left_running(self) -> list[Run]:
        return self._where("status = 'running'")

    def waiting_to_retry(self) -> list[Run]:
        return self._where("status = 'waiting' AND reason = 'retry'")

    def move_pending_back(self, seconds: float) -> None:
        """They stay due, and in their order, when the wall clock is set back."""
        query = "UPDATE agentsrt_runs SET wake_at = min(wake_at - ?, ?) WHERE status = 'pending'"
        self._runs.change(query, seconds, self._ctx.now())

    def due(self, now: float, limit: int) -> list[Run]:
        return self._where("wake_at <= ? ORDER BY wake_at, position LIMIT ?", now, limit)

    def next_wake(self) -> float | None:
        rows = self._runs.read("SELECT min(wake_at) FROM agentsrt_runs WHERE wake_at NOT NULL")
        return rows[0][0] if rows else None

    def make_blocked_due(self, now: float) -> None:
        if self._number("1 FROM agentsrt_runs WHERE reason = 'code' LIMIT 1"):
            self._runs.change("UPDATE agentsrt_runs SET wake_at = ? WHERE reason = 'code'", now)

    # Events.

    def add_event(self, run: Run, name: str, payload: str) -> None:
        query = "SELECT count(*) FROM agentsrt_run_events WHERE token = ?"
        if (rows := self._events.read(query, run.token)) and rows[0][0] >= MAX_UNREAD_EVENTS:
            raise LimitError(
                f"The run {run.id!r} has {MAX_UNREAD_EVENTS} events that it has not read. "
                f"Check that it waits for {name!r}, or send again later."
            )
        row = (run.token, name, self._ctx.now(), payload)
        self._events.write("INSERT INTO agentsrt_run_events VALUES (NULL, ?, ?, ?, ?)", *row)

    def first_event(self, run: Run, name: str) -> Event | None:
        rows = self._events.read(
            "SELECT position, sent_at, payload FROM agentsrt_run_events "
            "WHERE token = ? AND name = ? ORDER BY position LIMIT 1",
            run.token,
            name,
        )
        return Event(*rows[0]) if rows else None

    def remove_event(self, event: Event) -> None:
        self._events.change("DELETE FROM agentsrt_run_events WHERE position = ?", event.position)

    def forget_events(self, run: Run) -> None:
        self._events.change("DELETE FROM agentsrt_run_events WHERE token = ?", run.token)

    def _unfinished(self) -> int:
        live = "'pending', 'running', 'waiting', 'paused'"
        return self._number(f"count(*) FROM agentsrt_runs WHERE status IN ({live})")

    def _number(self, selection: str) -> int:
        rows = self._runs.read(f"SELECT {selection}")
        return rows[0][0] or 0 if rows else 0

    def _where(self, condition: str, *bindings: SqlValue) -> list[Run]:
        rows = self._runs.read(f"SELECT data FROM agentsrt_runs WHERE {condition}", *bindings)
        return [msgspec.json.decode(data, type=Run) for (data,) in rows]
