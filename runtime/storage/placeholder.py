"""A table that holds only what the actor's class would put there again, such as an initial state.

An actor that has nothing else is as good as new, so its file is removed when it leaves memory.
"""

import hashlib
from collections.abc import Callable

import msgspec

from agentsrt.runtime.backend.erasing import quoted
from agentsrt.runtime.storage.database import Database, Row
from agentsrt.runtime.storage.records import Record
from agentsrt.runtime.storage.storage import ACTORS_OWN_OBJECTS

_Run = Callable[..., list[Row]]


class Placeholder:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._may_be_marked = True

    def mark(self, table: str) -> None:
        """Call it after filling the table."""
        run = self._database.run
        if _is_alone(run, table):
            # With a digest, since an earlier release would change the table and keep the mark.
            _mark(run).set((table, _digest(run, table)))
            self._may_be_marked = True

    def unmark(self) -> None:
        """Call it with each write to the table, even one that changes nothing."""
        if self._may_be_marked:
            _mark(self._database.run).set(None)
            self._may_be_marked = False
            self._database.when_undone(lambda: setattr(self, "_may_be_marked", True))

    def is_all_there_is(self) -> bool:
        """For the committer."""
        return is_all_there_is(self._database.run_unfenced)


def is_all_there_is(run: _Run) -> bool:
    mark = _mark(run).get()
    return mark is not None and _is_alone(run, mark[0]) and _digest(run, mark[0]) == mark[1]


def _mark(run: _Run) -> Record[tuple[str, bytes]]:
    return Record(run, "placeholder", tuple[str, bytes])


def _is_alone(run: _Run, table: str) -> bool:
    return run(ACTORS_OWN_OBJECTS) == [("table", table)] and not run("SELECT 1 FROM _cf_kv LIMIT 1")


def _digest(run: _Run, table: str) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(run(f"SELECT * FROM {quoted(table)}"))).digest()
