"""Reads a data folder that no server is using, through copies, so that nothing in it changes."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import apsw
from msgspec.structs import replace

from agentsrt.runtime.archive.inspection import fault_in, fill_if_blank
from agentsrt.runtime.archive.scratch import connect
from agentsrt.runtime.backend import actor_file, catalogue
from agentsrt.runtime.backend.actor_file import file_name
from agentsrt.runtime.backend.interface import AT_ONCE, DAMAGE, StoredActor, damaged
from agentsrt.runtime.backend.losses import (
    LOG_HEADER_BYTES,
    MARK_BYTES,
    LostFileError,
    check_import_finished,
    check_present,
    is_blank_import,
    is_marked,
    is_unfinished,
    lost,
    unlisted,
)
from agentsrt.runtime.backend.real_disk import RealDisk
from agentsrt.runtime.backend.token_log import TokenLog
from agentsrt.runtime.backend.wal_file import LOG_STARTS, NewerFormatError
from agentsrt.runtime.errors import DataFolderError, UnreadableStorageError
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.labels import label_in


class StoppedFolder:
    """Its methods block. Each leaves the file that it has read in `copy`."""

    def __init__(self, folder: Path, copy: Path) -> None:
        self.folder = folder
        self.copy = copy
        self.disk = RealDisk(folder)
        self.actors: dict[str, StoredActor] = {}
        self.doomed: set[str] = set()
        self.nameless: dict[str, UnreadableStorageError] = {}
        """The files that are not listed and do not say whose they are."""
        self.is_inherited = False
        self._tokens = TokenLog(self.disk)

    def read_all(self) -> Iterator[StoredActor]:
        """Parents first. Raises at the first thing that is lost."""
        self.read_catalogue()
        self.find_unlisted()
        for error in self.nameless.values():
            raise error
        for actor in self.in_order():
            self.read(actor.id)
            yield actor

    def in_order(self) -> list[StoredActor]:
        return sorted(self.actors.values(), key=lambda each: [step.hex for step in each.id.path])

    def read_catalogue(self) -> None:
        """Raises `DataFolderError`."""
        catalogue.check_catalogue(self.disk)
        try:
            copy_whole(self.folder / catalogue.FILE_NAME, self.copy)
            with connect(self.copy) as connection:
                listing = catalogue.read_listing(connection, self.disk)
        except NewerFormatError as error:
            raise NewerFolderError(str(error)) from None
        except (*DAMAGE, apsw.SQLError, ValueError) as error:
            raise catalogue.unreadable_catalogue(self.disk, error) from None
        self.actors = {each.id.hex: each for each in listing.actors}
        self.doomed, self.is_inherited = listing.doomed, listing.is_inherited

    def salvage_catalogue(self) -> None:
        """The names in a catalogue that has lost its log, for files that do not hold their own."""
        with suppress(apsw.Error, ValueError, NewerFormatError):
            copy_whole(self.folder / catalogue.FILE_NAME, self.copy, with_log=False)
            with connect(self.copy) as connection:
                for actor in catalogue.read_listing(connection, self.disk).actors:
                    self.actors[actor.id.hex] = StoredActor(actor.id, actor.created_at, AT_ONCE)

    def find_unlisted(self) -> None:
        check_import_finished(self.disk)
        for actor_hex in actor_file.ids_in(list(self.disk.actor_files())):
            is_known = actor_hex in self.actors or actor_hex in self.doomed
            if not is_known and not is_unfinished(self.disk, file_name(actor_hex)):
                try:
                    self._identify(actor_hex)
                except UnreadableStorageError as error:
                    self.nameless[actor_hex] = error
        self.nameless = {id: error for id, error in self.nameless.items() if id not in self.actors}

    def read(self, actor: ActorId) -> None:
        """Raises `UnreadableStorageError`."""
        is_blank = self.is_inherited and is_blank_import(self.disk, file_name(actor.hex))
        self._read(actor.hex, actor, is_expected=not is_blank)

    def read_labels(self) -> None:
        """From the actors' files. One that cannot be read keeps its listed label."""
        for actor in self.in_order():
            with suppress(UnreadableStorageError):
                self.read(actor.id)
                with connect(self.copy) as connection:
                    self.actors[actor.id.hex] = replace(actor, label=label_in(connection))

    def add_copy(self, actor: ActorId) -> None:
        """List it as `copy` has it, and those of its ancestors that are not listed."""
        for step in actor.path:
            self.actors.setdefault(step.hex, StoredActor(step, time.time(), AT_ONCE))
        with connect(self.copy) as connection:
            # An actor that is woken says for itself when its alarm is due.
            wake_at = AT_ONCE if actor_file.has_work(connection) else None
            label = label_in(connection)
        self.actors[actor.hex] = replace(self.actors[actor.hex], wake_at=wake_at, label=label)

    def take_in_tokens(self, actor_hex: str) -> None:
        """Give `copy` the tokens that only the token log has."""
        self._tokens.load()
        if self._tokens.holds_rows_of(actor_hex):
            with connect(self.copy) as connection:
                connection.pragma("journal_mode", "off")  # A scratch copy's log is never folded in.
                self._tokens.replay(actor_hex, connection)
                connection.pragma("journal_mode", "wal")
            self._tokens.report()

    def _identify(self, actor_hex: str) -> None:
        self._read(actor_hex, "An agent that is not listed", is_expected=False)
        with connect(self.copy) as connection:
            if not actor_file.holds_data(connection):
                return
            if (actor := actor_file.name_in(connection, actor_hex)) is None:
                raise unlisted(self.disk.describe(file_name(actor_hex)))
        self.add_copy(actor)

    def _read(self, actor_hex: str, who: object, *, is_expected: bool) -> None:
        name = file_name(actor_hex)
        path = self.disk.describe(name)
        try:
            check_present(self.disk, name, is_expected=is_expected)
            copy_whole(self.folder / name, self.copy)
        except LostFileError as error:
            raise lost(who, error) from None
        except DAMAGE as error:
            raise damaged(f"{who}: {path}", error) from None
        if (fault := fault_in(self.copy)) is not None:
            cure = "" if "Upgrade" in fault else " Run `agentsrt repair` to restore or discard it."
            raise UnreadableStorageError(f"{who} ({path}) cannot be read: {fault}.{cure}")
        fill_if_blank(self.copy)
        self.take_in_tokens(actor_hex)


class NewerFolderError(DataFolderError):
    """Unlike a damaged catalogue, this one must not be rebuilt."""


def copy_whole(original: Path, copy: Path, *, with_log: bool = True) -> None:
    """Folds the log into the copy, so that the original is only ever read."""
    try:
        shutil.copyfile(original, copy)
    except FileNotFoundError:
        copy.write_bytes(b"")
    if was_marked := is_marked(size := copy.stat().st_size):
        os.truncate(copy, size - MARK_BYTES)
    log = Path(f"{original}-wal")
    if not with_log or not log.exists() or log.stat().st_size <= LOG_HEADER_BYTES:
        return
    if size == 0:
        raise apsw.CorruptError("the database is empty but its log is not")
    with log.open("rb") as file:
        if file.read(len(LOG_STARTS[0])) not in LOG_STARTS:  # SQLite would skip its commits.
            raise apsw.CorruptError("its log does not begin as a log does")
    with connect(copy, log) as connection:
        if connection.pragma("user_version") == 0 and was_marked:
            raise apsw.CorruptError("its log has lost its commits")
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
