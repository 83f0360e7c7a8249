"""A statement that fails takes nothing with it but its own changes."""

import random
import tempfile
from contextlib import nullcontext, suppress

import apsw
import pytest
import trio

from agentsrt import App, open_runtime
from agentsrt.runtime.errors import SqlError, StorageFailureError, UnreadableStorageError
from agentsrt.runtime.storage import redo
from support.probe import Probe, inside

SCHEMA = """
CREATE TABLE t (a UNIQUE, b); INSERT INTO t VALUES (1, 1);
CREATE TABLE plain (a, b); INSERT INTO plain VALUES (1, 1);
CREATE TABLE strict (a UNIQUE ON CONFLICT ROLLBACK); INSERT INTO strict VALUES (1);
CREATE TABLE locked (a);
CREATE TRIGGER no BEFORE INSERT ON locked BEGIN SELECT RAISE(ROLLBACK, 'locked'); END;
CREATE VIRTUAL TABLE words USING fts5(body);
CREATE VIRTUAL TABLE orphan USING fts5(a, content=locked);
INSERT INTO orphan (rowid, a) VALUES (1, 'gone');
CREATE VIRTUAL TABLE boxes USING rtree(id, low, high);
"""
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n)"
LIMITS = {"max_row_bytes": 100_000, "max_database_bytes": 400_000}
ROLL_BACK = "INSERT OR ROLLBACK INTO t VALUES (1, 1)"
MISTAKES = {
    "INSERT INTO plain VALUES (zeroblob(60000), zeroblob(60000))": "too big",
    "UPDATE plain SET a = zeroblob(60000), b = zeroblob(60000)": "too big",
    "INSERT INTO plain VALUES (5, 5), (zeroblob(60000), zeroblob(60000))": "too big",
    "SELECT zeroblob(200000) FROM t": "too big",
    "SELECT randomblob(200000) FROM t": "too big",
    "INSERT INTO words VALUES (hex(zeroblob(60000)))": "too big",
    f"{ENDLESS} INSERT INTO plain SELECT i, zeroblob(9000) FROM n": "full",
    f"{ENDLESS} INSERT INTO t SELECT i + 9, zeroblob(9000) FROM n": "full",
    ROLL_BACK: "UNIQUE",
    "INSERT INTO strict VALUES (2), (1)": "UNIQUE",
    "INSERT INTO locked VALUES (1)": "locked",
    "SELECT * FROM orphan('gone')": "missing row",
    "INSERT INTO orphan (orphan, rank) VALUES ('integrity-check', 1)": "rebuild",
    "SELECT * FROM words('\"')": "unterminated",
    "DELETE FROM words_data": "may not be modified",
    "DROP TABLE words_idx": "may not be dropped",
    "UPDATE words_content SET c0 = 1": "may not be modified",
    "INSERT INTO boxes VALUES (1, 2, 1)": "rtree constraint",
    "DELETE FROM boxes_node": "may not be modified",
    "ALTER TABLE t RENAME TO _cf_t": "reserved",
    "/* */ alter table t rename to [_CF_t]": "reserved",
    "ALTER TABLE words RENAME TO _cf": "reserved",
    "ALTER TABLE t ADD COLUMN c CHECK (a > 5)": "CHECK",
    "SELECT CAST(x'ff' AS TEXT)": "decode",
}


def contents(ctx):
    sql = ctx.storage.sql
    names = sql.exec("SELECT name FROM sqlite_schema WHERE rootpage AND type = 'table'").raw()
    own = [name for (name,) in names if not name.startswith(("_cf_", "words_", "orphan_"))]
    tables = {name: sql.exec(f"SELECT * FROM {name}").raw() for name in own}
    return tables, sql.exec("SELECT * FROM words('red')").raw(), ctx.storage.kv.list()


@pytest.mark.parametrize("in_block", [False, True])
async def test_a_mistake_is_caught_and_the_earlier_writes_are_stored(run, in_block):
    async def script(ctx):
        storage = ctx.storage
        storage.sql.exec(SCHEMA)
        for number, (mistake, message) in enumerate(MISTAKES.items()):
            storage.kv.put("before", number)
            storage.sql.exec("INSERT INTO words VALUES ('red')")
            with storage.transaction() if in_block else nullcontext():
                storage.sql.exec("INSERT INTO t VALUES (?, 0)", -number)
                expected = contents(ctx)
                with pytest.raises(SqlError, match=message):
                    storage.sql.exec(mistake)
                assert contents(ctx) == expected, mistake
            if number % 2:
                await storage.sync()
        return expected

    assert await run(script, **LIMITS) == await run(contents)


async def test_blocks_can_still_be_undone_after_a_mistake(run):
    def script(ctx):
        storage = ctx.storage
        storage.sql.exec(SCHEMA)
        storage.set_alarm(ctx.now() + 500)
        with storage.transaction():
            storage.kv.put("outer", 1)
            with pytest.raises(SqlError), storage.transaction():
                storage.kv.put("inner", 1)
                storage.sql.exec(ROLL_BACK)
            with pytest.raises(SqlError):
                storage.sql.exec(ROLL_BACK)
        return list(storage.kv.list()), storage.get_alarm() is not None

    assert await run(script) == (["outer"], True)


async def test_earlier_writes_keep_their_random_numbers_times_and_bindings(run, monkeypatch):
    def script(ctx):
        sql, buffer = ctx.storage.sql, bytearray(b"old")
        sql.exec(SCHEMA)
        sql.exec("CREATE TABLE r (a DEFAULT (randomblob(9)), b DEFAULT (random()), c, d)")
        sql.exec("SELECT random()")
        sql.exec("INSERT INTO r (c, d) VALUES (?, last_insert_rowid()), (1, 2)", buffer)
        sql.exec("CREATE TABLE made AS SELECT random()")
        buffer[:] = b"new"
        expected = contents(ctx)
        with pytest.raises(SqlError):
            sql.exec(ROLL_BACK)
        assert contents(ctx) == expected
        assert len({value for row in expected[0]["r"] for value in row[:2]}) == 4

        monkeypatch.setattr("agentsrt.runtime.storage.database.time", lambda: 86400.25)
        sql.exec("CREATE TABLE w (a, b, c, d DEFAULT CURRENT_TIMESTAMP)")
        sql.exec(
            "INSERT INTO w (a, b, c) SELECT date(), unixepoch('subsec'), strftime('%Y', 'now')"
        )
        with pytest.raises(SqlError):
            sql.exec(ROLL_BACK)
        assert sql.exec("SELECT date() > '2020', date('2001-02-03')").raw() == [(1, "2001-02-03")]
        return sql.exec("SELECT * FROM w").raw()

    assert await run(script) == [("1970-01-02", 86400.25, "1970", "1970-01-02 00:00:00")]


async def test_earlier_writes_keep_the_pragmas_that_they_ran_under(run):
    def script(ctx):
        sql = ctx.storage.sql
        sql.exec(SCHEMA + "CREATE TABLE c (a REFERENCES t (a) ON DELETE CASCADE CHECK (a < 9))")
        sql.exec("INSERT INTO t VALUES (2, 2), (3, 3); INSERT INTO c VALUES (2), (3)")
        sql.exec("DELETE FROM t WHERE a = 2; PRAGMA foreign_keys = off; DELETE FROM t WHERE a = 3")
        sql.exec("PRAGMA ignore_check_constraints = on; INSERT INTO c VALUES (10)")
        with pytest.raises(SqlError):
            sql.exec(ROLL_BACK)
        return sql.exec("SELECT * FROM c").raw(), sql.exec("PRAGMA foreign_keys").raw()

    assert await run(script) == ([(3,), (10,)], [(0,)])
    assert await run(lambda ctx: ctx.storage.sql.exec("PRAGMA foreign_keys").raw()) == [(1,)]


async def test_foreign_keys_stay_on_while_a_deferred_one_is_broken(run):
    def script(ctx):
        sql = ctx.storage.sql
        sql.exec(SCHEMA + "CREATE TABLE c (a REFERENCES t (a)); PRAGMA defer_foreign_keys = on")
        sql.exec("INSERT INTO c VALUES (7)")
        for mistake in [ROLL_BACK, "PRAGMA foreign_keys = off"]:
            with pytest.raises(SqlError):
                sql.exec(mistake)
        sql.exec("INSERT INTO t VALUES (7, 7)")

    await run(script)
    assert (await run(contents))[0]["c"] == [(7,)]


@pytest.mark.parametrize("seed", range(4))
async def test_a_rollback_clause_has_the_effect_of_an_abort(machine, seed):
    async def play(ctx, clause):
        dice, storage, seen = random.Random(seed), ctx.storage, []
        storage.sql.exec(SCHEMA)

        def step():
            a, b = dice.randrange(9), dice.randrange(9)
            statements = [
                f"INSERT OR {clause} INTO t VALUES ({a}, 0), ({b}, 1)",
                f"UPDATE OR {clause} t SET a = a + 1 WHERE a < {a}",
                f"INSERT OR FAIL INTO t VALUES ({a}, 2), ({b}, 3)",
                f"DELETE FROM t WHERE a IN ({a}, {b})",
                f"INSERT INTO words VALUES ('red {a}')",
                f"CREATE TABLE u{a} AS SELECT * FROM t",
                f"DROP TABLE u{a}",
            ]
            if dice.random() < 0.2:
                with storage.transaction():
                    for _ in range(3):
                        with suppress(SqlError) if dice.random() < 0.7 else nullcontext():
                            step()
            else:
                seen.append(storage.sql.exec("SELECT * FROM plain, strict, json_each('[1,2,3]')"))
                seen.append(storage.sql.exec("SELECT * FROM t"))
                storage.sql.exec(dice.choice(statements))

        for _ in range(60):
            with suppress(SqlError):
                step()
            if dice.random() < 0.15:
                await storage.sync()
        return contents(ctx), [cursor.raw() for cursor in seen]

    async with machine.run(Probe) as node:
        expected = await inside(node.get(Probe, "a"), lambda ctx: play(ctx, "ABORT"))
        assert await inside(node.get(Probe, "b"), lambda ctx: play(ctx, "ROLLBACK")) == expected


async def test_a_transaction_too_large_for_memory_is_brought_back_too(run, monkeypatch):
    def script(ctx):
        ctx.storage.sql.exec(SCHEMA)
        for number in range(50):
            ctx.storage.kv.put(str(number), bytes(500))
        with suppress(SqlError):
            ctx.storage.sql.exec(ROLL_BACK)
        return len(ctx.storage.kv.list())

    monkeypatch.setattr(redo, "MAX_HELD_BYTES", 2000)
    assert await run(script) == 50
    await run(lambda ctx: ctx.storage.delete_all())
    monkeypatch.setattr(tempfile, "tempdir", "/dev/null/missing")
    with pytest.raises(StorageFailureError):  # Writes that are gone are never acknowledged.
        await run(script)


@pytest.mark.parametrize("in_block", [False, True])
async def test_words_that_an_index_stores_late_do_not_fail_the_commit(run, in_block):
    async def script(ctx):
        sql, count = ctx.storage.sql, 0
        sql.exec("CREATE VIRTUAL TABLE f USING fts5(body, content='')")
        with pytest.raises(SqlError, match="full"):
            while count < 100:
                with ctx.storage.transaction() if in_block else nullcontext():
                    text = " ".join(f"w{count}x{n}" for n in range(2000))
                    sql.exec("INSERT INTO f VALUES (?)", text)
                count += 1
                await ctx.storage.sync()
                sql.exec("CREATE TABLE IF NOT EXISTS t (a); INSERT INTO t VALUES (zeroblob(5000))")
        return [(count,)]

    stored = await run(script, max_database_bytes=150_000)
    assert await run(lambda ctx: ctx.storage.sql.exec("SELECT count(*) FROM f").raw()) == stored


async def test_a_table_may_not_grow_past_what_its_file_can_be_opened_with(run):
    def script(ctx):
        sql = ctx.storage.sql
        sql.exec(SCHEMA)
        for default in ["1", f"'{'x' * 40_000}'"]:
            sql.exec("DROP TABLE IF EXISTS wide; CREATE TABLE wide (a)")
            with pytest.raises(SqlError):
                for number in range(101):
                    sql.exec(f"ALTER TABLE wide ADD COLUMN c{number} DEFAULT {default}")
        return contents(ctx)

    assert await run(script) == await run(contents)


async def test_an_index_that_was_told_of_wrong_deletions_never_resets_the_actor(run):
    async def script(ctx):
        sql, dice = ctx.storage.sql, random.Random(1)
        sql.exec("CREATE VIRTUAL TABLE f USING fts5(a, content='')")
        for _ in range(150):
            row = dice.randrange(5), " ".join(dice.choices("abcdef", k=3))
            command = dice.choice(["NULL", "NULL", "'delete'"])
            with suppress(SqlError):
                sql.exec(f"INSERT INTO f (f, rowid, a) VALUES ({command}, ?, ?)", *row)
            with suppress(SqlError):
                sql.exec("SELECT rank FROM f('a')").raw()
            await trio.sleep(0.01)
        ctx.storage.kv.put("k", 1)

    await run(script)
    assert await run(lambda ctx: ctx.storage.kv.get("k")) == 1


@pytest.mark.parametrize("query", ["SELECT * FROM f", "SELECT * FROM f('red')", "SELECT * FROM t"])
async def test_real_damage_is_reported_even_if_it_is_met_late(tmp_path, query):
    async def run(script):
        async with open_runtime(App(Probe), data=tmp_path) as runtime:
            return await inside(runtime.get(Probe, "a"), script)

    fill = f"{ENDLESS} INSERT INTO t SELECT 'red ' || hex(zeroblob(500)) FROM n LIMIT 40"
    index = "CREATE VIRTUAL TABLE f USING fts5(a); INSERT INTO f SELECT * FROM t"
    await run(lambda ctx: ctx.storage.sql.exec(f"CREATE TABLE t (a); {fill}; {index}"))
    (path,) = tmp_path.glob("actors/*.db")
    connection = apsw.Connection(str(path))
    last_pages = "SELECT max(pageno) FROM dbstat WHERE name IN ('t', 'f_content') GROUP BY name"
    pages = connection.execute(last_pages).fetchall()
    connection.close()
    with path.open("r+b") as file:
        for (page,) in pages:
            file.seek((page - 1) * 4096)
            file.write(b"\xff" * 4096)

    def script(ctx):
        cursor = ctx.storage.sql.exec(query)
        with suppress(Exception):
            list(cursor)

    with pytest.raises(UnreadableStorageError, match="damaged"):
        await run(script)


async def test_a_table_that_is_only_named_like_a_part_of_an_index_can_be_written(run):
    def script(ctx):
        sql = ctx.storage.sql
        sql.exec("CREATE VIRTUAL TABLE docs USING fts5(body, content='docs_content')")
        sql.exec("CREATE TABLE docs_content (body); INSERT INTO docs_content VALUES ('red')")
        sql.exec("INSERT INTO docs (docs) VALUES ('rebuild')")

    def later(ctx):
        sql = ctx.storage.sql
        sql.exec("INSERT INTO docs_content VALUES ('blue')")
        with pytest.raises(SqlError, match="may not be modified"):
            sql.exec("DELETE FROM docs_data")
        found = sql.exec("SELECT * FROM docs('red')").raw()
        ctx.storage.delete_all()
        return found

    await run(script)
    assert await run(later) == [("red",)]


async def test_statistics_keep_no_deleted_value(run, machine):
    def script(ctx):
        sql = ctx.storage.sql
        ctx.storage.kv.put("secret key", 1)
        sql.exec("CREATE TABLE t (a UNIQUE); INSERT INTO t VALUES ('secret value'), ('b')")
        sql.exec("PRAGMA optimize; ANALYZE; REINDEX; PRAGMA optimize = 0x10002")
        assert sql.exec("SELECT stat FROM sqlite_stat1 WHERE tbl = 't'").raw() == [("2 1",)]
        return sql.exec("SELECT * FROM sqlite_stat4").raw()

    assert await run(script) == []


async def test_what_a_select_writes_is_committed(run):
    def script(ctx):
        ctx.storage.sql.exec("CREATE TABLE t (a UNIQUE); INSERT INTO t VALUES (1)")

    await run(script)
    await run(lambda ctx: ctx.storage.sql.exec("SELECT * FROM pragma_optimize(0x10002)"))
    assert await run(lambda ctx: ctx.storage.sql.has_table("sqlite_stat1"))


async def test_a_pragma_takes_effect_each_time_that_it_is_set(run):
    def script(ctx):
        sql = ctx.storage.sql
        statements = [f"PRAGMA foreign_keys = {each}; PRAGMA foreign_keys" for each in "010110"]
        return [sql.exec(each).one()["foreign_keys"] for each in statements]

    assert await run(script) == [0, 1, 0, 1, 1, 0]


@pytest.mark.parametrize(
    "write",
    [
        "INSERT INTO plain VALUES (x'ff80', random())",
        "DELETE FROM plain; INSERT INTO plain VALUES (changes(), 1)",
        "INSERT INTO plain VALUES (2, 2) RETURNING CAST(x'ff' AS TEXT)",
        f"{ENDLESS} INSERT INTO t SELECT i, zeroblob(9000) FROM n LIMIT 500",
    ],
)
async def test_an_unusual_write_has_the_same_effect_after_a_mistake(run, write):
    async def script(ctx):
        sql = ctx.storage.sql
        sql.exec(SCHEMA)
        sql.exec("CREATE TRIGGER copy AFTER INSERT ON t BEGIN INSERT INTO plain VALUES (0, 0); END")
        await ctx.storage.sync()
        cursor = sql.exec("SELECT random() FROM json_each('[1, 2, 3, 4]')")
        with suppress(SqlError):
            sql.exec(write)
        expected = contents(ctx)
        with pytest.raises(SqlError, match="UNIQUE"):
            sql.exec(ROLL_BACK)
        assert len(cursor.raw()) == 4
        return expected

    assert await run(script, **LIMITS) == await run(contents)


async def test_a_write_keeps_its_random_number_though_a_cursor_drew_some(run):
    def script(ctx):
        sql = ctx.storage.sql
        sql.exec(SCHEMA)
        cursor = sql.exec("SELECT random() FROM json_each('[1, 2, 3, 4]')")
        given = sql.exec("UPDATE plain SET a = random() RETURNING a").raw()
        with pytest.raises(SqlError):
            sql.exec(ROLL_BACK)
        assert sql.exec("SELECT a FROM plain").raw() == given
        assert given[0] not in cursor.raw()

    await run(script)


@pytest.mark.parametrize("count", ["changes()", "total_changes()"])
async def test_a_count_that_cannot_be_had_again_is_never_stored_as_another(run, count):
    async def script(ctx):
        sql = ctx.storage.sql
        sql.exec(SCHEMA)
        await ctx.storage.sync()
        sql.exec(f"INSERT INTO plain VALUES ({count}, 1)")
        with suppress(SqlError):
            sql.exec(ROLL_BACK)

    with pytest.raises(StorageFailureError):
        await run(script)
    assert (await run(contents))[0]["plain"] == [(1, 1)]
