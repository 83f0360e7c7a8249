"""SQL for an actor's own tables."""

import re
from collections.abc import Iterator
from typing import Any

import apsw

from agentsrt.runtime.errors import SqlError
from agentsrt.runtime.storage.database import Database, Row

SqlValue = str | int | float | bytes | None

_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)


class SqlCursor:
    """A statement's whole result. Iterating gives each row as a dict."""

    __slots__ = ("_columns", "_rows", "rows_written")

    def __init__(self, columns: list[str], rows: list[Row], rows_written: int) -> None:
        self._columns = columns
        self._rows = rows
        self.rows_written = rows_written

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self._columns, row, strict=True)) for row in self._rows)

    def raw(self) -> list[tuple[Any, ...]]:
        """The rows as tuples."""
        return self._rows

    def one(self) -> dict[str, Any]:
        if len(self._rows) != 1:
            raise SqlError(
                f"Expected exactly one row, but the query gave {len(self._rows)}. "
                "Iterate over the cursor if that can happen."
            )
        return next(iter(self))


class Sql:
    def __init__(self, database: Database) -> None:
        self._database = database

    def exec(self, query: str, *bindings: SqlValue) -> SqlCursor:
        """Run one or more statements. The bindings and the rows are those of the last."""
        database = self._database
        changes_before = database.total_changes()
        if ";" in query:
            *earlier, query = _split(query) or [""]
            for statement in earlier:
                database.run_guarded(statement, ())
        columns: list[str] = []
        rows = database.run_guarded(query, bindings, columns)
        return SqlCursor(columns, rows, database.total_changes() - changes_before)

    def has_table(self, name: str) -> bool:
        return self._database.has_table(name)

    @property
    def database_size(self) -> int:
        """In bytes."""
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self._database.run(query)[0][0])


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
