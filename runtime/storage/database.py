"""The implicit transaction.

Every statement runs inside an open transaction that only the committer ends. The committer is
a task, so it can run only while the actor's code waits: the writes between two awaits are
atomic, with nothing for that code to do.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
from agentsrt.runtime.waiting import running_task

Row = tuple[Any, ...]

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
        self._on_loan = threading.Lock()
        self._trusted = False
        self._refusal: str | None = None
        self._fence: Exception | None = None
        self._savepoints: list[_Savepoint] = []
        self._savepoint_task: trio.lowlevel.Task | None = None
        self._tasks_that_awaited: set[trio.lowlevel.Task | None] = set()
        self.on_new_table: Callable[[], None] = lambda: None
        self.text_indexes_with_deletions: set[str] = set()
        """Each gets here when a row is first deleted from it. A name may be no such index's."""
        self.dirty = False
        self.undo_count = 0
        """Rises whenever writes are undone, so that a cache can tell it may be stale."""
        self.max_row_bytes = settings.max_row_bytes
        guard.apply_limits(connection, settings)
        connection.authorizer = self._authorize

    def run(self, statement: str, bindings: Sequence[Any] = ()) -> list[Row]:
        """Run one of the runtime's statements on behalf of the actor's code."""
        self._check_usable()
        return self._execute(statement, bindings, trusted=True)

    def run_guarded(
        self, statement: str, bindings: Sequence[Any], columns: list[str] | None = None
    ) -> list[Row]:
        """Run a statement that the actor's code wrote. `columns` gets its rows' column names."""
        self._check_usable()
        return self._execute(statement, bindings, trusted=False, columns=columns)

    def run_unfenced(self, statement: str, bindings: Sequence[Any] = ()) -> list[Row]:
        """For the committer, which still has work to do after the actor's code is cut off."""
        self.note_await()
        return self._execute(statement, bindings, trusted=True)

    def expect_commit(self) -> None:
        """Count as a write, for something that the committer stores just before it commits."""
        self._check_usable()
        if not self.dirty:
            self.dirty = True
            self._on_first_write()

    def has_table(self, name: str) -> bool:
        self._check_usable()
        return self._connection.table_exists("main", name)

    def total_changes(self) -> int:
        self._check_usable()
        return self._connection.total_changes()

    def breaks_foreign_key(self) -> bool:
        """Whether a deferred constraint would fail the commit."""
        self._check_usable()
        return bool(self._connection.status(apsw.SQLITE_DBSTATUS_DEFERRED_FKS)[0])

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.run("SAVEPOINT block")
        task = self._savepoint_task = running_task()
        outermost = not self._savepoints
        self._savepoints.append(_Savepoint([], []))
        try:
            yield
            self._check_usable()
        except BaseException:
            if task not in self._tasks_that_awaited and self._fence is None:
                self._undo_savepoint()
            raise
        finally:
            if outermost:
                self._tasks_that_awaited.discard(task)
        self.run("RELEASE block")
        released = self._savepoints.pop()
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
        self._end_transaction("COMMIT")

    def roll_back(self) -> None:
        self._savepoints.clear()
        self.undo_count += 1
        self._end_transaction("ROLLBACK")

    def fence(self, error: Exception, *, keep_writes: bool) -> None:
        """From now on the actor's code meets this error."""
        if keep_writes:
            self.note_await()
        self._savepoints.clear()
        self._fence = error

    def lend(self) -> Callable[[], None]:
        """Leave the connection to a thread until that calls the function returned."""
        self._on_loan.acquire()
        return self._on_loan.release

    def lift_guard(self) -> None:
        """For direct use of the connection. The actor's next statement is guarded again."""
        self._trusted = True

    def _check_usable(self) -> None:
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

    def _execute(
        self,
        statement: str,
        bindings: Sequence[Any],
        *,
        trusted: bool,
        columns: list[str] | None = None,
    ) -> list[Row]:
        connection = self._connection
        try:
            if not connection.in_transaction:
                self._trusted = True
                connection.execute(_TRUSTED_MARK + "BEGIN")
            self._trusted = trusted
            cursor = connection.execute(_TRUSTED_MARK * trusted + statement, bindings)
            if (first := next(cursor, None)) is None:
                return []
            if columns is not None:
                columns += [column[0] for column in cursor.get_description()]
            return [first, *cursor]
        except (apsw.Error, TypeError, OverflowError, ValueError) as error:
            raise self._explain(error) from error
        finally:
            if not self.dirty and connection.txn_state() == apsw.SQLITE_TXN_WRITE:
                self.dirty = True
                self._on_first_write()

    def _explain(self, error: Exception) -> Exception:
        # Some errors make SQLite roll the whole transaction back. Carrying on would
        # acknowledge writes that are gone.
        lost_writes = not self._connection.in_transaction and (self.dirty or self._savepoints)
        if lost_writes or isinstance(error, _BROKEN_FILE):
            failure = caused_by(StorageFailureError(), error)
            self._on_failure(failure)
            return again(failure)
        detail = str(error)
        if self._refusal is not None:
            detail, self._refusal = f"not authorized: {self._refusal}", None
        elif isinstance(error, apsw.TooBigError):
            detail = "string or blob too big: SQLITE_TOOBIG"
        return SqlError(f"SQL query failed: {detail}")

    def _undo_savepoint(self) -> None:
        undone = self._savepoints.pop()
        self.undo_count += 1
        self._execute("ROLLBACK TO block", (), trusted=True)
        self._execute("RELEASE block", (), trusted=True)
        for action in reversed(undone.if_undone):
            action()

    def _end_transaction(self, verb: str) -> None:
        self._trusted = True
        if self._connection.in_transaction:
            self._connection.execute(_TRUSTED_MARK + verb)
        self.dirty = False

    def _authorize(
        self, action: int, first: str | None, second: str | None, schema: str | None, _: str | None
    ) -> int:
        if action == apsw.SQLITE_DELETE and first and first.endswith(_TEXT_INDEX_PARTS):
            self.text_indexes_with_deletions.add(first.rpartition("_")[0])
        if self._trusted or (refusal := guard.refusal(action, first, second, schema)) is None:
            return apsw.SQLITE_OK
        self._refusal = refusal
        return apsw.SQLITE_DENY
