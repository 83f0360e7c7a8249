"""The one table behind the one alarm.

Every change ends by pointing the alarm at the earliest row, in the same commit. So no job is
ever stored without something to wake it.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec

from agentsrt.runtime.context import ActorContext
from agentsrt.runtime.errors import LimitError
from agentsrt.runtime.storage.sql import SqlValue, Table
from agentsrt.scheduler.retry import RetryOptions

SCHEMA = """
CREATE TABLE agentsrt_jobs (
    position INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    data TEXT NOT NULL,
    tag TEXT,
    planned REAL NOT NULL,
    due REAL NOT NULL,
    after_reset REAL,
    unfinished INTEGER NOT NULL DEFAULT 0,
    strikes INTEGER NOT NULL DEFAULT 0,
    UNIQUE (kind, key)
);
CREATE INDEX agentsrt_jobs_by_due ON agentsrt_jobs (due);
CREATE INDEX agentsrt_jobs_by_tag ON agentsrt_jobs (kind, tag) WHERE tag IS NOT NULL;
CREATE INDEX agentsrt_jobs_by_reset ON agentsrt_jobs (after_reset) WHERE after_reset IS NOT NULL;
"""
_SELECT = "SELECT kind, key, data, planned, due, unfinished, strikes FROM agentsrt_jobs"
_PUT = """
INSERT INTO agentsrt_jobs (kind, key, data, tag, planned, due, after_reset)
VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6)
ON CONFLICT (kind, key) DO UPDATE
SET data = ?3, tag = ?4, planned = ?5, due = ?5, after_reset = ?6, unfinished = 0, strikes = 0
"""
_EARLIEST = """
SELECT (SELECT min(due) FROM agentsrt_jobs),
       (SELECT min(after_reset) FROM agentsrt_jobs WHERE after_reset IS NOT NULL)
"""
# `put` zeroes the count, which is how a job that was replaced during its run is told apart.
_THE_ATTEMPT = "kind = ? AND key = ? AND unfinished > 0"


class Job(NamedTuple):
    kind: str
    key: str
    data: str
    planned: float
    due: float
    """Later than `planned` after a setback."""
    unfinished: int
    """Earlier runs that were cut off or put off."""
    strikes: int
    """Earlier runs that ran out of memory."""


class Handler(msgspec.Struct, frozen=True):
    run: Callable[[Job, int], Awaitable[None]]
    """Gets the job and the attempt's number, from 1."""
    retry: Callable[[Job], RetryOptions | None] = lambda job: None
    """`None` means the actor's default."""
    next_time: Callable[[Job], float | None] = lambda job: None
    """When the job recurs, asked once a run is over."""
    give_up: Callable[[Job, Exception, int], None] = lambda job, error, attempts: None
    """The run failed for good. Its writes commit with the job's removal."""


class _Alarm(NamedTuple):
    when: float
    after_reset: float | None

    def seen_from(self, now: float) -> "_Alarm":
        """All past times are the same time, and one that is no earlier adds nothing."""
        when = max(self.when, now)
        sooner = when if self.after_reset is None else max(self.after_reset, now)
        return _Alarm(when, sooner if sooner < when else None)


class Jobs:
    def __init__(self, ctx: ActorContext) -> None:
        self._ctx = ctx
        self._table = Table(ctx.storage.sql, "agentsrt_jobs", SCHEMA)
        self.handlers: dict[str, Handler] = {}
        self._armed: _Alarm | None = None
        self._armed_at_undo_count = 0
        self._alarm_has_rung = False
        # For each kind, a number that its rows do not exceed, and the undo count it holds for.
        self._at_most: dict[str, tuple[int, int]] = {}

    # For the owner of a kind of job.

    def register(self, kind: str, handler: Handler) -> None:
        """Call this from the actor's constructor: a job of an unknown kind is dropped."""
        self.handlers[kind] = handler

    def reserve(self, kind: str, limit: int) -> None:
        """Call this before each new job of a bounded kind. It counts rows only near the limit."""
        undo_count = self._ctx.storage.undo_count
        count, counted_at = self._at_most.get(kind, (limit, undo_count))
        if count >= limit or counted_at != undo_count:
            rows = self._table.read("SELECT count(*) FROM agentsrt_jobs WHERE kind = ?", kind)
            count = rows[0][0] if rows else 0
        if count >= limit:
            raise LimitError(
                f"{self._ctx.id} already has {count} {kind} jobs. Put more work in each, spread "
                "them over more instances, or raise the class's max_pending_jobs."
            )
        self._at_most[kind] = (count + 1, undo_count)

    def put(
        self,
        kind: str,
        key: str,
        due: float,
        data: str = "",
        *,
        after_reset: float | None = None,
        tag: str | None = None,
    ) -> None:
        """Add or replace a job. One that is replaced while it runs will run again.

        `after_reset` is an earlier time that applies if this instance ends first.
        """
        self._table.write(_PUT, kind, key, data, tag, due, after_reset)
        self._arm()

    def get(self, kind: str, key: str) -> Job | None:
        return self._first("kind = ? AND key = ?", kind, key)

    def get_by_tag(self, kind: str, tag: str) -> Job | None:
        return self._first("kind = ? AND tag = ?", kind, tag)

    def of_kind(self, kind: str) -> list[Job]:
        rows = self._table.read(f"{_SELECT} WHERE kind = ? ORDER BY planned, position", kind)
        return [Job(*row) for row in rows]

    def remove(self, kind: str, key: str) -> bool:
        return self._remove("kind = ? AND key = ?", kind, key) > 0

    def remove_by_tag(self, kind: str, tag: str) -> int:
        return self._remove("kind = ? AND tag = ?", kind, tag)

    def remove_all(self, kind: str) -> int:
        return self._remove("kind = ?", kind)

    # For the runner.

    def take_over(self) -> None:
        """The last instance has ended, so the times that were set for that case now apply."""
        earliest = self._earliest()
        if earliest is None:
            return
        if earliest.after_reset is not None:
            self._table.write(
                "UPDATE agentsrt_jobs SET due = min(due, after_reset), after_reset = NULL "
                "WHERE after_reset IS NOT NULL"
            )
        self._arm()

    def alarm_rang(self) -> None:
        self._alarm_has_rung = True
        self._armed = None

    def alarm_handled(self) -> None:
        self._arm()

    def next_due(self) -> Job | None:
        return self._first("due <= ? ORDER BY due, position", self._ctx.now())

    def count_due(self, at_most: int) -> int:
        query = "SELECT count(*) FROM (SELECT 1 FROM agentsrt_jobs WHERE due <= ? LIMIT ?)"
        rows = self._table.read(query, self._ctx.now(), at_most)
        return rows[0][0] if rows else 0

    def begin(self, job: Job, due_if_cut_off: float) -> None:
        self._table.write(
            "UPDATE agentsrt_jobs SET unfinished = unfinished + 1, due = ?, after_reset = NULL "
            "WHERE kind = ? AND key = ?",
            due_if_cut_off,
            job.kind,
            job.key,
        )
        self._arm()

    def still_wanted(self, job: Job) -> bool:
        """False if it was removed or replaced since `begin`. The methods below then do nothing."""
        return self._first(_THE_ATTEMPT, job.kind, job.key) is not None

    def finish(self, job: Job, next_time: float | None) -> None:
        if next_time is None:
            self._remove(_THE_ATTEMPT, job.kind, job.key)
        else:
            self._update(job, "planned = ?1, due = ?1, unfinished = 0, strikes = 0", next_time)

    def put_off(self, job: Job, due: float, after_reset: float) -> None:
        self._update(job, "due = ?, after_reset = ?", due, after_reset)

    def strike(self, job: Job, due: float) -> None:
        self._update(job, "due = ?, strikes = strikes + 1", due)

    def _first(self, condition: str, *bindings: SqlValue) -> Job | None:
        rows = self._table.read(f"{_SELECT} WHERE {condition} LIMIT 1", *bindings)
        return Job(*rows[0]) if rows else None

    def _update(self, job: Job, changes: str, *bindings: SqlValue) -> None:
        query = f"UPDATE agentsrt_jobs SET {changes} WHERE {_THE_ATTEMPT}"
        self._table.change(query, *bindings, job.kind, job.key)
        self._arm()

    def _remove(self, condition: str, *bindings: SqlValue) -> int:
        if self._first(condition, *bindings) is None:
            return 0  # Even a DELETE that matches nothing would cost a commit.
        gone = self._table.write(
            f"DELETE FROM agentsrt_jobs WHERE {condition} RETURNING 1", *bindings
        )
        self._arm()
        return len(gone)

    def _earliest(self) -> _Alarm | None:
        rows = self._table.read(_EARLIEST)
        return _Alarm(*rows[0]) if rows and rows[0][0] is not None else None

    def _arm(self) -> None:
        storage, now = self._ctx.storage, self._ctx.now()
        if not self._alarm_has_rung and (stored := storage.get_alarm()) and stored <= now:
            # It is about to ring, and is set properly then. Setting it now would clear the
            # runtime's count of failed attempts, and a start-up that keeps failing would spin.
            return
        earliest = self._earliest()
        if earliest is None:
            storage.delete_alarm()
            self._armed = None
            return
        wanted = earliest.seen_from(now)
        armed = self._armed if self._armed_at_undo_count == storage.undo_count else None
        if armed is None or armed.seen_from(now) != wanted:
            storage.set_alarm(wanted.when, after_reset=wanted.after_reset)
            self._armed, self._armed_at_undo_count = wanted, storage.undo_count
