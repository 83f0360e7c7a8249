"""Turns Ctrl-C and SIGTERM into a clean stop, and ends the process if that takes too long.

Agent code can block the event loop, even inside C code where Python's signal handlers do not
run. So a thread learns of signals from the wake-up descriptor, which is written at C level,
and that thread keeps the deadline.
"""

import math
import os
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import trio

from agentsrt.cli.output import Output
from agentsrt.runtime.backend.workers import Workers
from agentsrt.runtime.diagnostics.user_code import innermost_users_line

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
LAST_RESORT_DELAY = 2
MAX_EXTENSION = 60
"""Thousands of agents take a while to put their files away. They get that while it goes on."""
PROGRESS_INTERVAL = 1
ECHO_WINDOW = 0.2
"""A parent such as `make` or `timeout` forwards a signal that its whole group also got."""


class Watchdog:
    def __init__(self, output: Output, time_allowed: float) -> None:
        self.stop = trio.Event()
        self._output = output
        self._time_allowed = time_allowed
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)

    def start(self) -> None:
        """Call it inside `trio.run`, which would otherwise take the wake-up descriptor back."""
        self._token = trio.lowlevel.current_trio_token()
        self.listen()
        for number in STOP_SIGNALS:
            signal.signal(number, self._arm_last_resort)
        os.register_at_fork(after_in_child=_restore_default_signals)
        threading.Thread(target=self._watch, name="agentsrt-watchdog", daemon=True).start()

    def listen(self) -> None:
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)

    def _arm_last_resort(self, *_: object) -> None:
        # A runaway regular expression lets handlers run, but no other thread. SIGALRM's default
        # action ends the process without help from Python.
        delay = math.ceil(min(self._time_allowed, 2**30)) + LAST_RESORT_DELAY
        if already_due_in := signal.alarm(delay):
            signal.alarm(already_due_in)

    def _watch(self) -> None:
        first = self._next_stop_signal(math.inf)
        asked_at, allowed = time.monotonic(), self._time_allowed
        self._on_loop(self.stop.set)

        def wait(seconds: float) -> None:
            while number := self._next_stop_signal(asked_at + seconds):
                if number != first or time.monotonic() > asked_at + ECHO_WINDOW:
                    self._exit(128 + number, "Stopped at once by a second signal.")

        wait(allowed - PROGRESS_INTERVAL)
        while True:
            jobs_done = Workers.jobs_done
            wait(allowed)
            if Workers.jobs_done == jobs_done or allowed >= self._time_allowed + MAX_EXTENSION:
                break
            allowed += PROGRESS_INTERVAL
            signal.alarm(PROGRESS_INTERVAL + LAST_RESORT_DELAY)
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        place = innermost_users_line(traceback.extract_stack(frame)) if frame else None
        cause = (
            f"The event loop is blocked at {place}: move that work to a thread."
            if place
            else "Look for agent code that shields itself from cancellation, or a stuck thread."
        )
        self._exit(1, f"The server did not stop within {allowed:g} seconds and was ended. {cause}")

    def _next_stop_signal(self, deadline: float) -> int | None:
        poller = select.poll()
        poller.register(self._reader, select.POLLIN)
        while (left := deadline - time.monotonic()) > 0:
            if poller.poll(min(left, 3600) * 1000):
                if (number := os.read(self._reader, 1)[0]) in STOP_SIGNALS:
                    return number
                self._on_loop(lambda: None)  # The app's own handlers run once the loop wakes.
        return None

    def _on_loop(self, action: Callable[[], object]) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(action)

    def _exit(self, status: int, message: str) -> NoReturn:
        try:
            self._output.error("server:killed", f"{message} Acknowledged writes are safe.")
        finally:
            os._exit(status)


def _restore_default_signals() -> None:
    """A forked worker shares the descriptor, and its signals must not stop the server."""
    signal.set_wakeup_fd(-1)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
