from itertools import count

import pytest
import trio

from agentsrt import App
from agentsrt.console import sql
from agentsrt.runtime.diagnostics import readers
from agentsrt.runtime.errors import SqlError
from support.console_app import Counter
from support.probe import Probe, inside

ONE = "Counter/one"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


@pytest.fixture
def with_a_note(machine, console_on):
    async def ask(query, status=200):
        async with console_on(machine) as console:
            await console.host.get(Counter, "one").note("milk")
            answer = await console.post(
                "look", status, about="sql", path="Counter/one", query=query
            )
            assert await console.rows("SELECT * FROM notes") == [[1, "milk"]]
        return answer

    return ask


@pytest.mark.parametrize(
    ("query", "columns", "rows"),
    [
        ("select text from notes; -- all", ["text"], [["milk"]]),
        ("SELECT id, text FROM notes WHERE 0", ["id", "text"], []),
        ("SELECT name FROM pragma_table_info('notes')", ["name"], [["id"], ["text"]]),
        ("SELECT NULL AS a, 1.5 AS a", ["a", "a"], [[None, 1.5]]),
    ],
)
async def test_a_query_gives_columns_and_rows(with_a_note, query, columns, rows):
    assert await with_a_note(query) == {"columns": columns, "rows": rows, "has_more": False}


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("x'00ff'", "x'00ff'"),
        ("CAST('{}' AS BLOB)", "{}"),
        ("9007199254740993", "9007199254740993"),
        ("1e999", "inf"),
        ("printf('%.5000c', 'a')", "a" * sql.MAX_CELL_LENGTH + "…"),
    ],
    ids=["binary", "text in a blob", "large integer", "infinity", "long text"],
)
async def test_a_value_that_json_cannot_carry_is_shown_as_text(with_a_note, value, shown):
    assert (await with_a_note(f"SELECT {value}"))["rows"][0][0]["text"] == shown


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM notes",
        "WITH x AS (SELECT 1) UPDATE notes SET text = 'oil' RETURNING *",
        "DROP TABLE notes",
        "CREATE TEMP TABLE t (a)",
        "PRAGMA query_only = off",
        "BEGIN",
        "ATTACH '{folder}/other.db' AS other",
        "VACUUM INTO '{folder}/copy.db'",
        "SELECT 1; DELETE FROM notes",
    ],
)
async def test_nothing_can_be_written(with_a_note, query, tmp_path):
    assert "Only reading" in await with_a_note(query.format(folder=tmp_path), 400)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("query", "says"),
    [
        ("", "Write a query"),
        ("SELEC 1", "syntax error"),
        ("SELECT * FROM nothing_here", "no such table"),
        ("SELECT 1; SELECT 2", "one statement"),
        ("SELECT ?", "SQL error"),
        ("SELECT 1\0", "SQL error"),
        ("SELECT CAST(x'ff' AS TEXT)", "not valid text"),
        ("SELECT zeroblob(1e9)", "too big"),
    ],
)
async def test_a_bad_query_is_explained(with_a_note, query, says):
    assert says in await with_a_note(query, 400)


async def test_endless_rows_are_cut_short(with_a_note):
    answer = await with_a_note(f"{ENDLESS} SELECT i FROM n")
    assert (len(answer["rows"]), answer["has_more"]) == (sql.MAX_ROWS, True)


async def test_an_endless_query_is_stopped(with_a_note, monkeypatch):
    monkeypatch.setattr(sql, "QUERY_TIMEOUT", 0.05)
    assert "Narrow it" in await with_a_note(f"{ENDLESS} SELECT count(*) FROM n", 400)


async def test_a_copy_is_of_one_moment_though_the_agent_writes(machine, console_on, monkeypatch):
    monkeypatch.setattr(sql, "PAGES_IN_A_STEP", 1)
    monkeypatch.setattr(readers, "TIME_SLICE", 0)

    async def keep_noting(counter):
        for number in count():
            await counter.note(f"{number:2000}")

    query = """SELECT (SELECT text FROM notes ORDER BY id DESC) = json ->> 'note'
        FROM agentsrt_state"""
    async with console_on(machine) as console, trio.open_nursery() as nursery:
        counter = console.host.get(Counter, "one")
        await counter.note("first")
        nursery.start_soon(keep_noting, counter)
        for _ in range(3):
            assert await console.rows(query) == [[1]]
        nursery.cancel_scope.cancel()


async def test_the_agents_own_sql_stays_guarded_after_a_look(machine, console_on):
    async with console_on(machine, App(Counter, unlisted=[Probe])) as console:
        probe = console.host.get(Probe, "p")
        await probe.put("n", 1)
        await console.look("stored", path="Probe/p")
        with pytest.raises(SqlError, match="not authorized"):
            await inside(probe, lambda ctx: ctx.storage.sql.exec("SELECT * FROM _cf_meta"))
