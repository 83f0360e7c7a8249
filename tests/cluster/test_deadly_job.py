"""A job that never returns to the event loop, among three real nodes."""

import re

import pytest
import trio

from support.pgbouncer import running_pgbouncer
from support.process import wait_until, write_files

APP = """
import os, time
from pathlib import Path
from agentsrt import Agent, App, Settings, rpc

class Worker(Agent):
    @rpc
    async def begin(self) -> None:
        self.schedule(0.2, self.freeze)

    async def freeze(self):
        is_mended = Path("mended").exists()
        with Path("done" if is_mended else "frozen").open("a") as marks:
            print(os.environ["NODE"], file=marks)
        while not is_mended:
            time.sleep(1)

    @rpc
    async def next_try(self) -> float:
        query = "SELECT due FROM agentsrt_jobs WHERE blocked NOT NULL"
        return max((row["due"] for row in self.sql(query)), default=0)

app = App(Worker, settings=Settings(set_aside_for=2, alarm_timeout=30))
"""
PATH = "/agents/worker/one"


@pytest.fixture(params=["direct", "pooled"])
def database_url(request, database_url):
    if request.param == "direct":
        yield database_url
    else:
        with running_pgbouncer(database_url, "transaction", 10) as url:
            yield url


def test_it_costs_two_nodes_and_waits_for_as_long_as_they_are_frozen(cluster):
    write_files(cluster.folder, {"app.py": APP})
    nodes = cluster.start("a", "b", "c")
    trio.run(lambda: nodes[0].call("begin", path=PATH))
    wait_until(lambda: len(cluster.marks("frozen")) == 2, cluster.logs)
    (survivor,) = [node for node in nodes if node.name not in cluster.marks("frozen")]
    survivor.wait_for(r"work:set_aside.*Worker/one.*freeze")
    assert re.search(r"work:suspect.*Worker/one.*freeze", cluster.logs())

    tries = set()

    def has_been_put_off_twice():
        assert len(cluster.marks("frozen")) == 2
        tries.add(trio.run(lambda: survivor.call("next_try", path=PATH)))
        return len(tries - {0}) > 2

    wait_until(has_been_put_off_twice, cluster.logs)
    (cluster.folder / "mended").touch()
    for name in cluster.marks("frozen"):
        cluster.nodes[name].kill()
    assert wait_until(lambda: cluster.marks("done"), cluster.logs) == [survivor.name]
