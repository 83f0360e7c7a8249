"""An actor with schedules, a queue, retries, keep-alive and fibers."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime, timedelta, tzinfo
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from agentsrt.runtime.actor import Actor
from agentsrt.runtime.aio.crossing import any_library, call_app
from agentsrt.runtime.context import ActorContext, attach, instance_of, note
from agentsrt.runtime.default_hooks import default_hook
from agentsrt.runtime.diagnostics.instrument import Instrument
from agentsrt.runtime.diagnostics.logs import log, log_error
from agentsrt.runtime.instance.alarm import AlarmInfo
from agentsrt.runtime.storage.migrations import stores
from agentsrt.scheduler.callbacks import Callback
from agentsrt.scheduler.declared import Declaration, declarations
from agentsrt.scheduler.events import LoggingObservability, Observability, ObservabilityEvent
from agentsrt.scheduler.failed_jobs import FailedJob
from agentsrt.scheduler.fiber_table import (
    FiberOutcome,
    FiberRecord,
    FiberRecoveryResult,
    FiberStatus,
)
from agentsrt.scheduler.fibers import FiberContext
from agentsrt.scheduler.queue import QueueItem
from agentsrt.scheduler.retry import RetryOptions, ShouldRetry, run_with_retries
from agentsrt.scheduler.scheduler import SCHEMA, Scheduler
from agentsrt.scheduler.stored_schedule import Schedule, ScheduleType
from agentsrt.scheduler.workflows.records import WorkflowRun
from agentsrt.scheduler.workflows.workflows import Workflows

T = TypeVar("T")


@stores(SCHEMA)
class SchedulingActor(Actor):
    """The alarm belongs to this class: use `schedule`, not `storage.set_alarm`."""

    default_retry: RetryOptions = RetryOptions()
    """For `retry`, and for schedules and queue items that have no options of their own."""
    keep_alive_interval: float = 30
    """Seconds between heartbeats, and the first delay after `on_fiber_recovered` raises."""
    fiber_recovery_max_age: float = 86_400
    """A fiber this old whose recovery fails is dropped. 0 means never."""
    fiber_recovery_scan_deadline: float = 10
    """Fibers that start-up has not reached by then are recovered after it."""
    max_alarm_memory_limit_strikes: int = 3
    """A job that runs out of memory this often in a row has failed."""
    max_pending_jobs: int = 100_000
    """The most schedules, and the most queue items, that one instance holds."""
    observability: Observability | None = LoggingObservability()
    _agentsrt_declared: ClassVar[tuple[Declaration, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._agentsrt_declared = declarations(cls)

    def __init__(self, ctx: ActorContext) -> None:
        super().__init__(ctx)
        self.__scheduler = attach(ctx, Scheduler(self))

    # Hooks.

    @any_library
    async def prepare_instance(self) -> None:
        await self.__scheduler.start()

    @any_library
    async def alarm(self, info: AlarmInfo) -> None:
        await self.__scheduler.runner.run_due()

    async def on_fiber_recovered(self, fiber: FiberRecord) -> FiberRecoveryResult | None:
        """A fiber was cut off. To carry on, call `start_fiber` with `snapshot=fiber.snapshot`.

        This runs during start-up, so it should not wait for the work itself.
        """
        cure = "Override on_fiber_recovered to carry on from its snapshot."
        log(logging.WARNING, "fiber:dropped", actor=str(self.ctx.id), fiber=fiber.name, fix=cure)
        return None

    @default_hook
    async def on_workflow_progress(self, run: WorkflowRun) -> None:
        """Runs in the background after each new `step.status` line."""

    @default_hook
    async def on_workflow_end(self, run: WorkflowRun) -> None:
        """A run has completed, failed or been cancelled. This is a job: it runs at least once."""

    async def on_error(self, error: Exception) -> None:
        """Gets errors that have no caller, such as a job's last one."""
        log_error("agent:error", error, actor=str(self.ctx.id))

    def emit(self, type: str, payload: dict[str, Any]) -> None:
        """Tell `observability` of an event. Keep users' data out of the payload."""
        note(self.ctx, "event", (type, payload))
        instance_of(self.ctx).node.instruments.tell(Instrument.emitted, self.ctx.id, type, payload)
        if self.observability is None:
            return
        id = self.ctx.id
        try:
            event = ObservabilityEvent(type, id.class_name, id.name, payload, self.ctx.now())
            self.observability.emit(event)
        except Exception as error:
            log_error("observability:error", error, actor=str(id))

    # Workflows.

    @cached_property  # Unlike a property, it leaves a subclass free to assign to the name.
    def workflows(self) -> Workflows:
        """Start, answer and steer runs of this agent's `@workflow` methods."""
        return Workflows(self.__scheduler.workflows)

    # Schedules.

    def schedule(
        self,
        when: float | timedelta | datetime | str,
        callback: Callback,
        payload: object = None,
        *,
        retry: RetryOptions | None = None,
        idempotent: bool | None = None,
        tz: str | tzinfo | None = None,
    ) -> Schedule:
        """Call a method after a delay, at a date, or whenever a cron expression matches in `tz`.

        The method takes `()`, `(payload)` or `(payload, schedule)`. With `idempotent`, which is
        the default only for cron, an equal schedule is returned instead of a new one. `tz` is a
        name such as "Europe/Paris" or its `ZoneInfo`, and by default UTC.
        """
        return self.__scheduler.schedules.add(when, callback, payload, retry, idempotent, tz)

    def schedule_every(
        self,
        interval: float | timedelta,
        callback: Callback,
        payload: object = None,
        *,
        retry: RetryOptions | None = None,
        idempotent: bool = True,
    ) -> Schedule:
        """Call a method again and again, `interval` seconds after its last run ended."""
        schedules = self.__scheduler.schedules
        return schedules.add_interval(interval, callback, payload, retry, idempotent)

    def get_schedule_by_id(self, id: str) -> Schedule | None:
        return self.__scheduler.schedules.get(id)

    def list_schedules(
        self,
        *,
        type: ScheduleType | None = None,
        start: float | datetime | None = None,
        end: float | datetime | None = None,
    ) -> list[Schedule]:
        """Soonest first. `start` and `end` bound the next run, inclusively."""
        return self.__scheduler.schedules.matching(type, start, end)

    def cancel_schedule(self, id: str) -> bool:
        """A run under way finishes, but is not retried. False if there is no such schedule."""
        return self.__scheduler.schedules.cancel(id)

    # The queue.

    def queue(
        self,
        callback: Callback,
        payload: object = None,
        *,
        retry: RetryOptions | None = None,
        id: str | None = None,
    ) -> str:
        """Call a method after those queued earlier. A known `id` replaces that item in place."""
        return self.__scheduler.queue.add(callback, payload, retry, id)

    def dequeue(self, id: str) -> bool:
        return self.__scheduler.queue.remove(id)

    def dequeue_all(self) -> int:
        return self.__scheduler.queue.remove_all()

    def dequeue_all_by_callback(self, callback: Callback) -> int:
        return self.__scheduler.queue.remove_by_callback(callback)

    def get_queue(self, id: str) -> QueueItem | None:
        return self.__scheduler.queue.get(id)

    def get_queues(self, key: str | None = None, value: object = None) -> list[QueueItem]:
        """Every item in order, or those whose payload has `value` under `key`."""
        return self.__scheduler.queue.matching(key, value)

    # Failed jobs.

    def list_failed_jobs(self) -> list[FailedJob]:
        """Schedule runs and queue items that used up their attempts, oldest first."""
        return self.__scheduler.failed.listed()

    def retry_failed_job(self, id: str) -> bool:
        """Run it again, with all its attempts. False if there is no such failed job."""
        return self.__scheduler.failed.retry(id)

    def discard_failed_job(self, id: str) -> bool:
        """Forget it. False if there is no such failed job."""
        return self.__scheduler.failed.discard(id)

    def retry_set_aside(self) -> int:
        """Try again, now, the work that is set aside for killing the process. Gives its count."""
        return instance_of(self.ctx).suspects.pardon()

    # Retry and keep-alive.

    @any_library
    async def retry(
        self,
        function: Callable[[int], Awaitable[T]],
        *,
        max_attempts: int | None = None,
        base_delay: float | None = None,
        max_delay: float | None = None,
        should_retry: ShouldRetry | None = None,
    ) -> T:
        """Await `function(attempt)`, from 1, until it returns. Raises its last error.

        `should_retry(error, next_attempt)` can stop it early, and so does a `NonRetryableError`.
        """
        default = self.default_retry
        options = RetryOptions(
            max_attempts=default.max_attempts if max_attempts is None else max_attempts,
            base_delay=default.base_delay if base_delay is None else base_delay,
            max_delay=default.max_delay if max_delay is None else max_delay,
        )
        return await run_with_retries(self.ctx, function, options, should_retry)

    def keep_alive(self) -> Callable[[], None]:
        """Stay in memory until the function returned is called. Calling it twice is harmless."""
        return self.__scheduler.keep_alive.hold()

    async def keep_alive_while(self, function: Callable[[], Awaitable[T]]) -> T:
        release = self.keep_alive()
        try:
            return await call_app(function)
        finally:
            release()

    # Fibers.

    @any_library
    async def run_fiber(
        self,
        name: str,
        function: Callable[[FiberContext], Awaitable[T]],
        *,
        snapshot: object = None,
    ) -> T:
        """Await `function`. If the instance ends first, the next gets `on_fiber_recovered`."""
        return await self.__scheduler.fibers.run(name, function, snapshot)

    @any_library
    async def start_fiber(
        self,
        name: str,
        function: Callable[[FiberContext], Awaitable[object]],
        *,
        snapshot: object = None,
        fiber_id: str | None = None,
        idempotency_key: str | None = None,
        metadata: object = None,
        wait_for_completion: bool = False,
    ) -> FiberRecord:
        """Run a fiber in the background, and keep a record of how it ends.

        A known id or key starts nothing and gives the existing record. Unless asked to wait, this
        never yields: the record and its first `snapshot` commit with the caller's other writes.
        """
        fibers = self.__scheduler.fibers
        record = fibers.start(name, function, fiber_id, idempotency_key, metadata, snapshot)
        return await fibers.outcome(record) if wait_for_completion else record

    def stash(self, data: object) -> None:
        """Replace the snapshot of the fiber that this is called in."""
        self.__scheduler.fibers.stash(data)

    def inspect_fiber(self, fiber_id: str) -> FiberRecord | None:
        return self.__scheduler.fibers.table.by_id(fiber_id)

    def inspect_fiber_by_key(self, idempotency_key: str) -> FiberRecord | None:
        return self.__scheduler.fibers.table.by_key(idempotency_key)

    def list_fibers(
        self,
        *,
        status: FiberStatus | Sequence[FiberStatus] | None = None,
        name: str | None = None,
        limit: int = 50,
    ) -> list[FiberRecord]:
        """The records that `start_fiber` made, newest first."""
        return self.__scheduler.fibers.table.newest(status, name, limit)

    def cancel_fiber(self, fiber_id: str, reason: str | None = None) -> bool:
        """Record `aborted` and cancel the fiber's task. False unless it was pending or running."""
        return self.__scheduler.fibers.cancel(self.inspect_fiber(fiber_id), reason)

    def cancel_fiber_by_key(self, idempotency_key: str, reason: str | None = None) -> bool:
        return self.__scheduler.fibers.cancel(self.inspect_fiber_by_key(idempotency_key), reason)

    def resolve_fiber(self, fiber_id: str, result: FiberRecoveryResult) -> bool:
        """Say what became of an `interrupted` fiber. False for any other."""
        return self.__scheduler.fibers.resolve(fiber_id, result)

    def delete_fibers(
        self,
        *,
        status: FiberOutcome | Sequence[FiberOutcome] | None = None,
        settled_before: float | datetime | None = None,
        limit: int = 100,
    ) -> int:
        """Delete records of ended fibers, oldest first. By default `interrupted` ones stay."""
        return self.__scheduler.fibers.table.delete_settled(status, settled_before, limit)
