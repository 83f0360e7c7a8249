"""Whole agents, against stand-ins that refuse what the vendors refuse."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest
import trio

from agentsrt import App, Message, Think, generate, model, open_runtime, tool
from agentsrt.models import ModelRequest, ToolSpec
from agentsrt.think import TurnConfig
from support.process import AGENTSRT, PATIENCE, Server, write_files
from support.provider import PDF, PNG, anthropic_end, block, collect, text_block, text_of, user
from support.vendors import judges
from support.vendors.server import vendor
from support.vendors.streams import Call, completed, item, message

README = (Path(__file__).resolve().parents[3] / "README.md").read_text(encoding="utf-8")
AGENT = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
CLAUDE = re.search(r'model\("(.*?)"\)', AGENT)[1]
GPT = "openai:gpt-6.2-sol"
PROTOCOLS = {
    "messages": (CLAUDE, {}),
    "responses": (GPT, {"api": "responses"}),
    "chat/completions": ("openrouter:qwen/qwen3", {}),
}
MAIL = Call("send_mail", {"to": "ada@example.com", "body": "Hi"})

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def model_at(provider, protocol):
    name, options = PROTOCOLS[protocol]
    return model(name, base_url=provider.url, api_key="key", **options)


async def turns(tmp_path, llm, *prompts, **config):
    class Bot(Think):
        def get_model(self):
            return llm

        async def before_turn(self, ctx):
            return TurnConfig(system=f"There are {len(ctx.messages)} messages.", **config)

        @tool
        async def send_mail(self, to: str, body: str) -> str:
            return "Sent."

    async with open_runtime(App(Bot), data=tmp_path) as runtime:
        return [await runtime.get(Bot, "b").chat(each) for each in prompts]


@each_protocol
async def test_the_readmes_agent_completes_an_approved_call(protocol, tmp_path):
    """Only the model's name differs. With a base URL, OpenAI is first asked for a chat."""
    name, _ = PROTOCOLS[protocol]
    write_files(tmp_path, {"app.py": AGENT.replace(CLAUDE, name)})

    def converse(url):
        prefix = name.partition(":")[0].upper()
        env = {f"{prefix}_BASE_URL": url, f"{prefix}_API_KEY": "key"}
        with Server(tmp_path, "app.py", env=env) as server:
            chat = [AGENTSRT, "chat", f"http://127.0.0.1:{server.port}/agents/helper/me"]
            typed = "Mail Ada.\ny\n"
            return subprocess.run(
                chat, input=typed, capture_output=True, text=True, timeout=PATIENCE
            )

    async with vendor(MAIL, "It has gone.") as provider:
        done = await trio.to_thread.run_sync(converse, provider.url)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "It has gone.")
    assert [each.target for each in provider.requests[-2:]] == [f"/v1/{protocol}"] * 2
    assert "Sent." in str(provider.requests[-1].body)
    assert len(provider.refusals) == (protocol == "responses")


@each_protocol
async def test_a_chat_with_files_and_a_changing_prompt_is_never_refused(protocol, tmp_path):
    files = [
        {"type": "file", "url": url, "mediaType": url[5:].partition(";")[0]} for url in (PNG, PDF)
    ]
    first = Message("m1", "user", [{"type": "text", "text": "Mail these."}, *files])
    async with vendor(MAIL, "Done.", "Welcome.") as provider:
        results = await turns(tmp_path, model_at(provider, protocol), first, "Thanks.")
    assert [each.message.text for each in results] == ["Done.", "Welcome."]
    assert provider.refusals == []
    sent = str(provider.requests[-1].body)
    assert all(url.partition(",")[2] in sent for url in (PNG, PDF))
    assert (
        sent.count({"messages": "'signature'", "responses": "sealed-"}.get(protocol, "Done.")) >= 1
    )


@dataclass
class Triage:
    urgency: Literal["low", "high"]
    tags: list[str]
    note: str | None = None


@each_protocol
async def test_typed_output_uses_the_providers_own_schema_support(protocol, tmp_path):
    answer, value = '{"urgency": "high", "tags": ["fire"], "note": null}', Triage("high", ["fire"])
    async with vendor(answer, MAIL, answer) as provider:
        llm = model_at(provider, protocol)
        assert (await generate(llm, "Help!", output=Triage)).output == value
        [result] = await turns(tmp_path, llm, "Help!", output=Triage)
    assert (result.status, result.output, provider.refusals) == ("completed", value, [])
    field = {"messages": "output_config", "responses": "text"}.get(protocol, "response_format")
    assert all("urgency" in str(each.body[field]) for each in provider.requests)


@each_protocol
async def test_a_union_at_the_root_of_a_tools_schema_is_accepted(protocol):
    by_id = {"properties": {"id": {"type": "integer"}}, "required": ["id"]}
    schema = {
        "oneOf": [by_id, {"$ref": "#/$defs/t"}],
        "$defs": {"t": {"properties": {"title": {}}}},
    }
    request = ModelRequest(messages=[user("Hi")], tools=[ToolSpec("page", "", schema)])
    async with vendor("Hello.") as provider:
        assert text_of(await collect(model_at(provider, protocol), request)) == "Hello."
    assert re.search("'properties': {'id'.*'title'", str(provider.requests[0].body["tools"]))


async def test_claude_is_sent_a_temperature_and_a_forced_call_only_once():
    tools = [ToolSpec("a", "", {}), ToolSpec("b", "", {})]
    request = ModelRequest(messages=[user("Hi")], tools=tools, tool_choice="b", temperature=0)
    async with vendor("One.", "Two.") as provider:
        for _ in range(2):
            await collect(model_at(provider, "messages"), request)
    assert (len(provider.refusals), len(provider.requests)) == (2, 4)
    body = provider.requests[-1].body
    assert ([each["name"] for each in body["tools"]], body["system"]) == (
        ["b"],
        "Call the b tool now.",
    )
    assert (body["max_tokens"], body["cache_control"]) == (128_000, {"type": "ephemeral"})


async def test_claudes_search_is_shown_resumed_after_a_pause_and_sent_back_whole(tmp_path):
    url = "https://example.com/a"
    use = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "a"}}
    page = {"type": "web_search_result", "url": url, "title": "A", "encrypted_content": "sealed"}
    found = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": [page]}
    cited = {"type": "citations_delta", "citation": {"url": url, "title": "A"}}
    said = block(1, {"type": "text", "text": ""}, cited, {"type": "text_delta", "text": "Found."})
    paused = [*text_block("Looking. "), *block(1, use), *anthropic_end("pause_turn")]
    search = {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    async with vendor(paused, [*block(0, found), *said, *anthropic_end()], "Bye.") as provider:
        llm = model_at(provider, "messages")
        first, _ = await turns(tmp_path, llm, "Search.", "Thanks.", provider_options=search)
    assert (first.status, first.message.text, provider.refusals) == (
        "completed",
        "Looking. Found.",
        [],
    )
    parts = {each["type"]: each for each in first.message.parts}
    shown = parts["tool-web_search"]
    assert (shown["state"], shown["providerExecuted"]) == ("output-available", True)
    assert (shown["output"][0]["url"], parts["source-url"]["url"]) == (url, url)
    assert "sealed" not in str(shown)
    asked, resumed, later = (each.body for each in provider.requests)
    assert {"send_mail", "web_search"} <= {each["name"] for each in asked["tools"]}
    assert resumed["messages"][-1]["content"][-1] == use
    assert later["messages"][1]["content"][1:3] == [use, found]


async def test_openais_search_is_shown_and_sent_back_whole(tmp_path):
    action = {"type": "search", "query": "a"}
    call = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": action}
    links = [{"url": url, "title": "A"} for url in ("https://example.com/a", "javascript:alert(1)")]
    content = [{"type": "output_text", "text": "Found.", "annotations": links}]
    reply = [*item(0, call), *message(1, "Found.", content=content), completed()]
    async with vendor(reply, "Bye.") as provider:
        llm, search = model_at(provider, "responses"), {"tools": [{"type": "web_search"}]}
        first, _ = await turns(tmp_path, llm, "Search.", "Thanks.", provider_options=search)
    kinds = [each["type"] for each in first.message.parts]
    assert kinds[-4:] == ["tool-web_search", "text", "source-url", "source-document"]
    assert call in provider.requests[1].body["input"]
    assert provider.refusals == []


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {
            "input": [
                {"role": "user", "content": [{"type": "input_image", "image_url": {"url": PNG}}]}
            ]
        },
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"model": "gpt-4o"},
    ],
)
def test_a_stand_in_refuses_what_the_sdks_types_rule_out(change):
    body = {"model": GPT.partition(":")[2], "input": [], "stream": True, "store": False}
    judges.judge_responses(body, {"authorization": "Bearer key"})
    with pytest.raises(judges.Refused):
        judges.judge_responses(body | change, {"authorization": "Bearer key"})


async def test_a_value_may_follow_the_models_commentary(tmp_path):
    reply = [
        *message(0, "Let me see.", phase="commentary"),
        *message(1, '{"value": 3}'),
        completed(),
    ]
    async with vendor(reply, reply) as provider:
        llm = model_at(provider, "responses")
        assert (await generate(llm, "Count.", output=int)).output == 3
        assert (await turns(tmp_path, llm, "Count.", output=int))[0].output == 3


async def test_generate_resumes_a_search_that_claude_paused():
    use = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {}}
    paused = [*text_block("Looking. "), *block(1, use), *anthropic_end("pause_turn")]
    async with vendor(paused, [*text_block('{"value": 3}'), *anthropic_end()]) as provider:
        assert (await generate(model_at(provider, "messages"), "Count.", output=int)).output == 3
    assert provider.requests[1].body["messages"][-1]["content"][-1] == use
