"""Between a data folder and an archive. These block: they are all that their process does."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from agentsrt.runtime.archive.file import ArchiveReader, ArchiveWriter
from agentsrt.runtime.archive.inspection import ArchiveError
from agentsrt.runtime.archive.scratch import scratch_file
from agentsrt.runtime.archive.stopped_folder import StoppedFolder
from agentsrt.runtime.archive.travel import erase_history
from agentsrt.runtime.backend import history_file
from agentsrt.runtime.backend.actor_file import ACTOR_FOLDER, file_name
from agentsrt.runtime.backend.catalogue import FILE_NAME, check_catalogue, write_catalogue
from agentsrt.runtime.backend.disk import LOCK_FILE
from agentsrt.runtime.backend.losses import CLASS_CHANGE_MARKER, IMPORT_MARKER
from agentsrt.runtime.backend.real_disk import RealDisk, sync_path
from agentsrt.runtime.backend.token_log import TokenLog
from agentsrt.runtime.errors import DataFolderError, UnreadableStorageError
from agentsrt.runtime.identity import ActorId


def is_data_folder(folder: Path) -> bool:
    """Raises `DataFolderError` for one that has lost its catalogue or is half imported."""
    if folder.is_dir():
        check_catalogue(RealDisk(folder))
    return (folder / FILE_NAME).is_file()


def require_data_folder(folder: Path) -> None:
    if not is_data_folder(folder):
        raise ArchiveError(
            f"{folder} is not a data folder: it has no {FILE_NAME}. "
            "Name one with --data, or a cluster with --cluster."
        )


async def export_folder(folder: Path, archive: ArchiveWriter) -> None:
    require_data_folder(folder)
    stopped = StoppedFolder(folder, archive.copy)
    with ExitStack() as stack:
        try:
            stack.enter_context(stopped.disk.claim())
        except DataFolderError as error:
            if error.__cause__ is not None:  # It is not that the lock is held.
                raise
            raise DataFolderError(
                f"{error} If that process serves the console, give its address as --url."
            ) from None
        stopped.read_catalogue()
        stopped.find_unlisted()
        for actor_hex, loss in stopped.nameless.items():
            archive.skip(actor_hex, str(loss))
        for actor in stopped.in_order():
            try:
                stopped.read(actor.id)
            except UnreadableStorageError as error:
                archive.skip(actor.id, str(error))
            else:
                archive.add_checked(actor, stopped.copy)


async def import_folder(folder: Path, archive: ArchiveReader) -> None:
    """While the marker is there, nothing but another import uses the folder."""
    _check_unused(folder)
    marker, had_lock = folder / IMPORT_MARKER, (folder / LOCK_FILE).exists()
    with _made(folder), RealDisk(folder).claim():
        _check_unused(folder)
        was_cut_short = marker.exists()
        try:
            marker.touch()
            sync_path(folder)
            _clear(folder)
            _fill(folder, archive)
        except BaseException:
            _clear(folder)
            if not was_cut_short:
                (folder / ACTOR_FOLDER).rmdir()
                marker.unlink(missing_ok=True)
            if not had_lock:
                (folder / LOCK_FILE).unlink()
            raise
        marker.unlink()
        sync_path(folder)


def _fill(folder: Path, archive: ArchiveReader) -> None:
    actors = []
    with scratch_file(folder) as unpacked:
        for actor in archive.unpack(unpacked):
            sync_path(shutil.copyfile(unpacked, file_of(actor.id, folder)))
            actors.append(actor)
    (folder / LOCK_FILE).write_bytes(b"")
    write_catalogue(folder / FILE_NAME, actors)
    for path in (folder / FILE_NAME, folder / ACTOR_FOLDER, folder):
        sync_path(path)


def _clear(folder: Path) -> None:
    for pattern in (f"{FILE_NAME}*", f"{history_file.FILE_NAME}*", f"{ACTOR_FOLDER}/*"):
        for path in list(folder.glob(pattern)):
            path.unlink()
    for path in folder.glob(".import-*"):  # Where an earlier release was cut short.
        shutil.rmtree(path)


def file_of(actor: ActorId, folder: Path) -> Path:
    return folder / file_name(actor.hex)


def drop_logs(folder: Path, actor_ids: Collection[str]) -> None:
    """Removes these actors' logs, their logged tokens and their history. It can be repeated.

    Every command that replaces or erases an actor in a stopped folder comes through here, and does
    so before it places a new file, to which SQLite would apply the old log.
    """
    for actor_hex in actor_ids:
        (folder / f"{file_name(actor_hex)}-wal").unlink(missing_ok=True)
    if actor_ids:
        erase_history(folder, actor_ids)
        with closing(TokenLog(RealDisk(folder))) as tokens:
            tokens.erase(actor_ids)
        sync_path(folder / ACTOR_FOLDER)


def _check_unused(folder: Path) -> None:
    if (folder / IMPORT_MARKER).exists():
        return
    signs = (f"{FILE_NAME}*", history_file.FILE_NAME, f"{ACTOR_FOLDER}/*", CLASS_CHANGE_MARKER)
    if any(any(folder.glob(each)) for each in signs):
        raise ArchiveError(
            f"{folder} is already a data folder, so nothing was imported. Import into a new "
            "folder. Or, to put some agents into this one in place of any that have their names, "
            "give --only CLASS/NAME --replace."
        )


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """A failure removes the folders that this made."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for each in missing:
            sync_path(each.parent)
        yield
    except BaseException:
        for each in missing:
            with suppress(OSError):
                each.rmdir()
        raise
