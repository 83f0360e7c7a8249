"""The MCP client against the protocol's reference server. Run by `make interop-mcp`."""

import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import trio

from agentsrt import App, ScriptedModel, Think, open_runtime
from agentsrt.models import File
from support.process import wait_until

PROGRAM = (
    Path(__file__).parent / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
)
PATHS = {"streamableHttp": "/mcp", "sse": "/sse"}


class Everything:
    def __init__(self, transport):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._transport = transport
        self.url = f"http://127.0.0.1:{self._port}{PATHS[transport]}"

    def start(self):
        env = {"PATH": os.environ["PATH"], "PORT": str(self._port)}
        command = ["node", PROGRAM, self._transport]
        self._process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
        wait_until(self._is_listening)

    def kill(self):
        self._process.kill()
        self._process.wait()

    async def restart(self):
        await trio.to_thread.run_sync(self.kill)
        await trio.to_thread.run_sync(self.start)

    def _is_listening(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)):
            return True


@pytest.fixture(params=PATHS)
def server(request):
    everything = Everything(request.param)
    everything.start()
    yield everything
    everything.kill()


@pytest.fixture
def llm():
    return ScriptedModel()


@pytest.fixture
async def bot(server, llm, tmp_path):
    class Bot(Think):
        def get_model(self):
            return llm

        async def on_start(self):
            self.mcp.configure_elicitation(lambda question: {"name": question.server_name})

        async def add(self, url: str) -> None:
            self.server_id = (await self.add_mcp_server("Everything", url)).id

        async def ask(self, method: str, *args):
            return await getattr(self.mcp, method)(self.server_id, *args)

        async def listed(self):
            return self.mcp.list_resources(), self.mcp.list_prompts()

        async def tool_named(self, name: str) -> str:
            return f"tool_{self.server_id}_{name}"

    async with open_runtime(App(Bot), data=tmp_path) as runtime:
        await runtime.get(Bot, "b").add(server.url)
        yield runtime.get(Bot, "b")


async def use(bot, llm, *calls):
    """What the model is sent after a step with these calls: the results, and any files."""
    llm.reply(*[ScriptedModel.call(await bot.tool_named(name), input) for name, input in calls])
    llm.reply("Done.")
    assert (await bot.chat("Go.")).status == "completed"
    *_, results = (each for each in llm.requests[-1].messages if each.role == "tool")
    files = [each for each in llm.requests[-1].messages[-1].content if isinstance(each, File)]
    return [each.content for each in results.content], files


async def test_calls_work_through_a_restart(bot, llm, server):
    calls = [("echo", {"message": word}) for word in "abc"]
    for _ in range(3):
        assert await use(bot, llm, *calls) == (["Echo: a", "Echo: b", "Echo: c"], [])
        await server.restart()


async def test_the_model_gets_each_kind_of_content_once(bot, llm):
    calls = ("get-tiny-image", {}), ("get-structured-content", {"location": "Chicago"})
    (about_image, weather), [image] = await use(bot, llm, *calls)
    assert image.url.startswith("data:image/png;base64,iVBOR")
    assert "iVBOR" not in about_image
    assert weather.count("temperature") == 1


async def test_resources_and_prompts_can_be_read(bot):
    resources, prompts = await bot.listed()
    assert (await bot.ask("read_resource", resources[0]["uri"]))["contents"][0]["text"]
    assert all("{" in each["uriTemplate"] for each in await bot.ask("list_resource_templates"))
    assert "args-prompt" in [each["name"] for each in prompts]
    prompt = await bot.ask("get_prompt", "args-prompt", {"city": "Oslo"})
    assert "Oslo" in prompt["messages"][0]["content"]["text"]


async def test_a_question_reaches_the_hook_and_its_answer_the_server(bot, llm):
    [result], _ = await use(bot, llm, ("trigger-elicitation-request", {}))
    assert "Name: Everything" in result
