"""Puts Python's own clocks and random numbers under the simulation, for the length of a run.

The replacements look up the run each time, since a module that is first imported during one run,
as `from time import monotonic`, keeps them for good.
"""

from __future__ import annotations

import os
import random
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic as real_monotonic, sleep as real_sleep
from typing import Any
from unittest.mock import patch

import time_machine
from trio.testing import MockClock

from agentsrt.testing.virtual.world import START_OF_TIME, blocking

MONOTONIC_START = 1000.0
LONGEST_REAL_SLEEP = 0.001
"""Code that polls a real process or thread still has to let it run."""
BLOCKING_GRACE = 0.25
"""Real seconds after which blocking code sees time pass, since it may be waiting for that."""

_thread = threading.local()


class _Run:
    def __init__(
        self, clock: MockClock, seed: int, move_wall_clock: Callable[[float], None]
    ) -> None:
        self._clock, self._jump = clock, clock.jump
        self._seed = seed
        self._move_wall_clock = move_wall_clock
        self._ids: dict[str, random.Random] = {}
        self._blocked = (0.0, 0.0)
        """When the latest blocking call began, and the real time that has counted before it."""
        self._real_time = 0.0

    def jump(self, seconds: float) -> None:
        self._jump(seconds)
        self._move_wall_clock(START_OF_TIME + self._clock.current_time())

    def sleep(self, seconds: float) -> None:
        real_sleep(min(seconds, LONGEST_REAL_SLEEP))
        self.jump(seconds)

    def monotonic(self) -> float:
        if (since := getattr(blocking, "since", None)) is not None:
            if since != self._blocked[0]:
                self._blocked = (since, self._real_time)
            self._real_time = self._blocked[1] + max(0, real_monotonic() - since - BLOCKING_GRACE)
        return MONOTONIC_START + self._clock.current_time() + self._real_time

    def monotonic_ns(self) -> int:
        return int(self.monotonic() * 1e9)

    def urandom(self, size: int) -> bytes:
        """A stream for each caller, since a library may draw ids only when it is first used."""
        caller = sys._getframe(3)
        place = f"{caller.f_globals.get('__name__')} {caller.f_code.co_qualname}"
        if place not in self._ids:
            self._ids[place] = random.Random(f"{place} {self._seed}")
        return self._ids[place].randbytes(size)

    perf_counter, perf_counter_ns = monotonic, monotonic_ns


def _replacement(name: str, real: Callable[..., Any]) -> Callable[..., Any]:
    def either(*args: Any) -> Any:
        run = getattr(_thread, "run", None)
        return real(*args) if run is None else getattr(run, name)(*args)

    return either


class _Os:
    """`os` as the module `uuid` sees it, so that `from uuid import uuid4` is seeded too."""

    urandom = staticmethod(_replacement("urandom", os.urandom))

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)


_CLOCKS = {
    name: _replacement(name, getattr(time, name))
    for name in ("sleep", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns")
}


@contextmanager
def simulated_python(clock: MockClock, seed: int) -> Iterator[None]:
    """time-machine has the wall clock, in every thread. The rest changes for this thread only."""
    with ExitStack() as stack:
        wall_clock = stack.enter_context(time_machine.travel(START_OF_TIME, tick=False))
        _thread.run = run = _Run(clock, seed, wall_clock.move_to)
        stack.callback(setattr, _thread, "run", None)
        vars(clock)["jump"] = run.jump
        for name, either in _CLOCKS.items():
            stack.enter_context(patch.object(time, name, either))
        stack.enter_context(patch.object(uuid, "os", _Os()))
        stack.callback(random.setstate, random.getstate())
        random.seed(f"random {seed}")
        yield
