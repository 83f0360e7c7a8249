"""`ctx.facets.clone` on PostgreSQL."""

import pytest
import trio

from agentsrt.runtime.errors import ConnectionLostError
from agentsrt.runtime.postgres.lease import PostgresLease
from support.clones import Branch, check_clone, clone_a_family, contents, fill, swap
from support.postgres_nodes import Ringer, postgres_node, retire, until
from support.probe import inside

pytestmark = pytest.mark.exhaustive


async def test_another_node_finds_the_clone_and_rings_its_alarm(database_url, tmp_path):
    async def clone_a_ringer(ctx):
        await inside(
            ctx.facets.get(Ringer, "original"),
            lambda ctx: ctx.storage.set_alarm(ctx.now() + 1e6, after_reset=ctx.now()),
        )
        ctx.facets.clone(Ringer, "original", "copy")

    Ringer.rung.clear()
    async with postgres_node(database_url, tmp_path, Branch) as node:
        await clone_a_family(node)
        await inside(node.get(Branch, "other"), clone_a_ringer)
    async with postgres_node(database_url, tmp_path, Branch, address="b:1") as node:
        await until(lambda: {"original", "copy"} <= set(Ringer.rung))
        await check_clone(node)


@pytest.mark.parametrize("copies", [1, 4])
async def test_the_next_owner_finishes_a_clone(database_url, tmp_path, monkeypatch, copies):
    release, released = PostgresLease.release, []

    async def lose_the_lease_midway(lease, wake_at):
        await release(lease, wake_at)
        released.append(lease)
        if len(released) == copies:
            await trio.to_thread.run_sync(retire, database_url, node)
            node.halt()

    async with postgres_node(database_url, tmp_path, Branch) as node:
        await inside(node.get(Branch, "root"), fill)
        with monkeypatch.context() as patch, pytest.raises(ConnectionLostError):
            patch.setattr(PostgresLease, "release", lose_the_lease_midway)
            await inside(node.get(Branch, "root"), swap)
    async with postgres_node(database_url, tmp_path, Branch, address="b:1") as node:
        found = await inside(node.get(Branch, "root"), contents)
        assert found == [True, "b", None, "b/y", "a", "a/x", None, None]
