"""Keeps an instance in memory while it works, and wakes the next one if it dies anyway.

A hold is a waiting task, which stops hibernation. All holds share one heartbeat job, whose alarms
stop eviction and which is due at once after a reset.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from agentsrt.runtime.context import start_task
from agentsrt.scheduler.failures import cut_off_delay
from agentsrt.scheduler.jobs import Handler, Job, Jobs
from agentsrt.scheduler.retry import is_number

if TYPE_CHECKING:
    from agentsrt.scheduler.actor import SchedulingActor

KIND = KEY = "heartbeat"


class KeepAlive:
    def __init__(self, actor: SchedulingActor, jobs: Jobs) -> None:
        self._actor = actor
        self._ctx = actor.ctx
        self._jobs = jobs
        self._holds = 0
        self._born = self._ctx.now()
        self._early_deaths = 0
        """Instances in a row that ended with a hold, all but the first before a heartbeat."""
        jobs.register(KIND, Handler(self._beat, method=lambda job: None))

    def take_over(self) -> None:
        if not self._holds and (left_behind := self._jobs.get(KIND, KEY)) is not None:
            self._early_deaths = int(left_behind.data) + 1

    def hold(self, reason: str = "keep_alive") -> Callable[[], None]:
        """`reason` names the hold where the runtime says why an actor is awake."""
        released = trio.Event()

        def release() -> None:
            if released.is_set():
                return
            released.set()
            self._holds -= 1
            if not self._holds and not self._ctx.has_ended:
                self._jobs.remove(KIND, KEY)

        if not self._holds or self._jobs.get(KIND, KEY) is None:
            self._plan_beat()
        start_task(self._ctx, lambda: self._wait_for(released), reason)
        self._holds += 1
        return release

    def restart_time(self) -> float:
        """When to pick up work if it is cut off: at once, unless that keeps happening."""
        return self._ctx.now() + cut_off_delay(self._deaths())

    def _deaths(self) -> int:
        return self._early_deaths if self._ctx.now() < self._born + self._interval() else 0

    def _interval(self) -> float:
        interval = self._actor.keep_alive_interval
        if not (is_number(interval) and interval > 0):
            raise ValueError(f"keep_alive_interval must be above 0 seconds, not {interval!r}.")
        return min(interval, self._ctx.settings.evict_after / 2)

    def _plan_beat(self) -> None:
        due = self._ctx.now() + self._interval()
        self._jobs.put(KIND, KEY, due, str(self._deaths()), after_reset=self.restart_time())

    async def _beat(self, job: Job, attempt: int) -> None:
        if self._holds:
            self._plan_beat()

    async def _wait_for(self, released: trio.Event) -> None:
        while True:
            with trio.move_on_after(self._interval()):
                await released.wait()
            if released.is_set() or self._ctx.has_ended:
                return
            if self._jobs.get(KIND, KEY) is None:  # Lost to delete_all or a rollback.
                self._plan_beat()
