"""The backend for one process: a SQLite file for each actor, and a catalogue beside them."""

import logging
import math
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, closing, suppress
from itertools import count

import apsw
import trio

from agentsrt.runtime.backend.actor_file import file_name
from agentsrt.runtime.backend.catalogue import Catalogue, Doom
from agentsrt.runtime.backend.disk import Disk
from agentsrt.runtime.backend.interface import AT_ONCE, Lease, StoredActor, Tenant
from agentsrt.runtime.backend.room import LOW_BYTES
from agentsrt.runtime.backend.shared_log import LocalSharedLog
from agentsrt.runtime.backend.shelf import Shelf
from agentsrt.runtime.backend.sweeper import Sweeper
from agentsrt.runtime.backend.wal_file import WalFile
from agentsrt.runtime.diagnostics.logs import log, log_error
from agentsrt.runtime.identity import ActorId

FILES_PER_ACTOR = 3
SHARE_OF_FILES_FOR_ACTORS = 0.6
"""The rest is left for sockets."""


def capacity_for(max_open_files: int) -> int:
    return max(1, int(max_open_files * SHARE_OF_FILES_FOR_ACTORS / FILES_PER_ACTOR))


class LocalBackend:
    wake_poll_interval = math.inf
    confirm_lease = None
    lives = None

    def __init__(self, disk: Disk, now: Callable[[], float], *, only_looks: bool = False) -> None:
        """With `only_looks`, an earlier release's folder stays one that it can open."""
        self._only_looks = only_looks
        self._disk = disk
        self._now = now
        self._epochs = count(1)  # The folder's lock keeps earlier processes out.
        self._shelf = Shelf(disk, now, only_looks=only_looks)
        self.history = self._shelf.history
        self.shared_log = LocalSharedLog(disk, self._shelf, lambda: self._catalogue)
        self._tenant: Tenant | None = None
        self._was_short = False
        self._deleting = trio.Lock()
        self._to_delete: dict[object, Doom] = {}
        self._has_doomed_files = True

    @property
    def capacity(self) -> int:
        return capacity_for(self._disk.max_open_files)

    def attach(self, tenant: Tenant) -> None:
        """The folder's lock is held until the end, so there is never a loss to report."""
        self._tenant = tenant
        self.history.settings = tenant.settings

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        with self._disk.claim():
            self._catalogue = await self._disk.run(self._open_catalogue)
            self._sweeper = Sweeper(
                self._disk, self._shelf, self._catalogue, self._now, self._retry_wakes
            )
            try:
                if self._only_looks:
                    yield
                else:
                    if self._catalogue.is_stale:
                        with trio.CancelScope(shield=True):
                            await self._catalogue.distrust()
                    async with self._sweeper.running(self.shared_log.keep_tidy):
                        yield
            finally:
                try:
                    await self._disk.run(self._close)
                    self.history.report()
                    self._shelf.tokens.report()
                except (apsw.Error, OSError) as error:
                    log_error("catalogue:close_failed", error)

    async def is_full(self) -> bool:
        """Whether writes are refused for lack of room. Asking is enough to end that state."""
        await self._disk.run(self._shelf.room.check)
        self._note_room()
        return self._was_short

    async def unknown_files(self) -> dict[str, str]:
        """The ids of files that may hold an agent which is not listed, each with the reason."""
        return await self._sweeper.unknown_files()

    async def acquire(self, actor: ActorId, *, create: bool) -> Lease | None:
        if self._catalogue.is_outdated and not self._only_looks:
            await self._catalogue.upgrade()
        # An actor that is about to be erased must not be opened, or it would write to no file.
        if self._has_doomed_files or self._deleting.locked():
            async with self._deleting:
                await self._remove_doomed_files()
        await self._sweeper.keep_off(actor.hex)
        lease = None
        try:
            entry = await self._catalogue.find(actor.hex)
            if entry is None and not create:
                return None
            file = await self._disk.run(lambda: self._shelf.open(actor, listed=entry is not None))
            lease = _LocalLease(self, actor, file, next(self._epochs))
        finally:
            self._note_room()
            if lease is None:
                self._sweeper.let_in(actor.hex, has_log=False)
        try:
            if entry is None:
                # A file that the catalogue has forgotten may have an alarm.
                lease.wake_at = None if file.was_created else AT_ONCE
                await self._catalogue.add(actor, self._now(), lease.wake_at)
            else:
                lease.wake_at, lease.label = entry.wake_at, entry.label
            # Also covers a wake time that was written but whose sync failed.
            await self._catalogue.sync()
        except BaseException:
            await lease.abandon()
            raise
        return lease

    async def next_wakes(
        self, skip: Callable[[str], bool], limit: int, without: Collection[str] = ()
    ) -> list[StoredActor]:
        return await self._catalogue.next_wakes(skip, limit, without)

    async def stored(self, parent: ActorId | None, after: str, limit: int) -> list[StoredActor]:
        return await self._catalogue.children(parent, after, limit)

    async def of_class(
        self, class_name: str, parent: ActorId | None, after: str, limit: int
    ) -> list[StoredActor]:
        return await self._catalogue.of_class(class_name, parent, after, limit)

    async def search(self, text: str, after: str, limit: int) -> list[StoredActor]:
        return await self._catalogue.search(text, after, limit)

    async def delete(self, actor: ActorId, *, facets_only: bool = False) -> None:
        self._to_delete[ticket := object()] = Doom(actor.hex, with_top=not facets_only)
        try:
            async with self._deleting:
                if ticket in self._to_delete:
                    await self._delete_all_waiting()
        finally:
            self._to_delete.pop(ticket, None)
        if facets_only:
            await self._disk.run(lambda: self.history.erase([actor.hex]))
        if self._was_short:
            await self.is_full()

    async def _delete_all_waiting(self) -> None:
        """A round takes three syncs, during which no actor can wake, so callers share it."""
        waiting = dict(self._to_delete)
        self._has_doomed_files = True
        await self._catalogue.doom(list(waiting.values()))
        await self._remove_doomed_files()
        for ticket in waiting:
            self._to_delete.pop(ticket, None)

    async def _remove_doomed_files(self) -> None:
        if doomed := await self._catalogue.doomed():
            await self._catalogue.sync()
            await self._sweeper.wait_until_off(doomed)
            await self._disk.run(lambda: self._shelf.remove(doomed))
            await self._catalogue.forget_doomed()
            # Were this lost, the next start would erase a new actor of the same name.
            await self._catalogue.sync()
        self._has_doomed_files = False

    def _open_catalogue(self) -> Catalogue:
        if not self._only_looks:
            self._shelf.room.make()
        self.history.check_format()
        self._shelf.tokens.load()
        catalogue = Catalogue(self._disk)
        if not self._only_looks:
            self._shelf.room.check()
        if catalogue.is_inherited:
            self._shelf.inherit()
        return catalogue

    def _close(self) -> None:
        self.history.close(only_looked=self._only_looks)
        with closing(self._shelf.tokens) as tokens, suppress(OSError):
            if not self._only_looks:
                tokens.tidy()
        self._catalogue.close(only_looked=self._only_looks)

    def _note_room(self) -> None:
        was_short, self._was_short = self._was_short, self._shelf.room.is_short
        if self._was_short and not was_short:
            log(logging.ERROR, "disk:full", reason=self._shelf.room.refusal().strerror)
        elif was_short and not self._was_short:
            log(logging.WARNING, "disk:has_room")
            self._retry_wakes()

    def _retry_wakes(self) -> None:
        if self._tenant is not None:
            self._tenant.storage_recovered()


class _LocalLease:
    max_commit_bytes = math.inf

    def __init__(self, backend: LocalBackend, actor: ActorId, file: WalFile, epoch: int) -> None:
        self._backend = backend
        self._disk = backend._disk
        self._catalogue = backend._catalogue
        self._shelf = backend._shelf
        self._actor = actor
        self._file = file
        self.epoch = epoch
        self.location = f"{actor}: {self._disk.describe(file_name(actor.hex))}"
        self.connection = file.connection
        self.wake_at: float | None = None
        self.label: str | None = None

    async def index_label(self, label: str | None) -> None:
        await self._catalogue.set_label(self._actor, label)
        await self._catalogue.sync()
        self.label = label

    @property
    def needs_compacting(self) -> bool:
        is_short = self._shelf.room.is_short
        return self._file.needs_checkpoint or (is_short and self._file.log_bytes >= LOW_BYTES)

    def has_room_for(self, size: int) -> bool:
        return (free := self._disk.free_bytes()) is None or free >= size + LOW_BYTES

    def wakes_by(self, moment: float) -> bool:
        return self.wake_at is not None and self.wake_at <= moment

    async def promise_wake(self, moment: float) -> None:
        await self._catalogue.set_wake(self._actor, moment)
        await self._catalogue.sync()
        self.wake_at = moment

    async def make_durable(self) -> None:
        self._shelf.room.ration(self.connection)
        if not self._file.is_synced:
            await self._disk.run_brief(self._file.sync)

    async def compact(self, on_done: Callable[[], None]) -> None:
        def checkpoint() -> None:
            try:
                self._file.checkpoint_if_room(may_grow=not self._shelf.room.is_short)
            finally:
                on_done()

        await self._disk.run_at_once(checkpoint)
        self._shelf.history.report()

    async def release(self, wake_at: float | None) -> None:
        try:
            is_whole = await self._disk.run(lambda: self._shelf.put_away(self._actor, self._file))
        except BaseException:
            await self.abandon()
            raise
        self._shelf.history.report()
        self._backend._sweeper.let_in(self._actor.hex, has_log=not is_whole)
        if wake_at != self.wake_at:
            # Only ever later than the promise, so it can wait for somebody else's sync.
            await self._catalogue.set_wake(self._actor, wake_at)

    async def abandon(self) -> None:
        try:
            await self._disk.run(lambda: self._shelf.abandon(self._actor.hex, self._file))
        finally:
            self._backend._sweeper.let_in(self._actor.hex, has_log=self._file.has_commits)
            self._backend._note_room()
