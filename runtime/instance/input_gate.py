"""Holds an actor's tasks still while one piece of work must run alone.

Holding back new events is not enough: a task that went to sleep earlier must not wake either.
So each task's coroutine is stepped by `drive`, which looks at the gate before every step.
Children in a trio nursery that the actor's code opens itself are beyond its reach.
"""

import types
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from typing import Any, TypeVar

import trio

T = TypeVar("T")

# Inherited by whatever the holder starts, which is how that work gets through.
_passes: ContextVar[tuple[object, ...]] = ContextVar("agentsrt.passes", default=())


def passes_in(context: Context) -> tuple[object, ...]:
    return context.get(_passes, ())


class InputGate:
    def __init__(self) -> None:
        self._holds: list[object] = []
        self._waiting: list[trio.lowlevel.Task] = []
        self._broken_open = False

    @contextmanager
    def held(self) -> Iterator[None]:
        """Only the calling task, and what it starts, runs meanwhile."""
        hold = object()
        self._holds.append(hold)
        token = _passes.set((*_passes.get(), hold))
        try:
            yield
        finally:
            _passes.reset(token)
            self._holds.remove(hold)
            self._wake_all()

    def pause(self) -> Callable[[], None]:
        """Nothing at all runs until the function returned is called."""
        self._holds.append(hold := object())

        def resume() -> None:
            self._holds.remove(hold)
            self._wake_all()

        return resume

    def break_open(self) -> None:
        """For an ended instance, whose tasks must be free to unwind."""
        self._broken_open = True
        self._wake_all()

    async def admitted(self) -> None:
        while self._holds and not self._broken_open and set(self._holds) - set(_passes.get()):
            self._waiting.append(trio.lowlevel.current_task())
            # The task may be carrying a result that it was already given, so it cannot be
            # cancelled here. It is, at its next await.
            await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)

    @types.coroutine
    def drive(
        self, coroutine: Coroutine[Any, Any, T], on_await: Callable[[], None]
    ) -> Generator[Any, Any, T]:
        resume: Callable[[Any], Any] = coroutine.send
        given: Any = None
        while True:
            if self._holds:
                yield from self.admitted().__await__()
            try:
                request = resume(given)
            except StopIteration as stop:
                result: T = stop.value
                return result
            on_await()
            try:
                resume, given = coroutine.send, (yield request)
            except Exception as error:  # How trio reports an await on something of asyncio's.
                resume, given = coroutine.throw, error

    def _wake_all(self) -> None:
        waiting, self._waiting = self._waiting, []
        for task in waiting:
            trio.lowlevel.reschedule(task)
