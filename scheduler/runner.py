"""Runs due jobs, one at a time.

Each attempt is on disk before it starts, with the time at which the job runs again if it is cut
off. So a reset has nothing to record, and the callback's own retries are untouched by it.

A short wait between attempts is slept through, which keeps queue items in order. A long one is
stored as the job's due time, with the count of its failures.
"""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, NamedTuple

import trio

from agentsrt.runtime.aio.crossing import call_app
from agentsrt.runtime.context import instance_of, note
from agentsrt.runtime.diagnostics.logs import log, log_error
from agentsrt.runtime.instance.suspects import Work
from agentsrt.scheduler.blocked import BlockedJobs
from agentsrt.scheduler.failures import Failure, classify, cut_off_delay, describe
from agentsrt.scheduler.jobs import Blocked, Handler, Job, Jobs
from agentsrt.scheduler.retry import is_final, run_with_retries, wait_after, waits_in_line

if TYPE_CHECKING:
    from agentsrt.scheduler.actor import SchedulingActor

MAX_JOBS_PER_ALARM = 100
PRESERVED_DELAY = 30
STRIKE_DELAY = 30
MAX_STRIKE_DELAY = 300
SLOW_JOB = 30
BACKLOG = 1000

# Shares of the time that one alarm handler may take. A job is stopped here, where that can be
# recorded: the runtime's own limit would look like a reset, and the job would run for ever.
LAST_START = 0.01
JOB_END = 0.95
REPORT_END = 0.99


class _Setback(NamedTuple):
    error: Exception
    attempts: int
    wait: float | None = None
    """Until the next attempt, if one is left."""


class Runner:
    def __init__(self, actor: SchedulingActor, jobs: Jobs, blocked: BlockedJobs) -> None:
        self._blocked = blocked
        self._actor = actor
        self._ctx = actor.ctx
        self._jobs = jobs
        self._suspects = instance_of(actor.ctx).suspects
        self._wind_down = instance_of(actor.ctx).wind_down
        instance_of(actor.ctx).alarm.runs_jobs = True
        self._rang_at = 0.0
        self._behind = False

    async def run_due(self) -> None:
        self._rang_at = trio.current_time()
        self._jobs.alarm_rang()
        self._watch_backlog()
        for _ in range(MAX_JOBS_PER_ALARM):
            if self._wind_down.has_begun or (job := self._jobs.next_due()) is None:
                break
            if job.blocked is not None:
                self._blocked.look_again()
            elif (work := self._jobs.as_work(job)) is None:
                await self._run(job)
            elif not (self._suspects.is_suspect(work) and self._blocked.sets_aside(job)):
                await self._run_on_record(job, work)
            if trio.current_time() >= self._deadline(LAST_START):
                break
        self._jobs.alarm_handled()

    async def _run_on_record(self, job: Job, work: Work) -> None:
        if not self._suspects.is_suspect(work):
            await self._suspects.begin(work)
        elif not await self._wait_to_begin(work) or self._jobs.get(job.kind, job.key) != job:
            self._suspects.postpone(work)
            return
        try:
            await self._run(job)
        finally:
            self._suspects.end(work)

    async def _wait_to_begin(self, work: Work) -> bool:
        """False if the node stops first, or the job would no longer have its full time."""
        patience = trio.CancelScope(deadline=self._deadline(LAST_START))
        with self._wind_down.cancels(patience):
            await self._suspects.begin(work)
        return not (patience.cancelled_caught or self._wind_down.has_begun)

    async def _run(self, job: Job) -> None:
        if (handler := self._jobs.handlers.get(job.kind)) is None:
            self._blocked.block(job, self._blocked.unknown_kind(job))
            return
        began = self._ctx.now()
        # The first time it keeps its place in the line. After that, later jobs go first.
        self._jobs.begin(job, began + cut_off_delay(job.unfinished) if job.unfinished else job.due)
        await self._ctx.storage.sync()
        self._jobs.running = job
        try:
            if (setback := await self._attempt(job, handler)) is None:
                self._jobs.finish(job, handler.next_time(job))
            elif self._ctx.has_ended:
                raise setback.error
            else:
                await self._settle_failure(job, handler, setback)
        finally:
            self._jobs.running = None
        if (elapsed := self._ctx.now() - began) > SLOW_JOB:
            slow = {"kind": job.kind, "id": job.key, "elapsed": elapsed}
            self._actor.emit("job:slow_dispatch", slow)

    async def _attempt(self, job: Job, handler: Handler) -> _Setback | None:
        """Makes attempts until one succeeds, none is left, or the wait for the next is long."""
        attempts, wait = job.failures, None

        async def once(attempt: int) -> None:
            nonlocal attempts
            attempts = attempt
            try:
                if self._jobs.still_wanted(job):
                    await handler.run(job, attempt)
            except SystemExit as raised:
                raise RuntimeError(f"The job raised {raised!r}.") from raised

        def retry_here(error: Exception, next_attempt: int) -> bool:
            nonlocal wait
            if not _worth_retrying(error):
                return False
            if not waits_in_line(options, attempts):
                wait = wait_after(self._ctx, options, attempts)
            return wait is None

        try:
            with trio.move_on_at(self._deadline(JOB_END)) as limit:
                options = handler.retry(job) or self._actor.default_retry
                await run_with_retries(self._ctx, once, options, retry_here, job.failures + 1)
        except Exception as error:
            return _Setback(error, attempts, wait)
        if limit.cancelled_caught:
            timeout = TimeoutError(
                f"The job was stopped after {self._ctx.settings.alarm_timeout * JOB_END:g} s. "
                "Have it start a fiber for work that takes so long."
            )
            return _Setback(timeout, attempts)
        return None

    async def _settle_failure(self, job: Job, handler: Handler, setback: _Setback) -> None:
        error, now = setback.error, self._ctx.now()
        about = {"kind": job.kind, "id": job.key, "error": describe(error)}
        if isinstance(error, Blocked):
            self._blocked.block(job, error)
        elif setback.wait is not None:
            if self._jobs.still_wanted(job):
                self._jobs.wait_to_retry(job, now + setback.wait, setback.attempts)
                later = {"attempts": setback.attempts, "wait": setback.wait}
                self._actor.emit("job:deferred", about | later)
        elif (failure := classify(error)) is Failure.OUT_OF_MEMORY:
            await self._strike(job, handler, setback)
        elif failure is Failure.ORDINARY or (failure is Failure.TRANSIENT and is_final(error)):
            await self._report(error)
            self._give_up(job, handler, setback, handler.next_time(job))
        else:
            self._jobs.put_off(job, now + PRESERVED_DELAY, now + cut_off_delay(job.unfinished))
            log(logging.WARNING, "job:preserved", actor=str(self._ctx.id), **about)

    def _give_up(
        self, job: Job, handler: Handler, setback: _Setback, next_time: float | None
    ) -> None:
        if self._jobs.still_wanted(job):
            self._jobs.finish(job, next_time)
            handler.keep_failed(job, setback.error, setback.attempts)
        handler.give_up(job, setback.error, setback.attempts)

    async def _strike(self, job: Job, handler: Handler, setback: _Setback) -> None:
        strikes, limit = job.strikes + 1, self._actor.max_alarm_memory_limit_strikes
        if strikes >= limit:
            self._give_up(job, handler, setback, None)
        else:
            self._jobs.strike(job, self._ctx.now() + min(STRIKE_DELAY * strikes, MAX_STRIKE_DELAY))
        self._actor.emit(
            "alarm:memory_limit_reset",
            {"kind": job.kind, "id": job.key, "strikes": strikes, "limit": limit},
        )
        await self._ctx.storage.sync()  # The reset drops whatever is not on disk.
        self._ctx.reset_for_memory()

    async def _report(self, error: Exception) -> None:
        note(self._ctx, "error", error)
        try:
            with trio.fail_at(self._deadline(REPORT_END)):
                await call_app(self._actor.on_error, error)
        except Exception as raised:
            if not self._ctx.has_ended:
                log_error("on_error:error", raised, actor=str(self._ctx.id))

    def _watch_backlog(self) -> None:
        was_behind, self._behind = self._behind, self._jobs.count_due(BACKLOG) >= BACKLOG
        if self._behind and not was_behind:
            self._actor.emit("job:backlog_warning", {"at_least": BACKLOG})

    def _deadline(self, share: float) -> float:
        return self._rang_at + self._ctx.settings.alarm_timeout * share


def _worth_retrying(error: Exception) -> bool:
    is_failure = not isinstance(error, Blocked)
    return is_failure and classify(error) in (Failure.ORDINARY, Failure.TRANSIENT)
