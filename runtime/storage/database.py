"""The implicit transaction.

Every statement runs inside an open transaction that only the committer ends. The committer is
a task, so it can run only while the actor's code waits: the writes between two awaits are
atomic, with nothing for that code to do.

A statement that fails takes only its own changes with it. Where SQLite rolls back more than that,
`redo.py` brings the rest back.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from time import time
from typing import Any, NamedTuple

import apsw
import trio

from agentsrt.runtime.errors import (
    SqlError,
    StorageFailureError,
    TransactionError,
    again,
    caused_by,
)
from agentsrt.runtime.settings import Settings
from agentsrt.runtime.storage import guard
from agentsrt.runtime.storage.batches import Batch, Batches, bindings_of
from agentsrt.runtime.storage.flags import Flags
from agentsrt.runtime.storage.queries import OpenQueries, Query, Row as Row
from agentsrt.runtime.storage.redo import FAILED, CannotRedoError, Redo, Start, frozen
from agentsrt.runtime.storage.statements import (
    ALTER,
    OTHER,
    PRAGMA,
    READ,
    SAVEPOINT,
    WRITE,
    columns_of,
    kind_of,
)
from agentsrt.runtime.waiting import running_task

FIRST_ROWS = 2
"""Read before a query returns. So one that has a single row is over by then."""
MAX_KNOWN_COLUMNS = 64
"""Statements whose column names are remembered."""
MAX_KNOWN_TABLES = 64
"""Names of which it is remembered whether there is such a table."""

_FAULTS = (apsw.Error, TypeError, OverflowError, ValueError, MemoryError)
_BROKEN_FILE = (apsw.IOError, apsw.CorruptError, apsw.NotADBError, apsw.CantOpenError)
# SQLite authorizes a statement once, when it enters the cache. The mark keeps the runtime's
# entries apart from an actor's own "COMMIT".
_TRUSTED_MARK = "/* runtime */ "
_TEXT_INDEX_PARTS = ("_content", "_docsize")
"""The endings of the tables in which SQLite keeps a row for each row of a full-text index."""
_AWAITED = (
    "Code awaited inside `with storage.transaction():`, so its writes were rolled back. "
    "Other events run at an await: do the waiting before or after the block."
)


class _Savepoint(NamedTuple):
    if_kept: list[Callable[[], None]]
    if_undone: list[Callable[[], None]]


class Database:
    def __init__(
        self,
        connection: apsw.Connection,
        settings: Settings,
        *,
        on_first_write: Callable[[], None],
        on_failure: Callable[[Exception], None],
    ) -> None:
        self._connection = connection
        self._on_first_write = on_first_write
        self._on_failure = on_failure
        self._thread = threading.get_ident()
        self._token = trio.lowlevel.current_trio_token()
        self._on_loan = threading.Lock()
        self._trusted = False
        self._has_begun = False
        """Whether a transaction should be open, so that its absence means a rollback."""
        self._refusal: str | None = None
        self._fence: Exception | None = None
        self._savepoints: list[_Savepoint] = []
        self._savepoint_task: trio.lowlevel.Task | None = None
        self._tasks_that_awaited: set[trio.lowlevel.Task | None] = set()
        self.on_new_table: Callable[[], None] = lambda: None
        self.text_indexes_with_deletions: set[str] = set()
        """Each gets here when a row is first deleted from it. A name may be no such index's."""
        self.dirty = False
        self.may_have_freed = True
        """Set by every write but a batch's, which cannot free a page. The eraser clears it."""
        self.rows_written = 0
        self.undo_count = 0
        """Rises whenever writes are undone, so that a cache can tell it may be stale."""
        self.max_row_bytes = settings.max_row_bytes
        self._max_pages = guard.max_pages(settings)
        self._columns: dict[str, list[str]] = {}
        self._tables: dict[str, bool] = {}
        """Like the columns, they are forgotten when the schema may change."""
        self.batches = Batches(self.max_row_bytes)
        self._flags = Flags(connection)
        self._redo = Redo(connection, settings.max_row_bytes)
        self._queries = OpenQueries(connection, self._explain)
        guard.apply_limits(connection, settings)
        connection.authorizer = self._authorize

    def run(self, statement: str, bindings: Sequence[Any] = ()) -> list[Row]:
        """Run one of the runtime's statements on behalf of the actor's code."""
        self.check_usable()
        return self._execute(statement, bindings, trusted=True)

    def run_guarded(self, statement: str, bindings: Sequence[Any]) -> list[Row]:
        """Run a statement that the actor's code wrote."""
        self.check_usable()
        return self._execute(statement, bindings, trusted=False)

    def query(self, statement: str, bindings: Sequence[Any]) -> tuple[list[str], list[Row] | Query]:
        """Like `run_guarded`, but with the column names, and a longer result is left unread."""
        self.check_usable()
        if self.batches.waiting:
            self._write_batches()
        kind, queries = kind_of(statement), self._queries
        with queries.lock:
            if kind != READ:
                rows = self._change(statement, bindings, kind, trusted=False)
                if kind == PRAGMA or (kind == WRITE and "returning" in statement.lower()):
                    return self._columns_of(statement, bindings), rows
                return [], rows
            cursor: apsw.Cursor | None
            try:
                cursor = self._start(statement, bindings, trusted=False)
                rows = [*islice(cursor, FIRST_ROWS)]
            except _FAULTS as error:
                cursor = None  # The traceback would keep it unfinished, and its table locked.
                raise self._explain(error) from error
            columns = self._columns.get(statement) or self._columns_of(statement, bindings)
            if len(rows) < FIRST_ROWS:
                return columns, rows
            return columns, queries.add(statement, frozen(bindings), cursor, rows)

    def run_unfenced(self, statement: str, bindings: Sequence[Any] = ()) -> list[Row]:
        """For the committer, which still has work to do after the actor's code is cut off."""
        self.note_await()
        try:
            return self._execute(statement, bindings, trusted=True)
        except SqlError as error:
            if not isinstance(error.__cause__, apsw.FullError):
                raise
        self.batches.room = 0  # No more batches, so that a row's writer hears of the limit.
        with self._past_size_limit():
            return self._execute(statement, bindings, trusted=True)

    def add_to_batch(self, table: str, batch: Batch, text: str) -> bool:
        """Insert a short text along with the next ones, before any other statement or the commit.

        It may pass the size limit, since nobody could catch the error. If this returns false, write
        the row yourself.
        """
        self.check_usable()
        batches = self.batches
        if len(text) > batches.room or self._savepoints:
            return False
        if (texts := batches.waiting.get(batch)) is None:
            # An actor's own table of that name would hide SQLite's function.
            if not self.has_table(table) or self.has_table("json_each"):
                return False
            texts = batches.waiting[batch] = []
        if not self.dirty:
            self.dirty = batches.are_only_writes = True
            self._on_first_write()
        texts.append(text)
        batches.room -= len(text)
        return True

    def expect_commit(self) -> None:
        """Count as a write, for something that the committer stores just before it commits."""
        self.check_usable()
        self.batches.are_only_writes = False
        if not self.dirty:
            self.dirty = True
            self._on_first_write()

    def has_table(self, name: str) -> bool:
        self.check_usable()
        if (exists := self._tables.get(name)) is None:
            if len(self._tables) >= MAX_KNOWN_TABLES:
                self._tables.clear()
            exists = self._tables[name] = self._connection.table_exists("main", name)
        return exists

    def total_changes(self) -> int:
        self.check_usable()
        return self._connection.total_changes()

    def breaks_foreign_key(self) -> bool:
        """Whether a deferred constraint would fail the commit."""
        self.check_usable()
        return bool(self._connection.status(apsw.SQLITE_DBSTATUS_DEFERRED_FKS)[0])

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.run("SAVEPOINT block")
        task = self._savepoint_task = running_task()
        outermost = not self._savepoints
        self._savepoints.append(_Savepoint([], []))
        try:
            yield
            self.run("RELEASE block")  # It fails if a full-text index finds no room for its words.
        except BaseException:
            if task not in self._tasks_that_awaited and self._fence is None:
                self._undo_savepoint()
            raise
        finally:
            if outermost:
                self._tasks_that_awaited.discard(task)
        released = self._savepoints.pop()
        self._forget_if_clean()
        for action in released.if_undone:
            self.when_undone(action)
        for action in released.if_kept:
            self.when_kept(action)

    def when_kept(self, action: Callable[[], None]) -> None:
        """Do something once no savepoint can undo the writes so far, or never if one does."""
        if self._savepoints:
            self._savepoints[-1].if_kept.append(action)
        else:
            action()

    def when_undone(self, action: Callable[[], None]) -> None:
        """Take back a change in memory if a savepoint that is open now is undone. Latest first."""
        if self._savepoints:
            self._savepoints[-1].if_undone.append(action)

    def note_await(self) -> None:
        """Undo any open savepoint, whose task is waiting, before others' writes can join it."""
        if self._savepoints:
            self._tasks_that_awaited.add(self._savepoint_task)
            while self._savepoints:
                self._undo_savepoint()

    def commit(self) -> None:
        self.note_await()
        if self.batches.waiting:
            self._write_batches()
        if self.batches.lost_to is not None:
            raise StorageFailureError from self.batches.lost_to
        try:
            self._end_transaction("COMMIT")
        except apsw.FullError:
            # A full-text index stores its new words only now, which may pass the size limit.
            with suppress(CannotRedoError, apsw.Error), self._queries.lock:
                if not self._connection.in_transaction:
                    self._restore_transaction()
                if 2 * self.pragma("page_count") >= self._max_pages:
                    with self._past_size_limit():
                        return self._end_transaction("COMMIT")
            raise

    def roll_back(self) -> None:
        self._queries.set_aside()
        self._columns.clear()
        self._tables.clear()
        self._savepoints.clear()
        self.batches.take()
        self.batches.lost_to = None
        self.undo_count += 1
        self._end_transaction("ROLLBACK")

    def fence(self, error: Exception, *, keep_writes: bool) -> None:
        """From now on the actor's code meets this error."""
        if keep_writes:
            self.note_await()
            self._queries.set_aside()
        self._queries.cut_off(error)
        self._savepoints.clear()
        self._fence = error

    def lend(self) -> Callable[[], None]:
        """Leave the connection to a thread until that calls the function returned."""
        self._queries.set_aside()
        self._on_loan.acquire()
        return self._on_loan.release

    def lift_guard(self) -> None:
        """For direct use of the connection. The actor's next statement is guarded again."""
        self._queries.set_aside()
        self._trusted = True

    def pragma(self, text: str) -> Any:
        """For the committer: one that changes no row, and so leaves open queries as they are."""
        with self._queries.lock:
            self._trusted = True
            return self._connection.execute(f"{_TRUSTED_MARK}PRAGMA {text}").get

    def check_usable(self) -> None:
        if self._fence is not None:
            raise again(self._fence)
        if threading.get_ident() != self._thread:
            raise RuntimeError(
                "Storage was used from another thread. Return the value from the function "
                "that you gave to run_blocking or run_asyncio, and store it afterwards."
            )
        if self._on_loan.locked():
            # Only a task in a nursery of the actor's own gets here; the rest are paused.
            with self._on_loan:
                pass
        if self._savepoints or self._tasks_that_awaited:
            task = running_task()
            if task is not self._savepoint_task:
                self.note_await()
            if task in self._tasks_that_awaited:
                raise TransactionError(_AWAITED)

    def _execute(self, statement: str, bindings: Sequence[Any], *, trusted: bool) -> list[Row]:
        if self.batches.waiting:
            self._write_batches()
        with self._queries.lock:
            if (kind := kind_of(statement)) != READ:
                return self._change(statement, bindings, kind, trusted=trusted)
            try:
                return self._start(statement, bindings, trusted=trusted).fetchall()
            except _FAULTS as error:
                raise self._explain(error) from error

    def _write_batches(self) -> None:
        batches = self.batches.take()
        before = self.rows_written, self.may_have_freed
        try:
            for batch, texts in batches.items():
                self.run_unfenced(batch.statement, bindings_of(batch, texts))
        except SqlError as error:  # Whatever shows these rows is at the output gate already.
            raise self._fail(error) from error
        except BaseException as error:
            self.batches.lost_to = error  # The commit fails: no stack may be left for a reset.
            raise
        self.rows_written, self.may_have_freed = before  # The next statement did not write them.

    def _start(self, statement: str, bindings: Sequence[Any], *, trusted: bool) -> apsw.Cursor:
        connection = self._connection
        is_repeated = kind_of(statement) < PRAGMA  # A cached statement holds kilobytes.
        if not connection.in_transaction:
            self._trusted = True
            connection.execute(_TRUSTED_MARK + "BEGIN")
            self._has_begun = True
        self._trusted = trusted
        text = _TRUSTED_MARK + statement if trusted else statement
        return connection.execute(text, bindings, can_cache=is_repeated)

    def _change(
        self, statement: str, bindings: Sequence[Any], kind: int, *, trusted: bool
    ) -> list[Row]:
        """Run a statement that is not a query, to its end."""
        connection, redo = self._connection, self._redo
        if kind != WRITE and kind != SAVEPOINT:
            if kind == ALTER and not trusted:
                return self._alter(statement, bindings)
            self._queries.set_aside()
            self._columns.clear()
            self._tables.clear()
        self.may_have_freed = True
        changes_before = connection.total_changes()
        try:
            try:
                if kind == WRITE and self._queries.listed:
                    self._trusted = trusted
                    self._queries.before_write(statement, bindings)
                start = self._starting_point()
                rows = self._start(statement, bindings, trusted=trusted).fetchall()
            except apsw.SQLError as error:
                if not self._is_about_external_content(error):
                    raise
                with self._shadow_tables_open():
                    start = self._starting_point()
                    rows = self._start(statement, bindings, trusted=trusted).fetchall()
            if kind == PRAGMA:
                self._flags.settle()
            redo.note(statement, bindings, start, connection.changes())
            self.rows_written += connection.total_changes() - changes_before
            return rows
        except _FAULTS as error:
            # A statement that found no room kept nothing, and may have no end without the limit.
            may_have_kept = connection.in_transaction and not isinstance(error, apsw.FullError)
            if may_have_kept and connection.total_changes() != changes_before:
                redo.note(statement, bindings, start, FAILED)
            raise self._explain(error) from error
        finally:
            if not self.dirty:
                if connection.txn_state() == apsw.SQLITE_TXN_WRITE:
                    self.dirty = True
                    self._on_first_write()
                elif kind != SAVEPOINT:
                    self._forget_if_clean()

    def _starting_point(self) -> Start:
        """Taken after queries are set aside, which takes time and may use random numbers."""
        connection = self._connection
        return time(), connection.last_insert_rowid(), self._redo.dice.throws, connection.changes()

    def _alter(self, statement: str, bindings: Sequence[Any]) -> list[Row]:
        """The authorizer is not told a table's new name, so the outcome is checked."""
        before = self.run(guard.RESERVED_NAMES)
        with self.savepoint():
            rows = self._change(statement, bindings, OTHER, trusted=False)
            if self.run(guard.RESERVED_NAMES) != before:
                raise SqlError(f"SQL query failed: not authorized: {guard.NAME_IS_RESERVED}")
        return rows

    def _columns_of(self, statement: str, bindings: Sequence[Any]) -> list[str]:
        if (columns := self._columns.get(statement)) is None:
            if len(self._columns) >= MAX_KNOWN_COLUMNS:
                self._columns.clear()
            self._trusted = False
            columns = self._columns[statement] = columns_of(self._connection, statement, bindings)
        return columns

    def _is_about_external_content(self, error: apsw.SQLError) -> bool:
        """SQLite goes by the name, and takes `docs_content` for a part of the index `docs`."""
        if (index := guard.index_that_shields(str(error))) is None:
            return False
        found = self._start(guard.DEFINITION, (index,), trusted=True).fetchall()
        return all(guard.has_external_content(str(sql)) for (sql,) in found)

    @contextmanager
    def _shadow_tables_open(self) -> Iterator[None]:
        self._queries.set_aside()
        self._connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 0)
        try:
            yield
        finally:
            self._connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)

    @contextmanager
    def _past_size_limit(self) -> Iterator[None]:
        """For what a commit adds to writes that have succeeded, and that no code could catch."""
        self.pragma(f"max_page_count = {guard.MOST_PAGES}")
        try:
            yield
        finally:
            with suppress(apsw.Error):  # It must not hide why the block failed.
                self.pragma(f"max_page_count = {self._max_pages}")

    def _explain(self, error: Exception) -> Exception:
        refusal, self._refusal = self._refusal, None
        if _is_broken_file(error):
            return self._fail(error)
        if self._has_begun and not self._connection.in_transaction:
            try:
                self._restore_transaction()
            except (*_FAULTS, OSError, CannotRedoError) as second:
                # Carrying on would acknowledge writes that are gone.
                return self._fail(second if _is_broken_file(second) else caused_by(error, second))
        return SqlError(f"SQL query failed: {guard.describe(error, refusal)}")

    def _restore_transaction(self) -> None:
        def execute(statement: str, bindings: Sequence[Any]) -> None:
            self._start(statement, bindings, trusted=True).fetchall()
            self._flags.settle()

        connection = self._connection
        rowid, was_trusted = connection.last_insert_rowid(), self._trusted
        with self._queries.suspended():
            self._start("SELECT 1", (), trusted=True).fetchall()
            self._flags.restore()
            connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 0)  # All of them have passed once.
            try:
                with self._past_size_limit():  # The committer's own writes may be among them.
                    self._redo.run(execute)
            finally:
                connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
        connection.set_last_insert_rowid(rowid)
        self._trusted = was_trusted

    def _fail(self, error: Exception) -> Exception:
        failure = caused_by(StorageFailureError(), error)
        if threading.get_ident() == self._thread:
            self._on_failure(failure)
        else:  # The thread was reading a cursor.
            self._fence = failure
            self._token.run_sync_soon(self._on_failure, failure)
        self._queries.cut_off(failure)
        return again(failure)

    def _forget_if_clean(self) -> None:
        if not self.dirty and not self._savepoints:
            self._redo.forget()
            self._flags.mark()

    def _undo_savepoint(self) -> None:
        undone = self._savepoints[-1]
        self.undo_count += 1
        try:
            self._execute("ROLLBACK TO block", (), trusted=True)
            self._execute("RELEASE block", (), trusted=True)
        finally:
            del self._savepoints[-1:]
        self._forget_if_clean()
        for action in reversed(undone.if_undone):
            action()

    def _end_transaction(self, verb: str) -> None:
        with self._queries.lock:
            self._trusted = True
            if self._connection.in_transaction:
                self._connection.execute(_TRUSTED_MARK + verb)
            self.dirty = self._has_begun = False
            self._redo.forget()
            self._flags.end_transaction()

    def _authorize(
        self, action: int, first: str | None, second: str | None, schema: str | None, _: str | None
    ) -> int:
        if action == apsw.SQLITE_DELETE and first and first.endswith(_TEXT_INDEX_PARTS):
            self.text_indexes_with_deletions.add(first.rpartition("_")[0])
        refusal = None if self._trusted else guard.refusal(action, first, second, schema)
        if action == apsw.SQLITE_PRAGMA and refusal is None:
            refusal = self._flags.note(first, second)
        if refusal is None:
            return apsw.SQLITE_OK
        self._refusal = refusal
        return apsw.SQLITE_DENY


def _is_broken_file(error: Exception) -> bool:
    # A virtual table says "corrupt" when it disagrees with the tables that it was told about.
    code = getattr(error, "extendedresult", None)
    return isinstance(error, _BROKEN_FILE) and code != apsw.SQLITE_CORRUPT_VTAB
