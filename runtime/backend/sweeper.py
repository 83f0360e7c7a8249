"""Sees to the files that no actor is using: logs that were left behind, and files not listed.

A kill, a reset and an earlier release all leave logs. They are folded in the background, and what
remains of that is done at a stop, so that a stopped folder's `.db` files are whole.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager

import apsw
import trio

from agentsrt.runtime.backend.actor_file import file_name, holds_data, ids_in, name_in
from agentsrt.runtime.backend.catalogue import Catalogue
from agentsrt.runtime.backend.disk import Disk
from agentsrt.runtime.backend.interface import AT_ONCE
from agentsrt.runtime.backend.losses import is_unfinished, unlisted
from agentsrt.runtime.backend.shelf import Shelf
from agentsrt.runtime.backend.unreleased import erase_deleted, has_nothing_to_keep
from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.errors import UnreadableStorageError
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.waiting import Nudge

SWEEP_DELAY = 10
"""Actors with work to resume go first, and fold their own logs."""
STOP_TIMEOUT = 30
"""A server is ended by force if its stop takes long. What is left waits for the next run."""
FOLDS_AT_ONCE_WHEN_STOPPING = 16
IDS_AT_ONCE = 1000

_FAILURES = (apsw.Error, OSError, UnreadableStorageError)


class Sweeper:
    def __init__(
        self,
        disk: Disk,
        shelf: Shelf,
        catalogue: Catalogue,
        now: Callable[[], float],
        on_relisted: Callable[[], None],
    ) -> None:
        self._disk = disk
        self._shelf = shelf
        self._catalogue = catalogue
        self._now = now
        self._on_relisted = on_relisted
        self._in_use: set[str] = set()
        self._in_hand: dict[str, trio.Event] = {}
        self._with_logs: dict[str, None] = {}
        self._nudge = Nudge()
        self._is_surveyed = False
        self._empty: list[str] = []
        self._survey_is_over = trio.Event()
        self._failures: dict[str, str] = {}

    async def unknown_files(self) -> dict[str, str]:
        """Waits until all others are listed. Gives the id of each that cannot be, with why."""
        await self._survey_is_over.wait()
        unlisted = await self._catalogue.unlisted(list(self._failures))
        return {id: self._failures[id] for id in unlisted if self._disk.exists(file_name(id))}

    async def keep_off(self, actor_hex: str) -> None:
        """Leave this actor's files alone until `let_in`."""
        await self.wait_until_off([actor_hex])
        self._in_use.add(actor_hex)

    def let_in(self, actor_hex: str, *, has_log: bool) -> None:
        self._in_use.discard(actor_hex)
        if has_log:
            self._with_logs[actor_hex] = None
            self._nudge.give()

    async def wait_until_off(self, actor_ids: list[str]) -> None:
        for actor_hex in actor_ids:
            while (done := self._in_hand.get(actor_hex)) is not None:
                await done.wait()

    @asynccontextmanager
    async def running(self, upkeep: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
        failure: BaseException | None = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run)
            nursery.start_soon(upkeep)
            nursery.start_soon(self._shelf.history.keep_expiring)
            try:
                yield
            except BaseException as error:
                failure = error  # Raised below, or the nursery would wrap it in a group.
            nursery.cancel_scope.cancel()
        with trio.CancelScope(shield=True):
            await self._finish()
        if failure is not None:
            raise failure

    async def _run(self) -> None:
        try:
            await self._survey()
        except _FAILURES as error:
            log(logging.ERROR, "storage:survey_failed", reason=str(error))
        self._survey_is_over.set()
        while True:
            if not self._with_logs:
                await self._nudge.wait()
            await trio.sleep(SWEEP_DELAY)
            waiting, self._with_logs = self._with_logs, {}
            await self._sweep(iter(waiting))

    async def _survey(self) -> None:
        ids, with_logs = await self._disk.run(self._scan)
        self._with_logs.update(dict.fromkeys(with_logs))
        strays = []
        for start in range(0, len(ids), IDS_AT_ONCE):
            await trio.lowlevel.checkpoint()
            strays += await self._catalogue.unlisted(ids[start : start + IDS_AT_ONCE])
        await self._sweep(iter(strays))
        # Until all are listed, a file that holds nothing may be the parent of one that does.
        self._is_surveyed = True
        await self._sweep(iter(self._empty))

    async def _finish(self) -> None:
        try:
            if not (with_logs := await self._disk.run(self._logs)):
                return
            waiting = iter(with_logs)
            with trio.move_on_after(STOP_TIMEOUT):
                async with trio.open_nursery() as nursery:
                    for _ in with_logs[:FOLDS_AT_ONCE_WHEN_STOPPING]:
                        nursery.start_soon(self._sweep, waiting)
            left = len(await self._disk.run(self._logs))
        except OSError as error:
            return log(logging.ERROR, "storage:survey_failed", reason=str(error))
        if left:
            reason = "Some logs could not be folded in. Keep the -wal files and tokens.log."
            log(logging.WARNING, "storage:logs_left", count=left, reason=reason)

    def _scan(self) -> tuple[list[str], list[str]]:
        return ids_in(list(self._disk.actor_files())), self._logs()

    def _logs(self) -> list[str]:
        own = ids_in([name for name in self._disk.actor_files() if name.endswith("-wal")])
        return sorted({*own, *self._shelf.tokens.actors()})

    async def _sweep(self, actor_ids: Iterator[str]) -> None:
        for actor_hex in actor_ids:
            await trio.lowlevel.checkpoint()
            if actor_hex in self._in_use:
                continue
            self._in_hand[actor_hex] = done = trio.Event()
            try:
                with trio.CancelScope(shield=True):
                    await self._see_to(actor_hex)
            except _FAILURES as error:
                log(logging.ERROR, "storage:unreadable", reason=str(error))
                if not self._survey_is_over.is_set():
                    self._failures[actor_hex] = str(error)
            finally:
                del self._in_hand[actor_hex]
                done.set()

    async def _see_to(self, actor_hex: str) -> None:
        if (entry := await self._catalogue.find(actor_hex)) is not None:
            if await self._disk.run(lambda: self._fold(entry.id)):
                await self._remove_if_childless(entry.id)
        elif await self._catalogue.unlisted([actor_hex]) and (
            actor := await self._disk.run(lambda: self._identify(actor_hex))
        ):
            for step in actor.path:
                await self._catalogue.add(step, self._now(), AT_ONCE)
            await self._catalogue.sync()
            log(logging.WARNING, "catalogue:relisted", actor=str(actor))
            self._on_relisted()

    async def _remove_if_childless(self, actor: ActorId) -> None:
        catalogue = self._catalogue
        if await catalogue.children(actor, "", 1):
            return
        await catalogue.unlist(actor)
        await catalogue.sync()
        await self._disk.run(lambda: self._shelf.remove([actor.hex]))
        if actor.parent is not None and not await catalogue.children(actor.parent, "", 1):
            await catalogue.set_wake(actor.parent, AT_ONCE)  # It may be empty too.
            self._on_relisted()

    def _fold(self, actor: ActorId) -> bool:
        """Returns whether it had a log, is whole now, and has nothing to keep."""
        has_log = self._disk.exists(f"{file_name(actor.hex)}-wal")
        if not has_log and not self._shelf.tokens.holds_rows_of(actor.hex):
            return False
        file = self._shelf.open_by_id(actor.hex, actor, listed=True)
        try:
            is_empty = has_nothing_to_keep(file)
            if not is_empty:
                erase_deleted(file)
            is_whole = self._shelf.fold(actor, file)
        except BaseException:
            self._shelf.abandon(actor.hex, file)
            raise
        return is_whole and is_empty

    def _identify(self, actor_hex: str) -> ActorId | None:
        """`None` for what a creation that was cut short has left, which is removed.

        Only a whole file is: a kill between removing a log and its database would look like a loss.
        """
        name = file_name(actor_hex)
        if not is_unfinished(self._disk, name):
            file = self._shelf.open_by_id(actor_hex, None, listed=False)
            try:
                if holds_data(file.connection):
                    if (actor := name_in(file.connection, actor_hex)) is None:
                        raise unlisted(self._disk.describe(name))
                    return actor
                if self._is_surveyed and not file.put_away(may_grow=not self._shelf.room.is_short):
                    return None
            finally:
                file.close()
        if not self._is_surveyed:
            self._empty.append(actor_hex)
        elif self._disk.exists(name) or self._shelf.tokens.holds_rows_of(actor_hex):
            self._shelf.remove([actor_hex])
        return None
