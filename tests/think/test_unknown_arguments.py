"""No kind of tool runs, or reaches a person or a client, with an argument that it lacks."""

import pytest
from pydantic import BaseModel, ConfigDict
from pydantic_ai import Agent

from agentsrt import AIChatAgent, App, Tool, tool
from agentsrt.agents.mcp.tools import as_tools
from agentsrt.agents.tools import tool as tool_module
from agentsrt.pydantic_ai import run_agent
from agentsrt.testing import current_sim, simulate
from agentsrt.think import ToolDecision, agent_tool, create_execute_tool
from agentsrt.think.extensions.source import DeclaredTool, ExtensionTool
from support.approvals import Staff, last_result
from support.think_app import Base, Researcher, call

FIELDS = {"dry_run": {"type": "boolean"}}
SCHEMA = {"type": "object", "properties": FIELDS}
WRONG = {"dryRun": True}
TOLD = "'dryRun'. Did you mean 'dry_run'? The valid ones are: dry_run."


async def ran(*input):
    current_sim().effects.record("ran", input[-1])
    return {}


@tool
async def plain(dry_run: bool = False):
    return await ran(dry_run)


@tool(needs_approval=True)
async def guarded(dry_run: bool = False):
    return await ran(dry_run)


@tool(client=True)
def in_client(dry_run: bool = False): ...


TOOLS = [
    plain,
    guarded,
    in_client,
    Tool("by_schema", "", SCHEMA, ran),
    Tool("guarded_schema", "", SCHEMA, ran, needs_approval=True),
    ExtensionTool("extension", DeclaredTool("", True, FIELDS), ran, 'args.get("dry_run")'),
    *as_tools([{"serverId": "s", "name": "mcp", "inputSchema": SCHEMA}], ran),
    agent_tool(Researcher, "", SCHEMA),
]


class Worker(Staff, Base):
    def get_tools(self):
        return [*TOOLS, create_execute_tool(TOOLS)]


class Hooked(Worker):
    async def before_tool_call(self, call):
        return ToolDecision.allow({**call.input, "tenant": "acme"})


app = App(Worker, Hooked, unlisted=[Researcher])


@pytest.mark.parametrize("cls", [Worker, Hooked])
async def test_every_kind_of_tool_refuses_it_with_no_keyword_that_a_provider_may_lack(sim, cls):
    names = [*(each.name for each in TOOLS), "declared"]
    sim.model.reply(*(call(name, WRONG) for name in names)).reply("Sorry.")
    sim.start(app)
    tab = await sim.chat(cls)
    await tab.send("go", body={"clientTools": [{"name": "declared", "parameters": SCHEMA}]})
    assert [TOLD in each.error for each in tab.messages[-1].tool_calls] == [True] * len(names)
    assert (sim.effects.count("ran"), await sim.get(cls, "default").waiting()) == (0, [])
    offered = sim.model.requests[0].tools
    assert not any("additionalProperties" in each.parameters for each in offered)
    assert [each.name for each in offered if each.is_optional] == ["tool_s_mcp"]


async def test_a_hook_may_still_add_a_key_for_every_tool(sim):
    names = ("plain", "guarded", "by_schema", "guarded_schema")
    sim.model.reply(*(call(name, {"dry_run": True}) for name in names)).reply("Done.")
    sim.start(app)
    await sim.get(Hooked, "h").chat("go")
    await sim.get(Hooked, "h").decide()
    await sim.settle()
    given = sorted((each.data for each in sim.effects), key=str)
    assert given == [True, True, *[{"dry_run": True, "tenant": "acme"}] * 2]


def without_the_check(patch):
    patch.setattr(tool_module, "check_known", lambda *_: None)


@pytest.mark.parametrize(("name", "runs"), [("guarded_schema", 0), ("guarded", 1)])
async def test_a_call_from_before_the_check_runs_only_if_what_was_shown_is_true(
    sim, monkeypatch, name, runs
):
    sim.model.reply(call(name, WRONG)).reply("Done.")
    sim.start(app)
    with monkeypatch.context() as patch:
        without_the_check(patch)
        await sim.get(Worker, "w").chat("go")
    ((_, _, shown),) = await sim.get(Worker, "w").waiting()
    await sim.get(Worker, "w").decide()
    await sim.settle()
    assert shown == ({"dry_run": False} if runs else WRONG)
    assert (sim.effects.count("ran"), TOLD in last_result(sim)) == (runs, not runs)


def test_code_gets_the_same_error_and_calls_that_it_made_before_the_check_stand(monkeypatch):
    code = (
        "await tools.by_schema(dryRun=True)\nawait tools.guarded()\n"
        "await tools.tool_s_mcp(dryRun=True)"
    )

    async def scenario(sim):
        sim.model.reply(call("execute", {"code": code})).reply("Waiting.").reply("Done.")
        with monkeypatch.context() as patch:
            without_the_check(patch)
            await sim.get(Worker, "w").chat("go")
        await sim.get(Worker, "w").decide()
        await sim.settle()
        assert [each.data for each in sim.effects] == [WRONG, False]
        assert TOLD in last_result(sim)

    simulate(app, scenario)


class Options(BaseModel):
    dry_run: bool = False


class Lenient(Options):
    model_config = ConfigDict(extra="ignore")


theirs = Agent("openai:any", defer_model_check=True)


@theirs.tool_plain
async def flat(options: Options):
    return await ran(options)


@theirs.tool_plain(requires_approval=True)
async def nested(month: str, options: list[Options]):
    return await ran(options)


@theirs.tool_plain
async def lenient(options: Lenient):
    return "lenient"


@theirs.tool_plain
async def keywords(month: str = "", **more: bool):
    return "keywords"


class Desk(AIChatAgent):
    async def on_chat_message(self, ctx):
        return run_agent(ctx, theirs)


async def test_a_pydantic_ai_tool_refuses_it_unless_it_asks_for_extras(sim):
    inside = call("nested", {"month": "May", "options": [WRONG]})
    others = (call(name, WRONG) for name in ("flat", "declared", "lenient", "keywords"))
    sim.model.reply(inside, *others).reply("Sorry.")
    sim.start(App(Desk))
    tab = await sim.chat(Desk)
    await tab.send("go", body={"clientTools": [{"name": "declared", "parameters": SCHEMA}]})
    told = {each.name: each.output or TOLD in each.error for each in tab.messages[-1].tool_calls}
    assert told == {
        **dict.fromkeys(["nested", "flat", "declared"], True),
        **{name: name for name in ("lenient", "keywords")},
    }
    assert (sim.effects.count("ran"), tab.text) == (0, "Sorry.")
