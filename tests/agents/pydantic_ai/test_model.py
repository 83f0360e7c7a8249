"""pydantic-ai's own adapters and the vendors' SDKs, against mocks that refuse what vendors do."""

import asyncio
import json

import httpx2
import pytest
import sniffio
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from agentsrt import AIChatAgent, App, ModelError, Think, generate, tool
from agentsrt.pydantic_ai import PydanticAIModel, run_agent
from support.vendors import judges, streams

MAIL = streams.Call("send_mail", {"to": "ada"})


def claude():
    return AnthropicModel("claude-sonnet-4-6", provider=AnthropicProvider(api_key="key"))


def chat_completions():
    return OpenAIChatModel("qwen3", provider=OpenAIProvider("https://vendor.test/v1", "key"))


def mock_vendors(sim, *answers):
    left, bodies = list(answers), []

    def respond(judge, stream, request):
        bodies.append(body := json.loads(request.content))
        # Anthropic's SDK sends its key as a bearer token.
        judge(body, {"x-api-key": request.headers.get("authorization"), **request.headers})
        if isinstance(answer := left.pop(0), httpx2.Response):
            return answer
        text = "".join(map(as_event, stream(body, answer)))
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, text=text)

    sim.http.block_network()
    for url, judge, stream in [
        ("https://api.anthropic.com/", judges.judge_messages, streams.messages_stream),
        ("https://vendor.test/", judges.judge_chat, streams.chat_stream),
    ]:
        sim.http.mock(url, lambda request, both=(judge, stream): respond(*both, request))
    return bodies


def as_event(event):
    """With the fields that our own adapters do without, and the SDKs do not."""
    if isinstance(event, str):
        return f"data: {event}\n\n"
    if "choices" in event:
        return f"data: {json.dumps({'id': 'c', 'model': 'm', 'created': 1} | event)}\n\n"
    if event["type"] == "message_start":
        event["message"] |= {"id": "m", "model": "m", "role": "assistant", "content": []}
    if event["type"] == "content_block_start":
        block = event["content_block"]
        block |= {"tool_use": {"input": {}}, "thinking": {"signature": ""}}.get(block["type"], {})
    if event["type"] == "message_delta":
        event["usage"] = {"output_tokens": 5}
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"


def in_think(make):
    class Bot(Think):
        include_workspace_tools = False

        def get_model(self):
            return PydanticAIModel(make())

        @tool(needs_approval=True)
        async def send_mail(self, to: str) -> str:
            return "Sent."

    return Bot


def in_an_agent(make):
    agent = Agent(instructions="Be brief.")

    @agent.tool_plain(requires_approval=True)
    async def send_mail(to: str) -> str:
        return "Sent."

    class Bot(AIChatAgent):
        async def on_chat_message(self, ctx):
            return run_agent(ctx, agent, model=make())

    return Bot


@pytest.mark.parametrize("library", ["trio", "asyncio"])
@pytest.mark.parametrize("make", [claude, chat_completions])
@pytest.mark.parametrize("place", [in_think, in_an_agent])
async def test_an_approved_call_completes_from_stored_history(sim, place, make, library):
    bodies = mock_vendors(sim, MAIL, "It is sent.", "Bye.")
    sim.start(App(bot := place(make), async_library=library))
    tab = await sim.chat(bot)
    await tab.send("Mail Ada.")
    sim.inject("kill")
    assert await tab.approve() == 1
    assert (tab.text, tab.error) == ("It is sent.", None)
    await tab.send("Thanks.")
    assert (tab.text, sim.notices) == ("Bye.", [])
    assert "Sent." in str(bodies[-1])
    assert make is not claude or "'signature'" in str(bodies[1])


class Triage(BaseModel):
    urgent: bool


@pytest.mark.parametrize("library", ["trio", "asyncio"])
async def test_it_gives_typed_output_usage_and_errors_of_the_right_kind(sim, library):
    refusal = {"error": {"type": "invalid_request_error", "message": "prompt is too long"}}
    bodies = mock_vendors(sim, '{"urgent": true}', httpx2.Response(400, json=refusal))
    sim.start(App(Think, async_library=library))
    llm = PydanticAIModel(claude(), {"max_tokens": 99})
    answer = await generate(llm, "Help!", output=Triage, system="Sort mail.")
    assert answer.output == Triage(urgent=True)
    assert (answer.usage.input_tokens, answer.usage.output_tokens) == (7, 5)
    assert bodies[0]["max_tokens"] == 99 and "Sort mail." in str(bodies[0]["system"])
    with pytest.raises(ModelError, match="too long") as raised:
        await generate(llm, "Help!")
    assert (raised.value.kind, raised.value.status) == ("context_overflow", 400)


@pytest.mark.parametrize("library", ["trio", "asyncio"])
async def test_it_runs_as_asyncio_code_in_an_app_of_either_kind(sim, library):
    async def answer(messages, info):
        await asyncio.sleep(1)
        yield sniffio.current_async_library()

    llm = PydanticAIModel(FunctionModel(stream_function=answer))
    sim.start(App(Think, async_library=library))
    assert (await generate(llm, "Which?")).text == "asyncio"


async def test_the_simulations_model_answers_in_its_place_with_no_key_or_sdk(sim):
    sim.model.reply("Scripted.")
    sim.start(App(Think))
    assert (await generate(PydanticAIModel("bedrock:any"), "Hi.")).text == "Scripted."
