"""Rows that wait in memory for the next statement or commit behave as if they had been written."""

from contextlib import suppress

import pytest

from agentsrt.runtime.errors import AbortedError, SqlError, StorageFailureError
from agentsrt.runtime.storage.batches import Batch
from agentsrt.runtime.storage.sql import Table

TEXTS = ["plain", 'a "quote" and a \\', "é😀\u2028", "a\nb", "12", "null", '{"a":"\\u0000"}']


class Log:
    def __init__(self, ctx, schema="CREATE TABLE log (key, text)"):
        self.table = Table(ctx.storage.sql, "log", schema)

    def add(self, text, key="k"):
        """Returns whether the row joined a batch."""
        many = "INSERT INTO log SELECT ?, value FROM json_each(?)"
        if not (is_batched := self.table.add_to_batch(Batch(many, key), text)):
            self.table.write("INSERT INTO log VALUES (?, ?)", key, text)
        return is_batched

    def read(self, key="k"):
        rows = self.table.read("SELECT text FROM log WHERE key = ? ORDER BY rowid", key)
        return [text for (text,) in rows]


@pytest.mark.parametrize("max_row_bytes", [2000, 2_000_000])
async def test_every_text_is_stored_as_it_is_and_in_order(run, max_row_bytes):
    texts = [*TEXTS * 300, "😀" * 400, *TEXTS]

    def script(ctx):
        log = Log(ctx)
        return sum(log.add(text) + log.add(text, key="other") for text in texts)

    assert await run(script, max_row_bytes=max_row_bytes) > len(texts)
    assert await run(lambda ctx: [Log(ctx).read(), Log(ctx).read("other")]) == [texts, texts]


async def test_the_next_statement_sees_the_rows_and_does_not_count_them(run):
    def script(ctx):
        log, sql = Log(ctx), ctx.storage.sql
        assert [log.add("a"), log.add("b")] == [False, True]
        assert sql.exec("SELECT count(*) AS n FROM log").one() == {"n": 2}
        assert log.add("c")
        assert sql.exec("INSERT INTO log VALUES ('k', 'd')").rows_written == 1
        return log.read()

    assert await run(script) == list("abcd")


async def test_a_transaction_that_is_undone_takes_only_its_own_rows(run):
    def script(ctx):
        log = Log(ctx)
        log.add("a"), log.add("b")
        with suppress(KeyError), ctx.storage.transaction():
            log.add("undone")
            raise KeyError
        log.add("c")

    await run(script)
    assert await run(lambda ctx: Log(ctx).read()) == list("abc")


async def test_a_reset_drops_the_rows_since_the_last_sync(run):
    async def script(ctx):
        log = Log(ctx)
        log.add("a"), log.add("b")
        await ctx.storage.sync()
        assert log.add("lost")
        ctx.abort("stop")

    with pytest.raises(AbortedError):
        await run(script)
    assert await run(lambda ctx: Log(ctx).read()) == list("ab")


async def test_no_row_outlasts_delete_all(run):
    def script(ctx):
        log = Log(ctx)
        log.add("a"), log.add("b")
        ctx.storage.delete_all()
        log.add("c")

    await run(script)
    assert await run(lambda ctx: Log(ctx).read()) == ["c"]


async def test_a_full_database_refuses_a_later_row_and_keeps_all_that_it_took(run):
    async def script(ctx):
        log, taken = Log(ctx), 0
        with pytest.raises(SqlError, match="full"):
            while taken < 2000:
                log.add("x" * 100)
                taken += 1
                await ctx.storage.sync()
        return taken

    taken = await run(script, max_database_bytes=50_000)
    assert 0 < taken == len(await run(lambda ctx: Log(ctx).read()))


async def test_a_batch_that_cannot_be_written_fails_the_reply_that_waits_for_it(run):
    def script(ctx):
        log = Log(ctx, "CREATE TABLE log (key, text UNIQUE)")
        log.add("a"), log.add("a")

    with pytest.raises(StorageFailureError):
        await run(script)


async def test_no_reply_leaves_after_a_batch_met_the_recursion_limit(run):
    def script(ctx):
        def read_at_the_deepest_level_that_can():
            try:
                read_at_the_deepest_level_that_can()
            except RecursionError:
                ctx.storage.sql.exec("SELECT 1")

        log = Log(ctx)
        log.add("a"), log.add("b")
        read_at_the_deepest_level_that_can()

    with pytest.raises(StorageFailureError):
        await run(script)
    assert await run(lambda ctx: Log(ctx).read()) == []


@pytest.mark.parametrize(
    "statement", ["CREATE TABLE JSON_each (a)", "PRAGMA reverse_unordered_selects = on"]
)
async def test_an_actors_own_sql_does_not_change_what_is_stored(run, statement):
    def script(ctx):
        log = Log(ctx)
        log.add("a"), log.add("b")
        ctx.storage.sql.exec(statement)
        log.add("c"), log.add("d")

    await run(script)
    assert await run(lambda ctx: Log(ctx).read()) == list("abcd")
