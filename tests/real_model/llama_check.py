"""Each protocol against a real model on llama.cpp. Run by `make test-model`."""

import json
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import httpx2
import pytest
from real_model.prepare import LLAMA_SERVER, MODEL_FILE, prepare
from trio_websocket import ConnectionClosed

from agentsrt import App, Think, generate, open_runtime, tool
from agentsrt.agents.models.interface import (
    File,
    Finish,
    ModelError,
    ModelMessage,
    ModelRequest,
    Text,
    ToolCall,
    ToolResult,
)
from agentsrt.agents.models.providers import model
from agentsrt.think import TurnConfig
from support.process import Server, wait_until, write_files
from support.provider import PNG, assistant, collect, text_of, user

MODELS = {
    "chat": ("llamacpp:smol", {}),
    "messages": ("anthropic:smol", {}),
    "responses": ("llamacpp:smol", {"api": "responses"}),
}
TEMPLATE = Path(__file__).with_name("chat_template.jinja")
CONTEXT_TOKENS = 2048
STORY = "Write a long story about a lighthouse keeper."
DELTAS_BEFORE_KILL = 12
CHAT = "/agents/bot/one"
APP = """
import os
from agentsrt import AIChatAgent, App, model, rpc

class Bot(AIChatAgent):
    async def on_chat_message(self, ctx):
        llm = model({name!r}, base_url=os.environ["URL"], api_key="", **{options})
        async for chunk in ctx.generate(llm, system="Tell stories.", max_tokens=30, temperature=0):
            yield chunk

    @rpc
    async def settled(self) -> bool:
        return await self.wait_until_stable()

app = App(Bot)
"""

pytestmark = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    prepare()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = tmp_path_factory.mktemp("llama") / "log"
    options = f"--host 127.0.0.1 --port {port} --ctx-size {CONTEXT_TOKENS} --threads 2 --parallel 1"
    with log.open("w") as output:
        process = subprocess.Popen(
            [
                LLAMA_SERVER,
                "--model",
                MODEL_FILE,
                "--chat-template-file",
                TEMPLATE,
                *options.split(),
            ],
            stdout=output,
            stderr=output,
        )

    def is_ready():
        assert process.poll() is None, log.read_text()
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/health").is_success

    try:
        wait_until(is_ready, log.read_text)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


def served(name, url, **options):
    return model(MODELS[name][0], base_url=url, api_key="", **MODELS[name][1], **options)


async def ask(name, url, *messages, max_tokens=20, **options):
    request = ModelRequest(messages=list(messages), max_tokens=max_tokens, temperature=0)
    return await collect(served(name, url, **options), request)


async def test_an_answer_streams_with_its_usage(name, url):
    events = await ask(name, url, user("What is the capital of France?"), max_tokens=100)
    assert "Paris" in text_of(events)
    assert len(events) > 3
    assert events[-1].reason == "stop"
    assert events[-1].usage.input_tokens > 0
    assert events[-1].usage.output_tokens > 0


@dataclass
class Capital:
    city: str
    continent: Literal["Europe", "Asia", "Africa"]


async def test_a_typed_value_is_given(name, url):
    question = "What is the capital of France, and on which continent is it?"
    answer = await generate(
        served(name, url), question, output=Capital, temperature=0, max_tokens=100
    )
    assert answer.output == Capital("Paris", "Europe")


async def test_a_forced_call_runs_the_tool(name, url, tmp_path):
    asked = []

    class Forecaster(Think):
        include_workspace_tools = False

        def get_model(self):
            return served(name, url)

        async def before_turn(self, ctx):
            return TurnConfig(
                system="", tool_choice="required", temperature=0, max_tokens=100, max_steps=2
            )

        @tool
        async def weather(self, city: str) -> str:
            """Get the weather in a city."""
            asked.append(city)
            return "Sunny."

    async with open_runtime(App(Forecaster), data=tmp_path) as runtime:
        result = await runtime.get(Forecaster, "f").chat("What is the weather in Paris?")
    assert (result.status, asked[:1]) == ("completed", ["Paris"]), result


async def test_the_token_limit_is_reported(name, url):
    if name == "responses":
        pytest.xfail("llama.cpp calls a response completed even if the limit cut it off.")
    assert (await ask(name, url, user(STORY), max_tokens=5))[-1].reason == "length"


async def test_a_prefill_is_continued_and_not_repeated(name, url):
    if name == "responses":
        pytest.skip("This API has no prefill.")
    question, start = user("What is the capital of France?"), "The capital of France is "
    events = await ask(name, url, question, assistant(start), prefill=True)
    assert text_of(events).startswith("Paris")


async def test_an_untidy_history_is_accepted(name, url):
    events = await ask(
        name,
        url,
        assistant("Welcome."),
        user(" "),
        user("Look.", File(PNG, "image/png", "dot.png")),
        assistant(ToolCall("a.b", "look", "{}")),
        ModelMessage("tool", [ToolResult("a.b", "look", "")]),
        assistant(Text("")),
        user("Say hello."),
    )
    assert text_of(events)
    assert isinstance(events[-1], Finish)


async def test_too_long_a_prompt_is_a_context_overflow(name, url):
    with pytest.raises(ModelError) as raised:
        await ask(name, url, user("word " * CONTEXT_TOKENS * 2))
    assert raised.value.kind == "context_overflow"


@pytest.mark.parametrize("prefill", [True, False])
async def test_a_turn_killed_mid_answer_keeps_what_was_seen(name, url, prefill, tmp_path):
    write_files(
        tmp_path,
        {
            "app.py": APP.format(
                name=MODELS[name][0], options=MODELS[name][1] | {"prefill": prefill}
            )
        },
    )
    env = {"URL": url}
    with Server(tmp_path, "app.py", env=env) as server:
        seen = await read_until_killed(server)
    with Server(tmp_path, "app.py", env=env) as server:
        messages = await recovered_messages(server)
    assert [message["role"] for message in messages] == ["user", "assistant"]
    answer = stored_text(messages[1])
    print(f"\n{name}, prefill={prefill}: {seen!r} then {answer[len(seen) :][:160]!r}")
    assert answer.startswith(seen)
    assert len(answer) > len(seen)
    assert not prefill or answer.count(seen) == 1


async def read_until_killed(server):
    message = {"id": "u1", "role": "user", "parts": [{"type": "text", "text": STORY}]}
    init = {"method": "POST", "body": json.dumps({"messages": [message]})}
    deltas = []
    async with server.connect(CHAT) as client:
        request = {"type": "cf_agent_use_chat_request", "id": "r1", "init": init}
        await client.socket.send_message(json.dumps(request))
        with suppress(ConnectionClosed):
            while True:
                frame = json.loads(await client.socket.get_message())
                if frame["type"] != "cf_agent_use_chat_response":
                    continue
                assert not frame.get("done"), f"The turn ended before the kill: {frame}"
                if (chunk := json.loads(frame["body"]))["type"] == "text-delta":
                    deltas.append(chunk["delta"])
                    if len(deltas) == DELTAS_BEFORE_KILL:
                        server.kill()
    assert len(deltas) >= DELTAS_BEFORE_KILL, server.output
    return "".join(deltas)


async def recovered_messages(server):
    async with server.connect(CHAT) as client:
        await client.call("settled")
    async with httpx2.AsyncClient() as http:
        return (await http.get(f"http://127.0.0.1:{server.port}{CHAT}/get-messages")).json()


def stored_text(message):
    return "".join(part["text"] for part in message["parts"] if part["type"] == "text")
