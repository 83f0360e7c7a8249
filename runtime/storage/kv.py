"""Copies of values under string keys."""

from typing import Any

from agentsrt.runtime.calls.copying import pack, unpack
from agentsrt.runtime.storage.database import Database


class KeyValue:
    """Values come back as plain data unless `type` asks for a Struct, a dataclass or the like."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, key: str, default: Any = None, *, type: Any = Any) -> Any:
        rows = self._database.run("SELECT value FROM _cf_kv WHERE key = ?", (_checked(key),))
        return unpack(rows[0][0], type) if rows else default

    def put(self, key: str, value: object) -> None:
        self._database.run(
            "INSERT INTO _cf_kv VALUES (?, ?) ON CONFLICT DO UPDATE SET value = excluded.value",
            (_checked(key), pack(value)),
        )

    def delete(self, key: str) -> bool:
        """Returns whether the key existed."""
        query = "DELETE FROM _cf_kv WHERE key = ? RETURNING 1"
        return bool(self._database.run(query, (_checked(key),)))

    def list(
        self,
        *,
        start: str | None = None,
        start_after: str | None = None,
        end: str | None = None,
        prefix: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
        type: Any = Any,
    ) -> dict[str, Any]:
        """Entries in UTF-8 order of their keys, from `start` up to but not including `end`."""
        if start is not None and start_after is not None:
            raise ValueError("Give start or start_after, not both.")
        if limit is not None and limit < 1:
            raise ValueError(f"limit must be at least 1, not {limit}. Omit it for no limit.")
        # The byte 0xFF occurs in no UTF-8 text, so it sorts after every key with the prefix.
        tests = [
            ("key >= ?", start),
            ("key > ?", start_after),
            ("key < ?", end),
            ("key >= ?", prefix),
            ("key < ? || CAST(x'ff' AS TEXT)", prefix),
        ]
        given = [(test, _checked(value)) for test, value in tests if value is not None]
        where = " AND ".join(test for test, _ in given) or "1"
        order = "DESC" if reverse else "ASC"
        rows = self._database.run(
            f"SELECT key, value FROM _cf_kv WHERE {where} ORDER BY key {order} LIMIT ?",
            [*(value for _, value in given), limit or -1],
        )
        return {key: unpack(value, type) for key, value in rows}


def _checked(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f"A key must be a string, not {key!r}. Convert it with str().")
    return key
