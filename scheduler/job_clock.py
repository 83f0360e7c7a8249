"""Notices that the wall clock has been set back since the job table was last written."""

from collections.abc import Callable

from agentsrt.runtime.context import ActorContext, instance_of

GRAIN = 1
"""The stored time may be this many seconds behind, which spares most writes."""


class JobClock:
    def __init__(self, ctx: ActorContext, last_queued_at: Callable[[], float | None]) -> None:
        """`last_queued_at` is for a table from a release that did not store the time."""
        self._last_queued_at = last_queued_at
        self._ctx = ctx
        self._record = instance_of(ctx).records.jobs_written_at
        self._stored: float | None = None
        self._seen: float | None = None

    def time_left_behind(self) -> float | None:
        """If the clock has gone back: a time no earlier than any that it showed at a write."""
        now, seen = self._ctx.now(), self._seen
        if seen is None:
            self._stored = self._record.get()
            stored = self._stored or self._last_queued_at()
            seen = stored + GRAIN if stored is not None and now < stored else now
        self._seen = now
        return seen if seen > now else None

    def note_write(self) -> None:
        now = self._ctx.now()
        if self._stored is None or not self._stored <= now < self._stored + GRAIN:
            self._record.set(now)
            self._stored = now
