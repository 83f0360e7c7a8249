import pytest

from agentsrt.agents.models.anthropic import DEFAULT_MAX_TOKENS, AnthropicModel
from agentsrt.agents.models.history import CONTINUE
from agentsrt.agents.models.interface import (
    File,
    Finish,
    ModelError,
    ModelMessage,
    ModelRequest,
    ProviderCall,
    Reasoning,
    Text,
    ToolCall,
    ToolCallDelta,
    ToolResult,
    ToolSpec,
    Usage,
)
from support.provider import (
    HELLO,
    PDF,
    PNG,
    anthropic_end,
    assistant,
    block,
    collect,
    exchange,
    providing,
    text_block,
    text_of,
    user,
)

SIGNED = {"anthropic": {"signature": "sig"}}
THEIRS = {"type": "server_tool_use", "id": "theirs", "name": "f"}
REDACTED = {"anthropic": {"redactedData": "opaque"}}


async def ask(reply, request=HELLO, **options):
    return await exchange(lambda url: AnthropicModel("m", base_url=url, **options), reply, request)


async def sent(*messages, **fields):
    return (await ask(anthropic_end(), ModelRequest(messages=list(messages), **fields)))[1]


def use(index, call_id, *pieces, type="tool_use"):
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    return block(index, {"type": type, "id": call_id, "name": "f", "input": {}}, *deltas)


async def test_every_kind_of_block_is_read_in_order():
    usage = {"input_tokens": 3, "cache_read_input_tokens": 40, "output_tokens": 1}
    thinking = {"type": "thinking_delta", "thinking": "hm"}
    signature = {"type": "signature_delta", "signature": "sig"}
    events, _ = await ask(
        [
            {"type": "message_start", "message": {"type": "message", "usage": usage}},
            {"type": "ping"},
            *block(0, {"type": "thinking", "thinking": "", "signature": ""}, thinking, signature),
            *block(1, {"type": "redacted_thinking", "data": "opaque"}),
            *text_block("a\u2028", "b", index=2),
            *use(3, "theirs", "{}", type="server_tool_use"),
            *use(4, "x", '{"a"', ":1}"),
            *use(5, "y", ""),
            *anthropic_end("end_turn", usage={"output_tokens": 9, "input_tokens": None}),
        ]
    )
    assert events == [
        Reasoning("hm"),
        Reasoning("", SIGNED),
        Reasoning("", REDACTED),
        Text("a\u2028"),
        Text("b"),
        Reasoning("", {"anthropic": {"item": {**THEIRS, "input": {}}}}),
        ProviderCall("theirs", "f", {}),
        ToolCallDelta("x", "f"),
        ToolCallDelta("x", "f", '{"a"'),
        ToolCallDelta("x", "f", ":1}"),
        ToolCall("x", "f", '{"a":1}'),
        ToolCallDelta("y", "f"),
        ToolCall("y", "f", "{}"),
        Finish("tool-calls", Usage(43, 9, cached_tokens=40)),
    ]


async def test_a_call_stopped_by_the_token_limit_is_broken():
    events, _ = await ask([*use(0, "x"), *anthropic_end("max_tokens")])
    assert events[-2:] == [ToolCall("x", "f", "{"), Finish("length")]


async def test_an_error_event_fails_the_answer():
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    async with providing([*text_block("half"), error]) as provider:
        with pytest.raises(ModelError, match="Overloaded") as raised:
            await collect(AnthropicModel("m", base_url=provider.url))
    assert raised.value.kind == "transient"


async def test_a_stream_without_a_stop_reason_is_an_error():
    async with providing(text_block("half")) as provider:
        with pytest.raises(ModelError, match="ended before the answer"):
            await collect(AnthropicModel("m", base_url=provider.url))


async def test_only_signed_thoughts_go_back_and_results_lead_the_next_user_message():
    thoughts = [Reasoning("hm", SIGNED), Reasoning("", REDACTED), Reasoning("cut off")]
    foreign = Reasoning("other", {"openrouter": {"signature": "theirs"}})
    body = await sent(
        user("go"),
        assistant(*thoughts, foreign, ToolCall("f:0", "f", '{"a":1}'), Reasoning("x", SIGNED)),
        ModelMessage("tool", [ToolResult("f:0", "f", "no luck", is_error=True)]),
        user("well?"),
    )
    assert [message["content"] for message in body["messages"][1:]] == [
        [
            {"type": "thinking", "thinking": "hm", "signature": "sig"},
            {"type": "redacted_thinking", "data": "opaque"},
            {"type": "tool_use", "id": "f_0", "name": "f", "input": {"a": 1}},
        ],
        [
            {"type": "tool_result", "tool_use_id": "f_0", "content": "no luck", "is_error": True},
            {"type": "text", "text": "well?"},
        ],
    ]
    assert [tool["name"] for tool in body["tools"]] == ["f"]
    assert body["tool_choice"] == {"type": "none"}


async def test_a_request_carries_its_settings_and_leaves_room_to_think():
    thinking = {"type": "enabled", "budget_tokens": 20_000}
    body = await sent(
        user("hi"),
        system="Be brief.",
        tools=[ToolSpec("now", "The time.", {})],
        tool_choice="required",
        options={"thinking": thinking},
    )
    assert body == {
        "model": "m",
        "messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}],
        "system": "Be brief.",
        "max_tokens": 20_000 + DEFAULT_MAX_TOKENS,
        "stream": True,
        "tools": [{"name": "now", "description": "The time.", "input_schema": {"type": "object"}}],
        "tool_choice": {"type": "any"},
        "thinking": thinking,
        "cache_control": {"type": "ephemeral"},
    }


async def test_images_and_pdfs_go_as_blocks():
    link = "https://files.test/a.pdf"
    body = await sent(user(File(PNG, ""), File(PDF, ""), File(link, "application/pdf")))
    image, document, linked = body["messages"][0]["content"]
    source = {"type": "base64", "media_type": "image/png", "data": PNG.partition(",")[2]}
    assert image == {"type": "image", "source": source}
    assert (document["type"], document["source"]["media_type"]) == ("document", "application/pdf")
    assert linked == {"type": "document", "source": {"type": "url", "url": link}}


async def test_a_cut_off_answer_is_continued_by_asking_unless_prefill_is_chosen():
    request = ModelRequest(messages=[user("go"), assistant("one\n\n")])
    reply = [*text_block("\n", "\ntwo"), *anthropic_end()]
    _, body = await ask(reply, request)
    assert body["messages"][-1]["content"] == [{"type": "text", "text": CONTINUE}]
    events, body = await ask(reply, request, prefill=True)
    assert body["messages"][-1]["content"] == [{"type": "text", "text": "one"}]
    assert text_of(events) == "two"
