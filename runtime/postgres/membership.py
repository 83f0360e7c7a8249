"""This node's lease.

The database lets a lease run for `duration` from when a renewal reaches it. The node trusts it
for `margin` less, from when it sent that renewal. So the two clocks need not agree on the time,
only roughly on its speed. A lease that has lapsed is never resumed: the node joins again under
a new id, with no agents.

Renewals start from the event loop, so a node whose loop is stuck loses its agents.
"""

import logging
import secrets
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial

import trio

from agentsrt.runtime.backend.interface import Tenant
from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.errors import ConnectionLostError
from agentsrt.runtime.postgres import schema
from agentsrt.runtime.postgres.connections import Connection, Pool, Row, fetch
from agentsrt.runtime.postgres.placement import ClusterError, LeaseTiming, Peer

PEER_COLUMNS = "id, address, load, takes_agents"
RENEWALS_UNTIL_OVERDUE = 2.5
"""A node that has been silent for this many is given no new agents while another can take them."""
RETRIES_PER_RENEWAL = 4
LEAVE_TIMEOUT = 2.0

if sys.platform == "linux":
    _clock = partial(time.clock_gettime, time.CLOCK_BOOTTIME)  # It counts a suspension too.
else:
    _clock = partial(time.clock_gettime, time.CLOCK_MONOTONIC)


class Membership:
    tenant: Tenant

    def __init__(
        self,
        pool: Pool,
        address: str,
        takes_agents: bool,
        timing: LeaseTiming,
        load: Callable[[], int],
    ) -> None:
        self._pool = pool
        self._address = address
        self._timing = timing
        self._load = load
        self._id: str | None = None
        self._former_id: str | None = None
        self._next_id = _new_id()
        self._trusted_until = 0.0
        self._renewing = trio.Lock()
        self.takes_agents = takes_agents
        self.live_nodes: dict[str, Peer] = {}
        """As of the last renewal."""
        self.on_loss: list[Callable[[], None]] = []

    @property
    def id(self) -> str | None:
        """Without side effects. `None` as soon as the lease is in doubt."""
        return self._id if _clock() < self._trusted_until else None

    def require_id(self) -> str:
        if (node := self.id) is None:
            raise ConnectionLostError()
        return node

    def confirm(self) -> bool:
        if _clock() < self._trusted_until:
            return True
        self._lose("It could not be renewed in time.")
        return False

    async def renew(self) -> None:
        """Or join, if there is no lease."""
        async with self._renewing:
            if self.confirm():
                await self._extend()
            else:
                await self._join()

    async def start_afresh(self) -> None:
        """Trade the lease for one that has no agents. No instance may be left."""
        async with self._renewing:
            await self._join()

    async def leave(self) -> None:
        ids = [self._id, self._former_id, self._next_id]
        self._id, self._trusted_until = None, 0
        with trio.move_on_after(LEAVE_TIMEOUT, shield=True):
            await self._pool.rows(
                "UPDATE agentsrt.nodes SET expires_at = NULL WHERE id = ANY (%s) RETURNING id", ids
            )

    async def keep_renewing(self) -> None:
        failing = False
        while True:
            await trio.sleep(self._timing.renew_every / (RETRIES_PER_RENEWAL if failing else 1))
            if had_lapsed := not self.confirm():
                await self.tenant.wait_for_releases()
            try:
                await self.renew()
            except (ConnectionLostError, ClusterError) as error:
                if not failing:
                    log(logging.ERROR, "cluster:unreachable", reason=str(error.__cause__ or error))
                failing = True
            else:
                if failing or had_lapsed:
                    log(logging.INFO, "cluster:resumed", node=self._id)
                    self.tenant.storage_recovered()
                failing = False

    async def watch_for_lapse(self) -> None:
        """Sockets close on time even if nothing is being sent."""
        while True:
            left = self._trusted_until - _clock()
            await trio.sleep(left if left > 0 else self._timing.renew_every)
            self.confirm()

    async def _extend(self) -> None:
        node = self._id
        assert node is not None
        trusted_until = await self._send(node, joining=False)
        if node not in self.live_nodes:
            self._lose("The database has given this node's agents away.")
        elif self.confirm():
            self._trusted_until = trusted_until

    async def _join(self) -> None:
        self._former_id = self._id or self._former_id
        # The id is kept for the next try: this one may take effect although it fails.
        trusted_until = await self._send(self._next_id, joining=True)
        node, self._next_id = self._next_id, _new_id()
        if node not in self.live_nodes:
            raise ConnectionLostError()
        self._id, self._former_id, self._trusted_until = node, None, trusted_until

    async def _send(self, node: str, *, joining: bool) -> float:
        """Returns until when the lease can be trusted, if it was granted."""
        timing = self._timing
        arguments = (
            *(node, joining, self._former_id, self._address, self._load(), self.takes_agents),
            timedelta(seconds=timing.renew_every * RENEWALS_UNTIL_OVERDUE),
            timedelta(seconds=timing.duration),
        )

        def renew(connection: Connection) -> list[Row]:
            schema.check_version(connection)
            call = "agentsrt.renew(%s, %s, %s, %s, %s, %s, %s, %s)"
            return fetch(connection, f"SELECT {PEER_COLUMNS} FROM {call}", arguments)

        trusted_for = timing.duration - timing.margin
        sent_at = _clock()
        # If one connection hangs, there is time left to try another.
        rows = await self._pool.run(renew, trusted_for if joining else trusted_for / 2)
        self.live_nodes = {row[0]: Peer(*row) for row in rows}
        return sent_at + trusted_for

    def _lose(self, reason: str) -> None:
        if self._id is None:
            return
        self._former_id, self._id, self._trusted_until = self._id, None, 0
        log(logging.WARNING, "cluster:lease_lost", node=self._former_id, reason=reason)
        self.tenant.lease_lost()
        for callback in self.on_loss:
            callback()


def _new_id() -> str:
    return secrets.token_hex(8)
