"""Logs code that keeps the event loop to itself, with its agent and its line.

A thread pings the loop a few times in each threshold, so handlers pay nothing. It looks at the
loop's stack only when a ping goes unanswered, and blames a task only if that same one is running
at every look: a loop that is behind with many short steps is busy, not blocked. Looks are counted
rather than timed, so a process that was suspended does not seem to have been blocked.
"""

import logging
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import trio
from trio.lowlevel import Task

from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.diagnostics.user_code import innermost_users_line
from agentsrt.runtime.instance.tasks import current_instance

LOOKS_PER_THRESHOLD = 5
MAX_LOOK_INTERVAL = 3600
_CURE = "No agent runs meanwhile. Await instead, or give the work to run_blocking."


@contextmanager
def watch_for_stalls(threshold: float) -> Iterator[None]:
    watch = _Watch(threshold)
    threading.Thread(target=watch.run, name="agentsrt-stalls", daemon=True).start()
    try:
        yield
    finally:
        watch.stop.set()


class _Watch:
    def __init__(self, threshold: float) -> None:
        self.stop = threading.Event()
        self._threshold = threshold
        self._interval = min(threshold / LOOKS_PER_THRESHOLD, MAX_LOOK_INTERVAL)
        self._token = trio.lowlevel.current_trio_token()
        self._root = trio.lowlevel.current_root_task()
        self._loop_thread = threading.get_ident()
        self._is_answered = True
        self._suspect: Task | None = None
        self._held = 0.0

    def run(self) -> None:
        with suppress(trio.RunFinishedError):
            while not self.stop.is_set():
                if self._is_answered:
                    self._is_answered, self._suspect = False, None
                    self._token.run_sync_soon(self._answer)
                overslept = self._sleep()
                if not self._is_answered or overslept >= self._threshold:
                    self._look(self._interval + overslept)

    def _answer(self) -> None:
        self._is_answered = True

    def _sleep(self) -> float:
        """Returns how long C code kept this thread from waking, by holding the interpreter."""
        wall, processor = time.monotonic(), time.process_time()
        self.stop.wait(self._interval)
        busy = min(time.monotonic() - wall, time.process_time() - processor)
        return max(0.0, busy - self._interval)

    def _look(self, since_last: float) -> None:
        frame = sys._current_frames().get(self._loop_thread)
        steps = list(traceback.walk_stack(frame)) if frame else []
        task = _running_task(self._root)
        before = self._held if task is self._suspect else 0.0
        self._suspect, self._held = task, before + since_last
        if task is not None and before < self._threshold <= self._held:
            stack = traceback.StackSummary.extract(reversed(steps), lookup_lines=False)
            self._report(task, stack)

    def _report(self, task: Task, stack: traceback.StackSummary) -> None:
        if any(each.filename.startswith("<frozen importlib") for each in stack):
            return  # An import happens only once.
        instance, line = task.context.get(current_instance), innermost_users_line(stack)
        if instance is None and line is None:
            return  # An embedding program's own library.
        log(
            logging.WARNING,
            "loop:blocked",
            actor=instance and str(instance.id),
            at=line or f"{stack[-1].filename}, line {stack[-1].lineno}",
            seconds=round(self._held, 2),
            fix=_CURE,
        )


def _running_task(root: Task | None) -> Task | None:
    """`current_task` answers only on the loop's own thread."""
    tasks = [root] if root else []
    for task in tasks:
        if getattr(task.coro, "cr_running", False):
            return task
        for nursery in task.child_nurseries:
            tasks.extend(nursery.child_tasks)
    return None
