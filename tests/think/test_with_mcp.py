"""Think's turns with a real MCP server."""

import pytest

from agentsrt import Message, ScriptedModel, SharedMcp, tool
from agentsrt.agents.mcp.tools import as_tools
from agentsrt.runtime.instance.endings import Ending
from agentsrt.think import SharedWorkspace, Think, TurnConfig, agent_tool, create_execute_tool
from agentsrt.think.code_mode.functions import collect
from agentsrt.think.sandbox.worker import HostCall
from support.mcp_agents import running
from support.mcp_server import mcp_server

call = ScriptedModel.call
SUM = {"a": 1, "b": 2}


@tool(needs_approval=True)
def confirm() -> None: ...


class Scripted(Think):
    llm: ScriptedModel

    def get_model(self):
        return self.llm

    async def outputs(self):
        await self.wait_until_stable()
        return [each.error or each.output for m in self.messages for each in m.tool_calls]


class Aide(Scripted):
    def __init__(self, ctx):
        super().__init__(ctx)
        self.workspace = SharedWorkspace(self)

    async def before_turn(self, ctx):
        return TurnConfig(tools=await SharedMcp(self).get_ai_tools())


class Owner(Scripted):
    def get_tools(self):
        in_code = [confirm, *self.mcp.get_ai_tools()]
        return [agent_tool(Aide, "Helps."), create_execute_tool(in_code)]

    async def add(self, url):
        return f"tool_{(await self.add_mcp_server('sums', url)).id.replace('-', '')}"

    async def ask(self):
        await self.save_messages([Message.user("go")])
        return await self.outputs()

    async def read(self, path):
        return await self.workspace.read_file(path)


def script(monkeypatch):
    monkeypatch.setattr(Scripted, "llm", ScriptedModel(), raising=False)
    return Scripted.llm


async def test_a_turn_has_the_servers_tools_after_an_eviction_and_reads_of_its_death(monkeypatch):
    llm = script(monkeypatch)
    async with running(Owner, Aide) as host:
        owner = host.get(Owner, "a")
        async with mcp_server() as server:
            prefix = await owner.add(server.url)
            await host.end(Owner, "a", Ending.EVICT)
            llm.reply(call(f"{prefix}_add", SUM), call(f"{prefix}_fail", {"reason": "No luck."}))
            llm.reply("Three.")
            added, failed = await owner.ask()
        assert added["structuredContent"] == {"result": 3} and "No luck." in failed
        llm.reply(call(f"{prefix}_add", SUM)).reply("It is down.")
        assert isinstance((await owner.ask())[-1], str)
        assert len(llm.requests) == 4


async def test_code_that_is_approved_after_an_eviction_has_the_servers_tools(monkeypatch):
    llm = script(monkeypatch)
    async with mcp_server() as server, running(Owner, Aide) as host:
        owner = host.get(Owner, "a")
        add = f"await tools.{await owner.add(server.url)}_add(a=1, b=2)"
        llm.reply(call("execute", {"code": f"{add}\nawait tools.confirm()\n{add}"}))
        llm.reply("Asking.").reply("Three.")
        [paused] = await owner.ask()
        await host.end(Owner, "a", Ending.EVICT)
        outcome = await owner.approve_execution(paused["execution_id"])
        assert outcome["result"]["structuredContent"] == {"result": 3}
        assert await owner.outputs() == [outcome]


async def test_a_delegate_uses_the_files_and_servers_of_the_parent_that_waits(monkeypatch):
    llm = script(monkeypatch)
    async with mcp_server() as server, running(Owner, Aide) as host:
        owner = host.get(Owner, "a")
        prefix = await owner.add(server.url)
        llm.reply(call("aide", {"task": "add"}))
        llm.reply(call(f"{prefix}_add", SUM), call("write", {"path": "/sum", "content": "3"}))
        llm.reply("Written.").reply("Done.")
        assert (await owner.ask(), await owner.read("/sum")) == (["Written."], "3")
        assert llm.requests[2].messages[-1].content[0].content == "3"


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"text": {"pattern": "^(b+)+$"}}},
        {"properties": {"text": {"$ref": "#/nowhere"}}},
        {"properties": {"text": {"type": "string"}}, "required": None},
        {"properties": None},
    ],
)
def test_code_leaves_a_servers_patterns_and_broken_schemas_to_that_server(schema):
    tools = as_tools([{"serverId": "s", "name": "t", "inputSchema": schema}], None)
    assert "tools.tool_s_t(" in create_execute_tool(tools).description
    [function] = collect(tools, None).values()
    assert function.input_of(HostCall(function.name, [], {"text": "a"})) == {"text": "a"}
    function.check({"text": "a"})
