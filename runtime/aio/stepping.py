"""Runs an app's asyncio code as an asyncio task whose steps a trio task takes.

A hop from one event loop to the other would be an await, at which the committer and other events
run. A job's writes would then commit apart from its removal, and `await self.start_fiber(...)`
would split a transaction. So nothing hops: the coroutine is stepped inside the trio task that
called it, behind the input gate like any other, and asyncio is told that its task is running.

That task is a real `asyncio.Task`, on the loop that wakes it. To the Task, a `SteppedTask` is a
coroutine that waits on one future until it is done, and that future passes `cancel()` on to
whatever the code is really waiting for.

Trio cancels at every await until its scope is left, and asyncio cancels once, so that clean-up
may wait. A trio cancellation therefore arrives as one `CancelledError`, and another only if the
code is still running `CLEANUP_TIME` later.
"""

from __future__ import annotations

import asyncio
import sys
import types
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context
from typing import Any, NoReturn, TypeVar, cast

import outcome
import trio
from sniffio import thread_local

from agentsrt.runtime.aio.stepped_loop import CLEANUP_TIME
from agentsrt.runtime.instance.input_gate import passes_in
from agentsrt.runtime.instance.tasks import current_instance

T = TypeVar("T")

TRIO_IN_ASYNCIO = (
    'This code awaited something of trio\'s, but it runs with async_library="asyncio". '
    'Use asyncio here, or set async_library="trio".'
)

_lines: dict[object, deque[SteppedTask]] = {}
"""Tasks whose turn has come, in asyncio's order, which trio by itself would shuffle.

Those of one instance with the same passes share a line, since its gate holds all or none of them.
"""


class SteppedTask(Coroutine[Any, Any, Any]):
    """`app_task.py` has its two kinds."""

    task: asyncio.Task[Any]

    def __init__(self) -> None:
        self._coroutine: Any = None
        self._in_trio = self._has_task = False
        self._outcome: outcome.Outcome[Any] | None = None
        self._awaited: asyncio.Future[Any] | None = None
        self._trio_scope: trio.CancelScope | None = None
        self._cancellation: asyncio.CancelledError | None = None
        self._next_cancellation: asyncio.TimerHandle | None = None
        self._sleeper: trio.lowlevel.Task | None = None
        self._is_turn = self._was_interrupted_early = self._was_cancelled_by_host = False

    async def await_trio(self, work: Awaitable[T]) -> T:
        """For this task's own code. A trio function that does not wait is no await here either."""
        self._leave()
        try:
            is_cleaning_up = self._next_cancellation is not None
            with trio.CancelScope(shield=is_cleaning_up) as self._trio_scope:
                if self._cancellation is not None:
                    self._trio_scope.cancel()
                return await work
        except BaseException as error:
            cancelled, others = BaseExceptionGroup("", [error]).split(trio.Cancelled)
            if cancelled is None:
                raise
            if others is not None:
                raise others.exceptions[0] from None
            self._pass_on_cancellation()
        finally:
            self._trio_scope = None
            self._enter()
        raise self._take_cancellation() or asyncio.CancelledError()

    # Stepping.

    @types.coroutine
    def _steps(
        self, coroutine: Coroutine[Any, Any, T], error: BaseException | None = None
    ) -> Generator[Any, Any, T]:
        self._coroutine = coroutine
        resume: Callable[[Any], Any] = coroutine.send if error is None else coroutine.throw
        given: Any = error
        while True:
            if not self._in_trio:
                self._enter()
            try:
                request = resume(given)
            except StopIteration as stop:
                return cast(T, stop.value)
            finally:
                if not self._in_trio:
                    self._leave()
                    self._in_trio = False
            if self._in_trio:
                try:
                    resume, given = coroutine.send, (yield request)
                except Exception as raised:
                    resume, given = coroutine.throw, raised
            elif (raised_here := (yield from self._wait(request).__await__())) is None:
                resume, given = coroutine.send, None
            else:
                resume, given = coroutine.throw, raised_here

    def _enter(self) -> None:
        self._in_trio = False
        self._trios_hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, self._close_generator)
        asyncio._enter_task(self._loop, self.task)
        thread_local.name = "asyncio"

    def _leave(self) -> None:
        thread_local.name = "trio"
        asyncio._leave_task(self._loop, self.task)
        sys.set_asyncgen_hooks(*self._trios_hooks)
        self._in_trio = True

    def _close_generator(self, abandoned: AsyncGenerator[Any, Any]) -> None:
        with suppress(RuntimeError):  # The loop is closed.
            loop = self._loop
            loop.call_soon_threadsafe(
                lambda: loop.create_task(abandoned.aclose()), context=Context()
            )

    async def _wait(self, request: object) -> BaseException | None:
        """Returns what to raise in the code, if anything."""
        if request is None:
            self._loop.call_soon(self._wake)
        elif not asyncio.isfuture(request):
            return await _refuse(request)
        elif request.get_loop() is not self._loop or request is self.task:
            return RuntimeError(f"{request!r} is this very task, or belongs to another event loop.")
        else:
            request._asyncio_future_blocking = False
            request.add_done_callback(self._wake)
            self._awaited = request
            if (error := self._take_cancellation()) is not None:
                self._interrupt(*error.args)
        await self._turn()
        self._awaited = None
        return self._take_cancellation()

    def _wake(self, _: object = None) -> None:
        line = _lines.setdefault(self._line, deque())
        line.append(self)
        if len(line) == 1:
            self._give_turn()

    def _give_turn(self) -> None:
        self._is_turn = True
        if self._sleeper is not None:
            trio.lowlevel.reschedule(self._sleeper)

    async def _turn(self) -> None:
        if not self._is_turn:
            self._sleeper = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(self._abort)
        self._is_turn, self._sleeper = False, None
        line = _lines[self._line]
        line.popleft()
        if line:
            line[0]._give_turn()
        else:
            del _lines[self._line]

    # Cancellation.

    def _abort(self, _: object) -> trio.lowlevel.Abort:
        self._pass_on_cancellation()
        return trio.lowlevel.Abort.FAILED

    def _pass_on_cancellation(self) -> None:
        if self._next_cancellation is None:
            self._cancel_and_insist()

    def _cancel_and_insist(self) -> None:
        self.task.cancel()
        if self._parking is None:  # The task would pass it on only at its first step.
            self._was_interrupted_early = True
            self._interrupt()
        self._cancel_later()

    def _cancel_later(self) -> None:
        self._next_cancellation = self._loop.call_later(CLEANUP_TIME, self._cancel_and_insist)

    def _stop_cancelling(self) -> None:
        if self._next_cancellation is not None:
            self._next_cancellation.cancel()
            self._next_cancellation = None

    def _interrupt(self, message: object = None) -> None:
        """What `Task.cancel()` comes to."""
        # A program that is exiting cancels every task, from outside any instance.
        self._was_cancelled_by_host |= current_instance.get() is None
        if self._awaited is None or not self._awaited.cancel(message):
            self._cancellation = asyncio.CancelledError(*[message] * (message is not None))
            if self._trio_scope is not None:
                self._trio_scope.cancel()

    def _take_cancellation(self) -> asyncio.CancelledError | None:
        error, self._cancellation = self._cancellation, None
        # A timeout that ran out during a wait of trio's which then succeeded has taken it back.
        return error if self.task.cancelling() else None

    # What the asyncio task sees.

    def _make_task(
        self,
        loop: asyncio.AbstractEventLoop,
        context: Context,
        kind: type[asyncio.Task[Any]] = asyncio.Task,
        name: str | None = None,
    ) -> None:
        self._loop = loop
        self._line = (loop, context.get(current_instance), passes_in(context))
        self._parking: _Parking | None = None
        self._has_task = True
        self.task = kind(self, loop=loop, context=context, name=name)

    def _finish(self, result: outcome.Outcome[Any]) -> None:
        self._outcome = result
        if self._has_task and self._parking is not None and not self._loop.is_closed():
            self._parking.set_result(None)

    def send(self, _: object) -> asyncio.Future[None]:
        if self._outcome is not None:
            ended, self._outcome = self._outcome, outcome.Value(None)
            raise StopIteration(ended.unwrap())
        self._parking = _Parking(self)
        self._parking._asyncio_future_blocking = True
        return self._parking

    def throw(self, error: Any, /, *_: Any) -> asyncio.Future[None]:
        """It was cancelled before it had parked, or after it had finished."""
        if self._outcome is None and not self._was_interrupted_early:
            self._interrupt(*error.args)
        return self.send(None)

    def close(self) -> None:
        pass

    def __await__(self) -> NoReturn:
        raise TypeError("Await the task, not its coroutine.")

    def __getattr__(self, name: str) -> Any:
        """Debuggers, `repr` and anyio look at a task's coroutine."""
        if name.startswith("cr_") or name in ("__name__", "__qualname__"):
            return getattr(self._coroutine, name)
        raise AttributeError(name)


class _Parking(asyncio.Future[None]):
    def __init__(self, owner: SteppedTask) -> None:
        super().__init__(loop=owner._loop)
        self._owner = owner

    def cancel(self, msg: object = None) -> bool:
        if super().done():
            return False
        self._owner._interrupt(msg)
        return True

    def done(self) -> bool:
        """anyio asks this before it cancels, so as not to lose a result that has just come."""
        owner = self._owner
        is_woken = owner._awaited is not None and owner._awaited.done()
        return super().done() or is_woken or owner._cancellation is not None


async def _refuse(request: object) -> BaseException:
    """Trio has to be told that its wait is off, or it would wake the task a second time."""

    def fail() -> NoReturn:
        raise RuntimeError(TRIO_IN_ASYNCIO)

    abort = getattr(request, "abort_func", None)
    if abort is not None and abort(fail) is trio.lowlevel.Abort.FAILED:
        with suppress(Exception, BaseExceptionGroup):
            await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
    return RuntimeError(TRIO_IN_ASYNCIO)
