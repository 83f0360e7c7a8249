"""Notices that the wall clock has been set back since the job table was last written."""

from collections.abc import Callable

from agentsrt.runtime.context import ActorContext, instance_of


class JobClock:
    def __init__(self, ctx: ActorContext, last_queued_at: Callable[[], float | None]) -> None:
        """`last_queued_at` is for a table from a release that did not store the time."""
        self._last_queued_at = last_queued_at
        self._ctx = ctx
        self._record = instance_of(ctx).records.jobs_written_at
        self._seen: float | None = None

    def time_left_behind(self) -> float | None:
        """If the clock has gone back, the last time that it is known to have shown."""
        now = self._ctx.now()
        seen = self._seen or self._record.get() or self._last_queued_at() or now
        self._seen = now
        return seen if seen > now else None

    def note_write(self) -> None:
        """After `time_left_behind`, whose reading is no earlier than any "now" in the write."""
        self._record.overwrite(self._seen)
