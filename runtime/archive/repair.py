"""Finds what a stopped data folder has lost, and mends it as its operator decides. It all blocks.

Each step changes the actors' files first and the catalogue last, so one that is cut short leaves
its actor either mended or still refused, and can be run again.
"""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from agentsrt.runtime.archive.file import open_archive
from agentsrt.runtime.archive.folder import drop_logs, file_of
from agentsrt.runtime.archive.inspection import ArchiveError, fault_in, fill_if_blank
from agentsrt.runtime.archive.scratch import scratch_file
from agentsrt.runtime.archive.stopped_folder import NewerFolderError, StoppedFolder, copy_whole
from agentsrt.runtime.archive.travel import forget_history
from agentsrt.runtime.backend.actor_file import ACTOR_FOLDER, file_name
from agentsrt.runtime.backend.catalogue import FILE_NAME, format_for, write_catalogue
from agentsrt.runtime.backend.disk import LOCK_FILE
from agentsrt.runtime.backend.interface import DAMAGE
from agentsrt.runtime.backend.real_disk import sync_path
from agentsrt.runtime.backend.room import RESERVE_FILE
from agentsrt.runtime.backend.shelf import Shelf
from agentsrt.runtime.errors import DataFolderError, UnreadableStorageError
from agentsrt.runtime.identity import ActorId

_DRAFT = "repair.partial"


class Repair:
    def __init__(self, stopped: StoppedFolder) -> None:
        self._stopped = stopped
        self._folder = stopped.folder

    @property
    def count(self) -> int:
        return len(self._stopped.actors)

    def losses(self) -> dict[ActorId | str, str]:
        """What is wrong with each actor, or with each file whose actor has no name, by its id."""
        found: dict[ActorId | str, str] = {}
        for actor in self._stopped.in_order():
            if (fault := self._fault_of(actor.id)) is not None:
                found[actor.id] = fault
        found.update((id, str(error)) for id, error in self._stopped.nameless.items())
        return found

    def accept(self, actor: ActorId) -> bool:
        """Keep what is left of it. Returns whether anything is."""
        stopped, path = self._stopped, file_of(actor, self._folder)
        self._require_lost(actor)
        fault: str | None = "its data is damaged"
        for with_log in (True, False):
            try:
                copy_whole(path, stopped.copy, with_log=with_log)
            except DAMAGE:
                continue
            if (fault := fault_in(stopped.copy)) is None:
                is_blank = fill_if_blank(stopped.copy)
                stopped.take_in_tokens(actor.hex)
                self._install(actor)
                return not is_blank
            break
        raise ArchiveError(f"Nothing of {actor} can be kept: {fault}. Use --restore or --discard.")

    def restore(self, actors: list[ActorId], archive: Path) -> None:
        for actor in actors:
            self._require_lost(actor)
        # An archive's checksum comes at its end, so it is read through before anything is kept.
        if absent := set(actors).difference(self._unpack(actors, archive)):
            names = ", ".join(sorted(map(str, absent)))
            raise ArchiveError(f"{archive} does not hold {names}. Nothing was restored.")
        for actor in self._unpack(actors, archive):
            self._install(actor)

    def discard(self, target: ActorId | str) -> int:
        """Erase an actor and its descendants, or a nameless file. Returns how many there were."""
        stopped = self._stopped
        actor_hex = self._require_known(target)
        family = {
            id for id, each in stopped.actors.items() if actor_hex in (s.hex for s in each.id.path)
        }
        self._remove(family | {actor_hex})
        for each in family | {actor_hex}:
            stopped.actors.pop(each, None)
            stopped.nameless.pop(each, None)
        return len(family) or 1

    def save(self) -> None:
        stopped, folder = self._stopped, self._folder
        self._remove(stopped.doomed.difference(stopped.actors))
        if stopped.is_inherited:
            Shelf(stopped.disk, only_looks=True).inherit()
        sync_path(folder / ACTOR_FOLDER)
        (folder / RESERVE_FILE).unlink(missing_ok=True)  # The disk may be full.
        generation, version = stopped.disk.size(LOCK_FILE) + 1, format_for(stopped.disk)
        write_catalogue(folder / _DRAFT, stopped.in_order(), generation, version)
        sync_path(folder / _DRAFT)
        (folder / f"{FILE_NAME}-wal").unlink(missing_ok=True)  # SQLite would apply it to the draft.
        sync_path(folder)
        self._place_draft(folder / FILE_NAME)

    def _unpack(self, actors: list[ActorId], archive: Path) -> Iterator[ActorId]:
        with open_archive(archive) as reader:
            wanted = set(actors)
            yield from (each.id for each in reader.unpack(self._stopped.copy) if each.id in wanted)

    def _install(self, actor: ActorId) -> None:
        """Makes the copy the actor's file."""
        stopped = self._stopped
        forget_history(stopped.copy)
        stopped.add_copy(actor)
        stopped.nameless.pop(actor.hex, None)
        sync_path(shutil.copyfile(stopped.copy, self._folder / _DRAFT))
        drop_logs(self._folder, [actor.hex])
        self._place_draft(file_of(actor, self._folder))

    def _place_draft(self, database: Path) -> None:
        (self._folder / _DRAFT).replace(database)
        sync_path(database.parent)

    def _remove(self, actor_ids: Collection[str]) -> None:
        drop_logs(self._folder, actor_ids)
        for actor_hex in actor_ids:
            self._stopped.disk.remove(file_name(actor_hex))

    def _fault_of(self, actor: ActorId) -> str | None:
        try:
            self._stopped.read(actor)
        except UnreadableStorageError as error:
            return str(error)
        return None

    def _require_known(self, target: ActorId | str) -> str:
        actor_hex = target if isinstance(target, str) else target.hex
        if actor_hex not in self._stopped.actors and actor_hex not in self._stopped.nameless:
            raise ArchiveError(
                f"{self._folder} has no agent {target}. `agentsrt repair` lists what is lost."
            )
        return actor_hex

    def _require_lost(self, actor: ActorId) -> None:
        if self._require_known(actor) not in self._stopped.nameless and not self._fault_of(actor):
            raise ArchiveError(f"{actor} has lost nothing, and is left as it is.")


@contextmanager
def open_repair(folder: Path, *, rebuild: bool) -> Iterator[Repair]:
    """With `rebuild`, a catalogue that is lost or damaged is no obstacle."""
    if not (folder / ACTOR_FOLDER).is_dir() and not (folder / FILE_NAME).is_file():
        raise ArchiveError(f"{folder} is not a data folder. Name one with --data.")
    with scratch_file() as copy, (stopped := StoppedFolder(folder, copy)).disk.claim():
        try:
            stopped.read_catalogue()
        except DataFolderError as error:
            if not rebuild or isinstance(error, NewerFolderError):
                raise
            stopped.salvage_catalogue()
        stopped.find_unlisted()
        if rebuild:
            stopped.read_labels()
        try:
            yield Repair(stopped)
        finally:
            (folder / _DRAFT).unlink(missing_ok=True)
