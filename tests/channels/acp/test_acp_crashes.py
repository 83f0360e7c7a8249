import pytest

from agentsrt import ScriptedModel
from agentsrt.testing import crash_everywhere
from support.acp import AGENTS, INSTANCE, Editor, Thinker, app

SESSION = "default"
FAULTS = ("evict", "power_loss", "drop_connection")


def kept_its_socket(sim):
    return all(step.text.startswith("evict") for step in sim.trace if step.kind == "fault")


@pytest.mark.exhaustive
@pytest.mark.parametrize("agent", AGENTS)
@crash_everywhere(app, faults=FAULTS)
async def test_a_prompt_with_an_approval_survives_a_fault_anywhere(sim, agent):
    sim.model.reply("Asking. ", ScriptedModel.call("charge", {"amount": 5})).reply("Paid.")
    editor = await Editor.connect(sim, agent)
    prompt = await editor.prompt(SESSION)
    await sim.advance(600)  # It hibernates with the question open.
    await editor.join("resume", SESSION)
    for question in editor.questions:
        await editor.choose(question, "allow")
    await sim.settle()
    assert sim.effects.count("charge") <= min(1, len(editor.questions))

    reader = await Editor.connect(sim, agent)
    await reader.join("load", SESSION)
    assert "Asking. Paid.".startswith(reader.text())
    if kept_its_socket(sim):
        assert (editor.text(), editor.tool_statuses) == (reader.text(), reader.tool_statuses)
        assert editor.outcome(prompt) == {"stopReason": "end_turn"}
        assert editor.text() == "Asking. Paid."


@crash_everywhere(app, faults=["kill"])
async def test_a_client_tool_is_refused_though_the_editor_never_returns(sim):
    sim.model.reply(1, ScriptedModel.call("ask", {"question": "Where?"})).reply("No idea.")
    editor = await Editor.connect(sim, Thinker)
    await editor.prompt(SESSION)
    await editor.client.disconnect()
    await sim.advance(600)
    agent = sim.id_of(Thinker, INSTANCE)
    if sim.sql(agent, "SELECT 1 FROM sqlite_schema WHERE name = 'agentsrt_channel_turns'"):
        assert sim.sql(agent, "SELECT id FROM agentsrt_channel_turns WHERE is_open") == []
