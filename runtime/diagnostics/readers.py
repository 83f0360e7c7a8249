"""Readers of a database that an instance holds. Its committer lets them in between transactions.

So a reader sees only what is committed, and learns it only once that is durable.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Generator
from typing import Generic, TypeVar

import apsw

from agentsrt.runtime.waiting import Reply

T = TypeVar("T")

Reading = Callable[[apsw.Connection], Generator[None, None, T]]
"""Yields between short steps, with no cursor open. It may be closed midway and run anew."""

TIME_SLICE = 0.002


class CutShortError(Exception):
    """The database changed hands during a reading."""


class Reader(Generic[T]):
    def __init__(self, steps: Generator[None, None, T]) -> None:
        self.reply: Reply[T] = Reply()
        self._steps = steps
        self._deliver: Callable[[], None] | None = None

    def advance(self) -> None:
        slice_end = time.monotonic() + TIME_SLICE
        try:
            while self._deliver is None and not self.reply.done:
                next(self._steps)
                if time.monotonic() >= slice_end:
                    return
        except StopIteration as end:
            result: T = end.value
            self._deliver = lambda: self.reply.resolve(result)
        except Exception as error:
            self.reply.reject(error)

    def deliver(self) -> None:
        if self._deliver is not None:
            self._deliver()

    def close(self) -> None:
        self.reply.reject(CutShortError())
        self._steps.close()


class Readers:
    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self.waiting: list[Reader[object]] = []

    def add(self, reading: Reading[T]) -> Reply[T]:
        """Rejecting the reply withdraws the reader."""
        reader = Reader(reading(self._connection))
        self.waiting.append(reader)  # type: ignore[arg-type]
        return reader.reply

    def advance(self, lift_guard: Callable[[], None]) -> None:
        """Call this when no write is uncommitted."""
        lift_guard()
        for reader in self.waiting:
            reader.advance()

    def deliver(self) -> None:
        """Call this when all that `advance` could have seen is durable."""
        for reader in list(self.waiting):
            reader.deliver()
            if reader.reply.done:
                reader.close()
                self.waiting.remove(reader)

    def close(self) -> None:
        while self.waiting:
            self.waiting.pop().close()
