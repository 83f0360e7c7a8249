"""What was acknowledged is in PostgreSQL, and comes back as the same file."""

import random
import shutil

import pytest
import trio

from agentsrt.runtime.errors import PlatformError, UnreadableStorageError
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.instance.endings import Ending
from agentsrt.runtime.postgres import cache, pages
from agentsrt.runtime.postgres.lease import SNAPSHOT_AFTER_PAGES
from support.postgres import query
from support.postgres_nodes import count, postgres_node
from support.probe import Probe, id_of, inside

ACTOR = ActorId("Probe", "a")


def random_change(connection, chance):
    table = f"t{chance.randrange(4)}"
    words = " ".join(f"word{chance.randrange(500)}" for _ in range(50))
    connection.execute(f"CREATE TABLE IF NOT EXISTS {table} (data)")
    connection.execute("CREATE VIRTUAL TABLE IF NOT EXISTS search USING fts5(body)")
    statement, *bindings = chance.choice(
        [
            (f"INSERT INTO {table} (data) VALUES (?)", chance.randbytes(100)),
            (f"INSERT INTO {table} (data) VALUES (?)", chance.randbytes(chance.randrange(900_000))),
            (f"DELETE FROM {table} WHERE rowid % 2",),
            (f"ALTER TABLE {table} ADD COLUMN c{chance.randrange(10**9)}",),
            (f"DROP TABLE {table}",),
            ("INSERT INTO search VALUES (?)", words),
            ("INSERT INTO search (search) VALUES ('optimize')",),
        ]
    )
    connection.execute(statement, bindings)


@pytest.mark.parametrize("seed", range(3))
async def test_a_restored_file_is_the_same_byte_for_byte(database_url, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(pages, "PAGES_PER_READ", 100)
    chance = random.Random(seed)
    snapshots = 0
    async with postgres_node(database_url, tmp_path) as node:
        lease = await node.backend.acquire(ACTOR, create=True)
        for _ in range(4):
            lease.connection.pragma("cache_size", 20)  # Uncommitted pages spill into the log.
            for _ in range(40):
                with lease.connection:
                    for _ in range(chance.randint(1, 3)):
                        random_change(lease.connection, chance)
                if lease.needs_compacting:
                    snapshots += 1
                    await lease.compact(lambda: None)
                lease.connection.execute("BEGIN")
                random_change(lease.connection, chance)
                await lease.make_durable()
                lease.connection.execute("ROLLBACK")
            before = lease.connection.serialize("main")
            await lease.abandon()
            lease = await node.backend.acquire(ACTOR, create=False)
            assert lease.connection.serialize("main") == before
            assert lease.connection.pragma("integrity_check") == "ok"
        await lease.abandon()
    assert snapshots > 0


async def test_an_answer_waits_for_postgresql(database_url, tmp_path):
    async with postgres_node(database_url, tmp_path) as node:
        for number in range(1, 6):
            await node.get(Probe, "a").put("n", number)
            assert count(database_url, "log") == number


async def test_another_node_with_an_empty_disk_has_everything(database_url, tmp_path):
    async with postgres_node(database_url, tmp_path / "first") as node:
        await node.get(Probe, "größe ☃").put("n", 1)
        await inside(node.get(Probe, "a"), lambda ctx: ctx.facets.get(Probe, "f").put("n", 2))
    async with postgres_node(database_url, tmp_path / "second") as node:
        assert await node.get(Probe, "größe ☃").read("n") == 1
        stub = node.get(Probe, "a")
        assert await inside(stub, lambda ctx: ctx.facets.get(Probe, "f").read("n")) == 2


async def test_commits_of_many_agents_share_transactions(database_url, tmp_path):
    async with postgres_node(database_url, tmp_path) as node:
        stubs = [node.get(Probe, str(number)) for number in range(40)]
        for stub in stubs:
            await stub.read("n")
        async with trio.open_nursery() as nursery:
            for stub in stubs:
                nursery.start_soon(stub.put, "n", 1)
        statement = "SELECT count(*), count(DISTINCT xmin::text) FROM agentsrt.log"
        ((commits, transactions),) = query(database_url, statement)
    assert commits == 40
    assert transactions <= 10


async def test_snapshots_bound_the_log_however_often_the_agent_is_cut_off(database_url, tmp_path):
    async with postgres_node(database_url, tmp_path) as node:
        longest = 0
        for _ in range(12):
            lease = await node.backend.acquire(ACTOR, create=True)
            for _ in range(10):
                statement = "REPLACE INTO _cf_kv VALUES ('k', randomblob(100000))"
                lease.connection.execute(statement)
                if lease.needs_compacting:
                    await lease.compact(lambda: None)
                await lease.make_durable()
            await lease.abandon()
            longest = max(longest, count(database_url, "log"))
    assert 10 < longest <= SNAPSHOT_AFTER_PAGES / 25
    assert 25 <= count(database_url, "snapshot_pages") < 60


async def test_a_sleeping_agent_has_no_log(database_url, tmp_path):
    async with postgres_node(database_url, tmp_path) as node:
        stub = node.get(Probe, "a")
        await stub.put("big", bytes(5_000_000))
        await stub.put("n", 1)
        await node.end_instance(id_of(stub), Ending.HIBERNATE)
        assert count(database_url, "log") == 0
        assert await stub.read("big") == bytes(5_000_000)


async def test_a_kept_copy_spares_the_restore(database_url, tmp_path):
    async with postgres_node(database_url, tmp_path) as node:
        stub = node.get(Probe, "a")
        await stub.put("n", 1)
        await node.end_instance(id_of(stub), Ending.HIBERNATE)
        query(database_url, "ALTER TABLE agentsrt.snapshot_pages RENAME TO out_of_reach")
        assert await stub.read("n") == 1


async def test_a_node_goes_on_after_its_cache_is_wiped(database_url, tmp_path):
    async with postgres_node(database_url, tmp_path) as node:
        asleep, awake = node.get(Probe, "asleep"), node.get(Probe, "awake")
        await asleep.put("n", 1)
        await node.end_instance(id_of(asleep), Ending.HIBERNATE)
        await awake.put("n", 1)
        shutil.rmtree(tmp_path / cache.FOLDER)
        await awake.put("n", 2)
        await node.end_instance(id_of(awake), Ending.HIBERNATE)
        assert [await asleep.read("n"), await awake.read("n")] == [1, 2]


async def test_the_cache_is_bounded_and_leaves_nothing_behind(database_url, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_KEPT_FILES", 2)
    left_by_a_killed_node = tmp_path / cache.FOLDER / "node-old"
    left_by_a_killed_node.mkdir(parents=True)
    async with postgres_node(database_url, tmp_path) as node:
        for name in "abcde":
            await node.get(Probe, name).put("n", name)
            await node.end_instance(node.id_of(Probe, name), Ending.HIBERNATE)
        async with postgres_node(database_url, tmp_path):
            assert len(list(tmp_path.rglob("*.db*"))) == 2
        assert [await node.get(Probe, name).read("n") for name in "abcde"] == list("abcde")
    assert not list((tmp_path / cache.FOLDER).iterdir())


async def test_a_database_that_lost_commits_gets_no_log_with_a_gap(database_url, tmp_path):
    async with postgres_node(database_url, tmp_path) as node:
        await node.get(Probe, "a").put("n", 1)
        await node.get(Probe, "a").put("n", 2)
        query(database_url, "DELETE FROM agentsrt.log WHERE version = 2")
        query(database_url, "UPDATE agentsrt.actors SET version = 1")
        with pytest.raises(PlatformError):
            await node.get(Probe, "a").put("other", 3)
        assert await node.get(Probe, "a").read("n") == 1


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE agentsrt.snapshot_pages SET data = 'junk' WHERE number = 2",
        "DELETE FROM agentsrt.snapshot_pages WHERE number = 1",
    ],
)
async def test_damaged_pages_are_reported_and_left_alone(database_url, tmp_path, harm):
    async with postgres_node(database_url, tmp_path) as node:
        await node.get(Probe, "a").put("n", 1)
    query(database_url, harm)
    everything = "SELECT * FROM agentsrt.snapshot_pages ORDER BY number"
    before = query(database_url, everything)
    async with postgres_node(database_url, tmp_path) as node:
        with pytest.raises(UnreadableStorageError, match="Probe/a in the cluster's database is da"):
            await node.get(Probe, "a").put("n", 2)
    assert query(database_url, everything) == before


async def test_deleting_a_facet_erases_its_descendants_and_nothing_else(database_url, tmp_path):
    async def fill(ctx):
        await ctx.facets.get(Probe, "kept").put("n", 1)
        doomed = ctx.facets.get(Probe, "doomed")
        await doomed.put("n", 2)
        await inside(doomed, lambda ctx: ctx.facets.get(Probe, "below").put("n", 3))

    async with postgres_node(database_url, tmp_path) as node:
        parent = node.get(Probe, "a")
        await inside(parent, fill)
        await node.end_instance(id_of(parent), Ending.HIBERNATE)
        await inside(parent, lambda ctx: ctx.facets.delete(Probe, "doomed"))
        assert [each.id.name for each in await node.backend.stored(ACTOR, "", 9)] == ["kept"]
        assert count(database_url, "actors") == 2
        assert count(database_url, "snapshot_pages WHERE number = 1") == 2
        assert len(list(tmp_path.rglob("*.db"))) == 2
        assert await inside(parent, lambda ctx: ctx.facets.get(Probe, "doomed").read("n")) is None


async def test_an_emptied_agent_leaves_no_rows(database_url, tmp_path):
    async with postgres_node(database_url, tmp_path) as node:
        stub = node.get(Probe, "a")
        await stub.put("n", 1)
        await inside(stub, lambda ctx: ctx.storage.delete_all())
    assert [count(database_url, each) for each in ("actors", "log", "snapshot_pages")] == [0, 0, 0]
