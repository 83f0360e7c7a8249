"""The backend for one process: a SQLite file for each actor, and a catalogue beside them."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count

import apsw
import trio

from agentsrt.runtime.backend.catalogue import Catalogue
from agentsrt.runtime.backend.disk import Disk
from agentsrt.runtime.backend.interface import DAMAGE, Lease, StoredActor, Tenant, damaged
from agentsrt.runtime.backend.wal_file import NewerFormatError, WalFile
from agentsrt.runtime.diagnostics.logs import log_error
from agentsrt.runtime.errors import UnreadableStorageError
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.storage.schema import ACTOR_SCHEMA

FILES_PER_ACTOR = 3
SHARE_OF_FILES_FOR_ACTORS = 0.6
"""The rest is left for sockets."""


def capacity_for(max_open_files: int) -> int:
    return max(1, int(max_open_files * SHARE_OF_FILES_FOR_ACTORS / FILES_PER_ACTOR))


def _file_name(actor_hex: str) -> str:
    return f"actors/{actor_hex}.db"


class LocalBackend:
    wake_poll_interval = math.inf
    confirm_lease = None

    def __init__(self, disk: Disk, now: Callable[[], float], *, only_looks: bool = False) -> None:
        """With `only_looks`, an earlier release's folder stays one that it can open."""
        self._only_looks = only_looks
        self._disk = disk
        self._now = now
        self._epochs = count(1)  # The folder's lock keeps earlier processes out.
        self._failed_syncs: set[str] = set()
        self._deleting = trio.Lock()
        self._has_doomed_files = True

    @property
    def capacity(self) -> int:
        return capacity_for(self._disk.max_open_files)

    def attach(self, tenant: Tenant) -> None:
        """The folder's lock is held until the end, so there is never a loss to report."""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        with self._disk.claim():
            self._catalogue = await self._disk.run(lambda: Catalogue(self._disk))
            try:
                yield
            finally:
                try:
                    await self._disk.run(self._catalogue.close)
                except (apsw.Error, OSError) as error:
                    log_error("catalogue:close_failed", error)

    async def acquire(self, actor: ActorId, *, create: bool) -> Lease | None:
        if self._catalogue.is_outdated and not self._only_looks:
            await self._catalogue.upgrade()
        # An actor that is about to be erased must not be opened, or it would write to no file.
        if self._has_doomed_files or self._deleting.locked():
            async with self._deleting:
                await self._remove_doomed_files()
        entry = await self._catalogue.find(actor)
        if entry is None and not create:
            return None
        file = await self._disk.run(lambda: self._open_file(actor, listed=entry is not None))
        lease = _LocalLease(self, actor, file, next(self._epochs))
        try:
            if entry is None:
                await self._catalogue.add(actor, self._now())
            else:
                lease.wake_at = entry.wake_at
            # Also covers a wake time that was written but whose sync failed.
            await self._catalogue.sync()
        except BaseException:
            await lease.abandon()
            raise
        return lease

    async def next_wakes(self, skip: Callable[[str], bool], limit: int) -> list[StoredActor]:
        return await self._catalogue.next_wakes(skip, limit)

    async def stored(self, parent: ActorId | None, after: str, limit: int) -> list[StoredActor]:
        return await self._catalogue.children(parent, after, limit)

    async def search(self, text: str, after: str, limit: int) -> list[StoredActor]:
        return await self._catalogue.search(text, after, limit)

    async def delete(self, actor: ActorId, *, facets_only: bool = False) -> None:
        async with self._deleting:
            self._has_doomed_files = True
            await self._catalogue.doom(actor, with_top=not facets_only)
            await self._remove_doomed_files()

    async def _remove_doomed_files(self) -> None:
        if doomed := [_file_name(actor_hex) for actor_hex in await self._catalogue.doomed()]:
            await self._catalogue.sync()
            await self._disk.run(lambda: self._remove(doomed))
            await self._catalogue.forget_doomed()
            # Were this lost, the next start would erase a new actor of the same name.
            await self._catalogue.sync()
        self._has_doomed_files = False

    def _remove(self, names: list[str]) -> None:
        for name in names:
            self._disk.remove(f"{name}-wal")
            self._disk.remove(name)
        self._disk.sync_folder_of(names[0])

    def _open_file(self, actor: ActorId, *, listed: bool) -> WalFile:
        name = _file_name(actor.hex)
        try:
            file = WalFile(self._disk, name, ACTOR_SCHEMA)
        except NewerFormatError as error:
            raise UnreadableStorageError(str(error)) from None
        except (OSError, apsw.IOError):
            if listed:  # It may have been the sync of what a killed process left.
                self._failed_syncs.add(actor.hex)
            raise
        except DAMAGE as error:
            if listed:
                raise damaged(self._disk.describe(name), error) from error
            # Actors are listed before they may write, so this is a creation that was cut short.
            self._remove([name])
            file = WalFile(self._disk, name, ACTOR_SCHEMA)
        if actor.hex in self._failed_syncs:
            # The kernel may have dropped those pages and call them clean. Write them anew.
            try:
                file.checkpoint()
                file.sync()
            except BaseException:
                file.close()
                raise
            self._failed_syncs.discard(actor.hex)
        return file


class _LocalLease:
    def __init__(self, backend: LocalBackend, actor: ActorId, file: WalFile, epoch: int) -> None:
        self._disk = backend._disk
        self._catalogue = backend._catalogue
        self._failed_syncs = backend._failed_syncs
        self._actor = actor
        self._file = file
        self.epoch = epoch
        self.location = self._disk.describe(_file_name(actor.hex))
        self.connection = file.connection
        self.wake_at: float | None = None

    @property
    def needs_compacting(self) -> bool:
        return self._file.needs_checkpoint

    def wakes_by(self, moment: float) -> bool:
        return self.wake_at is not None and self.wake_at <= moment

    async def promise_wake(self, moment: float) -> None:
        await self._catalogue.set_wake(self._actor, moment)
        await self._catalogue.sync()
        self.wake_at = moment

    async def make_durable(self) -> None:
        if not self._file.is_synced:
            await self._disk.run(self._file.sync)

    async def compact(self, on_done: Callable[[], None]) -> None:
        def checkpoint() -> None:
            try:
                self._file.checkpoint()
            finally:
                on_done()

        await self._disk.run_at_once(checkpoint)

    async def release(self, wake_at: float | None) -> None:
        def tidy_and_close() -> None:
            self._file.tidy()
            self._file.close()

        try:
            await self._disk.run(tidy_and_close)
        except BaseException:
            await self.abandon()
            raise
        if wake_at != self.wake_at:
            # Only ever later than the promise, so it can wait for somebody else's sync.
            await self._catalogue.set_wake(self._actor, wake_at)

    async def abandon(self) -> None:
        # Only when in doubt: rewriting a file that failed by being damaged would add to the harm.
        if not self._file.is_synced:
            self._failed_syncs.add(self._actor.hex)
        with suppress(apsw.Error, OSError):
            await self._disk.run(self._file.close)
