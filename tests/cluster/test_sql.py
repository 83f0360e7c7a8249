"""Open cursors and failed statements, on a database whose pages go to PostgreSQL."""

import pytest

from agentsrt import SqlError
from agentsrt.runtime.postgres.lease import SNAPSHOT_AFTER_PAGES
from support.postgres_nodes import postgres_node
from support.probe import Probe, inside


async def test_a_cursor_and_earlier_writes_outlast_a_mistake_and_a_snapshot(database_url, tmp_path):
    async def script(ctx):
        sql = ctx.storage.sql
        sql.exec(
            "CREATE TABLE t (a); INSERT INTO t VALUES (1), (2), (3), (4); CREATE TABLE u (a, b)"
        )
        cursor = sql.exec("SELECT a FROM t")
        await ctx.storage.sync()
        sql.exec("INSERT INTO u VALUES (random(), zeroblob(?))", (SNAPSHOT_AFTER_PAGES + 1) * 4096)
        written = sql.exec("SELECT a FROM u").one()
        with pytest.raises(SqlError, match="too big"):
            sql.exec("INSERT INTO u VALUES (zeroblob(5000000), zeroblob(5000000))")
        assert cursor.rows_read == 2
        await ctx.storage.sync()
        sql.exec("DELETE FROM t")
        assert cursor.raw() == [(1,), (2,), (3,), (4,)]
        return written

    def read(ctx):
        return ctx.storage.sql.exec("SELECT a FROM u").one()

    async with postgres_node(database_url, tmp_path / "one") as node:
        written = await inside(node.get(Probe, "a"), script)
    async with postgres_node(database_url, tmp_path / "other") as node:
        assert await inside(node.get(Probe, "a"), read) == written
