"""What a stop means for one instance: no new tool, step or job starts, and running ones finish."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    from agentsrt.runtime.instance.instance import Instance


class WindDown:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._checks: dict[object, Callable[[], object]] = {}
        self._waits: set[trio.CancelScope] = set()

    def begin(self) -> None:
        for scope in self._waits:
            scope.cancel()

    @property
    def has_begun(self) -> bool:
        return self._instance.node.is_winding_down

    @property
    def is_over(self) -> bool:
        """A job is part of the alarm, which is an event like any call."""
        return self._instance.mailbox.is_empty and not any(each() for each in self._checks.values())

    async def stay_if_begun(self) -> None:
        """Work that waits here ends with the instance, and is the next process's to start."""
        if self.has_begun:
            await trio.sleep_forever()

    @contextmanager
    def waits_for(self, is_busy: Callable[[], object] = lambda: True) -> Iterator[None]:
        """During the block, a stop waits for as long as `is_busy`, up to its timeout."""
        self._checks[key := object()] = is_busy
        try:
            yield
        finally:
            del self._checks[key]

    @contextmanager
    def cancels(self, scope: trio.CancelScope) -> Iterator[None]:
        """For an event that waits to start some work, and would keep the stop waiting too."""
        self._waits.add(scope)
        try:
            with scope:
                yield
        finally:
            self._waits.remove(scope)
