"""Puts Python's own clocks and random numbers under the simulation, for the length of a run."""

from __future__ import annotations

import os
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import time_machine
from trio.testing import MockClock

from agentsrt.testing.virtual.world import START_OF_TIME

MONOTONIC_START = 1000.0
LONGEST_REAL_SLEEP = 0.001
"""Code that polls a real process or thread still has to let it run."""


@contextmanager
def simulated_python(clock: MockClock, seed: int) -> Iterator[None]:
    """time-machine has the wall clock, in every thread. The rest changes for this thread only."""
    thread, real_sleep, jump = threading.get_ident(), time.sleep, clock.jump

    def here(simulated: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: (simulated if threading.get_ident() == thread else real)(*args)

    def move_clocks(seconds: float) -> None:
        jump(seconds)
        wall_clock.move_to(START_OF_TIME + clock.current_time())

    def sleep(seconds: float) -> None:
        real_sleep(min(seconds, LONGEST_REAL_SLEEP))
        move_clocks(seconds)

    def monotonic() -> float:
        return MONOTONIC_START + clock.current_time()

    replacements: dict[str, Callable[..., Any]] = {
        "sleep": sleep,
        "monotonic": monotonic,
        "perf_counter": monotonic,
        "monotonic_ns": lambda: int(monotonic() * 1e9),
        "perf_counter_ns": lambda: int(monotonic() * 1e9),
    }
    with ExitStack() as stack:
        wall_clock = stack.enter_context(time_machine.travel(START_OF_TIME, tick=False))
        vars(clock)["jump"] = move_clocks
        for name, simulated in replacements.items():
            stack.enter_context(patch.object(time, name, here(simulated, getattr(time, name))))
        stack.callback(random.setstate, random.getstate())
        random.seed(f"random {seed}")
        urandom = here(random.Random(f"uuid {seed}").randbytes, os.urandom)
        stack.enter_context(patch.object(uuid, "os", _OsWith(urandom)))
        yield


class _OsWith:
    """`os` as the module `uuid` sees it, so that `from uuid import uuid4` is seeded too."""

    def __init__(self, urandom: Callable[[int], bytes]) -> None:
        self.urandom = urandom

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)
