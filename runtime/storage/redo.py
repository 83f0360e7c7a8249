"""Brings back the open transaction after SQLite has rolled all of it back for one statement.

SQLite does that for `OR ROLLBACK` and `RAISE(ROLLBACK)`, and often for a row or a database that
is too large. No savepoint survives it. But the transaction also holds the actor's earlier writes,
so each of those is noted, and they are run again. A statement then meets the same data, the same
random numbers and the time at which it first began, and must change as many rows as it did.
"""

import hashlib
import os
import pickle
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from operator import length_hint
from typing import Any

import apsw

from agentsrt.runtime.settings import MIB
from agentsrt.runtime.storage.spool import Spool
from agentsrt.runtime.storage.statements import (
    OTHER,
    SAVEPOINT,
    TIME_ARGUMENTS,
    WRITE,
    kind_of,
    reach_of,
)

MAX_HELD_BYTES = 16 * MIB
"""Of one transaction's statements, in memory. The others are in a temporary file."""
FAILED = -1
"""In place of the count of a statement that failed, but may have kept some of its changes."""

Start = tuple[float, int, int, int]
"""The time, the last rowid, the count of random numbers and `changes()` when a statement began."""
_Entry = tuple[str, Sequence[Any], Start, int]

_ENTRY_BYTES = 300
_IMMUTABLE = frozenset({str, int, float, bytes, bool, type(None)})
_PLAIN_NAMES = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}


class CannotRedoError(Exception):
    pass


class Redo:
    def __init__(self, connection: apsw.Connection, max_blob_bytes: int) -> None:
        self._connection = connection
        self._entries: Spool[_Entry] = Spool(MAX_HELD_BYTES)
        self._lost_to: Exception | None = None
        self._clock: _Clock | None = None
        self.dice = _Dice(max_blob_bytes)
        connection.create_scalar_function("random", self.dice.random, 0)
        connection.create_scalar_function("randomblob", self.dice.randomblob, 1)

    def note(self, statement: str, bindings: Sequence[Any], start: Start, changes: int) -> None:
        if self._lost_to is not None:
            return
        size, entries = _ENTRY_BYTES + len(statement), self._entries
        for value in bindings:
            if (kind := type(value)) is str or kind is bytes:
                size += len(value)
            elif kind not in _IMMUTABLE:
                bindings = frozen(bindings)
                size += sum(map(length_hint, bindings))
                break
        entries.recent.append((statement, tuple(bindings), start, changes))
        try:
            entries.grew_by(size)
        except (OSError, pickle.PicklingError, TypeError, AttributeError) as error:
            entries.clear()
            self._lost_to = error  # The write itself is good, and most likely stays so.

    def forget(self) -> None:
        self._lost_to = None
        self._entries.clear()

    def run(self, execute: Callable[[str, Sequence[Any]], object]) -> None:
        if self._lost_to is not None:
            raise CannotRedoError(f"its earlier writes could not be noted: {self._lost_to}")
        connection, dice = self._connection, self.dice
        clock = self._clock = self._clock or _Clock()
        throws, calls = dice.throws, dict[str, set[str]]()
        try:
            for statement, bindings, (now, rowid, dice.throws, count), changes in self._entries:
                kind = kind_of(statement)
                if kind in (WRITE, OTHER) and statement not in calls:
                    calls[statement] = _functions_of(connection, statement, bindings)
                    clock.take_over(connection, calls[statement])
                called = calls.get(statement, ())
                if "total_changes" in called or (
                    "changes" in called and connection.changes() != count
                ):
                    raise CannotRedoError("an earlier write read a count of changes that is gone")
                if kind not in (WRITE, SAVEPOINT):
                    calls.clear()  # There may be a new trigger or default.
                clock.now = now
                connection.set_last_insert_rowid(rowid)
                try:
                    execute(statement, bindings)
                    is_same = changes != FAILED and (
                        kind != WRITE or connection.changes() == changes
                    )
                except (apsw.Error, UnicodeDecodeError):
                    if changes != FAILED:
                        raise
                    is_same = connection.in_transaction
                if not is_same:
                    raise CannotRedoError("an earlier write had another effect the second time")
        finally:
            clock.now, dice.throws = None, throws


def frozen(bindings: Sequence[Any]) -> Sequence[Any]:
    """Bindings that their giver cannot change afterwards."""
    if _IMMUTABLE.issuperset(map(type, bindings)):
        return tuple(bindings)
    return tuple(map(_plain, bindings))


def _functions_of(connection: apsw.Connection, query: str, bindings: Sequence[Any]) -> set[str]:
    with suppress(apsw.SQLError):
        return reach_of(connection, query, bindings).functions
    return set()


def _plain(value: Any) -> Any:
    with suppress(TypeError):
        return value if isinstance(value, str | int | float) else memoryview(value).tobytes()
    return value


class _Dice:
    """Stands in for SQLite's random numbers. They are as hard to guess, but can be had again."""

    def __init__(self, max_blob_bytes: int) -> None:
        self._secret = b""
        self._max_blob_bytes = max_blob_bytes
        self.throws = 0

    def random(self, *_: Any) -> int:
        # Not the least integer, for which `abs` fails.
        return max(int.from_bytes(self._throw(8), signed=True), 1 - 2**63)

    def randomblob(self, *arguments: Any) -> bytes:
        (size,) = arguments
        if not isinstance(size, int):
            size = _builtin("CAST(? AS INTEGER)", arguments) or 0
        if size > self._max_blob_bytes:
            raise apsw.TooBigError("string or blob too big")
        return self._throw(max(size, 1))

    def _throw(self, size: int) -> bytes:
        self._secret = self._secret or os.urandom(32)
        self.throws += 1
        return hashlib.shake_128(self._secret + self.throws.to_bytes(8)).digest(size)


class _Clock:
    """Stands in for those of SQLite's date functions that a statement to be redone calls.

    SQLite cannot take a function back, so afterwards they pass their arguments on unchanged.
    """

    def __init__(self) -> None:
        self.now: float | None = None
        self._taken: set[str] = set()
        self._builtins = apsw.Connection(":memory:")

    def take_over(self, connection: apsw.Connection, called: set[str]) -> None:
        for name in called.intersection(TIME_ARGUMENTS) - self._taken:
            connection.create_scalar_function(name, partial(self._call, name), deterministic=True)
            self._taken.add(name)

    def _call(self, name: str, *given: Any) -> Any:
        arguments = list(given)
        if self.now is not None:
            moment = datetime.fromtimestamp(self.now, UTC).isoformat(timespec="milliseconds")
            for at in TIME_ARGUMENTS[name]:
                word = str(arguments[at]).lower() if at < len(arguments) else "now"
                if word == "now":
                    arguments[at : at + 1] = [moment]
                elif word in ("subsec", "subsecond"):
                    arguments[at : at + 1] = [moment, word]
        call = f"{_PLAIN_NAMES.get(name, name)}({', '.join('?' * len(arguments))})"
        return self._builtins.execute(f"SELECT {call}", arguments).get


def _builtin(expression: str, arguments: Sequence[Any]) -> Any:
    with closing(apsw.Connection(":memory:")) as connection:
        return connection.execute(f"SELECT {expression}", arguments).get
