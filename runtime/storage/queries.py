"""Queries whose rows are read as they are asked for, yet are those of the moment of the query.

An unfinished SQLite statement sees later writes, and stands in the way of a checkpoint. So
before anything that could change its rows, the rest of them are read and set aside. Only the
actor's cursor keeps a query alive, so one that was dropped is never read on.
"""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import apsw

from agentsrt.runtime.errors import SqlError, again, caused_by
from agentsrt.runtime.settings import MIB
from agentsrt.runtime.storage.spool import Spool
from agentsrt.runtime.storage.statements import Reach, reach_of

Row = tuple[Any, ...]

MAX_OPEN_QUERIES = 32
"""Of one actor. The oldest is read to its end to make room."""
MAX_HELD_BYTES = 4 * MIB
"""Of one query's rows, in memory. The others are in a temporary file."""
MAX_SET_ASIDE_BYTES = 2048 * MIB
"""Of rows that nobody has asked for yet. A query may have no end."""
MAX_ROWS_AHEAD = 256
MAX_HARMLESS_WRITES = 64
"""Statements that a query remembers not to concern it."""

_BYTES_PER_VALUE = 48
_SIZED = frozenset({str, bytes})
_TOO_MANY_ROWS = (
    "SQL query failed: its cursor was left open while the database changed, and its unread rows "
    "are too many to set aside. Read the cursor sooner, or give the query a LIMIT."
)
_OTHER_ROWS = (
    "SQL query failed: its cursor was open while SQLite recovered from an error, and the query "
    "gave other rows the second time. Run it again."
)
_NO_FILE = (
    "SQL query failed: its rows could not be set aside in a temporary file. Free some space in "
    "the folder for temporary files, or give the query a LIMIT."
)


class Query:
    def __init__(
        self,
        owner: "OpenQueries",
        source: tuple[str, Sequence[Any]],
        cursor: apsw.Cursor,
        first_rows: list[Row],
    ) -> None:
        self._owner: OpenQueries | None = owner
        self._lock = owner.lock
        self._source = source
        self._cursor = cursor
        self._error: Exception | None = None
        self._reach: Reach | None = None
        self._harmless: set[str] = set()
        self.rows: Spool[Row] = Spool(MAX_HELD_BYTES)
        """All that were read, since a cursor can be iterated again."""
        self.rows.recent += first_rows

    def batches(self) -> Iterator[list[Row]]:
        """From the first row. It reads further ahead as it goes."""
        index = 0
        while True:
            with self._lock:
                if index == len(self.rows):
                    self._read(min(8 * index, MAX_ROWS_AHEAD))
                rows = self.rows.starting_at(index)
            if not rows:
                break
            index += len(rows)
            yield rows
        if self._error is not None:
            raise again(self._error)

    def all(self) -> list[Row]:
        with self._lock:
            if self._owner is not None:
                try:
                    self.rows.recent.extend(self._cursor)
                except (apsw.Error, ValueError, MemoryError) as error:
                    self._fail(error)
                self._end()
            if self._error is not None:
                raise again(self._error)
            return self.rows.recent if len(self.rows.recent) == len(self.rows) else list(self.rows)

    def _read(self, count: int) -> int:
        """Reads fewer rows if they are large. Returns about how many bytes they take."""
        if self._owner is None:
            return 0
        recent, size = self.rows.recent, 0
        try:
            for row in self._cursor:
                recent.append(row)
                size += _BYTES_PER_VALUE * (len(row) + 1)
                for value in row:
                    if type(value) in _SIZED:
                        size += len(value)
                if (count := count - 1) == 0 or size > MAX_HELD_BYTES:
                    break
            else:
                self._end()
        except (apsw.Error, ValueError, MemoryError) as error:
            self._fail(error)
        try:
            self.rows.grew_by(size)
        except OSError as error:
            self._end(caused_by(SqlError(_NO_FILE), error))
        return size

    def _set_aside(self) -> None:
        size = 0
        while self._owner is not None and size <= MAX_SET_ASIDE_BYTES:
            size += self._read(MAX_ROWS_AHEAD)
        self._end(SqlError(_TOO_MANY_ROWS))

    def _fail(self, error: Exception) -> None:
        if (owner := self._owner) is not None:
            self._end()
            self._error = caused_by(owner.explain(error), error).with_traceback(None)
            error.__traceback__ = None  # Its frames would keep this query alive.

    def _end(self, error: Exception | None = None) -> None:
        if self._owner is not None:
            self._owner, self._error = None, error
            self._cursor.close(force=True)


class OpenQueries:
    def __init__(
        self, connection: apsw.Connection, explain: Callable[[Exception], Exception]
    ) -> None:
        self._connection = connection
        self.explain = explain
        self.lock = threading.RLock()
        """Held while using the connection, since a cursor may be handed to a thread."""
        self.listed: list[weakref.ref[Query]] = []
        """Some may have ended or been dropped."""

    def add(
        self, statement: str, bindings: Sequence[Any], cursor: apsw.Cursor, first_rows: list[Row]
    ) -> Query:
        query = Query(self, (statement, bindings), cursor, first_rows)
        while self.listed and self.listed[-1]() is None:
            self.listed.pop()
        self.listed.append(weakref.ref(query))
        if len(self.listed) > MAX_OPEN_QUERIES:
            for oldest in self._open()[:-MAX_OPEN_QUERIES]:
                oldest._set_aside()
        return query

    def set_aside(self) -> None:
        with self.lock:
            for query in self._open():
                query._set_aside()

    def before_write(self, statement: str, bindings: Sequence[Any]) -> None:
        """Sets aside the queries that this INSERT, UPDATE or DELETE could change."""
        write = None
        for query in self._open():
            if statement in query._harmless:
                continue
            write = write or reach_of(self._connection, statement, bindings)
            try:
                query._reach = query._reach or reach_of(self._connection, *query._source)
            except apsw.Error:
                query._reach = None  # It is itself an EXPLAIN.
            if query._reach is None or query._reach.is_changed_by(write):
                query._set_aside()
            elif len(query._harmless) < MAX_HARMLESS_WRITES:
                query._harmless.add(statement)

    def cut_off(self, error: Exception) -> None:
        with self.lock:
            for query in self._open():
                query._end(error)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Around a block that leaves the data as it was. Each query then runs up to its place."""
        queries = self._open()
        for query in queries:
            query._cursor.close(force=True)
        yield
        for query in queries:
            query._cursor = self._connection.execute(*query._source)
            if any(row != next(query._cursor, None) for row in query.rows):
                query._end(SqlError(_OTHER_ROWS))

    def _open(self) -> list[Query]:
        queries = [query for ref in self.listed if (query := ref()) and query._owner is not None]
        self.listed = [weakref.ref(query) for query in queries]
        return queries
