"""Deleted data leaves the files, and an actor that stores nothing leaves no file."""

import random
from contextlib import closing

import apsw
import pytest
import trio

from agentsrt.runtime.backend.erasing import configure_erasing, erasing_remnants
from agentsrt.runtime.instance import eraser
from agentsrt.runtime.instance.endings import Ending
from agentsrt.runtime.storage.schema import ACTOR_SCHEMA
from support.erasing import MIB, secret, secrets_in
from support.machine import Peer, settle
from support.probe import Probe, file_of, id_of, inside, is_awake

ASLEEP = 600


def sql(stub, *statements):
    def run(ctx):
        return [ctx.storage.sql.exec(each).raw() for each in statements][-1]

    return inside(stub, run)


def files(machine):
    return {name: file.data for name, file in machine.drive.files.items() if "actors/" in name}


def held(machine):
    return b"".join(files(machine).values())


def rows(count, value):
    numbers = f"WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
    return f"{numbers} INSERT INTO t SELECT {value} FROM n"


TEXT = "printf('zq%05dqz ', i) || printf('%.*c', 20000, 'x')"


@pytest.mark.parametrize("seed", range(2))
def test_no_page_keeps_a_piece_of_a_deleted_row(tmp_path, seed):
    chance, live, path = random.Random(seed), {}, tmp_path / "a.db"
    with closing(apsw.Connection(str(path))) as connection:
        connection.execute("PRAGMA locking_mode=exclusive; PRAGMA synchronous=off").fetchall()
        configure_erasing(connection, is_new=True)
        connection.execute("PRAGMA journal_mode=wal; PRAGMA wal_autocheckpoint=0").fetchall()
        connection.execute("CREATE TABLE t (k PRIMARY KEY, v); CREATE INDEX i ON t (v)")
        for step in range(60):
            with connection:
                for number in range(step * 20, step * 20 + 20):
                    connection.execute("DELETE FROM t WHERE k = ?", (key := chance.randrange(150),))
                    live[key] = secret(number) * chance.choice([1, 9, 60, chance.randrange(2000)])
                    connection.execute("INSERT INTO t VALUES (?, ?)", (key, live[key]))
            if step % 20 == 19:
                connection.execute("PRAGMA incremental_vacuum").fetchall()
                with erasing_remnants(connection):
                    connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
    assert secrets_in(path.read_bytes()) == secrets_in("".join(live.values()).encode())
    with closing(apsw.Connection(str(path))) as connection:
        assert connection.pragma("integrity_check") == "ok"
        assert dict(connection.execute("SELECT * FROM t")) == live


async def test_an_awake_actor_shrinks_in_steps_without_a_log_as_large_as_the_deletion(machine):
    async with machine.run(Probe) as node:
        stub, longest = node.get(Probe, "a"), 0
        await sql(stub, "CREATE TABLE t (v)")
        for _ in range(12):
            await sql(stub, rows(20, "zeroblob(100000)"))
        await stub.put("written last", b"x" * MIB)

        def note_length(operation, name):
            nonlocal longest
            longest = max(longest, len(files(machine)[f"{file_of(stub)}-wal"]))

        machine.drive.fails = note_length
        await sql(stub, "DELETE FROM t")
        await settle()
        assert is_awake(stub)
        assert len(files(machine)[file_of(stub)]) < 1.1 * MIB
        assert longest < 7 * MIB
        assert await stub.read("written last") == b"x" * MIB
        machine.drive.fails = lambda operation, name: False


async def test_a_power_cut_at_any_point_of_shrinking_loses_nothing(machine, monkeypatch):
    monkeypatch.setattr(eraser, "MAX_FREE_PAGES", 8)
    monkeypatch.setattr(eraser, "PAGES_PER_STEP", 16)
    machine.drive.sync_time = 1
    for cut_after in range(8):
        async with machine.run(Probe) as node:
            stub = node.get(Probe, str(cut_after))
            await sql(stub, "CREATE TABLE t (v)", rows(20, TEXT))
            await sql(stub, "DELETE FROM t WHERE rowid % 5")
            await trio.sleep(cut_after + 0.5)
            machine.lose_power(random.Random(cut_after))
        async with machine.run(Probe) as node:
            stub = node.get(Probe, str(cut_after))
            assert await sql(stub, "SELECT rowid FROM t") == [(5,), (10,), (15,), (20,)]
            assert await sql(stub, "PRAGMA quick_check") == [("ok",)]
        assert len(files(machine)[file_of(stub)]) < 120_000


@pytest.mark.parametrize("kind", ["fts4", "fts5"])
async def test_a_full_text_index_forgets_the_words_of_deleted_rows_even_after_a_kill(machine, kind):
    async with machine.run(Probe) as node:
        stub = node.get(Probe, "a")
        await sql(stub, f"CREATE VIRTUAL TABLE t USING {kind}(v)", rows(3, "'word' || i"))
        await sql(stub, "INSERT INTO t VALUES ('xylophone')")
        await sql(stub, "DELETE FROM t WHERE v = 'xylophone'")
        machine.kill()
    async with machine.run(Probe) as node:
        stub = node.get(Probe, "a")
        assert await sql(stub, "SELECT v FROM t WHERE t MATCH 'word2'") == [("word2",)]
    assert b"xylophone" not in held(machine)


@pytest.mark.parametrize("stays_awake", [False, True])
async def test_an_earlier_releases_file_shrinks_and_keeps_its_rowids(
    machine, tmp_path, stays_awake
):
    count = 200 if stays_awake else 10
    with closing(apsw.Connection(str(tmp_path / "old.db"))) as old:
        old.execute(f"PRAGMA journal_mode=wal; PRAGMA user_version=2; {ACTOR_SCHEMA}").fetchall()
        old.execute(f"CREATE TABLE t (v); {rows(count, TEXT)}; DELETE FROM t WHERE rowid = 1")
    async with machine.run(Probe) as node:
        await (stub := node.get(Probe, "a")).put("k", 1)
    machine.drive.files.pop(f"{file_of(stub)}-wal", None)
    machine.drive.load({file_of(stub): (tmp_path / "old.db").read_bytes()})
    async with machine.run(Probe) as node:
        stub = node.get(Probe, "a")
        await sql(stub, "DELETE FROM t WHERE rowid NOT IN (3, 7)")
        await trio.sleep(1 if stays_awake else ASLEEP)
        assert is_awake(stub) == stays_awake
        assert len(files(machine)[file_of(stub)]) < 80_000
        assert await sql(stub, "SELECT rowid FROM t") == [(3,), (7,)]
        assert await sql(stub, "SELECT name FROM sqlite_schema WHERE name GLOB '*keeps*'") == []


async def test_a_family_that_stores_nothing_leaves_no_file_and_no_row(machine):
    async with machine.run(Probe) as node:
        stub = node.get(Probe, "a")
        await inside(stub, lambda ctx: ctx.facets.get(Probe, "child").read("k"))
        await trio.sleep(ASLEEP)
        assert (files(machine), await node.backend.stored(None, "", 9)) == ({}, [])
        await stub.read("k")
    assert files(machine) == {}


@pytest.mark.parametrize(
    "store",
    [
        lambda ctx: ctx.storage.set_alarm(ctx.now() + 10 * ASLEEP),
        lambda ctx: ctx.storage.sql.exec("CREATE TABLE t (v)"),
        lambda ctx: ctx.set_web_socket_auto_response("ping", "pong"),
        lambda ctx: ctx.facets.get(Probe, "child").put("k", 1),
    ],
)
async def test_an_alarm_a_table_an_auto_response_or_a_facet_keeps_the_file(machine, store):
    async with machine.run(Probe) as node:
        await inside(stub := node.get(Probe, "a"), store)
    assert file_of(stub) in files(machine)


async def test_a_hibernating_socket_outlasts_the_file_of_an_empty_actor(machine):
    async with machine.run(Probe) as node:
        peer = await Peer.connect((stub := node.get(Probe, "a")).fetch)
        await node.end_instance(id_of(stub), Ending.HIBERNATE)
        assert files(machine) == {}
        peer.send("still here")
        assert await peer.receive() == "still here"


async def test_deleting_many_facets_at_once_writes_their_list_once(machine, monkeypatch):
    async def bytes_bound(count):
        def delete(ctx):
            def note(cursor, statement, bindings):
                sizes.extend(len(each) for each in bindings or () if isinstance(each, bytes))
                return True

            ctx.storage._database._connection.exec_trace = note
            for number in range(count):
                ctx.facets.delete(Probe, f"{number:03}")

        sizes = []
        await inside(node.get(Probe, str(count)), delete)
        return sum(sizes)

    async with machine.run(Probe) as node:
        assert await bytes_bound(100) <= 11 * await bytes_bound(10)


async def test_what_a_kill_left_is_erased_without_waking_the_actor(machine):
    async with machine.run(Probe) as node:
        await inside(node.get(Probe, "empty"), lambda ctx: ctx.facets.get(Probe, "child").read("k"))
        await sql(stub := node.get(Probe, "a"), "CREATE TABLE t (v)", rows(9, TEXT))
        await sql(stub, "DELETE FROM t WHERE rowid > 1")
        machine.kill()
    async with machine.run(Probe) as node:
        await trio.sleep(ASLEEP)
        assert [each.id for each in await node.backend.stored(None, "", 9)] == [id_of(stub)]
        assert (list(files(machine)), secrets_in(held(machine))) == ([file_of(stub)], {1})


async def test_a_facets_socket_outlasts_the_files_of_its_empty_family(machine):
    async def connect(ctx):
        return await Peer.connect(ctx.facets.get(Probe, "child").fetch)

    async with machine.run(Probe) as node:
        peer = await inside(node.get(Probe, "a"), connect)
        await trio.sleep(ASLEEP)
        peer.send("still here")
        assert await peer.receive() == "still here"
