"""The file operations that the local backend needs, so that a simulation can supply its own."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

import apsw

T = TypeVar("T")

LOCK_FILE = "lock"


class SyncHandle(Protocol):
    def sync(self) -> None: ...

    def pad_to(self, size: int) -> None:
        """Append zeros to a shorter file. It only reaches the page cache, so it does not block."""

    def append(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class Disk(Protocol):
    """One data folder. Names are relative to it. Methods block, so call them through `run`."""

    @property
    def max_open_files(self) -> int: ...

    def claim(self) -> AbstractContextManager[None]:
        """Hold the folder against other processes, or raise `DataFolderError`."""

    async def run(self, work: Callable[[], T]) -> T:
        """Do blocking work away from the event loop. It cannot be cancelled."""

    async def run_brief(self, work: Callable[[], None]) -> None:
        """Like `run`, for a sync. It may do the work in this thread, and then does not wait."""

    async def run_at_once(self, work: Callable[[], T]) -> T:
        """`run`, for work that the event loop may block on: it must finish without the loop."""

    def connect(self, name: str) -> apsw.Connection: ...

    def open_for_sync(self, name: str) -> SyncHandle:
        """Only for a log: closing a second handle on a database drops its lock."""

    def size(self, name: str) -> int:
        """0 for a missing file."""

    def exists(self, name: str) -> bool: ...

    def resize(self, name: str, size: int) -> None:
        """Set a file's length without opening it, or make the file. Growth takes no room."""

    def allocate(self, name: str, size: int) -> None:
        """Make a file take up this much room."""

    def free_bytes(self) -> int | None:
        """`None` if the disk cannot say."""

    def read_start(self, name: str, size: int) -> bytes:
        """Only for a log, like `open_for_sync`."""

    def remove(self, name: str) -> None: ...

    def rename(self, name: str, new_name: str) -> None:
        """It replaces any file of that name."""

    def sync_folder_of(self, name: str) -> None: ...

    def actor_files(self) -> Iterator[str]:
        """The names within the actors' folder."""

    def describe(self, name: str) -> str:
        """The file's name as a person would look for it."""
