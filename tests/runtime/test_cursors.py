"""Cursors are lazy, and give the rows as of their query."""

import copy
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import trio

from agentsrt.runtime.errors import AbortedError, SqlError
from agentsrt.runtime.storage import queries
from support.probe import Probe, inside

NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n)"
SCHEMA = f"""
CREATE TABLE parent (id INTEGER PRIMARY KEY); INSERT INTO parent VALUES (1);
CREATE TABLE t (i UNIQUE, p DEFAULT 1 REFERENCES parent ON DELETE CASCADE);
{NUMBERS} INSERT INTO t (i) SELECT i FROM n LIMIT 300;
CREATE TABLE other (a UNIQUE); INSERT INTO other VALUES (1);
CREATE TABLE fuse (a); CREATE TRIGGER burn AFTER INSERT ON fuse BEGIN DELETE FROM t; END;
CREATE VIRTUAL TABLE f USING fts5(i, word); INSERT INTO f SELECT i, 'red' FROM t;
"""
ALL = list(range(300))


@pytest.fixture
def run(machine):
    async def run_script(script):
        async with machine.run(Probe) as node:
            await inside(node.get(Probe, "a"), lambda ctx: ctx.storage.sql.exec(SCHEMA))
            return await inside(node.get(Probe, "a"), script)

    return run_script


def numbers(rows):
    return [row["i"] for row in rows]


async def test_the_first_row_of_a_long_query_reads_two(run):
    def script(ctx):
        cursor = ctx.storage.sql.exec(f"{NUMBERS} SELECT i FROM n LIMIT 3000000")
        with pytest.raises(SqlError, match="exactly one row"):
            cursor.one()
        return next(iter(cursor)), cursor.rows_read, cursor.column_names

    assert await run(script) == ({"i": 0}, 2, ["i"])


async def large_write(ctx):
    ctx.storage.kv.put("large", bytes(5_000_000))
    await ctx.storage.sync()
    ctx.storage.kv.delete("large")
    await ctx.storage.sync()


async def undone_block(ctx):
    with suppress(KeyError), ctx.storage.transaction():
        ctx.storage.sql.exec("CREATE TABLE u (a)")
        raise KeyError


async def wipe(ctx):
    ctx.storage.delete_all()


@pytest.mark.parametrize("query", ["SELECT i FROM t", "SELECT i FROM f('red')"])
@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM t; DELETE FROM f",
        "UPDATE t SET i = i + 1000; UPDATE f SET i = 0",
        "WITH n AS (SELECT 999 i) REPLACE INTO t (i) SELECT i FROM n",
        "INSERT INTO fuse VALUES (1)",
        "DELETE FROM parent",
        "DROP TABLE t; DROP TABLE f",
        "INSERT INTO other VALUES (2); INSERT OR ROLLBACK INTO other VALUES (1)",
        "PRAGMA reverse_unordered_selects = on",
        large_write,
        undone_block,
        wipe,
    ],
)
async def test_rows_are_those_of_the_query_whatever_follows(run, query, change):
    async def script(ctx):
        rows = iter(ctx.storage.sql.exec(query))
        first = [next(rows) for _ in range(5)]
        if isinstance(change, str):
            with suppress(SqlError):
                ctx.storage.sql.exec(change)
        else:
            await change(ctx)
        await ctx.storage.sync()
        return numbers([*first, *rows])

    assert await run(script) == ALL


async def test_rows_that_a_block_wrote_are_given_after_it_is_undone(run):
    def script(ctx):
        with suppress(KeyError), ctx.storage.transaction():
            ctx.storage.sql.exec("INSERT INTO t (i) VALUES (300)")
            cursor = ctx.storage.sql.exec("SELECT i FROM t")
            raise KeyError
        return numbers(cursor)

    assert await run(script) == [*ALL, 300]


async def test_awaits_and_commits_of_other_tables_leave_a_cursor_unread(run):
    async def script(ctx):
        storage = ctx.storage
        cursor = storage.sql.exec("SELECT i FROM t")
        with storage.transaction():
            storage.sql.exec("INSERT INTO other VALUES (2)")
            storage.kv.put("k", 1)
        await storage.sync()
        await trio.sleep(1)
        return cursor.rows_read, numbers(cursor), cursor.rows_read

    assert await run(script) == (2, ALL, 300)


async def test_a_dropped_cursor_is_never_read_on(run, monkeypatch):
    def script(ctx):
        monkeypatch.setattr(queries.Query, "_read", None)
        for _ in ctx.storage.sql.exec(f"{NUMBERS} SELECT n.i FROM n, parent"):
            break
        ctx.storage.sql.exec("DROP TABLE t; DROP TABLE parent")
        return True

    assert await run(script)


async def test_a_cursor_outlives_an_instance_that_ends_well_but_not_a_reset(machine):
    kept = []

    def script(ctx):
        kept.append(ctx.storage.sql.exec("SELECT i FROM t"))

    async with machine.run(Probe) as node:
        await inside(node.get(Probe, "a"), lambda ctx: ctx.storage.sql.exec(SCHEMA))
        await inside(node.get(Probe, "a"), script)
        await trio.sleep(600)
        await inside(node.get(Probe, "a"), script)
        with pytest.raises(AbortedError):
            await inside(node.get(Probe, "a"), lambda ctx: ctx.abort("stop"))
    assert numbers(kept[0]) == ALL
    for read in (list, type(kept[1]).raw):
        with pytest.raises(AbortedError, match="stop"):
            read(kept[1])


@pytest.mark.parametrize("held_bytes", [500, queries.MAX_HELD_BYTES])
async def test_a_cursor_can_be_read_again_and_in_any_way(run, monkeypatch, held_bytes):
    def script(ctx):
        cursor = ctx.storage.sql.exec("SELECT i FROM t")
        for one, other in zip(cursor, cursor, strict=True):
            assert one == other
            assert cursor._rows.rows.held <= held_bytes
        assert numbers(cursor) == ALL
        assert cursor.raw() == [(i,) for i in ALL]
        assert cursor.raw() is cursor.raw()
        assert numbers(copy.deepcopy(ctx.storage.sql.exec("SELECT i FROM t"))) == ALL
        with ThreadPoolExecutor() as pool:
            assert pool.submit(numbers, ctx.storage.sql.exec("SELECT i FROM t")).result() == ALL
        many = [ctx.storage.sql.exec("SELECT i FROM t") for _ in range(40)]
        assert sum(each.rows_read == 2 for each in many) == queries.MAX_OPEN_QUERIES
        assert all(numbers(each) == ALL for each in many)

    monkeypatch.setattr(queries, "MAX_HELD_BYTES", held_bytes)
    await run(script)


@pytest.mark.parametrize("failure", ["json(iif(i < 50, 1, '{'))", "zeroblob((i >= 50) << 30)"])
@pytest.mark.parametrize("is_set_aside", [False, True])
async def test_an_error_in_a_later_row_goes_to_the_reader_alone(run, failure, is_set_aside):
    def script(ctx):
        sql, seen = ctx.storage.sql, []
        ctx.storage.kv.put("k", 1)
        cursor, bystander = sql.exec(f"SELECT i, {failure} FROM t"), sql.exec("SELECT i FROM t")
        if is_set_aside:
            sql.exec("DELETE FROM t")
        with pytest.raises(SqlError):
            seen.extend(row["i"] for row in cursor)
        left = sql.exec("SELECT count(*) FROM t").raw()
        return seen, numbers(bystander), ctx.storage.kv.get("k"), left

    assert await run(script) == (ALL[:50], ALL, 1, [(0 if is_set_aside else 300,)])


@pytest.mark.parametrize(("has_folder", "message"), [(True, "too many"), (False, "Free some")])
async def test_rows_that_cannot_be_set_aside_fail_only_their_cursor(
    run, monkeypatch, has_folder, message
):
    def script(ctx):
        monkeypatch.setattr(queries, "MAX_HELD_BYTES", 1000)
        monkeypatch.setattr(queries, "MAX_SET_ASIDE_BYTES", 10_000)
        if not has_folder:
            monkeypatch.setattr(tempfile, "tempdir", "/dev/null/missing")
        cursor = ctx.storage.sql.exec(f"{NUMBERS} SELECT i FROM n")
        ctx.storage.sql.exec("DROP TABLE t")
        with pytest.raises(SqlError, match=message):
            list(cursor)

    await run(script)


async def test_column_names_follow_the_schema_also_without_rows(run):
    def script(ctx):
        sql, names = ctx.storage.sql, []
        for change in ["SELECT 1", "ALTER TABLE fuse ADD b", "ALTER TABLE fuse RENAME a TO c"]:
            sql.exec(change)
            names.append(sql.exec("SELECT * FROM fuse").column_names)
        with suppress(KeyError), ctx.storage.transaction():
            sql.exec("ALTER TABLE fuse ADD d; SELECT * FROM fuse")
            raise KeyError
        last = ["SELECT * FROM fuse", "DELETE FROM fuse RETURNING b", "DELETE FROM fuse"]
        return names + [sql.exec(query).column_names for query in last]

    assert await run(script) == [["a"], ["a", "b"], ["c", "b"], ["c", "b"], ["b"], []]


@pytest.mark.parametrize("mistake", ["INSERT INTO missing VALUES (1)", None])
async def test_an_error_elsewhere_does_not_shuffle_a_cursor_again(run, mistake):
    async def script(ctx):
        sql = ctx.storage.sql
        ctx.storage.kv.put("k", 1)
        failing = sql.exec("SELECT json(iif(i < 9, 1, '{')) FROM t")
        rows = iter(sql.exec("SELECT i FROM t ORDER BY random()"))
        first = [next(rows) for _ in range(10)]
        await ctx.storage.sync()
        with pytest.raises(SqlError):
            sql.exec(mistake) if mistake else list(failing)
        return sorted(numbers([*first, *rows]))

    assert await run(script) == ALL


async def test_a_blob_in_a_statement_is_no_obstacle_to_an_open_cursor(run):
    def script(ctx):
        sql = ctx.storage.sql
        cursor = sql.exec("SELECT i, x'ff' FROM t")
        sql.exec("INSERT INTO other VALUES (x'fe')")
        assert cursor.rows_read == 2
        sql.exec("UPDATE t SET i = i + 1000 WHERE i != x'fd'")
        return numbers(cursor)

    assert await run(script) == ALL


async def test_a_query_that_failed_leaves_its_table_unlocked(run):
    def script(ctx):
        with pytest.raises(SqlError, match="decode") as kept:
            ctx.storage.sql.exec("SELECT CAST(x'ff' AS TEXT) FROM t")
        ctx.storage.sql.exec("DROP TABLE t")
        del kept

    await run(script)


async def test_a_write_sees_the_count_of_changes_though_a_cursor_is_open(run):
    def script(ctx):
        sql = ctx.storage.sql
        cursor = sql.exec("SELECT i FROM t")
        sql.exec("UPDATE other SET a = 2; INSERT INTO other SELECT 3 WHERE changes() = 0")
        return sql.exec("SELECT a FROM other").raw(), numbers(cursor)

    assert await run(script) == ([(2,)], ALL)
