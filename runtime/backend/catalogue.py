"""The node's own file: which actors exist, and when each must be woken.

Each run that changes the file counts up its generation, and then makes the lock file that many
bytes long. So a file that was put back from an earlier backup shows itself by a lower number.
"""

import logging
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import apsw
import msgspec
import trio

from agentsrt.runtime.backend import token_log
from agentsrt.runtime.backend.actor_file import image_of
from agentsrt.runtime.backend.disk import LOCK_FILE, Disk
from agentsrt.runtime.backend.interface import (
    AT_ONCE,
    FORMAT_VERSION,
    NEWEST_FORMAT,
    ROWS_SEARCHED_AT_ONCE,
    TOKEN_LOG_FORMAT,
    StoredActor,
)
from agentsrt.runtime.backend.losses import LostFileError, check_import_finished, check_present
from agentsrt.runtime.backend.room import is_refused_write
from agentsrt.runtime.backend.wal_file import NewerFormatError, WalFile
from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.errors import DataFolderError
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.labels import is_found_by

FILE_NAME = "node.db"

_SCHEMA = """
CREATE TABLE actors (
    id TEXT PRIMARY KEY,
    class_name TEXT NOT NULL,
    name TEXT NOT NULL,
    parent TEXT,
    created_at REAL NOT NULL,
    wake_at REAL
) WITHOUT ROWID;
CREATE INDEX actors_by_parent ON actors (parent);
CREATE INDEX actors_by_wake ON actors (wake_at) WHERE wake_at IS NOT NULL;
CREATE TABLE doomed_files (id TEXT PRIMARY KEY) WITHOUT ROWID;
"""
# An earlier release's file gets these when they are first needed, and that release can live with
# them: it adds rows to `actors` by position, so the label cannot be a column there.
_ADDITIONS = """
CREATE TABLE labels (id TEXT PRIMARY KEY, label TEXT NOT NULL) WITHOUT ROWID;
CREATE TRIGGER unlabel AFTER DELETE ON actors BEGIN DELETE FROM labels WHERE id = old.id; END;
CREATE INDEX actors_by_class ON actors (class_name, parent);
"""
_COLUMNS = "id, class_name, name, parent, created_at, wake_at"
_LABEL = "INSERT OR REPLACE INTO labels SELECT id, :label FROM actors WHERE id = :id"
_ADD = "INSERT OR IGNORE INTO actors VALUES (?, ?, ?, ?, ?, ?)"
_UNLISTED = """
SELECT value FROM json_each(?)
WHERE value NOT IN (SELECT id FROM actors) AND value NOT IN (SELECT id FROM doomed_files)
"""
_NOT_UNDER_CLASSES = """
class_name NOT IN (SELECT value FROM json_each(:classes)) AND NOT EXISTS (
    WITH RECURSIVE above (class_name, parent) AS (
        SELECT class_name, parent FROM actors step WHERE step.id = actors.parent
        UNION ALL SELECT step.class_name, step.parent
        FROM actors step JOIN above ON step.id = above.parent
    )
    SELECT 1 FROM above WHERE class_name IN (SELECT value FROM json_each(:classes))
)
"""
_DISTRUST = f"UPDATE actors SET wake_at = {AT_ONCE}; DELETE FROM doomed_files"
_DOOM_FAMILY = """
WITH RECURSIVE family (id) AS (
    SELECT id FROM actors WHERE parent IN (SELECT value ->> 0 FROM json_each(:tops))
    UNION SELECT id FROM actors WHERE id IN (
        SELECT value ->> 0 FROM json_each(:tops) WHERE value ->> 1
    )
    UNION SELECT actors.id FROM actors JOIN family ON actors.parent = family.id
)
INSERT OR IGNORE INTO doomed_files SELECT id FROM family;
DELETE FROM actors WHERE id IN (SELECT id FROM doomed_files);
"""


class Doom(NamedTuple):
    """An actor's descendants, with or without the actor itself."""

    top_hex: str
    with_top: bool


class Catalogue:
    """Changes are visible at once, and durable after `sync`, which many callers share."""

    def __init__(self, disk: Disk) -> None:
        """Blocks."""
        self._disk = disk
        is_expected = check_catalogue(disk)
        had_log = disk.exists(f"{FILE_NAME}-wal")
        try:
            self._file = WalFile(disk, FILE_NAME, _SCHEMA + _ADDITIONS, is_expected=is_expected)
        except NewerFormatError as error:
            raise DataFolderError(str(error)) from None
        except (apsw.Error, OSError) as error:
            raise unreadable_catalogue(disk, error) from error
        connection = self._file.connection
        connection.pragma("secure_delete", "on")
        self.is_outdated: bool = connection.pragma("user_version") < FORMAT_VERSION
        generation: int = connection.pragma("application_id")
        self.is_inherited = generation == 0 and not self._file.was_created
        """Only an earlier release has written to it."""
        self.is_stale = is_expected and _is_stale(disk, generation, had_log=had_log)
        self._generation = max(generation, disk.size(LOCK_FILE)) + 1
        self._is_generation_noted = False
        # A killed process may have deleted actors, and could not clear their traces.
        self._has_traces = had_log
        self._changes = 0
        self._durable_changes = 0
        self._last_sync_failed = False
        self._syncing = trio.Lock()
        self._sync_done: trio.Event | None = None
        self._thread_done: trio.Event | None = None

    async def upgrade(self, version: int = FORMAT_VERSION) -> None:
        """An earlier release then refuses the whole folder, rather than one actor at a time."""
        await self._change(f"PRAGMA user_version = {version}", ())
        await self.sync()
        self.is_outdated = False

    async def distrust(self) -> None:
        """For a stale file. An actor that is woken says for itself when its alarm is due."""
        reason = "It may be older than the agents' files, so each agent's alarm is read again."
        log(logging.WARNING, "catalogue:stale", file=self._disk.describe(FILE_NAME), reason=reason)
        await self._change(_DISTRUST, ())
        await self.sync()

    async def unlisted(self, ids: list[str]) -> list[str]:
        connection = await self._connection()
        return [id for (id,) in connection.execute(_UNLISTED, (msgspec.json.encode(ids).decode(),))]

    async def find(self, actor_hex: str) -> StoredActor | None:
        query = f"SELECT {_COLUMNS} FROM actors WHERE id = ?"
        connection = await self._connection()
        rows = connection.execute(query, (actor_hex,)).fetchall()
        return _stored(connection, rows)[0] if rows else None

    async def add(self, actor: ActorId, now: float, wake_at: float | None = None) -> None:
        await self._change(_ADD, _row_of(StoredActor(actor, now, wake_at)))

    async def set_wake(self, actor: ActorId, moment: float | None) -> None:
        await self._change("UPDATE actors SET wake_at = ? WHERE id = ?", (moment, actor.hex))

    async def set_label(self, actor: ActorId, label: str | None) -> None:
        await self._extend()
        self._has_traces |= bool(_labels(await self._connection(), [actor.hex]))
        statement = "DELETE FROM labels WHERE id = :id" if label is None else _LABEL
        await self._change(statement, {"id": actor.hex, "label": label})

    async def next_wakes(
        self, skip: Callable[[str], bool], limit: int, without: Collection[str] = ()
    ) -> list[StoredActor]:
        wanted_class = _NOT_UNDER_CLASSES if without else "true"
        query = f"""
            SELECT {_COLUMNS} FROM actors WHERE wake_at IS NOT NULL AND {wanted_class}
            ORDER BY wake_at
        """
        bindings = {"classes": msgspec.json.encode(sorted(without)).decode()}
        connection = await self._connection()
        with closing(connection.execute(query, bindings)) as rows:
            wanted = list(islice((row for row in rows if not skip(row[0])), limit))
        return _stored(connection, wanted)

    async def children(self, parent: ActorId | None, after: str, limit: int) -> list[StoredActor]:
        query = f"SELECT {_COLUMNS} FROM actors WHERE parent IS ? AND id > ? ORDER BY id LIMIT ?"
        connection = await self._connection()
        rows = connection.execute(query, (parent and parent.hex, after, limit)).fetchall()
        return _stored(connection, rows)

    async def of_class(
        self, class_name: str, parent: ActorId | None, after: str, limit: int
    ) -> list[StoredActor]:
        await self._extend()
        query = f"""
            SELECT {_COLUMNS} FROM actors INDEXED BY actors_by_class
            WHERE class_name = ? AND parent IS ? AND id > ? ORDER BY id LIMIT ?
        """
        connection = await self._connection()
        rows = connection.execute(query, (class_name, parent and parent.hex, after, limit))
        return _stored(connection, rows.fetchall())

    async def search(self, text: str, after: str, limit: int) -> list[StoredActor]:
        query = f"SELECT {_COLUMNS} FROM actors WHERE id > ? ORDER BY id LIMIT ?"
        found: list[StoredActor] = []
        while len(found) < limit:
            await trio.lowlevel.checkpoint()
            connection = await self._connection()
            if not (rows := connection.execute(query, (after, ROWS_SEARCHED_AT_ONCE)).fetchall()):
                break
            labels = _labels(connection, [str(row[0]) for row in rows])
            matches = (
                row
                for row in rows
                if is_found_by(text, _steps(connection, row), labels.get(str(row[0])))
            )
            found += _stored(connection, list(islice(matches, limit - len(found))))
            after = str(rows[-1][0])
        return found

    async def unlist(self, actor: ActorId) -> None:
        """For one that holds nothing, whose file is harmless if it outlasts the row."""
        self._has_traces = True
        await self._change("DELETE FROM actors WHERE id = ?", (actor.hex,))

    async def doom(self, families: list[Doom]) -> None:
        """Unlist them in one step, and remember that their files are still to be removed."""
        self._has_traces = True
        await self._change(_DOOM_FAMILY, {"tops": msgspec.json.encode(families).decode()})

    async def doomed(self) -> list[str]:
        connection = await self._connection()
        return [row[0] for row in connection.execute("SELECT id FROM doomed_files")]

    async def forget_doomed(self) -> None:
        await self._change("DELETE FROM doomed_files", ())

    async def sync(self) -> None:
        wanted = self._changes
        while self._durable_changes < wanted:
            if self._sync_done is not None:
                # Not in line for the lock, which lets only one task pass in each turn of the loop.
                await self._sync_done.wait()
                continue
            self._sync_done = done = trio.Event()
            try:
                await self._sync_changes()
            finally:
                self._sync_done = None
                done.set()

    def close(self, *, only_looked: bool = False) -> None:
        """Blocks."""
        with closing(self._file) as file:
            if not only_looked:
                if self._changes or file.has_commits or self._guards_nothing:
                    self._write_last()
                file.put_away()

    @property
    def _guards_nothing(self) -> bool:
        """It keeps earlier releases out for the sake of a token log that is gone."""
        is_guarding = self._file.connection.pragma("user_version") == TOKEN_LOG_FORMAT
        return is_guarding and format_for(self._disk) != TOKEN_LOG_FORMAT

    def _write_last(self) -> None:
        connection = self._file.connection
        try:
            if self._guards_nothing:
                connection.pragma("user_version", FORMAT_VERSION)
            if self._has_traces:  # SQLite leaves copies of rows that it has moved between pages.
                connection.execute("VACUUM")
            self._generation += 1
            connection.pragma("application_id", self._generation)
        except apsw.Error as error:
            if not is_refused_write(error):
                raise
        else:
            self._is_generation_noted = False
            self._sync_log()

    async def _sync_changes(self) -> None:
        async with self._syncing:
            covered = self._changes
            # After a failed sync the kernel may have dropped the pages and call them clean.
            rewrite = self._last_sync_failed
            self._last_sync_failed = True
            if rewrite or self._file.needs_checkpoint:
                await self._checkpoint(is_needed=rewrite)
            else:
                await self._disk.run(self._sync_log)
            self._last_sync_failed = False
            self._durable_changes = covered

    def _sync_log(self) -> None:
        self._file.sync()
        if not self._is_generation_noted:
            self._is_generation_noted = True
            with suppress(OSError):
                self._disk.resize(LOCK_FILE, self._generation)

    async def _checkpoint(self, *, is_needed: bool) -> None:
        def checkpoint() -> None:
            self._file.checkpoint() if is_needed else self._file.checkpoint_if_room()
            self._sync_log()

        await self._in_thread(checkpoint)

    async def _extend(self) -> None:
        """In a thread, since the index is of every actor. The next sync makes it durable."""

        def extend() -> None:
            with connection:
                connection.execute(_ADDITIONS)

        if not _is_extended(connection := await self._connection()):
            async with self._syncing:
                if not _is_extended(connection):
                    await self._in_thread(extend)

    async def _in_thread(self, work: Callable[[], None]) -> None:
        """Lends it the connection. Hold `_syncing`."""
        self._thread_done = done = trio.Event()
        try:
            await self._disk.run(work)
        finally:
            self._thread_done = None
            done.set()

    async def _change(self, statement: str, bindings: "apsw.Bindings") -> None:
        connection = await self._connection()
        with connection:
            if not self._changes:
                connection.pragma("application_id", self._generation)
            connection.execute(statement, bindings)
        self._changes += 1
        if self._file.needs_checkpoint:
            await self.sync()

    async def _connection(self) -> apsw.Connection:
        """The connection, which is the caller's until it next waits."""
        while self._thread_done is not None:
            await self._thread_done.wait()
        return self._file.connection


def format_for(disk: Disk) -> int:
    """An earlier release would ignore a token log, and lose its tokens. Blocks."""
    return TOKEN_LOG_FORMAT if disk.exists(token_log.FILE_NAME) else FORMAT_VERSION


def check_catalogue(disk: Disk) -> bool:
    """Refuses a folder whose catalogue is lost. Returns whether it has actors' files. Blocks."""
    check_import_finished(disk)
    is_expected = any(disk.actor_files())
    try:
        check_present(disk, FILE_NAME, is_expected=is_expected)
    except LostFileError as error:
        raise DataFolderError(
            f"The list of agents is lost: {error}. Their alarms would never fire. Put the file "
            "back, or run `agentsrt repair --rebuild` to make the list from the agents' files."
        ) from None
    return is_expected


def unreadable_catalogue(disk: Disk, error: Exception) -> DataFolderError:
    return DataFolderError(
        f"Cannot open {disk.describe(FILE_NAME)}: {error}. If it is damaged, put it back from a "
        "backup, or run `agentsrt repair --rebuild`."
    )


def _is_stale(disk: Disk, generation: int, *, had_log: bool) -> bool:
    """An earlier release always left a log, and did not mark the file as needing it."""
    return generation < disk.size(LOCK_FILE) or (generation == 0 and not had_log)


class Listing(NamedTuple):
    actors: list[StoredActor]
    doomed: set[str]
    is_inherited: bool


def read_listing(connection: apsw.Connection, disk: Disk) -> Listing:
    """From a copy of the disk's catalogue, as a server would take it. Blocks."""
    if (version := connection.pragma("user_version")) > NEWEST_FORMAT:
        raise NewerFormatError(disk.describe(FILE_NAME), version)
    if version == 0:
        return Listing([], set(), is_inherited=False)
    generation = connection.pragma("application_id")
    if _is_stale(disk, generation, had_log=disk.exists(f"{FILE_NAME}-wal")):
        connection.execute(_DISTRUST)
    rows = connection.execute(f"SELECT {_COLUMNS} FROM actors").fetchall()
    doomed = {id for (id,) in connection.execute("SELECT id FROM doomed_files")}
    return Listing(_stored(connection, rows), doomed, generation == 0)


def write_catalogue(
    path: Path, actors: list[StoredActor], generation: int = 1, version: int = FORMAT_VERSION
) -> None:
    """Makes a whole file, which is not synced. Blocks."""
    with closing(apsw.Connection(":memory:")) as connection:
        with connection:
            connection.execute(_SCHEMA + _ADDITIONS)
            connection.pragma("user_version", version)
            connection.pragma("application_id", generation)
            connection.executemany(_ADD, map(_row_of, actors))
            labels = ({"id": each.id.hex, "label": each.label} for each in actors if each.label)
            connection.executemany(_LABEL, labels)
        path.write_bytes(image_of(connection))


def _row_of(actor: StoredActor) -> tuple[Any, ...]:
    id, parent = actor.id, actor.id.parent
    return (id.hex, id.class_name, id.name, parent and parent.hex, actor.created_at, actor.wake_at)


def _stored(connection: apsw.Connection, rows: list[Any]) -> list[StoredActor]:
    labels = _labels(connection, [row[0] for row in rows])
    return [
        StoredActor(
            ActorId.from_steps(_steps(connection, row)), row[4], row[5], label=labels.get(row[0])
        )
        for row in rows
    ]


def _steps(connection: apsw.Connection, row: tuple[Any, ...]) -> list[tuple[str, str]]:
    """The class and name of each actor on its path."""
    _, class_name, name, parent_hex, *_ = row
    if parent_hex is None:
        return [(class_name, name)]
    query = f"SELECT {_COLUMNS} FROM actors WHERE id = ?"
    (parent_row,) = connection.execute(query, (parent_hex,)).fetchall()
    return [*_steps(connection, parent_row), (class_name, name)]


def _labels(connection: apsw.Connection, ids: list[str]) -> dict[str, str]:
    if not ids or not _is_extended(connection):
        return {}
    query = "SELECT id, label FROM labels WHERE id IN (SELECT value FROM json_each(?))"
    return dict(connection.execute(query, (msgspec.json.encode(ids).decode(),)))


def _is_extended(connection: apsw.Connection) -> bool:
    return connection.table_exists("main", "labels")
