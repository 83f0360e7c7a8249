"""Tells a frozen node from a dead one, although neither renews its lease.

A node that runs a trial holds an advisory lock named after its life. PostgreSQL lets go of that
when the process dies, and the node itself does once it has thawed and found its lease gone.
Behind a pooler a session's lock would outlive the node, so there a transaction holds it.
"""

from contextlib import suppress

import trio

from agentsrt.runtime.errors import ConnectionLostError
from agentsrt.runtime.postgres.connections import Connection, Pool, Server, fetch

ROOM_TIMEOUT = 1.0
"""For a pooler to show that it has a connection left beside the one that holds the lock."""

_HOLD = "SELECT pg_advisory_unlock_all(), pg_try_advisory_lock(hashtextextended(%s, 0))"
_HOLD_POOLED = "SELECT pg_try_advisory_xact_lock(hashtextextended(%s, 0))"
_IS_HELD = "SELECT NOT pg_try_advisory_xact_lock(hashtextextended(%s, 0))"


class PostgresLives:
    """While the database is out of reach no work runs anyway, so a failure here is passed over."""

    def __init__(self, server: Server, queries: Pool) -> None:
        self._queries = queries
        self._own = Pool(server, 1)  # It connects at the first trial.

    async def hold(self, life: str) -> None:
        def lock(connection: Connection) -> bool:
            fetch(connection, _HOLD_POOLED if connection.is_pooled else _HOLD, [life])
            if connection.is_pooled:
                connection.keep_transaction()
            return connection.is_pooled

        with suppress(ConnectionLostError):
            if await self._own.run(lock) and not await self._has_room():
                self.release()

    async def _has_room(self) -> bool:
        with trio.move_on_after(ROOM_TIMEOUT), suppress(ConnectionLostError):
            await self._queries.rows("SELECT")
            return True
        return False

    def release(self) -> None:
        self._own.close()

    async def is_held(self, life: str) -> bool:
        with suppress(ConnectionLostError):
            ((is_held,),) = await self._queries.rows(_IS_HELD, life)
            return bool(is_held)
        return False
