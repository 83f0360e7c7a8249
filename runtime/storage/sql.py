"""SQL for an actor's own tables."""

import re
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

import apsw

from agentsrt.runtime.errors import SqlError
from agentsrt.runtime.storage.batches import Batch
from agentsrt.runtime.storage.database import Database, Row
from agentsrt.runtime.storage.guard import PAGE_BYTES
from agentsrt.runtime.storage.queries import Query

SqlValue = str | int | float | bytes | None

_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)


class SqlCursor:
    """The result of `Sql.exec`. Iterate over it to get each row as a dict.

    Every loop starts from the first row. `exec` reads two rows, and the cursor reads the others as
    you ask for them. An error in a later row is therefore raised by your loop, and so is the error
    of a reset. The rows are those of the moment when the query ran, even if you write or await
    meanwhile.
    """

    __slots__ = ("_columns", "_rows", "rows_written")

    def __init__(self, columns: list[str], rows: list[Row] | Query, rows_written: int) -> None:
        self._columns = columns
        self._rows = rows
        self.rows_written = rows_written
        """How many rows were inserted, updated or deleted, including by triggers.

        Index entries do not count.
        """

    @property
    def column_names(self) -> list[str]:
        """The names of the columns, in order. They are known even if there are no rows."""
        return list(self._columns)

    @property
    def rows_read(self) -> int:
        """How many rows the query has produced so far. Rows that it filtered out do not count."""
        return len(self._rows if isinstance(self._rows, list) else self._rows.rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        columns, source = self._columns, self._rows
        rows = source if isinstance(source, list) else chain.from_iterable(source.batches())
        yield from map(dict, map(zip, repeat(columns), rows))

    def __reduce__(self) -> tuple[Any, ...]:
        return SqlCursor, (self._columns, self.raw(), self.rows_written)

    def raw(self) -> list[tuple[Any, ...]]:
        """Return all the rows as a list of tuples."""
        if not isinstance(self._rows, list):
            self._rows = self._rows.all()
        return self._rows

    def one(self) -> dict[str, Any]:
        """Return the only row. Raises `SqlError` if there is none, or more than one."""
        rows = self._rows
        if not isinstance(rows, list) or len(rows) != 1:
            raise SqlError(
                f"Expected exactly one row, but the query gave {'several' if rows else 'none'}. "
                "Iterate over the cursor if that can happen."
            )
        return dict(zip(self._columns, rows[0]))  # noqa: B905 (a keyword would double its cost)


class Sql:
    """An actor's SQLite database, at `ctx.storage.sql`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def exec(self, query: str, *bindings: SqlValue) -> SqlCursor:
        """Run one or more SQL statements, and return a cursor over the rows of the last.

        `bindings` fill the `?` placeholders of the last statement. A statement that fails raises
        `SqlError`, and earlier writes are kept. That includes a row or a database that is too
        large, and a full-text index that disagrees with its content table.

        `OR ROLLBACK` and `RAISE(ROLLBACK)` act like `ABORT`. After some errors the runtime has to
        replay the uncommitted writes, so prefer `OR ABORT` or `OR IGNORE` in a long loop. A
        replayed write gets the same random numbers, and as `'now'` the time at which it first
        began, typically within 1 millisecond of what it first saw. If a write cannot have the same
        effect again, as when it calls `total_changes()`, the instance is reset.

        You can set the pragmas `foreign_keys`, `case_sensitive_like`, `ignore_check_constraints`,
        `legacy_alter_table`, `recursive_triggers` and `reverse_unordered_selects`. Each lasts until
        the instance ends, and `transaction()` does not undo it. `defer_foreign_keys` lasts until
        the next commit.
        """
        database = self._database
        written_before = database.rows_written
        if ";" in query:
            *earlier, query = _split(query) or [""]
            for statement in earlier:
                database.run_guarded(statement, ())
        columns, rows = database.query(query, bindings)
        return SqlCursor(columns, rows, database.rows_written - written_before)

    def has_table(self, name: str) -> bool:
        """Return whether a table of this name exists."""
        return self._database.has_table(name)

    @property
    def database_size(self) -> int:
        """The size of the actor's data in bytes, not counting pages that deletions have freed."""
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

    def add_to_batch(self, batch: Batch, text: str) -> bool:
        """See `Database.add_to_batch`."""
        return self._database.add_to_batch(self._name, batch, text)

    def write(self, query: str, *bindings: SqlValue) -> list[tuple[Any, ...]]:
        """Run one statement, making the table first if need be."""
        if not self._database.has_table(self._name):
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
