"""SQL for an actor's own tables."""

import re
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

import apsw

from agentsrt.runtime.errors import SqlError
from agentsrt.runtime.storage.database import Database, Row
from agentsrt.runtime.storage.guard import PAGE_BYTES
from agentsrt.runtime.storage.queries import Query

SqlValue = str | int | float | bytes | None

_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)


class SqlCursor:
    """A statement's rows, as they were when it ran. Iterating gives each as a dict.

    Rows are read as they are asked for. Each iteration starts from the first.
    """

    __slots__ = ("_columns", "_rows", "rows_written")

    def __init__(self, columns: list[str], rows: list[Row] | Query, rows_written: int) -> None:
        self._columns = columns
        self._rows = rows
        self.rows_written = rows_written
        """The rows that were inserted, updated or deleted. Index entries do not count."""

    @property
    def column_names(self) -> list[str]:
        """In the order of `raw()`'s tuples, also if there is no row."""
        return list(self._columns)

    @property
    def rows_read(self) -> int:
        """The rows that SQLite has produced so far. Those that it passed over do not count."""
        return len(self._rows if isinstance(self._rows, list) else self._rows.rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        columns, source = self._columns, self._rows
        rows = source if isinstance(source, list) else chain.from_iterable(source.batches())
        yield from map(dict, map(zip, repeat(columns), rows))

    def __reduce__(self) -> tuple[Any, ...]:
        return SqlCursor, (self._columns, self.raw(), self.rows_written)

    def raw(self) -> list[tuple[Any, ...]]:
        """All the rows, as tuples."""
        if not isinstance(self._rows, list):
            self._rows = self._rows.all()
        return self._rows

    def one(self) -> dict[str, Any]:
        """The only row. Raises `SqlError` if there is none, or more than one."""
        rows = self._rows
        if not isinstance(rows, list) or len(rows) != 1:
            raise SqlError(
                f"Expected exactly one row, but the query gave {'several' if rows else 'none'}. "
                "Iterate over the cursor if that can happen."
            )
        return dict(zip(self._columns, rows[0]))  # noqa: B905 (a keyword would double its cost)


class Sql:
    def __init__(self, database: Database) -> None:
        self._database = database

    def exec(self, query: str, *bindings: SqlValue) -> SqlCursor:
        """Run one or more statements. The bindings and the rows are those of the last."""
        database = self._database
        written_before = database.rows_written
        if ";" in query:
            *earlier, query = _split(query) or [""]
            for statement in earlier:
                database.run_guarded(statement, ())
        columns, rows = database.query(query, bindings)
        return SqlCursor(columns, rows, database.rows_written - written_before)

    def has_table(self, name: str) -> bool:
        return self._database.has_table(name)

    @property
    def database_size(self) -> int:
        """In bytes, without the pages that deletions have freed."""
        query = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
        return int(self._database.run(query)[0][0]) * PAGE_BYTES


class Table:
    """A table that is made by its first write, so that looking at it stores nothing."""

    def __init__(self, sql: Sql, name: str, schema: str) -> None:
        self._sql = sql
        self._database = sql._database
        self._name = name
        self._schema = schema
        self.max_row_bytes = self._database.max_row_bytes

    def read(self, query: str, *bindings: SqlValue) -> list[tuple[Any, ...]]:
        """While the table is missing there are no rows."""
        if not self._database.has_table(self._name):
            return []
        return self._database.run_guarded(query, bindings)

    def change(self, query: str, *bindings: SqlValue) -> list[tuple[Any, ...]]:
        """Run an UPDATE or a DELETE, which has nothing to do while the table is missing."""
        return self.read(query, *bindings)

    def write(self, query: str, *bindings: SqlValue) -> list[tuple[Any, ...]]:
        """Run one statement, making the table first if need be."""
        try:
            return self._database.run_guarded(query, bindings)
        except SqlError:
            if self._database.has_table(self._name):
                raise
        self._sql.exec(self._schema)
        self._database.on_new_table()
        return self._database.run_guarded(query, bindings)


def _split(script: str) -> list[str]:
    statements = []
    start = 0
    for semicolon in re.finditer(";", script):
        if apsw.complete(candidate := script[start : semicolon.end()]):
            statements.append(candidate)
            start = semicolon.end()
    statements.append(script[start:])
    return [each for each in statements if _COMMENT.sub("", each).strip("; \t\r\n")]
