"""Runs plans in several processes. They are forked, since a scenario cannot be sent to one."""

from __future__ import annotations

import multiprocessing
import signal
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from agentsrt.testing.errors import SimFailure
from agentsrt.testing.faults import Plan

T = TypeVar("T")

PLANS_PER_BATCH = 4

_work: Callable[[Plan], Any] | None = None


def map_plans(
    work: Callable[[Plan], T], plans: Sequence[Plan], jobs: int
) -> Generator[T, None, None]:
    """The results, in the order of the plans."""
    global _work
    if jobs == 1 or not plans:
        yield from map(work, plans)
        return
    _work = work
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"), _leave_ctrl_c_to_parent)
    try:
        yield from pool.map(_do, plans, chunksize=PLANS_PER_BATCH)
    except BrokenProcessPool:
        raise SimFailure("A worker process died. To see why, run it with --jobs 1.") from None
    finally:
        _work = None
        pool.shutdown(cancel_futures=True)


def _do(plan: Plan) -> Any:
    assert _work is not None
    return _work(plan)


def _leave_ctrl_c_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
