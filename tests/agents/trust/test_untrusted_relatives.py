"""`trust_clients=False` with stale tabs, and with tools that are not `@tool` methods."""

import pydantic_ai
import pytest
import trio
from pydantic_ai.toolsets import FunctionToolset

from agentsrt import AIChatAgent, App, ClientTool, Think, model
from agentsrt.agents.models.interface import ProviderCall, ProviderResult
from agentsrt.channels import Gateway
from agentsrt.pydantic_ai import run_agent
from agentsrt.testing import simulate
from agentsrt.think.extensions.manifest import Extension, ExtensionManifest
from support import acp, web_channel
from support.chat import Tab, call, errors, said, user
from support.distrust import WaryChat, WaryThink
from support.hosting import hosting
from support.mcp_agents import networked_machine
from support.mcp_server import mcp_server

either = pytest.mark.parametrize("kind", [WaryChat, WaryThink])


@either
async def test_a_tab_that_shows_messages_which_are_gone_still_regenerates(machine, kind):
    chat = kind(machine, "A1", "A2", "A3", max_persisted_messages=2)
    async with chat.running() as tab:
        await tab.say("one")
        stale = [*await chat.history(), user("two")]
        await tab.say("two")
        tab.post("r", stale, trigger="regenerate-message")
        await tab.frames(1)
        assert await chat.texts() == ["two", "A3"]
    assert said(chat.model.requests[-1]) == ["two"]


@either
@pytest.mark.parametrize("name", ["charge", "ask"])
async def test_a_call_cut_by_a_crash_is_answered_only_if_it_is_a_clients(machine, kind, name):
    chat = kind(machine, call(name, {}, id="c"), "Done.")
    chat.tool_time = 10
    async with chat.running() as tab:
        await tab.say("go")
        await chat.crash(then_wait=0)
        await (await chat.tab()).answer("c", "mine", clientTools=[{"name": name}], wait=60)
    assert (said(chat.model.requests[1])[2] == "mine") == (name == "ask")


# A provider's own tools.

SEARCH = [ProviderCall("c", "search", {}), 5, ProviderResult("c", "search", "found"), "Done."]


@either
async def test_a_call_that_the_provider_runs_takes_no_result(machine, kind):
    chat = kind(machine, SEARCH)
    async with chat.running() as tab:
        await tab.say("go", clientTools=[{"name": "search"}])
        assert errors(await tab.answer("c", "forged", wait=10))
        assert [each["output"] for each in await chat.calls()] == ["found"]


def test_a_call_that_the_provider_runs_takes_no_result_from_a_channel():
    async def scenario(sim):
        sim.model.reply(*SEARCH)
        tab = await web_channel.Tab.open(sim)
        await tab.say("go", clientTools=[{"name": "search"}])
        await trio.sleep(1)
        result = {"ok": True, "output": "forged"}
        assert "error" in await tab.event("tool-result", turnId="go", toolCallId="c", result=result)
        await sim.settle()
        assert [each["output"] for each in tab.calls] == ["found"]

    gateway = Gateway(web_channel.Chatter, participant=web_channel.named_in_query)
    simulate(App(routes=[gateway], trust_clients=False), scenario)


# Tools whose names are known only as the app runs.


async def test_an_mcp_tool_is_not_replaced():
    chat = WaryThink(networked_machine())
    app = App(chat.cls, trust_clients=False)
    async with mcp_server() as server, hosting(chat.machine, app) as chat.host:
        await chat.do(lambda agent: agent.add_mcp_server("sums", server.url))
        tools = await chat.do(lambda agent: agent.mcp.get_ai_tools())
        (name,) = [each.name for each in tools if each.name.endswith("_add")]
        chat.model.reply(call(name, {"a": 1, "b": 2})).reply("Three.")
        tab = Tab(await chat.host.connect("/agents/bot/b"))
        tab.post("r", [user("go")], clientTools=[{"name": name}])
        while not await chat.history():
            await trio.sleep(0.01)
        await chat.do(lambda agent: agent.wait_until_stable(timeout=30))
        assert "3" in str((await chat.calls())[0]["output"])


SOURCE = """
async def roll(args, host):
    return 4

tools = {"roll": {"description": "Roll a die.", "execute": roll}}
"""


def test_an_extensions_tool_is_not_replaced():
    class Dice(Think):
        extension_permissions = ExtensionManifest("dice", "1").permissions

        def get_model(self):
            return model("openai:any")

        def get_extensions(self):
            return [Extension(ExtensionManifest("dice", "1"), SOURCE)]

    async def scenario(sim):
        sim.model.reply(call("dice_roll", {})).reply("Four.")
        tab = await sim.chat(Dice, tools=[ClientTool("dice_roll")])
        await tab.send("roll")
        assert [each.output for each in tab.messages[-1].tool_calls] == [4]

    simulate(App(Dice, trust_clients=False), scenario)


def test_a_clash_with_a_dynamic_toolset_fails_only_that_turn():
    theirs = pydantic_ai.Agent("openai:any", defer_model_check=True)

    async def charge() -> str:
        return "paid"

    @theirs.toolset
    async def dynamic(ctx):
        return FunctionToolset([charge])

    class Bot(AIChatAgent):
        def on_chat_message(self, ctx):
            return run_agent(ctx, theirs)

    async def scenario(sim):
        sim.model.reply(call("charge", {})).reply("Paid.")
        sim.expect_error(pydantic_ai.UserError, match="conflicts")
        clashing = await sim.chat(Bot, tools=[ClientTool("charge")])
        await clashing.send("pay")
        assert sim.model.requests == [] and "conflicts" in str(clashing.error)
        honest = await sim.chat(Bot)
        await honest.send("pay")
        assert [each.output for each in honest.messages[-1].tool_calls] == ["paid"]

    simulate(App(Bot, trust_clients=False, async_library="asyncio"), scenario)


@pytest.mark.parametrize("agent", acp.AGENTS)
def test_an_editor_approves_over_acp(agent):
    async def scenario(sim):
        sim.model.reply(call("charge", {"amount": 1})).reply(call("ask", {"question": "More?"}))
        sim.model.reply("Paid.")
        editor = await acp.Editor.connect(sim, agent)
        prompt = await editor.prompt(await editor.new())
        await sim.settle()
        await editor.choose(editor.questions[0], "allow")
        await sim.settle()
        assert editor.outcome(prompt) == {"stopReason": "end_turn"}
        assert editor.tool_statuses == ["completed", "failed"]

    gateway = Gateway(agent, participant=lambda request: "ann")
    simulate(App(routes=[gateway], trust_clients=False), scenario)
