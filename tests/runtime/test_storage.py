from contextlib import suppress

import msgspec
import pytest
import trio

from agentsrt.runtime.errors import AbortedError, CopyError, SqlError, TransactionError
from support.probe import Probe


def keys(ctx):
    return list(ctx.storage.kv.list())


async def test_a_reset_undoes_exactly_the_writes_since_the_last_sync(run):
    async def script(ctx):
        ctx.storage.kv.put("kept", 1)
        await ctx.storage.sync()
        ctx.storage.kv.put("lost", 1)
        ctx.storage.sql.exec("CREATE TABLE t (x)")
        ctx.storage.set_alarm(ctx.now() + 5)
        assert keys(ctx) == ["kept", "lost"]
        ctx.abort("stop")

    with pytest.raises(AbortedError, match="stop"):
        await run(script)
    assert await run(keys) == ["kept"]
    assert await run(lambda ctx: ctx.storage.sql.has_table("t")) is False
    assert await run(lambda ctx: ctx.storage.get_alarm()) is None


async def test_an_exception_keeps_earlier_writes(run):
    def script(ctx):
        ctx.storage.kv.put("k", 1)
        raise ValueError("late")

    with pytest.raises(ValueError, match="late"):
        await run(script)
    assert await run(keys) == ["k"]


async def test_transactions_nest_and_undo_the_alarm_too(run):
    def script(ctx):
        storage, kept = ctx.storage, []
        with storage.transaction():
            storage.kv.put("outer", 1)
            storage.when_kept(lambda: kept.append("outer"))
            with suppress(KeyError), storage.transaction():
                storage.kv.put("inner", 1)
                storage.set_alarm(ctx.now() + 5)
                storage.when_kept(lambda: kept.append("inner"))
                raise KeyError
        return keys(ctx), storage.get_alarm(), kept

    assert await run(script) == (["outer"], None, ["outer"])


async def test_a_transaction_is_not_a_commit(run):
    def script(ctx):
        with ctx.storage.transaction():
            ctx.storage.kv.put("k", 1)
        ctx.abort()

    with pytest.raises(AbortedError):
        await run(script)
    assert await run(keys) == []


@pytest.mark.parametrize("in_own_nursery", [False, True])
async def test_awaiting_in_a_transaction_undoes_it_and_spares_other_writes(run, in_own_nursery):
    async def other(ctx):
        await trio.sleep(1)
        ctx.storage.kv.put("other", 1)

    async def careless(ctx):
        with pytest.raises(TransactionError), ctx.storage.transaction():
            ctx.storage.kv.put("mine", 1)
            await trio.sleep(2)
        ctx.storage.kv.put("after", 1)

    async def script(ctx):
        ctx.spawn(other, ctx)
        if not in_own_nursery:
            return await careless(ctx)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(careless, ctx)

    await run(script)
    assert await run(keys) == ["after", "other"]


async def test_a_deferred_constraint_replaces_the_reply(run):
    schema = (
        "CREATE TABLE p (id INTEGER PRIMARY KEY);"
        "CREATE TABLE c (p REFERENCES p DEFERRABLE INITIALLY DEFERRED)"
    )
    await run(lambda ctx: ctx.storage.sql.exec(schema))
    message = "^Durable Object was reset and rolled back to its last known good state because "
    with pytest.raises(AbortedError, match=message):
        await run(lambda ctx: ctx.storage.sql.exec("INSERT INTO c VALUES (1)"))
    assert await run(lambda ctx: ctx.storage.sql.exec("SELECT * FROM c").raw()) == []


async def test_of_several_statements_the_last_takes_bindings_and_earlier_ones_stand(run):
    def script(ctx):
        sql = ctx.storage.sql
        several = "CREATE TABLE t (x); INSERT INTO t VALUES (';'); SELECT x, ? y FROM t; -- end"
        assert sql.exec(several, 2).one() == {"x": ";", "y": 2}
        with pytest.raises(SqlError, match=r"^SQL query failed: no such table"):
            sql.exec("INSERT INTO t VALUES (2); SELECT * FROM missing")
        with pytest.raises(SqlError):
            sql.exec("INSERT INTO t VALUES (?); SELECT 1", 3)
        for query in ["SELECT * FROM t", "SELECT * FROM t WHERE 0"]:
            with pytest.raises(SqlError, match="exactly one row"):
                sql.exec(query).one()
        return sql.exec("SELECT x FROM t").raw()

    assert await run(script) == [(";",), (2,)]


@pytest.mark.parametrize(
    "statement",
    [
        "BEGIN",
        "COMMIT",
        "ROLLBACK",
        "SAVEPOINT s",
        "ATTACH ':memory:' AS other",
        "VACUUM",
        "CREATE TEMP TABLE u (x)",
        "CREATE TABLE temp.u (x)",
        "CREATE TABLE _CF_mine (x)",
        "SELECT value FROM _cf_kv WHERE key = 'k'",
        "DROP TABLE _cf_meta",
        "PRAGMA journal_mode = off",
        "PRAGMA user_version = 9",
        "PRAGMA writable_schema = on",
    ],
)
async def test_sql_that_would_undermine_the_runtime_is_refused(run, statement):
    def script(ctx):
        ctx.storage.kv.put("k", 1)
        with pytest.raises(SqlError):
            ctx.storage.sql.exec(statement)

    await run(script)
    assert await run(keys) == ["k"]


async def test_full_text_search_json_and_foreign_keys_work(run):
    def script(ctx):
        sql = ctx.storage.sql
        sql.exec("CREATE VIRTUAL TABLE f USING fts5(body); INSERT INTO f VALUES ('red fox')")
        assert sql.exec("SELECT body FROM f WHERE f MATCH 'fox'").raw() == [("red fox",)]
        assert sql.exec("SELECT value FROM json_each('[4]')").raw() == [(4,)]
        sql.exec("CREATE TABLE p (id INTEGER PRIMARY KEY); CREATE TABLE c (p REFERENCES p)")
        with pytest.raises(SqlError, match="FOREIGN KEY"):
            sql.exec("INSERT INTO c VALUES (1)")

    await run(script)


@pytest.mark.parametrize(
    ("build", "limit"),
    [
        (lambda n: ["SELECT 1".ljust(n)], 100_000),
        (lambda n: [f"SELECT 1 IN ({','.join('?' * n)})", *range(n)], 100),
        (lambda n: [" UNION ".join(["SELECT 1"] * n)], 5),
        (lambda n: ["SELECT 'a' LIKE ?", "a" * n], 50),
        (lambda n: [f"SELECT {','.join('1' * n)}"], 100),
        (lambda n: ["SELECT length(?)", bytes(n)], 8 * 1024 * 1024),
    ],
)
async def test_sql_limits_are_exact(run, build, limit):
    await run(lambda ctx: ctx.storage.sql.exec(*build(limit)))
    with pytest.raises(SqlError):
        await run(lambda ctx: ctx.storage.sql.exec(*build(limit + 1)))


async def test_an_oversized_value_or_database_is_refused(run):
    with pytest.raises(SqlError, match="string or blob too big: SQLITE_TOOBIG"):
        await run(lambda ctx: ctx.storage.kv.put("k", bytes(2000)), max_row_bytes=1000)
    with pytest.raises(SqlError, match="full"):
        await run(lambda ctx: ctx.storage.kv.put("k", bytes(99_000)), max_database_bytes=50_000)
    assert await run(keys) == []


async def test_keys_hold_copies(run):
    class Point(msgspec.Struct):
        x: int

    def script(ctx):
        kv, value = ctx.storage.kv, [1]
        kv.put("k", value)
        value.append(2)
        kv.get("k").append(3)
        assert kv.get("k") == [1]
        assert [kv.delete("k"), kv.delete("k"), kv.get("k", "none")] == [True, False, "none"]
        kv.put("p", Point(1))
        assert kv.get("p", type=Point) == Point(1)
        with pytest.raises(CopyError):
            kv.put("k", object())
        with pytest.raises(TypeError, match="must be a string"):
            kv.put(1, 1)

    await run(script)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["B", "a", "a%", "a😀", "b", "\uffff", "😀"]),
        ({"start": "a", "end": "b"}, ["a", "a%", "a😀"]),
        ({"start_after": "a", "limit": 2}, ["a%", "a😀"]),
        ({"prefix": "a", "reverse": True}, ["a😀", "a%", "a"]),
        ({"prefix": "a%"}, ["a%"]),
    ],
)
async def test_keys_are_listed_in_utf8_order(run, options, expected):
    def script(ctx):
        for key in ["😀", "b", "a😀", "\uffff", "a", "B", "a%"]:
            ctx.storage.kv.put(key, 1)
        return list(ctx.storage.kv.list(**options))

    assert await run(script) == expected


async def test_delete_all_removes_everything_and_the_instance_runs_on(run):
    async def script(ctx):
        storage = ctx.storage
        storage.sql.exec(
            "CREATE TABLE c (p REFERENCES p); CREATE TABLE p (id INTEGER PRIMARY KEY);"
            "INSERT INTO p VALUES (1); INSERT INTO c VALUES (1); CREATE VIEW v AS SELECT 1;"
            "CREATE VIRTUAL TABLE f USING fts5(body)"
        )
        storage.kv.put("old", 1)
        storage.set_alarm(ctx.now() + 5)
        await ctx.facets.get(Probe, "child").put("k", 1)
        storage.delete_all()
        storage.kv.put("new", 1)
        assert not any(storage.sql.has_table(name) for name in ["c", "p", "f", "f_data"])
        return storage.get_alarm(), await ctx.facets.get(Probe, "child").read("k")

    assert await run(script) == (None, None)
    assert await run(keys) == ["new"]


async def test_an_actor_left_empty_leaves_no_file(run, machine):
    await run(lambda ctx: ctx.storage.kv.put("k", 1))
    await run(lambda ctx: ctx.storage.delete_all())
    assert [name for name in machine.drive.files if name.startswith("actors/")] == []
