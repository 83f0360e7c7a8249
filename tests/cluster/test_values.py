"""Values between nodes, and after their agent has moved."""

from random import Random

from upgrade.releases import command_of

from support import any_values
from support.any_values import MAKERS, exactly
from support.cluster import LIVE_NODES, SECRET
from support.postgres import query
from support.process import AGENTSRT, Server, wait_until

SEEDS = range(6)

MIXED_APP = """
import os
from datetime import datetime
from zoneinfo import ZoneInfo
from agentsrt import Agent, App, rpc

VALUE = ({1}, datetime(2026, 7, 1, 0, 30, tzinfo=ZoneInfo("Europe/Berlin")))

class Peer(Agent):
    async def take(self, value, call_back):
        return [os.environ["NODE"], repr(value), repr(await call_back(VALUE)), VALUE]

    @rpc
    async def visit(self, other):
        heard = []
        def hear(value):
            heard.append(repr(value))
            return VALUE
        node, *seen, result = await self.ctx.get(Peer, other).take(VALUE, hear)
        return os.environ["NODE"], node, [*seen, *heard, repr(result)]

app = App(Peer)
"""


def node(folder, name, database_url, app=any_values.__file__, program=(AGENTSRT,)):
    env = {"NODE": name, "AGENTSRT_CLUSTER": database_url, "AGENTSRT_CLUSTER_SECRET": SECRET}
    return Server(folder, app, "--data", name, env=env, program=program)


async def test_every_path_gives_a_value_back_across_nodes(database_url, tmp_path):
    given = {
        (f"/agents/{cls.__name__.lower()}/{seed}", seed): exactly(make(Random(seed)))
        for cls, make in MAKERS.items()
        for seed in SEEDS
    }
    with node(tmp_path, "a", database_url) as first:
        for path, seed in given:
            await first.call("store", seed, 0, path=path)
        with node(tmp_path, "b", database_url) as second:
            wait_until(lambda: len(query(database_url, LIVE_NODES)) == 2 and second.port)
            for (path, seed), value in given.items():
                for number in range(100):
                    owner, echoed = await second.call("send_to", f"far{number}", seed, path=path)
                    assert echoed == value, path
                    if owner == "b":
                        break
                assert owner == "b"
                if "untyped" in path:
                    async with second.connect(path) as client:
                        await client.call("attach", seed)
                        assert value in await client.call("attached"), path
            assert first.stop() == 0
            for (path, _), value in given.items():
                assert set((await second.call("stored", path=path)).values()) == {value}, path


async def test_a_node_of_an_earlier_release_gets_values_as_it_always_has(database_url, tmp_path):
    (app := tmp_path / "peers.py").write_text(MIXED_APP)
    earlier = command_of("34296bc", tmp_path / "release")
    with (
        node(tmp_path, "old", database_url, app, earlier) as old,
        node(tmp_path, "new", database_url, app) as new,
    ):
        wait_until(lambda: old.port and new.port and len(query(database_url, LIVE_NODES)) == 2)
        seen = {}
        for number in range(200):
            *way, values = await new.call("visit", f"to{number}", path=f"/agents/peer/{number}")
            seen[tuple(way)] = set(values)
            if len(seen) == 4:
                break
        assert seen["old", "new"] == seen["new", "old"] == seen["old", "old"]
        assert all("Berlin" in each for each in seen["new", "new"])
