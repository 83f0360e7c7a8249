"""Trio code that asyncio code awaits.

From a `SteppedTask` it runs in place. From any other asyncio task it runs in a trio task of its
own, and if the thread has no trio, one runs as the loop's guest for as long as anything needs it.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import Context, copy_context
from typing import Any, Generic, TypeVar, cast

import outcome
import trio

from agentsrt.runtime.aio.app_task import adopt_tasks_on, running_app_task, stop_adopting_tasks_on
from agentsrt.runtime.aio.crossing import app_library, await_trio, in_trio_code
from agentsrt.runtime.errors import ConnectionLostError

T = TypeVar("T")

_END: Any = object()
_thread = threading.local()


async def run(work: Awaitable[T]) -> T:
    if (task := running_app_task()) is not None:
        return await task.await_trio(work)
    async with _trio_running():
        return await _TrioTask(lambda: work).result()


async def iterate(items: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    async with _trio_running():
        try:
            while (item := await await_trio(anext(items, _END))) is not _END:
                yield item
        finally:
            await await_trio(items.aclose())


@asynccontextmanager
async def enter(manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
    """A trio task holds it open, since it may have a nursery."""
    if in_trio_code():  # It was made before trio began.
        async with manager as value:
            yield value
        return
    entered: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    leave = trio.Event()

    async def hold() -> None:
        async with manager as value:
            entered.set_result(value)
            await leave.wait()

    async with _trio_running():
        holder = _TrioTask(hold)
        try:
            either: list[asyncio.Future[Any]] = [entered, holder.done]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if entered.done():
                yield entered.result()
        finally:
            leave.set()
            if not entered.done():
                holder.scope.cancel()
            await holder.result()


class _TrioTask(Generic[T]):
    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        self.scope = trio.CancelScope()
        self.done: asyncio.Future[outcome.Outcome[T]] = asyncio.get_running_loop().create_future()
        context = copy_context()
        context.run(app_library.set, "asyncio")  # For any function that it is given.
        trio.lowlevel.spawn_system_task(self._run, work, context=context)

    async def _run(self, work: Callable[[], Awaitable[T]]) -> None:
        with self.scope:
            result = await outcome.acapture(work)
        self.done.set_result(result)

    async def result(self) -> T:
        await _wait_out(self.done, self.scope.cancel)
        try:
            return self.done.result().unwrap()
        except trio.Cancelled:
            if self.scope.cancel_called:
                return cast(T, None)  # Only `enter` gets here, and it is unwinding.
            raise ConnectionLostError() from None


async def _wait_out(done: asyncio.Future[Any], on_cancel: Callable[[], None]) -> None:
    """If cancelled, it still waits, so that no trio code is left running behind its caller."""
    cancellation = None
    while not done.done():
        try:
            await asyncio.wait([done])
        except asyncio.CancelledError as error:
            cancellation = error
            on_cancel()
    if cancellation is not None:
        raise cancellation


class _Guest:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.users = 0
        self.stop = trio.Event()
        self.stopped: asyncio.Future[outcome.Outcome[None]] = loop.create_future()
        self._loop = loop
        adopt_tasks_on(loop)
        trio.lowlevel.start_guest_run(
            self.stop.wait,
            run_sync_soon_threadsafe=loop.call_soon_threadsafe,
            run_sync_soon_not_threadsafe=loop.call_soon,
            done_callback=self._ended,
            host_uses_signal_set_wakeup_fd=True,
        )

    def _ended(self, result: outcome.Outcome[None]) -> None:
        _thread.guest = None
        stop_adopting_tasks_on(self._loop)
        self.stopped.set_result(result)


@asynccontextmanager
async def _trio_running() -> AsyncIterator[None]:
    guest: _Guest | None
    while (guest := getattr(_thread, "guest", None)) is not None and guest.stop.is_set():
        await asyncio.wait([guest.stopped])
    if guest is None:
        if trio.lowlevel.in_trio_run():
            yield
            return
        guest = _thread.guest = Context().run(_Guest, asyncio.get_running_loop())
    guest.users += 1
    try:
        yield
    finally:
        guest.users -= 1
        if not guest.users:
            guest.stop.set()
            await _wait_out(guest.stopped, lambda: None)
            guest.stopped.result().unwrap()
