"""asyncio on the virtual clock, which would jump while a thread worked. So nothing runs beside it.

What asyncio would give to a thread runs in place. aiosqlite has threads of its own, and the loop
waits for their answers.
"""

from __future__ import annotations

import asyncio
import os
import selectors
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context
from functools import cache
from typing import Any, TypeVar, TypeVarTuple

import outcome

from agentsrt.runtime.aio.stepped_loop import SteppedLoop
from agentsrt.testing.virtual.world import MAX_REAL_WAIT, as_if_in_a_thread, is_blocking

T = TypeVar("T")
Args = TypeVarTuple("Args")

THREAD_PATIENCE = 0.1
"""Real seconds after which other work goes on, since the thread may be waiting for it."""
_THREADED_MODULES = ("aiosqlite.core",)


class _InPlace(asyncio.BaseEventLoop):
    def run_in_executor(
        self, executor: Any, func: Callable[[*Args], T], *args: *Args
    ) -> asyncio.Future[T]:
        future: asyncio.Future[T] = self.create_future()
        with as_if_in_a_thread():
            result = outcome.capture(lambda: func(*args))
        if isinstance(result, outcome.Error):
            self.call_soon(_unless_done, future, future.set_exception, result.error)
        else:
            self.call_soon(_unless_done, future, future.set_result, result.unwrap())
        return future


def _unless_done(future: asyncio.Future[Any], settle: Callable[[Any], None], value: Any) -> None:
    if not future.done():
        settle(value)


class VirtualLoop(_InPlace, SteppedLoop):
    def __init__(self) -> None:
        super().__init__()
        self._with_threads: dict[object, Callable[[], object] | None] = {}
        """The futures that threads are to settle, oldest first, each with its answer."""
        self._answered = threading.Condition()
        self._waited = 0.0
        self._failed: list[asyncio.Task[Any]] = []

    def create_task(self, *args: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = super().create_task(*args, **options)
        task.add_done_callback(self._note_end, context=Context())
        return task

    def _note_end(self, task: asyncio.Task[Any]) -> None:
        if task._log_traceback:
            self._failed.append(task)

    def take_unretrieved_errors(self) -> list[BaseException]:
        """asyncio would tell of them only when their tasks are collected."""
        failed, self._failed = self._failed, []
        return [error for task in failed if task._log_traceback and (error := task.exception())]

    def create_future(self) -> asyncio.Future[Any]:
        future = super().create_future()
        if sys._getframe(1).f_globals.get("__name__") in _THREADED_MODULES:
            self._with_threads[future] = None
            self._note_work()
        return future

    def call_soon_threadsafe(
        self, callback: Callable[[*Args], object], *args: *Args, context: Context | None = None
    ) -> asyncio.Handle:
        future, caller = next(iter(args), None), sys._getframe(1)
        if caller.f_code is asyncio.run_coroutine_threadsafe.__code__ and is_blocking():
            caller.f_locals["future"].result = _refuse_to_wait(caller.f_locals["future"])
        with self._answered:
            if asyncio.isfuture(future) and future in self._with_threads:
                self._with_threads[future] = lambda: callback(*args)
                self._answered.notify()
                return asyncio.Handle(callback, args, self)
        return super().call_soon_threadsafe(callback, *args, context=context)

    def _step(self) -> float:
        if self._with_threads:
            self._take_answers()
        timeout = super()._step()
        return 0 if self._with_threads else timeout

    def _take_answers(self) -> None:
        """In the order of asking, whichever thread was quicker."""
        with self._answered:
            has_all = self._answered.wait_for(
                lambda: all(self._with_threads.values()), THREAD_PATIENCE
            )
            self._waited = 0 if has_all else self._waited + THREAD_PATIENCE
            for future, answer in list(self._with_threads.items()):
                if answer is not None:
                    self.call_soon(answer)
                if answer is not None or self._waited > MAX_REAL_WAIT:
                    del self._with_threads[future]


def _refuse_to_wait(future: Future[T]) -> Callable[..., T]:
    def result(timeout: float | None = None) -> T:
        if is_blocking() and not future.done():
            raise NotImplementedError(
                "In a simulation, a thread's work runs in place, so it cannot wait for the event "
                "loop. Await that coroutine before or after it, or replace the work with a fake."
            )
        return Future.result(future, timeout)

    return result


def run_to_its_end(work: Coroutine[Any, Any, T], threads_before: set[threading.Thread]) -> T:
    """For `run_asyncio`, whose loop lasts from run to run as its clients do."""
    loop = _blocking_loop(os.getpid())
    loop.selector.threads_before = threads_before
    with as_if_in_a_thread():
        task = loop.create_task(work)
        loop.selector.give_up = task.cancel
        return loop.run_until_complete(task)


class _SkippingSelector(selectors.DefaultSelector):
    """It really waits only if a real socket or thread could end the wait."""

    threads_before: set[threading.Thread]
    give_up: Callable[[], object]

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        is_alone = len(self.get_map()) == 1 and set(threading.enumerate()) <= self.threads_before
        real_wait = 0 if is_alone and timeout is not None else timeout
        is_too_long = real_wait is None or real_wait > MAX_REAL_WAIT
        events = super().select(MAX_REAL_WAIT if is_too_long else real_wait)
        if not events and is_too_long:
            self.give_up()
        elif not events and timeout:
            time.sleep(timeout)  # This moves the virtual clock.
        return events


class _BlockingLoop(_InPlace, asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.selector = _SkippingSelector()
        super().__init__(self.selector)
        self._clock_resolution = 1e-6


@cache
def _blocking_loop(process: int) -> _BlockingLoop:
    """A forked process must not share its parent's selector."""
    return _BlockingLoop()
