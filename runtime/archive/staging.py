"""Changes several actors of a stopped data folder, wholly or not at all. It all blocks.

The new files are first gathered in a folder of their own, and nothing else changes. Then a journal
joins them, and from that moment on the change is only ever finished. While that folder exists,
every other command refuses the data folder.
"""

import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from agentsrt.runtime.archive.folder import drop_logs, file_of, require_data_folder
from agentsrt.runtime.archive.inspection import ArchiveError
from agentsrt.runtime.archive.scratch import scratch_file
from agentsrt.runtime.archive.stopped_folder import StoppedFolder
from agentsrt.runtime.backend.actor_file import ACTOR_FOLDER, file_name, ids_in
from agentsrt.runtime.backend.catalogue import FILE_NAME, format_for, write_catalogue
from agentsrt.runtime.backend.disk import LOCK_FILE
from agentsrt.runtime.backend.interface import StoredActor
from agentsrt.runtime.backend.losses import CLASS_CHANGE_MARKER
from agentsrt.runtime.backend.real_disk import sync_path
from agentsrt.runtime.backend.room import RESERVE_FILE
from agentsrt.runtime.backend.shelf import Shelf

IMPORT = ("", None)
"""The purpose of an import. That of a class change is the old name and the new."""
Purpose = tuple[str, str | None]

_JOURNAL = "journal.json"


class _Journal(msgspec.Struct):
    old: str
    new: str | None
    to_remove: list[str]


class Staging:
    def __init__(self, stopped: StoppedFolder, purpose: Purpose) -> None:
        self.stopped = stopped
        self._purpose = purpose
        self._folder = stopped.folder
        self._path = stopped.folder / CLASS_CHANGE_MARKER

    def resume(self) -> bool:
        """Finishes or drops a change that was cut short. Returns whether it finished one."""
        if not (self._path / _JOURNAL).exists():
            self._discard()
            return False
        journal = self._read_journal()
        if (begun := (journal.old, journal.new)) != self._purpose:
            raise ArchiveError(
                f"Another change was cut short. First run `agentsrt {_command(begun)}` to "
                "finish it."
            )
        self._finish()
        return True

    @contextmanager
    def changing(self) -> Iterator[dict[str, StoredActor]]:
        """Gives the list of actors to edit. Those that the block takes off it are erased."""
        try:
            (self._folder / RESERVE_FILE).unlink(missing_ok=True)  # The disk may be full.
            (self._path / ACTOR_FOLDER).mkdir(parents=True)
            sync_path(self._folder)
            yield (listed := {each.id.hex: each for each in self.stopped.in_order()})
            self._write_journal(listed)
        except BaseException:
            if not (self._path / _JOURNAL).exists():
                self._discard()
            raise
        self._finish()

    def stage(self, actor: StoredActor, database: Path) -> None:
        """A copy of `database` is to become this actor's file."""
        sync_path(shutil.copyfile(database, file_of(actor.id, self._path)))

    def _write_journal(self, listed: dict[str, StoredActor]) -> None:
        stopped, staging = self.stopped, self._path
        if stopped.is_inherited:
            Shelf(stopped.disk, only_looks=True).inherit()
        generation, version = stopped.disk.size(LOCK_FILE) + 1, format_for(stopped.disk)
        write_catalogue(staging / FILE_NAME, list(listed.values()), generation, version)
        gone = stopped.doomed.union(stopped.actors).difference(listed)
        draft = staging / f"{_JOURNAL}.partial"
        draft.write_bytes(msgspec.json.encode(_Journal(*self._purpose, sorted(gone))))
        for path in (draft, staging / FILE_NAME, staging / ACTOR_FOLDER, staging):
            sync_path(path)
        draft.replace(staging / _JOURNAL)

    def _finish(self) -> None:
        """Any part of it can be repeated: a file still in the staging folder is not placed."""
        folder, staging = self._folder, self._path
        sync_path(staging)
        if (staging / FILE_NAME).exists():
            # Without it an earlier release, which knows no journal, refuses the folder too.
            for name in (f"{FILE_NAME}-wal", FILE_NAME):
                (folder / name).unlink(missing_ok=True)
            sync_path(folder)
            staged = ids_in([each.name for each in (staging / ACTOR_FOLDER).iterdir()])
            drop_logs(folder, leaving := [*self._read_journal().to_remove, *staged])
            for name in map(file_name, leaving):
                (folder / name).unlink(missing_ok=True)
            for name in map(file_name, staged):
                (staging / name).replace(folder / name)
            sync_path(folder / ACTOR_FOLDER)
            sync_path(staging / ACTOR_FOLDER)
            (staging / FILE_NAME).replace(folder / FILE_NAME)
        sync_path(folder)
        sync_path(staging)
        self._discard()

    def _read_journal(self) -> _Journal:
        return msgspec.json.decode((self._path / _JOURNAL).read_bytes(), type=_Journal)

    def _discard(self) -> None:
        if self._path.exists():
            shutil.rmtree(self._path)
            sync_path(self._folder)


@contextmanager
def open_staging(folder: Path, purpose: Purpose) -> Iterator[Staging]:
    """Holds the folder against a server."""
    if not (folder / CLASS_CHANGE_MARKER).exists():
        require_data_folder(folder)
    with scratch_file() as copy, (stopped := StoppedFolder(folder, copy)).disk.claim():
        yield Staging(stopped, purpose)


def _command(purpose: Purpose) -> str:
    old, new = purpose
    if purpose == IMPORT:
        return "import ARCHIVE --only CLASS/NAME --replace"
    return shlex.join(["erase-class", old] if new is None else ["move-class", old, new])
