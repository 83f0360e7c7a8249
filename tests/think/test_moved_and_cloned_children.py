"""A Think's children, when they are cloned and when their class is moved or erased."""

import pytest
import trio

from agentsrt import App, Message
from agentsrt.testing import crash_everywhere, simulate
from support.class_changes import command
from support.think_app import Base, Lead, Researcher, app, run_events


class Scholar(Base):
    pass


@pytest.mark.parametrize("new", ["Scholar", None])
def test_a_parents_agent_runs_follow_their_class(tmp_path, new):
    async def delegate(sim):
        sim.model.reply("Found it.")
        lead = sim.id_of(Lead, "default")
        await sim.run_inside(lead, lambda lead: lead.run_agent_tool(Researcher, "Look", run_id="r"))
        await sim.advance(1000)
        (tmp_path / "actors").mkdir()
        for name, file in sim._on_stage().host.drive.files.items():
            (tmp_path / name).write_bytes(file.data)

    async def look(sim):
        events = run_events(await sim.connect(Lead))
        assert [each["agentType"] for each in events[:1]] == ([new] if new else [])
        assert await sim.get(Lead, "default").children() == (["r"] if new else [])
        assert await sim.get(Lead, "default").clear_agent_tool_runs() == bool(new)
        assert sim.ids_of(Scholar) == sim.ids_of(Researcher) == []

    simulate(app, delegate)
    arguments = ["move-class", "Researcher", new] if new else ["erase-class", "Researcher"]
    assert command(*arguments, "--data", tmp_path, "--yes")[0] == 0
    simulate(App(Lead, unlisted=[Scholar]), look, data=tmp_path)


@pytest.mark.exhaustive
@crash_everywhere(app, faults=["power_loss"])
async def test_a_turn_that_is_cloned_midway_ends_in_both_children(sim):
    async def fork(lead):
        child = await lead.sub_agent(Researcher, "a")
        await child.submit_messages([Message.user("Look")])
        await trio.sleep(0.01)
        lead.clone_sub_agent(Researcher, "a", "b")

    sim.model.respond_with(lambda request: ["Found ", 1.0, "it."])
    lead = sim.id_of(Lead, "default")

    @sim.check
    async def both_are_whole_or_there_is_one():
        if await sim.run_inside(lead, lambda lead: lead.has_sub_agent(Researcher, "b")):
            for name in "ab":
                child = sim.id_of(Researcher, name, lead)
                messages = await sim.run_inside(child, lambda child: child.messages)
                assert [each.role for each in messages] == ["user", "assistant"]

    await sim.run_inside(lead, fork)
