"""An asyncio loop inside a trio program, as under `agentsrt serve` and in a simulation.

A trio task runs the loop until it would block, and then waits in its place. The loop's time is
trio's, so a virtual clock moves both.
"""

from __future__ import annotations

import asyncio
import logging
import math
import selectors
import time
from collections.abc import Callable
from contextvars import Context
from typing import Any, TypeVarTuple

import trio
from sniffio import thread_local

from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.waiting import Nudge

Args = TypeVarTuple("Args")

CLEANUP_TIME = 5
"""Seconds that cancelled asyncio code has before it is cancelled again."""
MAX_ROUNDS_PER_STEP = 8
"""A loop that is never idle must still give trio its turn."""
POLL_INTERVAL_AT_EXIT = 0.01

loop_class = trio.lowlevel.RunVar["type[SteppedLoop] | None"]("agentsrt.loop", default=None)
"""A simulation's own."""


def loop_of_this_thread() -> asyncio.AbstractEventLoop:
    """The host's if trio is its guest, or else one that lasts as long as trio runs."""
    if (loop := asyncio._get_running_loop()) is None:
        loop = Context().run(loop_class.get() or SteppedLoop)  # Or it would keep this instance.
        trio.lowlevel.spawn_system_task(loop.run_in_trio, name="asyncio", context=Context())
        # Between steps too, since an app's plain functions may start tasks.
        asyncio._set_running_loop(loop)
    return loop


class _Selector(selectors.DefaultSelector):
    """It never blocks. It notes for how long it should have, and stops the loop."""

    def __init__(self, stop: Callable[[], None]) -> None:
        super().__init__()
        self._stop = stop
        self.is_readable = False
        self.rounds = 0
        self.timeout = math.inf

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        events = super().select(0) if self.is_readable else []
        self.is_readable = False
        self.rounds += 1
        self.timeout = 0 if events else math.inf if timeout is None else timeout
        if self.timeout or self.rounds >= MAX_ROUNDS_PER_STEP:
            self._stop()
        return events


class SteppedLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._trio_clock = trio.lowlevel.current_clock()
        self._time_offset = time.monotonic() - self._trio_clock.current_time()
        self._is_between_steps = False
        self._work = Nudge()
        self._polled = Nudge()
        self._poller = _Selector(self.stop)
        super().__init__(self._poller)
        self._clock_resolution = 1e-6  # After some virtual years, a float holds no nanoseconds.
        self._is_between_steps = True
        self.set_exception_handler(_log_exception)

    def time(self) -> float:
        return self._trio_clock.current_time() + self._time_offset

    def is_running(self) -> bool:
        return self._is_between_steps or super().is_running()

    def call_soon(
        self, callback: Callable[[*Args], object], *args: *Args, context: Context | None = None
    ) -> asyncio.Handle:
        self._note_work()
        return super().call_soon(callback, *args, context=context)

    def call_at(
        self,
        when: float,
        callback: Callable[[*Args], object],
        *args: *Args,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        self._note_work()
        return super().call_at(when, callback, *args, context=context)

    def _note_work(self) -> None:
        if self._is_between_steps:
            self._work.give()
        else:
            self._poller.timeout = 0  # This round may be the step's last.

    async def run_in_trio(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._watch_sockets)
                try:
                    while True:
                        await self._work.wait(self._step())
                finally:
                    with trio.move_on_after(CLEANUP_TIME, shield=True):
                        await self._end_tasks()
        finally:
            self._is_between_steps = False
            asyncio._set_running_loop(None)
            self.close()

    async def _watch_sockets(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._poller.fileno())
            self._poller.is_readable = True
            self._work.give()
            await self._polled.wait()

    async def _end_tasks(self) -> None:
        self._step()
        for task in asyncio.all_tasks(self):
            task.cancel()
        while asyncio.all_tasks(self):
            self._poller.is_readable = True
            await self._work.wait(min(self._step(), POLL_INTERVAL_AT_EXIT))

    def _step(self) -> float:
        """Returns for how long there is nothing to do."""
        was_readable, self._poller.rounds = self._poller.is_readable, 0
        self._is_between_steps, thread_local.name = False, None
        asyncio._set_running_loop(None)
        try:
            self.run_forever()
        except SystemExit as error:  # One agent's sys.exit() must not stop the others.
            log(logging.ERROR, "task:error", exc_info=error)
            return 0
        finally:
            asyncio._set_running_loop(self)
            self._is_between_steps, thread_local.name = True, "trio"
            if was_readable:
                self._polled.give()
        return self._poller.timeout


def _log_exception(_: asyncio.AbstractEventLoop, details: dict[str, Any]) -> None:
    log(logging.ERROR, "task:error", exc_info=details.get("exception"), reason=details["message"])
