"""Between a data folder and an archive. These block: they are all that their process does."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentsrt.runtime.archive.file import ArchiveReader, ArchiveWriter
from agentsrt.runtime.archive.inspection import ArchiveError
from agentsrt.runtime.archive.scratch import scratch_file
from agentsrt.runtime.archive.stopped_folder import StoppedFolder
from agentsrt.runtime.backend.actor_file import ACTOR_FOLDER, file_name
from agentsrt.runtime.backend.catalogue import FILE_NAME, check_catalogue, write_catalogue
from agentsrt.runtime.backend.disk import LOCK_FILE
from agentsrt.runtime.backend.losses import CLASS_CHANGE_MARKER, IMPORT_MARKER
from agentsrt.runtime.backend.real_disk import RealDisk, sync_path
from agentsrt.runtime.errors import UnreadableStorageError
from agentsrt.runtime.identity import ActorId


def is_data_folder(folder: Path) -> bool:
    """Raises `DataFolderError` for one that has lost its catalogue or is half imported."""
    if folder.is_dir():
        check_catalogue(RealDisk(folder))
    return (folder / FILE_NAME).is_file()


async def export_folder(folder: Path, archive: ArchiveWriter) -> None:
    if not is_data_folder(folder):
        raise ArchiveError(
            f"{folder} is not a data folder: it has no {FILE_NAME}. "
            "Name one with --data, or a cluster with --cluster."
        )
    stopped = StoppedFolder(folder, archive.copy)
    with stopped.disk.claim():
        try:
            for actor in stopped.read_all():
                archive.add_checked(actor, stopped.copy)
        except UnreadableStorageError as error:
            raise ArchiveError(f"{error} No archive was written.") from None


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
    for path in (*folder.glob(f"{FILE_NAME}*"), *folder.glob(f"{ACTOR_FOLDER}/*")):
        path.unlink()
    for path in folder.glob(".import-*"):  # Where an earlier release was cut short.
        shutil.rmtree(path)


def file_of(actor: ActorId, folder: Path) -> Path:
    return folder / file_name(actor.hex)


def _check_unused(folder: Path) -> None:
    if (folder / IMPORT_MARKER).exists():
        return
    signs = (f"{FILE_NAME}*", f"{ACTOR_FOLDER}/*", CLASS_CHANGE_MARKER)
    if any(any(folder.glob(each)) for each in signs):
        raise ArchiveError(
            f"{folder} is already a data folder, and an import never overwrites. "
            "Import into a new folder, or move this one away."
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
