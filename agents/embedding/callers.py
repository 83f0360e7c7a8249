"""The two kinds of foreign caller. Each waits for the runtime's thread in its own way, and
meanwhile runs on its own side whatever that thread asks of it: callbacks, ASGI sends."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import wraps
from queue import SimpleQueue
from typing import Any, TypeVar

import trio

from agentsrt.runtime.waiting import resolved
from agentsrt.runtime.world import World

T = TypeVar("T")
Function = Callable[..., Any]


class AsyncioCaller:
    def __init__(self) -> None:
        import asyncio

        if trio.lowlevel.in_trio_task():
            raise RuntimeError(
                "RuntimeThread is awaited from asyncio, but this is trio. Use "
                "`async with open_runtime(app, data=...)`, which needs no thread."
            )
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()

    async def wait(self, future: Future[T]) -> T:
        import asyncio

        return await asyncio.wrap_future(future)

    def lend(self, function: Function) -> Function:
        """A twin of `function` for trio to await. The function itself runs in the caller's loop."""
        import asyncio

        async def run(*args: Any, **kwargs: Any) -> Any:
            return await resolved(function(*args, **kwargs))

        def start(*args: Any, **kwargs: Any) -> Future[Any]:
            call = run(*args, **kwargs)
            return self._context.run(asyncio.run_coroutine_threadsafe, call, self._loop)

        return _twin(function, start)


class BlockingCaller:
    def __init__(self) -> None:
        # A call's callbacks run one at a time, so this holds one errand and the end at most.
        self._errands: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def wait(self, future: Future[T]) -> T:
        future.add_done_callback(lambda _: self._errands.put(None))
        try:
            while (errand := self._errands.get()) is not None:
                errand()
        finally:
            future.cancel()  # Has an effect only if we were interrupted, as by Ctrl-C.
        return future.result()

    def lend(self, function: Function) -> Function:
        """A twin of `function` for trio to await. The function itself runs inside `wait`."""
        if inspect.iscoroutinefunction(function):
            raise TypeError(
                "handle.call() has no event loop for an `async def` callback. Pass a plain "
                "function, or await the stub's method from asyncio."
            )

        def start(*args: Any, **kwargs: Any) -> Future[Any]:
            future: Future[Any] = Future()

            def errand() -> None:
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(function(*args, **kwargs))
                    except Exception as error:
                        future.set_exception(error)

            self._errands.put(errand)
            return future

        return _twin(function, start)


def _twin(function: Function, start: Callable[..., Future[Any]]) -> Function:
    @wraps(function, updated=())  # Its annotations decide how its arguments are decoded.
    async def twin(*args: Any, **kwargs: Any) -> Any:
        future = start(*args, **kwargs)
        try:
            await World().wait_for_thread(future)
        finally:
            future.cancel()
        return future.result()

    return twin
