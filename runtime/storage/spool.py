"""A list that only grows, and that moves to a nameless temporary file as it gets large."""

import pickle
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import IO, Generic, TypeVar

T = TypeVar("T")


class Spool(Generic[T]):
    _close: Callable[[], object]

    def __init__(self, max_bytes: int) -> None:
        self.recent: list[T] = []
        """The items in memory, which are the last ones."""
        self.held = 0
        """About how many bytes those take."""
        self._max_bytes = max_bytes
        self._file: IO[bytes] | None = None
        self._filed = 0
        self._batches: list[tuple[int, int]] = []
        """The index of each one's first item, and its offset in the file."""

    def __len__(self) -> int:
        return self._filed + len(self.recent)

    def __iter__(self) -> Iterator[T]:
        index = 0
        while items := self.starting_at(index):
            index += len(items)
            yield from items

    def grew_by(self, size: int) -> None:
        """Call it after adding to `recent`. If the file cannot be written, they stay there."""
        self.held += size
        if self.held > self._max_bytes:
            self._file_recent()

    def clear(self) -> None:
        if self._file is not None:
            self._close()
            self._file, self._filed, self._batches = None, 0, []
        self.recent, self.held = [], 0

    def starting_at(self, index: int) -> list[T]:
        """Some of the items from this one on. There are none only at the end."""
        if self._file is None or index >= self._filed:
            return self.recent[index - self._filed :]
        first, offset = self._batches[bisect_right(self._batches, index, key=lambda b: b[0]) - 1]
        self._file.seek(offset)
        items: list[T] = pickle.load(self._file)
        return items[index - first :]

    def _file_recent(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._close = weakref.finalize(self, self._file.close)
        offset = self._file.seek(0, 2)
        unwritten = memoryview(pickle.dumps(self.recent))
        while unwritten:
            unwritten = unwritten[self._file.write(unwritten) :]
        self._batches.append((self._filed, offset))
        self._filed += len(self.recent)
        self.recent, self.held = [], 0
