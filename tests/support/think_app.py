"""Think agents, and what they must survive."""

import json

import anyio

from agentsrt import App, Message, ScriptedModel, model, tool
from agentsrt.testing import current_sim
from agentsrt.think import Think, agent_tool
from support.scenarios import assert_reply, had_model_fault, insist

call = ScriptedModel.call


class Base(Think):
    include_workspace_tools = False

    def get_model(self):
        return model("openai:any")


class Clerk(Base):
    include_workspace_tools = True

    @tool
    async def send_mail(self, to: str) -> str:
        """Send an email."""
        current_sim().effects.record("mail", to)
        await anyio.sleep(1)
        return "sent"

    @tool(needs_approval=True)
    async def charge(self, amount: int) -> str:
        """Take a payment."""
        current_sim().effects.record("charge", amount)
        await anyio.sleep(1)
        return "paid"

    @tool(client=True)
    async def ask(self, question: str) -> str:
        """Ask the user."""

    async def on_chat_response(self, result):
        await anyio.sleep(1)
        self.set_state(result.status)


class Researcher(Base):
    pass


class Lead(Base):
    def get_tools(self):
        return [agent_tool(Researcher, "Looks things up.", display_name="Research")]

    async def children(self) -> list[str]:
        return [child.name for child in self.list_sub_agents()]


app = App(Clerk, Lead, unlisted=[Researcher])


def run_events(client):
    """As the npm client keeps them: one for each sequence number, which must always agree."""
    events = {}
    for frame in map(json.loads, client.received):
        if frame["type"] == "agent-tool-event":
            key = (frame["event"]["runId"], frame["sequence"])
            assert events.setdefault(key, frame["event"]) == frame["event"]
    return [events[key] for key in sorted(events)]


def forwarded_text(events):
    chunks = [json.loads(event["body"]) for event in events if event["kind"] == "chunk"]
    return "".join(chunk["delta"] for chunk in chunks if chunk["type"] == "text-delta")


async def turn_with_tools(sim):
    note = call("write", {"path": "/note", "content": "hi"})
    sim.model.reply(note, call("send_mail", {"to": "ann"})).reply("Done.")
    tab = await sim.chat(Clerk)
    await tab.send("go")
    assert sim.effects.count("mail") <= 1
    assert_reply(sim, tab, "Done.")
    assert tab.state in ("completed", "error"), "on_chat_response must run at least once"


async def approval_in_a_new_message(sim):
    sim.model.reply(call("charge", {"amount": 5})).reply("Paid.")
    tab = await sim.chat(Clerk)
    await tab.send("pay")
    approved = await tab.approve()
    assert sim.effects.count("charge") <= approved
    assert tab.pending == []
    assert_reply(sim, tab, "Paid.")
    states = [each.state for message in tab.messages for each in message.tool_calls]
    assert set(states) <= {"output-available", "output-error"}


async def submission(sim):
    """It has no client, so nothing but the stored turn can finish it."""
    sim.model.reply("One ", "two.")
    clerk = sim.get(Clerk, "c")
    made = await insist(lambda: clerk.submit_messages([Message.user("go")], idempotency_key="k"))
    await sim.settle()
    (record,) = await insist(clerk.list_submissions)
    assert record.submission_id == made.submission_id
    assert record.status == ("error" if had_model_fault(sim) else "completed")
    assert (
        had_model_fault(sim)
        or await insist(lambda: clerk.submission_text(made.submission_id)) == "One two."
    )


async def delegation(sim):
    sim.model.reply(call("researcher", {"task": "dig"})).reply("Found ", 5, "it.").reply("Told.")
    tab = await sim.chat(Lead)
    await tab.send("ask")
    children, events = await insist(sim.get(Lead, "default").children), run_events(tab)
    assert len(children) <= 1, "a parent that restarts must rejoin its child"
    if children and not had_model_fault(sim):
        assert [each.output for each in tab.messages[-1].tool_calls] == ["Found it."]
        assert (events[0]["kind"], events[-1]["kind"]) == ("started", "finished")
        assert forwarded_text(events) == "Found it."


THINK_SCENARIOS = {
    each.__name__: each
    for each in (turn_with_tools, approval_in_a_new_message, submission, delegation)
}
