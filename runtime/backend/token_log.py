"""`tokens.log`: where a busy node makes many actors' tokens durable with one sync.

A token is a batched row (see `storage/batches.py`). It is logged here, and reaches the actor's own
file with that actor's next commit. Each entry names the actor's mark, a random number in its file's
header, and the commit that takes the rows in also changes the mark. So whoever opens the file can
tell whether it still lacks them, and they are inserted exactly once.

The file is a header and then frames, each with its length and checksum. It is always begun under
another name, so only its end can be torn. Methods that block say so, and any thread may call them.
"""

import logging
import struct
import threading
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import apsw
import msgspec

from agentsrt.runtime.backend.disk import Disk, SyncHandle
from agentsrt.runtime.backend.interface import NEWEST_FORMAT, TOKEN_LOG_FORMAT
from agentsrt.runtime.backend.wal_file import NewerFormatError
from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.errors import DataFolderError
from agentsrt.runtime.storage.batches import Batch, bindings_of

FILE_NAME = "tokens.log"
MAX_MARK = 2**31 - 1

_DRAFT = f"{FILE_NAME}.new"
_MAGIC = b"agentsrt"
_HEADER = struct.Struct(">8sI")
_FRAME = struct.Struct(">II")


class Entry(NamedTuple):
    actor_hex: str
    mark: int
    batch: Batch
    texts: list[str]


class TokenLog:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._owed: dict[str, dict[tuple[int, Batch], list[str]]] = {}
        """By actor, the rows that its file may still lack."""
        self._unwritten: list[Entry] = []
        self._named: set[str] = set()
        """The actors whose text may be in the file."""
        self._has_spent_rows = False
        self._refused: list[str] = []
        self._file: SyncHandle | None = None
        """`None` until this process has written the file, and after any failure."""
        self._is_loaded = False
        self._memory_lock = threading.Lock()
        """The event loop takes this one, so it is never held during I/O."""
        self._file_lock = threading.RLock()

    @property
    def is_in_use(self) -> bool:
        return bool(self._named) or self._has_spent_rows

    def holds_rows_of(self, actor_hex: str) -> bool:
        return actor_hex in self._owed

    def actors(self) -> list[str]:
        """Those whose files may lack some rows."""
        with self._memory_lock:
            return list(self._owed)

    def add(self, entries: Iterable[Entry]) -> None:
        """They are durable after the next `sync`."""
        with self._memory_lock:
            for entry in entries:
                self._unwritten.append(entry)
                self._remember(entry)

    def forget(self, actor_hex: str) -> None:
        """Call it once the actor's file has a new mark, durably."""
        with self._memory_lock:
            self._has_spent_rows |= self._owed.pop(actor_hex, None) is not None

    def report(self) -> None:
        """From the event loop."""
        while self._refused:
            log(logging.ERROR, "tokens:refused", reason=self._refused.pop())

    def load(self) -> None:
        """Before any other thread uses it. Blocks. Raises `DataFolderError`."""
        if not self._is_loaded:
            for entry in self._read() if self._disk.exists(FILE_NAME) else ():
                self._remember(entry)
            self._has_spent_rows = self._disk.exists(FILE_NAME) or self._disk.exists(_DRAFT)
            self._is_loaded = True

    def sync(self) -> None:
        """Blocks."""
        with self._file_lock:
            if self._file is None:
                return self._rewrite()
            with self._memory_lock:
                entries, self._unwritten = self._unwritten, []
            try:
                self._file.append(_frame_of(entries))
                self._file.sync()
            except BaseException:
                self.close()  # A frame behind a torn one would never be read.
                raise

    def replay(self, actor_hex: str, connection: apsw.Connection) -> None:
        """Commits the rows that this file of the actor's lacks. Blocks."""
        if not (owed := self._owed.get(actor_hex)):
            return
        present: int = connection.pragma("application_id")
        if not (lacking := {batch: owed[mark, batch] for mark, batch in owed if mark == present}):
            return
        try:
            with connection:
                for batch, texts in lacking.items():
                    connection.execute(batch.statement, bindings_of(batch, texts))
                connection.pragma("application_id", 0)
        except (apsw.SQLError, apsw.ConstraintError) as error:  # As by a trigger of the app's.
            self._refused.append(f"The file of agent {actor_hex} took no logged tokens: {error}")

    def erase(self, actor_ids: Collection[str]) -> None:
        """Leaves no trace of these actors. Blocks."""
        self.load()
        for actor_hex in actor_ids:
            self.forget(actor_hex)
        if not self._named.isdisjoint(actor_ids) or self._disk.exists(_DRAFT):
            self._has_spent_rows = True
            self.tidy()

    def tidy(self) -> None:
        """Drops the rows that their actors' files have, and the file once it has none. Blocks."""
        with self._file_lock:
            if self._has_spent_rows:
                self._rewrite()

    def close(self) -> None:
        """Blocks."""
        with self._file_lock:
            file, self._file = self._file, None
            if file is not None:
                with suppress(OSError):
                    file.close()

    def _remember(self, entry: Entry) -> None:
        owed = self._owed.setdefault(entry.actor_hex, {})
        owed.setdefault((entry.mark, entry.batch), []).extend(entry.texts)
        self._named.add(entry.actor_hex)

    def _rewrite(self) -> None:
        self.close()
        with self._memory_lock:
            entries = [
                Entry(actor_hex, mark, batch, texts[:])
                for actor_hex, owed in self._owed.items()
                for (mark, batch), texts in owed.items()
            ]
            self._unwritten, self._has_spent_rows = [], False
        try:
            self._replace_file(entries)
        except BaseException:
            self._has_spent_rows = True
            self.close()
            with suppress(OSError):
                self._disk.remove(_DRAFT)
            raise
        with self._memory_lock:
            self._named = {entry.actor_hex for entry in (*entries, *self._unwritten)}

    def _replace_file(self, entries: list[Entry]) -> None:
        disk = self._disk
        if entries:
            disk.resize(_DRAFT, 0)
            self._file = disk.open_for_sync(_DRAFT)
            self._file.append(_HEADER.pack(_MAGIC, TOKEN_LOG_FORMAT) + _frame_of(entries))
            self._file.sync()
            disk.rename(_DRAFT, FILE_NAME)
        else:
            disk.remove(_DRAFT)
            disk.remove(FILE_NAME)
        disk.sync_folder_of(FILE_NAME)

    def _read(self) -> list[Entry]:
        path = self._disk.describe(FILE_NAME)
        try:
            content = self._disk.read_start(FILE_NAME, self._disk.size(FILE_NAME))
        except OSError as error:
            raise DataFolderError(f"Cannot read {path}: {error.strerror}.") from error
        with suppress(struct.error, msgspec.DecodeError):
            magic, version = _HEADER.unpack_from(content)
            if magic == _MAGIC and version > NEWEST_FORMAT:
                raise DataFolderError(str(NewerFormatError(path, version)))
            if magic == _MAGIC and (frames := list(_frames_in(content))):
                return [entry for frame in frames for entry in frame]
        raise DataFolderError(
            f"{path} is damaged. It holds the last words of replies that a crash cut off. Put it "
            "back from a copy of the folder, or delete it to go on without those words."
        )


def _frame_of(entries: list[Entry]) -> bytes:
    body = msgspec.msgpack.encode(entries)
    return _FRAME.pack(len(body), zlib.crc32(body)) + body


def _frames_in(content: bytes) -> Iterator[list[Entry]]:
    """Up to the first that is not whole, whose sync cannot have finished."""
    start = _HEADER.size
    while start + _FRAME.size < len(content):
        size, checksum = _FRAME.unpack_from(content, start)
        body = content[start + _FRAME.size : start + _FRAME.size + size]
        if not body or zlib.crc32(body) != checksum:
            return
        yield msgspec.msgpack.decode(body, type=list[Entry])
        start += _FRAME.size + size
