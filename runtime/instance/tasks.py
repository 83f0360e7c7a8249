"""The one place where an instance's work starts.

Whatever runs an actor's code goes through `_drive`, which steps it behind the input gate and undoes
a transaction that it awaits in. A task that is started any other way escapes both.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import trio

from agentsrt.runtime.diagnostics.logs import log_error
from agentsrt.runtime.errors import LimitError, ResetError, caused_by
from agentsrt.runtime.instance.endings import reset_by

if TYPE_CHECKING:
    from agentsrt.runtime.instance.instance import Instance

T = TypeVar("T")

current_instance: ContextVar[Instance | None] = ContextVar("agentsrt.instance", default=None)

_NURSERY_LEFT_OPEN = (
    "A generator was left unfinished inside a trio nursery. "
    "Read it within `async with contextlib.aclosing(...)`."
)


class BackgroundTask(msgspec.Struct, eq=False):
    name: str
    keeps_awake: bool
    is_withdrawn: bool = False

    def withdraw(self) -> None:
        """Before its first step."""
        self.is_withdrawn = True


class Tasks:
    def __init__(self, instance: Instance, nursery: trio.Nursery) -> None:
        self._instance = instance
        self._nursery = nursery
        # An event must not inherit the context of whoever happened to send it.
        self._context = Context()
        self._context.run(current_instance.set, instance)
        self.background: dict[BackgroundTask, None] = {}

    def start(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """For the runtime's own work, which handles its errors."""
        self._context.run(self._nursery.start_soon, self._drive, work)

    def fresh_context(self) -> Context:
        """What a task from `start` begins with."""
        return self._context.copy()

    def spawn(
        self, work: Callable[[], Awaitable[object]], name: str, keeps_awake: bool
    ) -> BackgroundTask:
        """For the actor's background work, which keeps the context of the code that starts it."""
        limit = self._instance.settings.max_background_tasks
        if len(self.background) >= limit:
            raise LimitError(
                f"{self._instance.id} already has {limit} background tasks. "
                "Queue the work instead, or raise Settings.max_background_tasks."
            )
        task = BackgroundTask(name, keeps_awake)
        self.background[task] = None
        self._nursery.start_soon(self._drive, lambda: self._run_background(task, work), name=name)
        return task

    def start_in(
        self, nursery: trio.Nursery, work: Callable[[], Coroutine[Any, Any, None]], name: str
    ) -> None:
        """For work that must end with a part of the instance's, as a tool ends with its turn."""
        nursery.start_soon(self._drive, work, name=name)

    async def adopt(self, work: Coroutine[Any, Any, T]) -> T:
        """For the actor's code in a task that a library started."""
        return await self._instance.input.drive(work, self._instance.note_await)

    def cancel(self) -> None:
        self._nursery.cancel_scope.cancel()

    def failure(self, raised: BaseException) -> Exception:
        """What the actor's code raised, as an error to report. Cancellation is raised again."""
        if isinstance(raised, BaseExceptionGroup):
            cancelled, others = raised.split(trio.Cancelled)
            if cancelled is not None:
                if others is not None:
                    self.report("task:error", self.failure(others))
                raise cancelled
        if isinstance(raised, trio.Cancelled | KeyboardInterrupt | GeneratorExit):
            raise raised
        if isinstance(raised, MemoryError):
            self._instance.end(reset_by(raised))
        if isinstance(raised, Exception):
            return raised
        # One actor's sys.exit() must not stop the others.
        return caused_by(RuntimeError(f"The handler raised {raised!r}."), raised)

    def report(self, event: str, error: Exception, **fields: Any) -> None:
        """Log an error that has no caller to go to."""
        if self._instance.end_reason is not None and isinstance(error, ResetError):
            return  # Leftover code met the fence, as it should.
        log_error(event, error, actor=str(self._instance.id), **fields)

    async def _drive(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        current_instance.set(self._instance)
        await self._instance.input.drive(work(), self._instance.note_await)
        if trio.lowlevel.current_task().child_nurseries:
            # Trio is about to fail this task, and with it all the instance's others.
            self._instance.end(reset_by(RuntimeError(_NURSERY_LEFT_OPEN)))

    async def _run_background(
        self, task: BackgroundTask, work: Callable[[], Awaitable[object]]
    ) -> None:
        try:
            end_reason = self._instance.end_reason
            if not task.is_withdrawn and (end_reason is None or end_reason.runs_on):
                await work()
        except BaseException as raised:
            self.report("task:error", self.failure(raised), task=task.name)
        finally:
            del self.background[task]
            self._instance.idle.note_change()
