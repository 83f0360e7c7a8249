"""`sim.run_inside` and `sim.ids_of`, and cloned sub-agents and missing classes in a simulation."""

import asyncio

import pytest
import trio

from agentsrt import Agent, App, get_current_agent
from agentsrt.runtime.errors import InvalidNameError, PlatformError, UnknownClassError
from agentsrt.testing import simulate


class Box(Agent):
    async def put(self, value: int) -> None:
        self.ctx.storage.kv.put("n", value)

    async def note_the_time(self) -> None:
        self.ctx.storage.kv.put("at", self.ctx.now())


class Lid(Box):
    pass


app = App(Box, Lid)


async def test_a_function_gets_the_instance_and_its_result_is_not_copied(sim):
    sim.start(app)
    await sim.get(Box, "a").put(1)
    box = await sim.run_inside(sim.id_of(Box, "a"), lambda box: get_current_agent().agent)
    assert (type(box), box.name) == (Box, "a")
    await sim.advance(1000)
    assert await sim.run_inside(sim.id_of(Box, "a"), lambda box: box.ctx.storage.kv.get("n")) == 1


async def test_a_function_waits_at_both_gates(sim):
    async def block():
        await trio.sleep(5)

    sim.start(app)
    a, began = sim.id_of(Box, "a"), sim.now
    await sim.run_inside(a, lambda box: box.ctx.spawn(box.ctx.block_concurrency_while, block))
    await sim.advance(1)
    assert await sim.run_inside(a, lambda box: box.ctx.now()) == began + 5
    sim.inject("power_loss", on="commit")
    with pytest.raises(PlatformError):
        await sim.run_inside(a, lambda box: box.put(1))
    assert await sim.run_inside(a, lambda box: box.ctx.storage.kv.get("n")) is None


async def test_a_failed_assertion_keeps_its_traceback(sim):
    def check(box):
        assert box.name == "b"

    sim.start(app)
    with pytest.raises(AssertionError) as caught:
        await sim.run_inside(sim.id_of(Box, "a"), check)
    assert caught.traceback[-1].name == "check"
    with pytest.raises(TypeError, match=r"sim\.id_of"):
        await sim.run_inside(Box, check)
    with pytest.raises(UnknownClassError):
        await sim.run_inside(sim.id_of(Agent, "a"), check)


def test_a_function_of_an_asyncio_app_may_use_asyncio():
    async def nap(box):
        await asyncio.gather(asyncio.sleep(2), box.put(1))
        return box.ctx.storage.kv.get("n")

    async def scenario(sim):
        assert await sim.run_inside(sim.id_of(Box, "a"), nap) == 1
        ran.append(sim.ids_of(Box))

    ran = []
    simulate(App(Box, async_library="asyncio"), scenario)
    assert [str(each) for each in ran[0]] == ["Box/a"]


async def test_a_class_is_listed_awake_asleep_and_nested_without_waking_anyone(sim):
    sim.start(app)
    assert sim.ids_of(Box) == []
    nested = sim.id_of(Box, "inner", sim.id_of(Lid, "lid"))
    await sim.run_inside(nested, lambda box: box.put(1))
    await sim.get(Box, "b").put(1)
    await sim.run_inside(sim.id_of(Box, "a"), lambda box: None)
    assert sim.ids_of(Box) == [sim.id_of(Box, "a"), sim.id_of(Box, "b"), nested]
    await sim.advance(1000)
    assert sim.ids_of("Box") == [sim.id_of(Box, "b"), nested]
    assert not sim.is_awake(Box, "b")
    sim.inject("kill")
    assert sim.ids_of(Box) == [sim.id_of(Box, "b"), nested]


async def test_a_cloned_sub_agent_is_listed_and_runs_the_same_schedules(sim):
    sim.start(app)
    home, began = sim.id_of(Box, "home"), sim.now
    await sim.run_inside(home, lambda box: box.sub_agent(Lid, "a"))
    await sim.run_inside(sim.id_of(Lid, "a", home), lambda lid: lid.schedule(60, lid.note_the_time))
    await sim.run_inside(home, lambda box: box.clone_sub_agent(Lid, "a", "b"))
    with pytest.raises(InvalidNameError, match="no sub-agent Lid/typo"):
        await sim.run_inside(home, lambda box: box.clone_sub_agent(Lid, "typo", "b"))
    listed = await sim.run_inside(home, lambda box: box.list_sub_agents())
    assert [each.name for each in listed] == ["a", "b"]
    await sim.advance(1000)
    for lid in sim.ids_of(Lid):
        assert await sim.run_inside(lid, lambda lid: lid.ctx.storage.kv.get("at")) == began + 60
    assert len(sim.ids_of(Lid)) == 2


async def test_a_missing_class_holds_up_no_other_alarm_and_loses_none_below_it(sim):
    sim.start(app)
    nested = [sim.id_of(Box, "inner", sim.id_of(Lid, str(n))) for n in range(3)]
    for each, delay in [*((each, 60) for each in nested), (other := sim.id_of(Box, "other"), 70)]:
        await sim.run_inside(each, lambda box, delay=delay: box.schedule(delay, box.note_the_time))
    began = sim.now
    await sim.advance(30)
    sim.inject("code_update", app=App(Box))
    await sim.advance(970)
    assert [step.text for step in sim.trace if step.kind == "log"] == ["alarms:class_missing"]
    sim.inject("code_update", app=app)
    await sim.advance(100)
    for each, delay in [(nested[0], 1000), (nested[2], 1000), (other, 70)]:
        assert await sim.run_inside(each, lambda box: box.ctx.storage.kv.get("at")) == began + delay
