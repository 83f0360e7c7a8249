"""A data folder on a POSIX file system."""

import errno
import fcntl
import os
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import apsw

from agentsrt.runtime.backend.actor_file import ACTOR_FOLDER
from agentsrt.runtime.backend.disk import LOCK_FILE
from agentsrt.runtime.backend.workers import Workers
from agentsrt.runtime.errors import DataFolderError

T = TypeVar("T")

UNLIMITED_FILES = 1_000_000


class FolderInUseError(DataFolderError):
    """Another runtime holds the data folder's lock."""


class _Descriptor:
    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_RDWR)

    def sync(self) -> None:
        _sync(self._fd, with_metadata=False)

    def pad_to(self, size: int) -> None:
        end = os.fstat(self._fd).st_size
        if end < size:
            os.pwrite(self._fd, bytes(size - end), end)

    def append(self, data: bytes) -> None:
        os.lseek(self._fd, 0, os.SEEK_END)
        while data:
            data = data[os.write(self._fd, data) :]

    def close(self) -> None:
        os.close(self._fd)


class RealDisk:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    @property
    def max_open_files(self) -> int:
        return open_file_limit()

    @contextmanager
    def claim(self) -> Iterator[None]:
        try:
            _make_folder(self._folder / ACTOR_FOLDER)
            lock = (self._folder / LOCK_FILE).open("a")
        except OSError as error:
            raise DataFolderError(
                f"Cannot use {self._folder} as the data folder: {error.strerror}. "
                "Choose a folder that you can write to."
            ) from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise FolderInUseError(
                    f"The data folder {self._folder} is in use by another agentsrt process. "
                    "Stop that one, or choose another folder."
                ) from None
            self._workers = Workers()
            try:
                yield
            finally:
                self._workers.stop()

    async def run(self, work: Callable[[], T]) -> T:
        return await self._workers.run(work)

    async def run_brief(self, work: Callable[[], None]) -> None:
        await self._workers.run_brief(work)

    async def run_at_once(self, work: Callable[[], T]) -> T:
        return await self.run(work)

    def connect(self, name: str) -> apsw.Connection:
        return apsw.Connection(self._path(name))

    def open_for_sync(self, name: str) -> _Descriptor:
        return _Descriptor(self._path(name))

    def size(self, name: str) -> int:
        try:
            return os.stat(self._path(name)).st_size  # noqa: PTH116 (see _path)
        except FileNotFoundError:
            return 0

    def exists(self, name: str) -> bool:
        return (self._folder / name).exists()

    def resize(self, name: str, size: int) -> None:
        try:
            os.truncate(self._path(name), size)
        except FileNotFoundError:
            with (self._folder / name).open("ab") as file:
                file.truncate(size)

    def allocate(self, name: str, size: int) -> None:
        with (self._folder / name).open("ab") as file:
            if sys.platform == "linux":
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                file.write(os.urandom(size - file.tell()))  # Zeros might be compressed away.

    def free_bytes(self) -> int | None:
        facts = os.statvfs(self._folder)
        blocks = facts.f_bavail if os.geteuid() else facts.f_bfree
        return blocks * facts.f_frsize if facts.f_blocks else None

    def read_start(self, name: str, size: int) -> bytes:
        with (self._folder / name).open("rb", buffering=0) as file:
            return file.read(size)

    def remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)

    def rename(self, name: str, new_name: str) -> None:
        (self._folder / name).replace(self._folder / new_name)

    def sync_folder_of(self, name: str) -> None:
        sync_path(self._path(name.rpartition("/")[0]))

    def actor_files(self) -> Iterator[str]:
        with suppress(FileNotFoundError), os.scandir(self._folder / ACTOR_FOLDER) as entries:
            yield from (entry.name for entry in entries)

    def describe(self, name: str) -> str:
        return self._path(name) if name else str(self._folder)

    def _path(self, name: str) -> str:
        """Waking an actor names its files a dozen times, and a `Path` is slow to make."""
        return f"{self._folder}/{name}"


def open_file_limit() -> int:
    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return UNLIMITED_FILES if allowed == resource.RLIM_INFINITY else allowed


def _make_folder(folder: Path) -> None:
    if folder.is_dir():
        return
    _make_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    sync_path(folder.parent)


def sync_path(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _sync(descriptor, with_metadata=True)
    finally:
        os.close(descriptor)


def _sync(descriptor: int, *, with_metadata: bool) -> None:
    if sys.platform != "darwin":
        return (os.fsync if with_metadata else os.fdatasync)(descriptor)
    try:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # Its fsync stops at the drive's cache.
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
            raise
        os.fsync(descriptor)  # All that a network file system offers.
