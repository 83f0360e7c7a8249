"""One SQLite file whose commits are cheap and whose syncs are separate.

A commit only appends to the write-ahead log, in the page cache, so it can run on the event
loop; `sync` then makes it durable from a thread. SQLite still syncs by itself at a checkpoint
and at the first commit to an empty log. Both happen only inside this class's methods, which all
block: the log is never left empty, not even on close.

The folder is synced before a log gets its first frame. So a file that has a log is known to have
durable names, and opening it again need not sync the folder.
"""

import sys
from contextlib import suppress

import apsw

from agentsrt.runtime.backend.disk import Disk
from agentsrt.runtime.backend.erasing import configure_erasing
from agentsrt.runtime.backend.interface import FORMAT_VERSION

CHECKPOINT_FRAMES = 1000
CHECKPOINT_FRAMES_ON_CLOSE = 64
"""Opening a file reads its whole log, so a sleeping actor keeps a short one."""
LOG_HEADER_BYTES = 32
FRAME_BYTES = 24 + 4096
COMMITS_BEFORE_PADDING = 8
MAX_PADDING_FRAMES = 256
CACHE_KIB = 2000

LOG_STARTS = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83", bytes(4))
"""SQLite's two magic numbers, and the hole that a power cut leaves of an unsynced header."""
_PRAGMAS = "PRAGMA journal_mode=wal; PRAGMA synchronous=normal; PRAGMA temp_store=memory"
if sys.platform == "darwin":
    _PRAGMAS += "; PRAGMA checkpoint_fullfsync=on"


class NewerFormatError(Exception):
    def __init__(self, path: str, version: int) -> None:
        super().__init__(
            f"{path} has data format {version}, but this agentsrt reads formats up to "
            f"{FORMAT_VERSION}. Upgrade agentsrt; the data has not been changed."
        )


class WalFile:
    def __init__(self, disk: Disk, name: str, schema: str) -> None:
        self._frames = 0
        self._padded_frames = 0
        self._commits = 0
        self._synced_commits = 0
        has_log = disk.size(f"{name}-wal") > LOG_HEADER_BYTES
        is_new = disk.size(name) == 0
        if is_new and has_log:
            # SQLite would delete the log, which may be all that is left of the data.
            raise apsw.CorruptError("the database is empty but its log is not")
        self.connection = disk.connect(name)
        try:
            self._configure(is_new)
            version = self._first_read_of_version()
            if version > FORMAT_VERSION:
                raise NewerFormatError(disk.describe(name), version)
            is_spent = version == 0 or self._log_is_spent()
            if is_spent and has_log and disk.read_start(f"{name}-wal", 4) not in LOG_STARTS:
                # SQLite takes such a log for an empty one, and would write over its commits.
                raise apsw.CorruptError("its log does not begin as a log does")
            if version == 0:
                if not is_new:
                    # A creation was cut short, perhaps before its first page was synced.
                    # Changing the journal mode writes and syncs that page again.
                    self._configure(is_new=True)
                self._create(disk, name, schema)
            elif is_spent:
                disk.sync_folder_of(name)
                self._stamp()
            self._log = disk.open_for_sync(f"{name}-wal")
        except BaseException:
            self.connection.close(force=True)
            raise
        if version == 0:
            return  # There is nothing to lose yet, so the first write's sync will do.
        try:
            self.sync()  # A killed process may have left commits unsynced.
        except BaseException:
            self.close()
            raise

    @property
    def is_synced(self) -> bool:
        return self._synced_commits == self._commits

    @property
    def needs_checkpoint(self) -> bool:
        return self._frames >= CHECKPOINT_FRAMES

    def sync(self) -> None:
        covered = self._commits
        self._log.sync()
        self._synced_commits = covered

    def checkpoint(self, mode: int = apsw.SQLITE_CHECKPOINT_RESTART) -> None:
        """Fold the log into the database. Nothing else may use the connection meanwhile."""
        self._commits += 1  # Should this fail, the file does not count as synced.
        self.connection.wal_checkpoint(mode=mode)
        self._stamp()

    def tidy(self) -> None:
        """Leave the file synced, small and quick to open."""
        if max(self._frames, self._padded_frames) >= CHECKPOINT_FRAMES_ON_CLOSE:
            self.checkpoint(apsw.SQLITE_CHECKPOINT_TRUNCATE)
        if not self.is_synced:
            self.sync()

    def close(self) -> None:
        self._log.close()
        self.connection.close(force=True)

    def _configure(self, is_new: bool) -> None:
        connection = self.connection
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        connection.pragma("locking_mode", "exclusive")
        if is_new:
            connection.pragma("journal_mode", "off")  # There is nothing to roll back to yet.
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_FKEY, 1)
        configure_erasing(connection, is_new=is_new)
        connection.execute(_PRAGMAS).fetchall()
        connection.set_wal_hook(self._note_commit)  # Also ends automatic checkpoints.

    def _first_read_of_version(self) -> int:
        """SQLite gives an empty cache 20 pages at once, unless it is tiny. Most actors use few."""
        connection = self.connection
        connection.pragma("cache_size", 2)
        connection.release_memory()
        version: int = connection.pragma("user_version")
        connection.pragma("cache_size", -CACHE_KIB)
        return version

    def _create(self, disk: Disk, name: str, schema: str) -> None:
        connection = self.connection
        connection.pragma("user_version")  # A read makes the log, still empty.
        disk.sync_folder_of(name)
        # SQLite would sync the log's header, to guard older frames. This log has none.
        connection.pragma("synchronous", "off")
        with connection:
            connection.execute(schema)
            connection.pragma("user_version", FORMAT_VERSION)
        connection.pragma("synchronous", "normal")

    def _log_is_spent(self) -> bool:
        """Its size does not tell: a power cut can leave a log of nothing but stale frames."""
        ((_, frames, folded),) = self.connection.execute("PRAGMA wal_checkpoint(NOOP)").fetchall()
        return frames == folded

    def _stamp(self) -> None:
        """Gives the log a frame. The version stays as it is, since only a migration raises it."""
        self.connection.pragma("user_version", self.connection.pragma("user_version"))

    def _note_commit(self, _connection: apsw.Connection, _schema: str, frames: int) -> int:
        self._frames = frames
        self._commits += 1
        if self._commits >= COMMITS_BEFORE_PADDING and frames >= self._padded_frames:
            self._pad_log()
        return apsw.SQLITE_OK

    def _pad_log(self) -> None:
        """Syncing a file that grew takes twice as long, so a busy log grows ahead, in steps."""
        wanted = self._frames + min(self._frames, MAX_PADDING_FRAMES)
        self._padded_frames = min(wanted, CHECKPOINT_FRAMES)
        with suppress(OSError):  # A full disk is for the commit that needs the room to report.
            self._log.pad_to(LOG_HEADER_BYTES + self._padded_frames * FRAME_BYTES)
