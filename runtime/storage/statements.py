"""What can be told about a statement without running it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import apsw

READ, WRITE, _WITH, SAVEPOINT, PRAGMA, ALTER, OTHER = range(1, 8)
"""Numbered like the groups of `_FIRST_WORD`."""
MAX_KNOWN_KINDS = 1024
MAX_KNOWN_LENGTH = 2000
TIME_ARGUMENTS = {
    **dict.fromkeys(["date", "time", "datetime", "julianday", "unixepoch"], (0,)),
    **dict.fromkeys(["current_date", "current_time", "current_timestamp"], (0,)),
    "strftime": (1,),
    "timediff": (0, 1),
}
"""The functions that can read the clock, and which of their arguments may mean "now"."""

_FIRST_WORD = re.compile(
    r"(?:[\s;\ufeff]+|--[^\n]*|/\*.*?\*/)*+"
    r"(?:(SELECT|VALUES|EXPLAIN)|(INSERT|UPDATE|DELETE|REPLACE)|(WITH)|(SAVEPOINT|RELEASE)"
    r"|(PRAGMA)|(ALTER))",
    re.IGNORECASE | re.DOTALL,
)
_QUOTED_OR_WRITING = re.compile(
    r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?\*/"""
    r"|\b(INSERT|UPDATE|DELETE|INTO)\b",
    re.IGNORECASE | re.DOTALL,
)
_OPTIMIZING = re.compile(r"\bpragma_optimize\b|\boptimize\s*\(", re.IGNORECASE)
"""The only two ways in which a SELECT can write."""
_FICKLE = {"random", "randomblob", "changes", "total_changes", "last_insert_rowid", *TIME_ARGUMENTS}
_COUNTING = re.compile(r"\b((?:total_)?changes)\s*\(\s*\)", re.IGNORECASE)
_WRITING = ("OpenWrite", "Clear")


class _Kinds(dict[str, int]):
    def __missing__(self, statement: str) -> int:
        match = _FIRST_WORD.match(statement)
        kind = (match and match.lastindex) or OTHER
        if kind == _WITH:
            kind = WRITE if any(_QUOTED_OR_WRITING.findall(statement)) else READ
        if kind == READ and _OPTIMIZING.search(statement):
            kind = PRAGMA
        if len(self) >= MAX_KNOWN_KINDS:
            self.clear()
        if len(statement) <= MAX_KNOWN_LENGTH:
            self[statement] = kind
        return kind


kind_of = _Kinds().__getitem__
"""Every statement is looked up here, so the usual answer takes no Python call."""


class Reach(NamedTuple):
    """What a statement may touch, with its triggers and cascades. A tree is a table or an index."""

    trees_read: set[int]
    trees_written: set[int]
    reads_virtual_table: bool
    writes_virtual_table: bool
    functions: set[str]

    def is_changed_by(self, write: "Reach") -> bool:
        # A virtual table keeps its data in tables that the program does not name.
        if self.reads_virtual_table or write.writes_virtual_table:
            return True
        # A write may make SQLite roll back, after which the query must give the same rows again.
        if not self.functions.isdisjoint(_FICKLE):
            return True
        return not self.trees_read.isdisjoint(write.trees_written)


def reach_of(connection: apsw.Connection, statement: str, bindings: Sequence[Any]) -> Reach:
    """From the program that SQLite compiles: https://sqlite.org/opcode.html."""
    if counts := _COUNTING.findall(statement):
        # Explaining a write sets `changes()` to 0, so assume the worst instead.
        return Reach(set(), set(), True, True, {*map(str.lower, counts), *TIME_ARGUMENTS})
    program = connection.execute(statement, bindings, can_cache=False, explain=1)
    steps: list[tuple[Any, ...]] = []
    while True:
        with suppress(UnicodeDecodeError):  # A step that only loads a blob lists it as text.
            steps.extend(step[1:6] for step in program)
            break
    opcodes = {step[0] for step in steps}
    return Reach(
        {p2 for op, _, p2, _, _ in steps if op in ("OpenRead", "ReopenIdx")},
        {p2 if op == "OpenWrite" else p1 for op, p1, p2, _, _ in steps if op in _WRITING},
        "VOpen" in opcodes,
        "VUpdate" in opcodes,
        {p4.partition("(")[0] for op, _, _, _, p4 in steps if op == "Function"},
    )


def columns_of(connection: apsw.Connection, statement: str, bindings: Sequence[Any]) -> list[str]:
    """For a statement that has just given no row, after which SQLite no longer tells."""
    names: list[str] = []

    def note_and_stop(cursor: apsw.Cursor, _statement: str, _bindings: object) -> bool:
        names.extend(column[0] for column in cursor.get_description())
        return False

    cursor = connection.cursor()
    cursor.exec_trace = note_and_stop
    try:
        cursor.execute(statement, bindings)
    except apsw.ExecTraceAbort:
        cursor.close(force=True)
    return names
