"""Each layer that cuts says so, with the true length and what to do."""

import json

import pytest
from pydantic_ai import BinaryContent, ImageUrl
from pydantic_ai.messages import ToolReturnPart

from agentsrt import App, tool
from agentsrt.agents.mcp.status import McpError
from agentsrt.agents.mcp.tools import as_tools
from agentsrt.agents.pydantic_ai.messages import output_of
from agentsrt.agents.tools.results import ATTACHED, readable
from agentsrt.scheduler.workflows.values import short
from agentsrt.testing import simulate
from agentsrt.think import agent_tool, create_execute_tool
from support.approvals import last_result
from support.think_app import Base, call, run_events


class Reader(Base):
    @tool
    def dump(self) -> str:
        return "x" * 3_000_000

    def get_tools(self):
        return [agent_tool(Reader, "Reads."), create_execute_tool([])]


async def test_a_result_that_is_cut_twice_keeps_its_length_for_the_model_and_clients(sim):
    sim.model.reply(call("reader", {"task": "Read."})).reply(call("dump", {}))
    sim.model.reply("Much.").reply("Told.")
    sim.start(App(Reader))
    tab = await sim.chat(Reader)
    await tab.send("go")
    chunks = [json.loads(each["body"]) for each in run_events(tab) if each["kind"] == "chunk"]
    (shown,) = (each["output"] for each in chunks if each["type"] == "tool-output-available")
    for text in (shown, sim.model.requests[2].messages[-1].content[0].content):
        assert "original length: 3000000. " in text and "Ask for less at once." in text[-300:]


def test_code_is_told_how_much_of_its_result_prints_and_error_is_missing():
    async def scenario(sim):
        async def told(code):
            sim.model.reply(call("execute", {"code": code})).reply("Done.")
            await sim.get(Reader, "r").chat("go")
            return json.loads(last_result(sim))

        output = await told("print('p' * 9000)\nprint('q')\n'r' * 30000")
        assert "length: 30000. " in output["result"] and "Return less" in output["result"]
        assert output["logs"][-1].endswith("length: 9003. The end of it was not kept. Print less.]")
        error = (await told("raise ValueError('e' * 9000 + 'the end')"))["error"]
        assert "The middle of it was not kept." in error and error.endswith("the end")

    simulate(App(Reader), scenario)


async def test_a_servers_error_says_what_it_leaves_out():
    async def fail(*_):
        blocks = [{"type": "image", "data": "AA=="}, {"type": "text", "text": "e" * 9000}]
        return {"isError": True, "content": blocks}

    (made,) = as_tools([{"serverId": "s", "name": "t", "inputSchema": {}}], fail)
    with pytest.raises(McpError, match=r"length: 90\d\d\. The end of it was not kept") as raised:
        await made.run({})
    assert ATTACHED not in str(raised.value)


@pytest.mark.parametrize("listed", [300, 500])
def test_structured_content_is_left_out_only_if_the_text_has_all_of_it(listed):
    rows = [f"row-{number}" for number in range(500)]
    content = [{"type": "text", "text": ", ".join(rows[:listed])}]
    text, _ = readable({"content": content, "structuredContent": {"rows": rows}})
    assert text.count("row-499") == 1


def test_a_pydantic_ai_result_counts_the_files_that_it_leaves_out():
    image = BinaryContent(b"1", media_type="image/png")
    result = ToolReturnPart("t", [image, image], "c")
    assert "left out: 2" in output_of(result, [ImageUrl("https://a.test/b.png")])["text"]
    assert "left out" not in output_of(ToolReturnPart("t", image, "c"))["text"]


def test_a_workflows_error_says_that_it_was_cut():
    assert short("e" * 9000).endswith("length: 9000. The end of it was not kept.]")
