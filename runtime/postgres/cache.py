"""The folder of working copies. A sleeping actor's copy stays a while, to spare it a restore.

Nothing in it outlives the process: the next one to start clears away what a killed one left.
"""

import fcntl
import os
import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agentsrt.runtime.errors import DataFolderError
from agentsrt.runtime.identity import ActorId

FOLDER = "cluster-cache"
MAX_KEPT_BYTES = 1024**3
MAX_KEPT_FILES = 10_000


@dataclass(frozen=True, slots=True)
class Kept:
    path: Path
    size: int
    epoch: int
    version: int

    def is_intact(self) -> bool:
        """Blocks."""
        try:
            return self.path.stat().st_size == self.size
        except OSError:
            return False


class Cache:
    def __init__(self, parent: Path) -> None:
        self._shared = parent.absolute() / FOLDER
        self._kept: OrderedDict[ActorId, Kept] = OrderedDict()
        self._kept_bytes = 0
        self._below: dict[ActorId, set[ActorId]] = {}
        """The kept descendants of each actor that has some."""

    @contextmanager
    def open(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                self._shared.mkdir(mode=0o700, parents=True, exist_ok=True)
                with _locked(self._shared, fcntl.LOCK_EX):
                    self._clear_abandoned()
                    self._folder = Path(tempfile.mkdtemp(dir=self._shared, prefix="node-"))
                    stack.enter_context(_locked(self._folder, fcntl.LOCK_EX))
            except OSError as error:
                raise DataFolderError(
                    f"Cannot keep working copies in {self._shared}: {error.strerror}. "
                    "Choose a data folder that you can write to."
                ) from error
            stack.callback(shutil.rmtree, self._folder, ignore_errors=True)
            yield

    def new_file(self) -> tuple[int, Path]:
        """Blocks. Returns it open."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It may have been wiped.
        file, name = tempfile.mkstemp(dir=self._folder, suffix=".db")
        return file, Path(name)

    def take(self, actor: ActorId) -> Kept | None:
        if (kept := self._kept.pop(actor, None)) is not None:
            self._kept_bytes -= kept.size
            for ancestor in actor.path[:-1]:
                self._below[ancestor].remove(actor)
                if not self._below[ancestor]:
                    del self._below[ancestor]
        return kept

    def take_family(self, top: ActorId, *, with_top: bool) -> list[Path]:
        family = [*self._below.get(top, ()), *([top] if with_top else ())]
        return [kept.path for each in family if (kept := self.take(each))]

    def keep(self, actor: ActorId, kept: Kept) -> list[Path]:
        """Returns the files that no longer fit, for the caller to remove."""
        self._kept[actor] = kept
        self._kept_bytes += kept.size
        for ancestor in actor.path[:-1]:
            self._below.setdefault(ancestor, set()).add(actor)
        surplus = []
        while self._kept_bytes > MAX_KEPT_BYTES or len(self._kept) > MAX_KEPT_FILES:
            if (oldest := self.take(next(iter(self._kept)))) is not None:
                surplus.append(oldest.path)
        return surplus

    def _clear_abandoned(self) -> None:
        for folder in self._shared.glob("node-*"):
            with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                shutil.rmtree(folder)


def remove(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
