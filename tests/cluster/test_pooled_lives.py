"""Behind a pooler too, a node that has tried a suspect counts as alive until its process dies."""

from contextlib import closing

import pytest
import trio

from agentsrt.runtime.postgres.connections import Pool, Server
from agentsrt.runtime.postgres.lives import PostgresLives
from support.pgbouncer import running_pgbouncer
from support.postgres import query
from support.process import wait_until

LOCKS = """
SELECT 1 FROM pg_locks JOIN pg_database ON database = pg_database.oid
WHERE locktype = 'advisory' AND datname = current_database()
"""
HOLDING_UP_VACUUM = """
SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
AND state = 'idle in transaction' AND coalesce(backend_xmin, backend_xid) IS NOT NULL
"""


@pytest.mark.parametrize(
    ("mode", "size", "can_tell"),
    [("session", 4, True), ("transaction", 3, True), ("transaction", 1, False)],
)
async def test_a_life_is_held_until_it_ends_and_leaves_no_lock(cluster, mode, size, can_tell):
    with (
        running_pgbouncer(cluster.database_url, mode, size) as url,
        closing(Pool(server := Server(url), 1)) as queries,
    ):
        one, other = PostgresLives(server, queries), PostgresLives(server, queries)
        for _ in range(2):
            await one.hold("one")
            await other.hold("other")
        if size == 3:
            await trio.sleep(5.5)  # Other idle transactions are ended after 5 s.
        assert [await other.is_held("one"), await one.is_held("other")] == [can_tell] * 2
        assert not query(cluster.database_url, HOLDING_UP_VACUUM)
        one.release()
        other.release()
        wait_until(lambda: not query(cluster.database_url, LOCKS))
        assert not await other.is_held("one")
        await queries.rows("SELECT")
