"""Keeps a full disk usable enough to be cleared.

A reserve file holds some room back. When the disk fills, part of it is given up, and commits
that would make a database larger are refused until the reserve can be taken again. So the room
goes to reading and deleting, and not to whoever filled the disk.
"""

import errno
import threading
from contextlib import suppress

import apsw

from agentsrt.runtime.backend.disk import Disk
from agentsrt.runtime.settings import MIB

RESERVE_FILE = "reserve"
RESERVE_BYTES = 8 * MIB
SLICE_BYTES = 2 * MIB
"""Given up at a time, since another program may take it at once."""
LOW_BYTES = MIB // 4

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_refused_write(error: BaseException) -> bool:
    """Unlike a failed sync, it leaves what was written before in no doubt."""
    if isinstance(error, apsw.IOError):
        return getattr(error, "extendedresult", None) == apsw.SQLITE_IOERR_WRITE
    return isinstance(error, apsw.FullError) or getattr(error, "errno", None) in NO_ROOM


class Room:
    """Its methods block briefly, and may be called from any thread."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._lock = threading.Lock()
        self.is_short = False

    def make(self, *, was_refused: bool = False) -> None:
        """Before work that may need room, or after a write was refused for lack of it."""
        if (free := self._disk.free_bytes()) is None:
            return
        if was_refused or free < LOW_BYTES:
            with self._lock, suppress(OSError):
                self.is_short = True
                held = self._disk.size(RESERVE_FILE)
                self._disk.resize(RESERVE_FILE, max(0, held - SLICE_BYTES))
        elif self.is_short:
            self.check()

    def check(self) -> bool:
        """Takes the reserve again if there is room for it. Returns `is_short`."""
        with self._lock:
            if (free := self._disk.free_bytes()) is None:
                return False
            held = self._disk.size(RESERVE_FILE)
            is_short = free < RESERVE_BYTES - held + LOW_BYTES
            if held < RESERVE_BYTES and not is_short:
                try:
                    self._disk.allocate(RESERVE_FILE, RESERVE_BYTES)
                except OSError as error:
                    is_short = error.errno in NO_ROOM
                    with suppress(OSError):
                        self._disk.resize(RESERVE_FILE, held)
            self.is_short = is_short
            return is_short

    def ration(self, connection: apsw.Connection) -> None:
        """While room is short, a commit that needs more pages than there are now will fail."""
        if not self.is_short or connection.exec_trace is not None:
            return
        allowed = _pages_in_use(connection)

        def before(_cursor: apsw.Cursor, statement: str, _bindings: object) -> bool:
            if not statement.endswith("COMMIT"):
                return True
            if not self.is_short:
                connection.exec_trace = None
            elif _pages_in_use(connection) > allowed and self.check():
                raise self.refusal()
            return True

        connection.exec_trace = before

    def refusal(self) -> OSError:
        return OSError(
            errno.ENOSPC,
            f"The disk that holds {self._disk.describe('')} is full. Until there is room, agents "
            "can be read and destroyed, but cannot store more",
        )


def _pages_in_use(connection: apsw.Connection) -> int:
    return int(connection.pragma("page_count") - connection.pragma("freelist_count"))
