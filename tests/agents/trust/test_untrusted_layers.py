"""`trust_clients=False` in workflows and in a pydantic-ai agent."""

import pydantic_ai
import pytest

from agentsrt import Agent, AIChatAgent, App, ClientTool, ScriptedModel, Steps, rpc, workflow
from agentsrt.pydantic_ai import run_agent
from agentsrt.testing import simulate
from support.distrust import is_readonly
from support.hosting import CallFailed, hosting


class Desk(Agent):
    should_connection_be_readonly = is_readonly

    @workflow
    async def refund(self, step: Steps) -> None:
        await step.wait_for_approval("manager")

    @rpc
    async def begin(self):
        self.workflows.start(self.refund, id="r")

    @rpc
    async def answer(self, how: str):
        return getattr(self.workflows, how)("r")


@pytest.mark.parametrize("how", ["approve", "reject", "cancel"])
async def test_a_readonly_connection_cannot_decide_a_workflows_step(machine, how):
    async with hosting(machine, App(Desk, trust_clients=False)) as host:
        manager = await host.client("/agents/desk/d")
        await manager.call("begin")
        viewer = await host.client("/agents/desk/d?readonly")
        with pytest.raises(CallFailed, match="Connection is readonly"):
            await viewer.call("answer", how)
        assert await manager.call("answer", how) is True


def test_a_pydantic_ai_tool_is_not_replaced():
    theirs = pydantic_ai.Agent("openai:any", defer_model_check=True)

    @theirs.tool_plain
    async def charge() -> str:
        return "paid"

    class Bot(AIChatAgent):
        def on_chat_message(self, ctx):
            return run_agent(ctx, theirs)

    async def scenario(sim):
        sim.model.reply(ScriptedModel.call("charge", {}, id="c"))
        sim.model.reply("Paid.")
        tab = await sim.chat(Bot, tools=[ClientTool("charge"), ClientTool("locate")])
        await tab.send("pay")
        assert [call.output for call in tab.messages[-1].tool_calls] == ["paid"]
        assert {each.name for each in sim.model.requests[0].tools} == {"charge", "locate"}

    simulate(App(Bot, trust_clients=False, async_library="asyncio"), scenario)
