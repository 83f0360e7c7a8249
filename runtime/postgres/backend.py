"""`NodeBackend` on PostgreSQL."""

import os
import shutil
import zlib
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import trio

from agentsrt.runtime.archive.scratch import scratch_file
from agentsrt.runtime.backend.interface import (
    DAMAGE,
    FencedError,
    Lease,
    StoredActor,
    Tenant,
)
from agentsrt.runtime.backend.local import capacity_for
from agentsrt.runtime.backend.real_disk import open_file_limit
from agentsrt.runtime.backend.wal_file import NewerFormatError
from agentsrt.runtime.backend.workers import Workers
from agentsrt.runtime.errors import ConnectionLostError, UnreadableStorageError
from agentsrt.runtime.history.segments import Log
from agentsrt.runtime.history.stamps import Stamp
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.postgres import pages, schema
from agentsrt.runtime.postgres.cache import Cache, remove
from agentsrt.runtime.postgres.connections import Pool, Server
from agentsrt.runtime.postgres.directory import Directory
from agentsrt.runtime.postgres.history import PostgresHistory
from agentsrt.runtime.postgres.lease import Grant, PostgresLease
from agentsrt.runtime.postgres.listing import WITH_OWNER, Listing
from agentsrt.runtime.postgres.lives import PostgresLives
from agentsrt.runtime.postgres.membership import Membership
from agentsrt.runtime.postgres.paths import from_path, start_of_step, to_path
from agentsrt.runtime.postgres.placement import ClusterError, LeaseTiming, NotOwnerError
from agentsrt.runtime.postgres.working_copy import WorkingCopy
from agentsrt.runtime.postgres.writer import BATCHES_IN_FLIGHT, Writer
from agentsrt.runtime.storage.guard import PAGE_BYTES

QUERY_CONNECTIONS = 4
START_TIMEOUT = 10.0
ERASE_TIMEOUT = 60.0
WAKES_PER_QUERY = 256
MAX_WAKE_QUERIES = 16

_ACQUIRE = """
SELECT is_mine, former_epoch,
    (actor).key, (actor).epoch, (actor).version, (actor).page_count, (actor).wake_at,
    agentsrt.label_of((actor).key)
FROM agentsrt.acquire(%s, %s, %s, %s, %s, %s)
"""
_DUE = f"""
SELECT actor.id, root, owner.id, path, created_at, wake_at {WITH_OWNER}
WHERE wake_at <= %s AND (owner.id IS NULL OR owner.id = %s)
    AND actor.id NOT IN (SELECT unnest(%b::text[]))
    AND NOT EXISTS (SELECT FROM unnest(%b::text[]) step WHERE strpos(path, step) > 0)
ORDER BY wake_at LIMIT %s
"""
_PLACE = "SELECT root, owner.id FROM unnest(%s::text[]) root, agentsrt.claim(root, NULL) owner"


class PostgresBackend:
    def __init__(
        self,
        url: str,
        address: str,
        cache: Path,
        takes_agents: bool,
        timing: LeaseTiming,
        now: Callable[[], float],
    ) -> None:
        server = Server(url)
        self._now = now
        self._queries = Pool(server, QUERY_CONNECTIONS)
        # Connections of their own, so that no crowd of other work can delay these.
        renewals, commits = Pool(server, 1), Pool(server, BATCHES_IN_FLIGHT)
        self._pools = [self._queries, renewals, commits]
        self.leased: dict[str, PostgresLease] = {}
        self.cache = Cache(cache)
        self.writer = Writer(commits)
        self.membership = Membership(renewals, address, takes_agents, timing, self.leased.__len__)
        self.placement = Directory(self._queries, self.membership)
        self.history = PostgresHistory(self._queries, now)
        self.listing = Listing(self._queries)
        self.lives = PostgresLives(server, self._queries)
        self.confirm_lease = self.membership.confirm
        self.wake_poll_interval = timing.renew_every
        self.shared_log = None

    @property
    def capacity(self) -> int:
        return capacity_for(open_file_limit())

    def attach(self, tenant: Tenant) -> None:
        self.membership.tenant = tenant
        self.history.settings = tenant.settings

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        failure: BaseException | None = None
        with ExitStack() as stack:
            stack.enter_context(self.cache.open())
            self.workers = Workers()
            stack.callback(self.workers.stop)
            for pool in self._pools:
                stack.callback(pool.close)
            stack.callback(self.lives.release)
            await self._join()
            # Shielded as the node is, which needs these until it has stopped.
            background = trio.CancelScope(shield=True)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._run, background)
                try:
                    yield
                except (Exception, KeyboardInterrupt, SystemExit) as error:
                    failure = error  # Raised below, or the nursery would wrap it in a group.
                finally:
                    background.cancel()
        if failure is not None:
            raise failure

    async def acquire(self, actor: ActorId, *, create: bool) -> Lease | None:
        node, root = self.membership.require_id(), actor.path[0].hex
        parent = actor.parent.hex if actor.parent else None
        create_at = float(self._now()) if create else None
        ((is_mine, former_epoch, key, *row),) = await self._queries.rows(
            _ACQUIRE, node, actor.hex, root, parent, to_path(actor), create_at
        )
        if not is_mine:
            self.placement.forget(root)
            raise NotOwnerError()
        self.placement.remember(root, node)
        if key is None:
            return None
        lease = await self._open(Grant(actor, node, key, *row), former_epoch)
        if self.membership.id != node:  # What was read may be a mix of two owners' work.
            await lease.abandon()
            raise ConnectionLostError()
        self.leased[actor.hex] = lease
        return lease

    async def next_wakes(
        self, skip: Callable[[str], bool], limit: int, without: Collection[str] = ()
    ) -> list[StoredActor]:
        """Only this node's, due before the poll after next. Those with no owner are given one."""
        if (node := self.membership.id) is None or not self.membership.takes_agents:
            return []
        horizon = float(self._now() + 2 * self.wake_poll_interval)
        seen = {each for each, lease in self.leased.items() if lease.wakes_by(horizon)}
        steps = [start_of_step(each) for each in without]
        found: list[StoredActor] = []
        # An outage is for the renewals to report. The next poll tries again.
        with suppress(ConnectionLostError):
            for _ in range(MAX_WAKE_QUERIES):
                rows = await self._queries.rows(
                    _DUE, horizon, node, list(seen), steps, WAKES_PER_QUERY
                )
                placed = await self._place({row[1] for row in rows if row[2] is None})
                for actor_hex, root, owner, path, created_at, wake_at in rows:
                    seen.add(actor_hex)
                    if (owner or placed.get(root)) == node and not skip(actor_hex):
                        found.append(StoredActor(from_path(path), created_at, wake_at))
                if len(rows) < WAKES_PER_QUERY or len(found) >= limit:
                    break
        if self.membership.id != node or not self.membership.takes_agents:
            return []  # Since the poll began.
        return [each for each in found if not skip(each.id.hex)][:limit]

    async def stored(self, parent: ActorId | None, after: str, limit: int) -> list[StoredActor]:
        return await self.listing.stored(parent, after, limit)

    async def of_class(
        self, class_name: str, parent: ActorId | None, after: str, limit: int
    ) -> list[StoredActor]:
        return await self.listing.of_class(class_name, parent, after, limit)

    async def search(self, text: str, after: str, limit: int) -> list[StoredActor]:
        return await self.listing.search(text, after, limit)

    async def delete(self, actor: ActorId, *, facets_only: bool = False) -> None:
        node = self.membership.require_id()
        ((epoch,),) = await self._queries.rows("SELECT nextval('agentsrt.epochs')")
        arguments = (node, actor.path[0].hex, actor.hex, not facets_only, epoch)
        ((erased,),) = await self._queries.rows(
            "SELECT agentsrt.erase(%s, %s, %s, %s, %s)", *arguments, timeout=ERASE_TIMEOUT
        )
        if not erased:
            raise FencedError("The database refused the deletion.")
        if facets_only:
            await self.history.erase(actor, epoch)
        if copies := self.cache.take_family(actor, with_top=not facets_only):
            await self.workers.run(lambda: remove(*copies))

    async def _join(self) -> None:
        try:
            await self._queries.run(schema.prepare, START_TIMEOUT)
            if await self._queries.run(lambda connection: connection.is_pooled):
                await self._fill_pools()
            await self.membership.renew()
        except ConnectionLostError as error:
            raise ClusterError(str(error.__cause__ or error)) from None

    async def _fill_pools(self) -> None:
        """A pooler that is short of sessions makes clients wait, which shows only under load."""
        try:
            for pool in self._pools:
                await pool.fill()
        except ConnectionLostError as error:
            needed = sum(pool.size for pool in self._pools)
            raise ClusterError(
                f"The pooler at the cluster's URL did not serve the {needed} connections that each "
                "node needs. Raise its pool size and its limit on clients, or set its pool_mode "
                "to transaction."
            ) from error

    async def _run(self, scope: trio.CancelScope) -> None:
        with scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.membership.keep_renewing)
                nursery.start_soon(self.membership.watch_for_lapse)
                nursery.start_soon(self._keep_sweeping)
                nursery.start_soon(self.history.keep_expiring)
                for _ in range(BATCHES_IN_FLIGHT):
                    nursery.start_soon(self.writer.run)
        with suppress(ConnectionLostError):  # Then the lease runs out.
            await self.membership.leave()

    async def _keep_sweeping(self) -> None:
        while True:
            await trio.sleep(self.wake_poll_interval)
            if self.membership.id is not None:
                with suppress(ConnectionLostError):
                    await self.placement.sweep()

    async def _place(self, roots: set[str]) -> dict[str, str]:
        # In order, so that two nodes at it cannot deadlock.
        rows: list[Any] = await self._queries.rows(_PLACE, sorted(roots)) if roots else []
        return dict(rows)

    async def _open(self, grant: Grant, former_epoch: int | None) -> PostgresLease:
        if (kept := self.cache.take(grant.actor)) is not None:
            is_current = (kept.epoch, kept.version) == (former_epoch, grant.version)
            if is_current and await self.workers.run(kept.is_intact):
                return await self._lease(grant, kept.path, [])
            await self.workers.run(lambda: remove(kept.path))
        file, path = await self.workers.run(self.cache.new_file)
        with ExitStack() as scratch:
            try:
                logged, inherited = await self._restore(grant, file, path, scratch)
            except BaseException:
                remove(path)
                raise
            finally:
                os.close(file)
            lease = await self._lease(grant, path, logged)
            if inherited is not None:
                # Only now is the snapshot at hand that this log's history is made from.
                try:
                    await lease.compact(lambda: None, inherited)
                    await lease.make_durable()
                except BaseException:
                    await lease.abandon()
                    raise
            return lease

    async def _restore(
        self, grant: Grant, file: int, path: Path, scratch: ExitStack
    ) -> tuple[list[int], Callable[[Stamp], Log] | None]:
        """The numbers of the pages in the stored log and, for history, that log."""
        rows: list[Any]
        inherited = None
        if not grant.page_count:
            return [], None
        try:
            for first, end in pages.reads(grant.page_count):
                rows = await self._queries.rows(pages.READ_SNAPSHOT, grant.key, first, end)
                await self.workers.run(partial(pages.write_snapshot, file, rows))
            rows = await self._queries.rows(pages.READ_LOG, grant.key)
            if rows and self.history.settings.keep_history is not None:
                snapshot = scratch.enter_context(scratch_file(path.parent))
                await self.workers.run(partial(shutil.copyfile, path, snapshot))
                base = scratch.enter_context(snapshot.open("rb"))
                inherited = partial(pages.undo_of_log, base.fileno(), rows)
            logged = await self.workers.run(partial(pages.write_log, file, rows))
        except zlib.error as error:
            raise _damaged(grant, error) from error
        os.ftruncate(file, grant.page_count * PAGE_BYTES)
        return logged, inherited

    async def _lease(self, grant: Grant, path: Path, logged: Sequence[int]) -> PostgresLease:
        try:
            copy = await self.workers.run(lambda: WorkingCopy(path, grant.location, logged))
        except Exception as error:
            remove(path, Path(f"{path}-wal"))
            if isinstance(error, NewerFormatError):
                raise UnreadableStorageError(str(error)) from None
            if isinstance(error, DAMAGE):
                raise _damaged(grant, error) from error
            raise
        return PostgresLease(self, grant, path, copy)


def _damaged(grant: Grant, cause: Exception) -> UnreadableStorageError:
    return UnreadableStorageError(
        f"{grant.location} is damaged: {cause}. Restore the database from a backup."
    )
