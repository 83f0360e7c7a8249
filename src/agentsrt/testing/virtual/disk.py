"""A disk in memory that knows what has been synced, under the real SQLite.

Every file has two images: what a process reads back, and what a power cut would leave.
"""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import Any, TypeVar

import apsw
import trio

from agentsrt.runtime.errors import DataFolderError

T = TypeVar("T")

SECTOR_BYTES = 4096
_vfs_numbers = count()


@dataclass(slots=True)
class _File:
    """A loaded image is `bytes` until it is first changed, so that `[:]` copies it for free."""

    data: bytes | bytearray = field(default_factory=bytearray)
    synced: bytes | bytearray = field(default_factory=bytearray)
    unsynced: list[tuple[int, bytes | None]] = field(default_factory=list)
    """Writes by offset; `None` stands for a truncation."""

    def change(self, offset: int, data: bytes | None) -> None:
        self.data = _applied(self.data, offset, data)
        self.unsynced.append((offset, data))

    def sync(self) -> None:
        for offset, data in self.unsynced:
            self.synced = _applied(self.synced, offset, data)
        self.unsynced.clear()


def _applied(image: bytes | bytearray, offset: int, data: bytes | None) -> bytearray:
    if not isinstance(image, bytearray):
        image = bytearray(image)
    if offset > len(image):
        image.extend(bytes(offset - len(image)))
    if data is None:
        del image[offset:]
    else:
        image[offset : offset + len(data)] = data
    return image


class Drive:
    """The hardware. It outlives processes, each of which gets its own `MemoryDisk`."""

    def __init__(self) -> None:
        self.files: dict[str, _File] = {}
        self.synced_names: dict[str, _File] = {}
        self.claimed = False
        self.fails: Callable[[str, str], bool] = lambda operation, name: False
        """Asked before each "write" and "sync" of a file."""
        self.sync_time: float = 0
        """How long blocking disk work takes, on the virtual clock."""

    def load(self, files: dict[str, bytes]) -> None:
        """Puts files on it, as if they had been synced long ago."""
        for name, data in files.items():
            self.files[name] = self.synced_names[name] = _File(bytes(data), bytes(data))

    def copy_of(self, names: list[str], *, synced_only: bool) -> "Drive":
        copy = Drive()
        files = self.synced_names if synced_only else self.files
        for name in names:
            if (file := files.get(name)) is not None:
                copy.files[name] = _File((file.synced if synced_only else file.data)[:])
        return copy

    def kill_process(self) -> None:
        """Whatever the old process still does, it does to files that nobody will read."""
        copies = {
            id(file): _File(file.data[:], file.synced[:], list(file.unsynced))
            for file in (*self.files.values(), *self.synced_names.values())
        }
        self.files = {name: copies[id(file)] for name, file in self.files.items()}
        self.synced_names = {name: copies[id(file)] for name, file in self.synced_names.items()}
        self.claimed = False

    def lose_power(self, chance: Random | None = None) -> None:
        """Unsynced writes vanish: all of them or, given `chance`, a random part."""
        self.kill_process()
        for file in self.synced_names.values():
            file.unsynced = [each for each in file.unsynced if chance and chance.random() < 0.5]
            file.sync()
            file.data = file.synced[:]
        self.files = dict(self.synced_names)


class MemoryDisk:
    max_open_files = 100_000

    def __init__(self, drive: Drive) -> None:
        self._drive = drive
        self._files = drive.files
        self._synced_names = drive.synced_names
        self._vfs_name = f"agentsrt-memory-{next(_vfs_numbers)}"
        self.is_cut_off = False
        """Its process has been killed, so tidying its files up would be wasted work."""

    @contextmanager
    def claim(self) -> Iterator[None]:
        if self._drive.claimed:
            raise DataFolderError("The simulated disk is in use by another runtime.")
        self._drive.claimed = True
        vfs = _Vfs(self._vfs_name, self)
        try:
            yield
        finally:
            vfs.unregister()
            if self._drive.files is self._files:
                self._drive.claimed = False

    async def run(self, work: Callable[[], T]) -> T:
        if self._drive.sync_time:
            with trio.CancelScope(shield=True):
                await trio.sleep(self._drive.sync_time)
        else:
            await trio.lowlevel.cancel_shielded_checkpoint()
        return work()

    async def run_brief(self, work: Callable[[], None]) -> None:
        await self.run(work)

    async def run_at_once(self, work: Callable[[], T]) -> T:
        result = work()
        return await self.run(lambda: result)

    def connect(self, name: str) -> apsw.Connection:
        return apsw.Connection(name, vfs=self._vfs_name)

    def open_for_sync(self, name: str) -> "_OpenFile":
        return _OpenFile(self, name, self._files[name])

    def size(self, name: str) -> int:
        return len(self._files[name].data) if name in self._files else 0

    def exists(self, name: str) -> bool:
        return name in self._files

    def resize(self, name: str, size: int) -> None:
        self._files.setdefault(name, _File()).change(size, None)

    allocate = resize

    def free_bytes(self) -> None:
        """It is full only when `fails` says so."""

    def read_start(self, name: str, size: int) -> bytes:
        return bytes(self._files[name].data[:size])

    def remove(self, name: str) -> None:
        self._files.pop(name, None)

    def rename(self, name: str, new_name: str) -> None:
        self._files[new_name] = self._files.pop(name)

    def sync_folder_of(self, name: str) -> None:
        in_actors = "/" in name
        for each in [each for each in self._synced_names if ("/" in each) == in_actors]:
            del self._synced_names[each]
        self._synced_names.update(
            (each, file) for each, file in self._files.items() if ("/" in each) == in_actors
        )

    def actor_files(self) -> Iterator[str]:
        names = () if self.is_cut_off else self._files  # Then it finds no logs to fold.
        return iter([name.partition("/")[2] for name in names if "/" in name])

    def describe(self, name: str) -> str:
        return name


class _Vfs(apsw.VFS):
    def __init__(self, name: str, disk: MemoryDisk) -> None:
        super().__init__(name, "")
        self._disk = disk

    def xOpen(self, name: Any, flags: list[int]) -> Any:
        path = name.filename() if isinstance(name, apsw.URIFilename) else name
        flags[1] = flags[0]
        file = _File() if path is None else self._disk._files.setdefault(path, _File())
        return _OpenFile(self._disk, path or "", file)

    def xAccess(self, pathname: str, flags: int) -> bool:
        return self._disk.size(pathname) > 0

    def xDelete(self, filename: str, syncdir: bool) -> None:
        self._disk.remove(filename)

    def xFullPathname(self, name: str) -> str:
        return name


class _OpenFile:
    """Both SQLite's file object and the backend's `SyncHandle`."""

    def __init__(self, disk: MemoryDisk, name: str, file: _File) -> None:
        self._drive = disk._drive
        self._name = name
        self._file = file

    def sync(self) -> None:
        if self._drive.fails("sync", self._name):
            raise OSError(errno.EIO, "simulated sync failure")
        self._file.sync()

    def pad_to(self, size: int) -> None:
        if (end := len(self._file.data)) < size:
            self._file.change(end, bytes(size - end))

    def append(self, data: bytes) -> None:
        if self._drive.fails("write", self._name):
            raise OSError(errno.ENOSPC, "simulated full disk")
        for start in range(0, len(data), SECTOR_BYTES):  # A power cut may keep only some.
            self._file.change(len(self._file.data), data[start : start + SECTOR_BYTES])

    def close(self) -> None:
        """There is no descriptor to give back."""

    def xRead(self, amount: int, offset: int) -> bytes:
        return bytes(self._file.data[offset : offset + amount])

    def xWrite(self, data: bytes, offset: int) -> None:
        if self._drive.fails("write", self._name):
            raise apsw.FullError("simulated full disk")
        self._file.change(offset, bytes(data))

    def xTruncate(self, size: int) -> None:
        self._file.change(size, None)

    def xSync(self, flags: int) -> None:
        try:
            self.sync()
        except OSError as error:
            raise apsw.IOError(str(error)) from None

    def xFileSize(self) -> int:
        return len(self._file.data)

    def xSectorSize(self) -> int:
        return SECTOR_BYTES

    def xDeviceCharacteristics(self) -> int:
        return apsw.SQLITE_IOCAP_POWERSAFE_OVERWRITE

    def xCheckReservedLock(self) -> bool:
        return False

    def xFileControl(self, op: int, pointer: int) -> bool:
        return False

    def xLock(self, level: int) -> None:
        """`claim` is the only lock."""

    xUnlock = xLock
    xClose = close
