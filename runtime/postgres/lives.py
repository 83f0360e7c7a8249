"""Tells a frozen node from a dead one, although neither renews its lease.

A node that runs a trial holds an advisory lock named after its life. PostgreSQL lets go of that
when the process dies, and the node itself does once it has thawed and found its lease gone.
"""

from contextlib import suppress

from agentsrt.runtime.errors import ConnectionLostError
from agentsrt.runtime.postgres.connections import Pool, Server

_HOLD = "SELECT pg_advisory_unlock_all(), pg_try_advisory_lock(hashtextextended(%s, 0))"
_IS_HELD = "SELECT NOT pg_try_advisory_xact_lock(hashtextextended(%s, 0))"


class PostgresLives:
    """While the database is out of reach no work runs anyway, so a failure here is passed over."""

    def __init__(self, server: Server, queries: Pool) -> None:
        self._queries = queries
        self._own = Pool(server, 1)  # It connects at the first trial.

    async def hold(self, life: str) -> None:
        with suppress(ConnectionLostError):
            await self._own.rows(_HOLD, life)

    def release(self) -> None:
        self._own.close()

    async def is_held(self, life: str) -> bool:
        with suppress(ConnectionLostError):
            ((is_held,),) = await self._queries.rows(_IS_HELD, life)
            return bool(is_held)
        return False
