import logging
import re

import pytest

from agentsrt import AnthropicModel, ModelError, OpenAICompatibleModel, model
from agentsrt.models import (
    File,
    Finish,
    ModelMessage,
    ModelRequest,
    Reasoning,
    ToolCall,
    ToolResult,
    ToolSpec,
    Usage,
)
from support.provider import (
    PNG,
    Refusal,
    anthropic_end,
    assistant,
    collect,
    delta,
    exchange,
    fragment,
    openai_end,
    providing,
    text_block,
    user,
)

CHAT = [delta(content="Hi"), *openai_end()]
MESSAGE = [*text_block("Hi"), *anthropic_end()]


def chat(url, name="m"):
    return OpenAICompatibleModel(name, base_url=url)


def answered(*calls):
    results = ModelMessage("tool", [ToolResult(each.id, each.name, "ok") for each in calls])
    return ModelRequest(messages=[user("Go"), assistant(*calls), results])


def call_ids(body):
    return [call["id"] for each in body["messages"] for call in each.get("tool_calls", ())]


async def test_a_fallback_is_remembered_for_that_model_alone():
    request = ModelRequest(messages=[user("Hi")], temperature=0.5)
    async with providing(Refusal(400, "Unsupported: 'temperature'"), CHAT, CHAT, CHAT) as provider:
        for name in ("m", "m", "other"):
            await collect(chat(provider.url, name), request)
    assert ["temperature" in each.body for each in provider.requests] == [True, False, False, True]


async def test_a_temperature_out_of_range_is_the_apps_mistake():
    async with providing(Refusal(400, "temperature: range: 0..1")) as provider:
        with pytest.raises(ModelError, match="range"):
            await collect(chat(provider.url), ModelRequest(messages=[user("Hi")], temperature=9))


async def test_a_fallback_that_did_not_help_is_not_remembered():
    request, refusal = (
        ModelRequest(messages=[user("Hi")], temperature=0),
        Refusal(400, "temperature"),
    )
    async with providing(refusal, refusal, CHAT) as provider:
        with pytest.raises(ModelError):
            await collect(chat(provider.url), request)
        await collect(chat(provider.url), request)
    assert "temperature" in provider.requests[-1].body


async def test_a_refused_image_is_not_sent_again_but_the_next_one_is():
    other = PNG[:-4] + "AAAA"
    broken = [user(File(PNG, "image/png"))]
    async with providing(Refusal(400, "Could not process image"), CHAT, CHAT) as provider:
        await collect(chat(provider.url), ModelRequest(messages=broken))
        later = [*broken, assistant("Hi"), user(File(other, "image/png"))]
        await collect(chat(provider.url), ModelRequest(messages=later))
    sent = str(provider.requests[-1].body)
    assert (PNG in sent, other in sent) == (False, True)


async def test_a_host_without_thinking_binding_is_not_asked_for_it_again():
    thought = Reasoning("Hm", {"anthropic": {"signature": "s"}})
    request = ModelRequest(messages=[user("Go"), assistant(thought, "So"), user("On")])
    refusal = Refusal(400, "thinking.block_binding: Extra inputs are not permitted")
    async with providing(refusal, MESSAGE, MESSAGE) as provider:
        for _ in range(2):
            await collect(AnthropicModel("claude-sonnet-5-6", base_url=provider.url), request)
    assert ["anthropic-beta" in each.headers for each in provider.requests] == [True, False, False]
    assert provider.requests[-1].body["messages"][1]["content"][0]["signature"] == "s"


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("claude-opus-5", 128_000),
        ("anthropic.claude-haiku-4-5-20251001-v1:0", 64_000),
        ("claude-opus-4-20250514", 32_000),
        ("claude-3-haiku-20240307", 4096),
        ("kimi-k2", 8192),
    ],
)
async def test_claudes_token_limit_is_the_models_own(name, limit):
    _, body = await exchange(lambda url: AnthropicModel(name, base_url=url), MESSAGE)
    assert body["max_tokens"] == limit


async def test_a_token_limit_that_a_host_refuses_is_lowered_until_it_fits():
    refusal = Refusal(400, "max_tokens: too large")
    async with providing(refusal, refusal, MESSAGE, MESSAGE) as provider:
        for _ in range(2):
            await collect(AnthropicModel("claude-opus-5", base_url=provider.url))
    assert [each.body["max_tokens"] for each in provider.requests] == [128_000, 32_000, 8192, 8192]


async def test_a_providers_own_call_id_goes_back_unchanged_even_if_the_transcript_renamed_it():
    own = "functions.look:0"
    events, _ = await exchange(chat, [fragment("look", "{}", id=own), *openai_end()])
    renamed = ToolCall("call_other", "look", "{}", events[-2].provider_data)
    assert call_ids((await exchange(chat, CHAT, answered(renamed)))[1]) == [own]


async def test_call_ids_are_shortened_for_a_provider_that_wants_nine_characters():
    calls = [ToolCall(each, "f", "{}") for each in ("toolu_01A", "functions.f:0", "abcDEF123")]
    async with providing(
        Refusal(400, "Tool call id was toolu_01A but must be a-z"), CHAT
    ) as provider:
        await collect(chat(provider.url), answered(*calls))
    ids = call_ids(provider.requests[-1].body)
    assert all(re.fullmatch("[A-Za-z0-9]{9}", each) for each in ids)
    assert (len(set(ids)), ids[-1]) == (3, "abcDEF123")


@pytest.mark.parametrize(
    "complaint",
    ["Invalid schema for function 'odd'", "tools.1.input_schema: JSON schema is invalid"],
)
async def test_a_strangers_tool_that_a_provider_refuses_costs_only_that_tool(complaint):
    tools = [ToolSpec(name, "", {}, is_optional=True) for name in ("good", "odd")]
    async with providing(Refusal(400, complaint), CHAT, CHAT) as provider:
        for _ in range(2):
            await collect(chat(provider.url), ModelRequest(messages=[user("Hi")], tools=tools))
    offered = [[t["function"]["name"] for t in each.body["tools"]] for each in provider.requests]
    assert offered == [["good", "odd"], ["good"], ["good"]]


async def test_the_apps_own_tool_is_never_left_out():
    request = ModelRequest(messages=[user("Hi")], tools=[ToolSpec("own", "", {})])
    async with providing(Refusal(400, "Invalid schema for function 'own'")) as provider:
        with pytest.raises(ModelError, match="Invalid schema"):
            await collect(chat(provider.url), request)


@pytest.mark.parametrize(("name", "is_asked"), [("anthropic/claude-opus-5", True), ("a/b", False)])
async def test_openrouter_is_asked_to_cache_where_that_is_needed(name, is_asked):
    _, body = await exchange(lambda url: model(f"openrouter:{name}", base_url=url), CHAT)
    assert ("cache_control" in body) == is_asked


@pytest.mark.parametrize(("total", "output"), [(15, 5), (19, 9)])
async def test_reasoning_is_part_of_the_output_however_a_provider_counts_it(total, output):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": total}
    usage["prompt_tokens_details"] = {"cached_tokens": 8}
    usage["completion_tokens_details"] = {"reasoning_tokens": 4}
    events, _ = await exchange(chat, [*CHAT[:-1], {"usage": usage}, "[DONE]"])
    assert events[-1] == Finish("stop", Usage(10, output, cached_tokens=8, reasoning_tokens=4))


@pytest.mark.parametrize(("tokens_read", "is_cut"), [(4096, True), (12_000, False)])
async def test_a_prompt_that_ollama_cut_is_reported_with_the_cure(tokens_read, is_cut, caplog):
    caplog.set_level(logging.WARNING)
    reply = [*CHAT[:-1], {"usage": {"prompt_tokens": tokens_read}}, "[DONE]"]
    request = ModelRequest(messages=[user("word " * 10_000)])
    await exchange(lambda url: model("ollama:m", base_url=url), reply, request)
    assert ("OLLAMA_CONTEXT_LENGTH" in caplog.text) == is_cut
