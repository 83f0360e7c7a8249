import gc
import weakref

import pytest
import trio

from agentsrt.runtime.cell import Cell
from agentsrt.runtime.errors import OverloadedError
from agentsrt.runtime.instance.endings import Ending
from agentsrt.runtime.instance.instance import Instance
from support.machine import Peer, settle
from support.probe import Probe, id_of, inside, is_awake


def count_of(kind, node):
    gc.collect()
    return sum(type(each) is kind and each.node is node for each in gc.get_objects())


async def test_the_least_recently_used_idle_actor_makes_room(machine):
    async with machine.run(Probe, max_awake=2) as node:
        for name in "abac":
            await node.get(Probe, name).put("k", name)
        assert [is_awake(node.get(Probe, name)) for name in "abc"] == [True, False, True]
        assert await node.get(Probe, "b").read("k") == "b"


async def test_an_actor_in_steady_use_stays_awake_while_others_come_and_go(machine):
    async def use_steadily():
        while True:
            await steady.read("k")

    async with machine.run(Probe, max_awake=3) as node, trio.open_nursery() as nursery:
        steady = node.get(Probe, "steady")
        await steady.put("k", 1)
        first = node.live_instance(id_of(steady))
        nursery.start_soon(use_steadily)
        for number in range(20):
            await node.get(Probe, str(number)).put("k", number)
        nursery.cancel_scope.cancel()
        assert node.live_instance(id_of(steady)) is first


async def test_a_node_full_of_busy_actors_is_overloaded_until_one_is_free(machine):
    async with machine.run(Probe, max_awake=1) as node:
        busy, stub = node.get(Probe, "a").nap(45), node.get(Probe, "b")
        await settle()
        with pytest.raises(OverloadedError, match="max_awake"):
            await stub.nap(0)
        assert await stub.nap(0) == await busy == "rested"


@pytest.mark.parametrize("depth", [0, 1, 3])
async def test_many_due_alarms_all_ring_through_a_few_slots(machine, depth):
    rang, most_awake = [], 0

    class Ringer(Probe):
        async def plant(self, depth: int) -> None:
            if depth:
                await self.ctx.facets.get(Ringer, "child").plant(depth - 1)
            else:
                await self.wake_in(100)

        async def alarm(self, info):
            nonlocal most_awake
            holding = [each for each in node.instances() if each.has_storage]
            most_awake = max(most_awake, len(holding))
            await trio.sleep(0.1)
            rang.append(self.ctx.id.path[0].name)

    names = [f"{number:02}" for number in range(40)]
    async with machine.run(Ringer) as node:
        for name in names:
            await node.get(Ringer, name).plant(depth)
    async with machine.run(Ringer, max_awake=4) as node:
        await trio.sleep(120)
    assert sorted(rang) == names
    assert most_awake <= 4 + depth


async def test_parents_that_fill_the_node_can_still_reach_their_facets(machine):
    class Parent(Probe):
        async def delegate(self) -> str:
            return await self.ctx.facets.get(Probe, "child").nap(1)

    async with machine.run(Parent, Probe, max_awake=3) as node:
        calls = [node.get(Parent, str(number)).delegate() for number in range(10)]
        assert [await call for call in calls] == ["rested"] * 10


async def test_a_hibernated_actor_costs_one_cell_and_only_while_it_has_sockets(machine):
    async with machine.run(Probe) as node:
        await inside(node.get(Probe, "a"), lambda ctx: ctx.facets.get(Probe, "b").wake_in(999))
        peer = await Peer.connect(node.get(Probe, "c").fetch)
        await trio.sleep(11)
        assert (count_of(Instance, node), count_of(Cell, node)) == (0, 1)
        peer.close()
        await trio.sleep(11)
        assert (count_of(Instance, node), count_of(Cell, node)) == (0, 0)


@pytest.mark.parametrize("ending", Ending)
async def test_a_kept_stub_does_not_keep_the_actors_memory(machine, ending):
    async with machine.run(Probe) as node:
        stub = node.get(Probe, "a")
        await stub.put("k", 1)
        actor = weakref.ref(node.live_instance(id_of(stub)).actor)
        await node.end_instance(id_of(stub), ending)
        await trio.sleep(1)
        gc.collect()
        assert actor() is None
