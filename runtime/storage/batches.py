"""Short rows that wait in memory, so that one statement inserts many of them."""

from typing import NamedTuple

import msgspec

MAX_CHARS = 32 * 1024


class Batch(NamedTuple):
    statement: str
    """It gets the key, and the texts as a JSON array."""
    key: str


def bindings_of(batch: Batch, texts: list[str]) -> tuple[str, str]:
    return batch.key, msgspec.json.encode(texts).decode()


class Batches:
    __slots__ = ("_handed_over", "_max_chars", "are_only_writes", "lost_to", "room", "waiting")

    def __init__(self, max_row_bytes: int) -> None:
        self.waiting: dict[Batch, list[str]] = {}
        self.room = self._max_chars = min(MAX_CHARS, max_row_bytes // 16)
        self.are_only_writes = False
        """Nothing else needs the next commit."""
        self.lost_to: BaseException | None = None
        """What kept some rows from being inserted. No commit may follow."""
        self._handed_over: dict[Batch, int] = {}

    @property
    def chars(self) -> int:
        return self._max_chars - self.room

    def take(self) -> dict[Batch, list[str]]:
        waiting, self.waiting, self._handed_over = self.waiting, {}, {}
        self.room, self.are_only_writes = self._max_chars, False
        return waiting

    def hand_over(self) -> list[tuple[Batch, list[str]]]:
        """The rows since the last call. They also go on waiting."""
        new = []
        for batch, texts in self.waiting.items():
            if more := texts[self._handed_over.get(batch, 0) :]:
                self._handed_over[batch] = len(texts)
                new.append((batch, more))
        return new
