"""`agentsrt erase-class` and `agentsrt move-class` on a cluster, and a class that is missing."""

import time

import pytest
import trio

from agentsrt.runtime.postgres import class_change
from agentsrt.runtime.world import World
from support.class_changes import CLASSES, Home, check_erased, check_moved, command, populate
from support.postgres import query
from support.postgres_nodes import postgres_node, until

pytestmark = pytest.mark.exhaustive

EVERYTHING = """
SELECT path, number, data FROM agentsrt.actors
FULL JOIN agentsrt.snapshot_pages ON actor = key ORDER BY 1, 2
"""


def let_two_hours_pass(monkeypatch):
    monkeypatch.setattr(World, "now", lambda _=None: time.time() + 7200)
    return {"now": World.now}


@pytest.mark.parametrize(
    ("arguments", "check"),
    [(["move-class", "Draft", "Letter"], check_moved), (["erase-class", "Draft"], check_erased)],
)
async def test_a_stopped_cluster_changes_wholly_or_not_at_all(
    database_url, tmp_path, monkeypatch, arguments, check
):
    async def run(*options):
        options = (*arguments, "--cluster", database_url, *options)
        return await trio.to_thread.run_sync(command, *options)

    def fail_at_the_end(*arguments, apply=class_change._apply):
        apply(*arguments)
        raise OSError("on purpose")

    assert "never held a cluster" in (await run("--yes"))[1]
    async with postgres_node(database_url, tmp_path, *CLASSES) as node:
        await populate(node)
        code, output = await run("--yes")
        assert (code, "nodes at a:1" in output, "Stop every node" in output) == (1, True, True)
    before = query(database_url, EVERYTHING)
    assert "add --yes" in (await run())[1]
    with monkeypatch.context() as patch:
        patch.setattr(class_change, "_apply", fail_at_the_end)
        assert (await run("--yes"))[0] == 1
    assert query(database_url, EVERYTHING) == before
    assert (await run("--yes"))[0] == 0
    assert "Nothing to do" in (await run("--yes"))[1]
    assert all(path and "Draft" not in path for path, *_ in query(database_url, EVERYTHING))
    later = let_two_hours_pass(monkeypatch)
    async with postgres_node(database_url, tmp_path, *CLASSES, **later) as node:
        await check(node)


async def test_a_missing_class_is_reported_once_and_its_jobs_wait(
    database_url, tmp_path, monkeypatch, caplog
):
    async with postgres_node(database_url, tmp_path, *CLASSES) as node:
        await populate(node)
        await node.get(Home, "home").remind_in(3700)
    later = let_two_hours_pass(monkeypatch)
    async with postgres_node(database_url, tmp_path, Home, **later) as node:
        await until(lambda: Home.reminded == ["Home/home"])
        assert [each.msg["event"] for each in caplog.records] == ["alarms:class_missing"]
        node.update_code(CLASSES)
        await until(lambda: len(Home.reminded) == 3)
