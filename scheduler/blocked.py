"""Jobs that the present code cannot take, or that are set aside for killing the process.

A blocked job stays in the table with its reason. Its due time is that of the next look, which
wakes a sleeping agent, perhaps in newer code. One look covers all of an agent's blocked jobs.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from agentsrt.runtime.context import instance_of
from agentsrt.runtime.instance.suspects import SetAside
from agentsrt.scheduler.failures import brief
from agentsrt.scheduler.jobs import Blocked, Job, Jobs

if TYPE_CHECKING:
    from agentsrt.scheduler.actor import SchedulingActor

LOOK_INTERVAL = 300


class BlockedJobs:
    def __init__(self, actor: SchedulingActor, jobs: Jobs) -> None:
        self._actor = actor
        self._jobs = jobs
        self._suspects = instance_of(actor.ctx).suspects
        self._suspects.on_pardon.append(self.release)

    def sets_aside(self, job: Job) -> bool:
        """Blocks the job, if it has killed the process and is not yet to be tried again."""
        if (aside := self._set_aside(job)) is None:
            return False
        if job.blocked != aside.reason:
            self._jobs.block(job, aside.reason, aside.until)
        return True

    def block(self, job: Job, problem: Blocked) -> None:
        if (text := brief(problem, job.room(self._actor.ctx)) or "?") != job.blocked:
            self._jobs.block(job, text, self._actor.ctx.now() + LOOK_INTERVAL)
            about = {"id": job.key, "callback": problem.callback, "error": brief(problem)}
            self._actor.emit("job:blocked", about)

    def release(self) -> None:
        """Frees those that now fit. It writes nothing if nothing has changed."""
        for job in self._jobs.blocked():
            if (problem := self.problem_with(job)) is not None:
                self.block(job, problem)
            elif not self.sets_aside(job):
                self._jobs.unblock(job)

    def look_again(self) -> None:
        self.release()
        self._jobs.put_off_blocked(self._actor.ctx.now() + LOOK_INTERVAL)

    def _set_aside(self, job: Job) -> SetAside | None:
        work = self._jobs.as_work(job)
        return None if work is None else self._suspects.set_aside(work)

    def misfits(self) -> list[str]:
        return [
            f"the {job.kind} job {job.key!r} cannot run: {brief(problem)}"
            for job in self._jobs.every()
            if (problem := self.problem_with(job)) is not None
        ]

    def problem_with(self, job: Job) -> Blocked | None:
        if (handler := self._jobs.handlers.get(job.kind)) is None:
            return self.unknown_kind(job)
        try:
            handler.check(job)
        except Blocked as problem:
            return problem
        except Exception:
            return None  # A validator of the app's is broken. The job's run will report that.
        return None

    def unknown_kind(self, job: Job) -> Blocked:
        return Blocked(
            job.kind,
            f"{type(self._actor).__name__} runs no jobs of the kind {job.kind!r}. Go back to the "
            "base class or the agentsrt that stored it, or delete its row from agentsrt_jobs.",
        )
