"""Lets a value be larger than a row."""

from agentsrt.runtime.context import ActorContext
from agentsrt.runtime.storage.sql import Table

MAX_PIECE_BYTES = 1536 * 1024

_SCHEMA = """
CREATE TABLE agentsrt_overflow (conversation TEXT NOT NULL, key TEXT NOT NULL, piece BLOB NOT NULL);
CREATE INDEX agentsrt_overflow_by_key ON agentsrt_overflow (conversation, key);
"""
_ONE = "FROM agentsrt_overflow WHERE conversation = ? AND key = ?"


def piece_size(ctx: ActorContext) -> int:
    return max(1, min(MAX_PIECE_BYTES, ctx.settings.max_row_bytes // 2))


def pieces(data: bytes, size: int) -> list[bytes]:
    if len(data) <= size:
        return [data]
    return [data[start : start + size] for start in range(0, len(data), size)]


class Overflow:
    """The owner's row keeps the first piece and the whole size. The rest is here."""

    def __init__(self, ctx: ActorContext, conversation: str, kind: str) -> None:
        self._piece_size = piece_size(ctx)
        self._table = Table(ctx.storage.sql, "agentsrt_overflow", _SCHEMA)
        self._conversation = conversation
        self._kind = kind

    def put(self, key: str, data: bytes) -> bytes:
        first, *rest = pieces(data, self._piece_size)
        self.drop(key)
        for piece in rest:
            self._table.write(
                "INSERT INTO agentsrt_overflow VALUES (?, ?, ?)", *self._at(key), piece
            )
        return first

    def get(self, key: str, first: bytes, size: int) -> bytes:
        if len(first) == size:
            return first
        rows = self._table.read(f"SELECT piece {_ONE} ORDER BY rowid", *self._at(key))
        return b"".join([first, *(piece for (piece,) in rows)])

    def drop(self, key: str) -> None:
        self._table.change(f"DELETE {_ONE}", *self._at(key))

    def _at(self, key: str) -> tuple[str, str]:
        return self._conversation, f"{self._kind}:{key}"
