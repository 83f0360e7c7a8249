"""Erases or moves a class in a stopped data folder, wholly or not at all. It all blocks.

The new files are first gathered in a folder of their own, and nothing else changes. Then a journal
joins them, and from that moment on the change is only ever finished. While that folder exists,
every other command refuses the data folder.
"""

import shlex
import shutil
from collections.abc import Callable
from pathlib import Path

import msgspec

from agentsrt.runtime.archive.class_change import ClassChange, Plan
from agentsrt.runtime.archive.folder import file_of, is_data_folder
from agentsrt.runtime.archive.inspection import ArchiveError
from agentsrt.runtime.archive.scratch import scratch_file
from agentsrt.runtime.archive.stopped_folder import StoppedFolder
from agentsrt.runtime.backend.actor_file import ACTOR_FOLDER, file_name
from agentsrt.runtime.backend.catalogue import FILE_NAME, write_catalogue
from agentsrt.runtime.backend.disk import LOCK_FILE
from agentsrt.runtime.backend.losses import CLASS_CHANGE_MARKER
from agentsrt.runtime.backend.real_disk import sync_path
from agentsrt.runtime.backend.room import RESERVE_FILE
from agentsrt.runtime.backend.shelf import Shelf
from agentsrt.runtime.identity import ActorId

_JOURNAL = "journal.json"


class _Journal(msgspec.Struct):
    old: str
    new: str | None
    to_remove: list[str]


def change_folder(folder: Path, change: ClassChange, approve: Callable[[Plan], None]) -> bool:
    """Returns whether there was anything to do. `approve` raises if the plan is not to be run."""
    staging = folder / CLASS_CHANGE_MARKER
    if not staging.exists() and not is_data_folder(folder):
        raise ArchiveError(
            f"{folder} is not a data folder: it has no {FILE_NAME}. "
            "Name one with --data, or a cluster with --cluster."
        )
    with scratch_file() as copy, (stopped := StoppedFolder(folder, copy)).disk.claim():

        def read(actor: ActorId) -> Path:
            stopped.read(actor)
            return copy

        if (staging / _JOURNAL).exists():
            _check_same(_read_journal(staging), change)
            _finish(folder)
            return True
        _discard(staging)
        stopped.read_catalogue()
        stopped.find_unlisted()
        for error in stopped.nameless.values():  # It may be one of this class's.
            raise error
        if (plan := change.plan(stopped.in_order(), read)).is_empty:
            return False
        approve(plan)
        try:
            _prepare(stopped, change, plan)
        except BaseException:
            if not (staging / _JOURNAL).exists():
                _discard(staging)
            raise
        _finish(folder)
        return True


def _prepare(stopped: StoppedFolder, change: ClassChange, plan: Plan) -> None:
    folder, staging = stopped.folder, stopped.folder / CLASS_CHANGE_MARKER
    (folder / RESERVE_FILE).unlink(missing_ok=True)  # The disk may be full.
    (staging / ACTOR_FOLDER).mkdir(parents=True)
    sync_path(folder)
    listed = {each.id: each for each in stopped.in_order() if not change.reaches(each.id)}
    for actor in change.to_rewrite(plan):
        stopped.read(actor.id)
        successor = change.rewrite(actor, stopped.copy)
        listed[successor.id] = successor
        sync_path(shutil.copyfile(stopped.copy, file_of(successor.id, staging)))
    if stopped.is_inherited:
        Shelf(stopped.disk, only_looks=True).inherit()
    write_catalogue(staging / FILE_NAME, list(listed.values()), stopped.disk.size(LOCK_FILE) + 1)
    gone = stopped.doomed.union(stopped.actors).difference(each.hex for each in listed)
    draft = staging / f"{_JOURNAL}.partial"
    draft.write_bytes(msgspec.json.encode(_Journal(change.old, change.new, sorted(gone))))
    for path in (draft, staging / FILE_NAME, staging / ACTOR_FOLDER, staging):
        sync_path(path)
    draft.replace(staging / _JOURNAL)


def _finish(folder: Path) -> None:
    """Any part of it can be repeated: a file that is still in the staging folder is not placed."""
    staging = folder / CLASS_CHANGE_MARKER
    sync_path(staging)
    if (staging / FILE_NAME).exists():
        # Without it an earlier release, which knows nothing of the journal, refuses the folder too.
        _remove(folder / FILE_NAME)
        sync_path(folder)
        names = [f"{ACTOR_FOLDER}/{each.name}" for each in (staging / ACTOR_FOLDER).iterdir()]
        for name in (*map(file_name, _read_journal(staging).to_remove), *names):
            _remove(folder / name)
        sync_path(folder / ACTOR_FOLDER)  # SQLite would apply an old log to a new file.
        for name in names:
            (staging / name).replace(folder / name)
        sync_path(folder / ACTOR_FOLDER)
        sync_path(staging / ACTOR_FOLDER)
        (staging / FILE_NAME).replace(folder / FILE_NAME)
    sync_path(folder)
    sync_path(staging)
    _discard(staging)


def _check_same(journal: _Journal, change: ClassChange) -> None:
    if (journal.old, journal.new) != (change.old, change.new):
        words = ["erase-class", journal.old]
        if journal.new is not None:
            words = ["move-class", journal.old, journal.new]
        raise ArchiveError(
            f"Another change was cut short. First run `agentsrt {shlex.join(words)}` to finish it."
        )


def _read_journal(staging: Path) -> _Journal:
    return msgspec.json.decode((staging / _JOURNAL).read_bytes(), type=_Journal)


def _remove(database: Path) -> None:
    Path(f"{database}-wal").unlink(missing_ok=True)
    database.unlink(missing_ok=True)


def _discard(staging: Path) -> None:
    if staging.exists():
        shutil.rmtree(staging)
        sync_path(staging.parent)
