import pytest

from agentsrt import ModelError, OpenAIResponsesModel
from agentsrt.models import (
    File,
    Finish,
    ModelMessage,
    ModelRequest,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from support.provider import (
    HELLO,
    PNG,
    Refusal,
    assistant,
    collect,
    delta,
    exchange,
    openai_end,
    providing,
    text_of,
    user,
)
from support.vendors.streams import completed, function_call, item, message

THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
HI = [*message(0, "Hi"), completed()]


def at(url):
    return OpenAIResponsesModel("m", base_url=url, max_retries=0)


async def test_thoughts_commentary_and_parallel_calls_go_back_as_they_came():
    first, second = (
        item(2, function_call("a", "f", '{"n":1}')),
        item(3, function_call("b", "f", "{}")),
    )
    details = {"cached_tokens": 6, "cache_write_tokens": 2}
    usage = {"input_tokens": 9, "input_tokens_details": details, "output_tokens": 5}
    usage["output_tokens_details"] = {"reasoning_tokens": 4}
    reply = [
        *item(0, THOUGHT, ("reasoning_summary_text.delta", {"delta": "Hm."})),
        *message(1, "Look", "ing.", phase="commentary"),
        *(first[0], second[0], second[1], first[1]),
        completed(usage=usage),
    ]
    events, _ = await exchange(at, reply)
    assert events[0] == Reasoning("Hm.")
    assert events[-1] == Finish("tool-calls", Usage(9, 5, 6, 2, 4))

    said = [each for each in events if isinstance(each, Text | Reasoning | ToolCall)]
    results = ModelMessage("tool", [ToolResult("a", "f", "A"), ToolResult("b", "f", "B")])
    _, body = await exchange(at, HI, ModelRequest(messages=[user("Go"), assistant(*said), results]))
    assert body["store"] is False
    assert body["input"][1:] == [
        THOUGHT,
        {"type": "message", "role": "assistant", "content": "Looking.", "phase": "commentary"},
        function_call("a", "f", '{"n":1}'),
        function_call("b", "f", "{}"),
        {"type": "function_call_output", "call_id": "a", "output": "A"},
        {"type": "function_call_output", "call_id": "b", "output": "B"},
    ]


async def test_a_refusal_is_read_as_text():
    whole = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    events, _ = await exchange(
        at, [*item(0, whole, ("refusal.delta", {"delta": "No."})), completed()]
    )
    assert events == [Text("No."), Finish("stop")]


async def test_a_call_stopped_by_the_token_limit_is_broken():
    cut = completed("incomplete", incomplete_details={"reason": "max_output_tokens"})
    events, _ = await exchange(at, [item(0, function_call("a", "f", ""))[0], cut])
    assert events[-2:] == [ToolCall("a", "f", "{"), Finish("length")]


async def test_a_failed_response_is_an_error_of_its_kind():
    failed = completed("failed", error={"code": "server_error", "message": "Oops."})
    async with providing([failed]) as provider:
        with pytest.raises(ModelError, match="Oops") as raised:
            await collect(at(provider.url))
    assert raised.value.kind == "transient"


async def test_options_written_for_chat_completions_are_translated():
    schema = {"name": "n", "schema": {}}
    options = {
        "reasoning_effort": "low",
        "reasoning": {"summary": "auto"},
        "verbosity": "high",
        "max_tokens": None,
        "max_completion_tokens": 50,
        "response_format": {"type": "json_schema", "json_schema": schema},
        "stream_options": {"include_usage": True},
    }
    _, body = await exchange(at, HI, ModelRequest(messages=HELLO.messages, options=options))
    assert body["reasoning"] == {"effort": "low", "summary": "auto"}
    assert body["text"] == {"verbosity": "high", "format": {"type": "json_schema", **schema}}
    assert body["max_output_tokens"] == 50
    assert body.keys() & options.keys() == {"reasoning"}


async def test_an_option_with_no_counterpart_keeps_the_call_on_chat_completions():
    async with providing([delta(content="Hi"), *openai_end()]) as provider:
        request = ModelRequest(messages=HELLO.messages, options={"seed": 7})
        assert text_of(await collect(at(provider.url), request)) == "Hi"
    [sent] = provider.requests
    assert (sent.target, sent.body["seed"]) == ("/v1/chat/completions", 7)


async def test_a_model_that_does_not_reason_is_not_asked_for_its_reasoning_again():
    refusal = Refusal(400, "Encrypted content is not supported with this model.")
    async with providing(refusal, HI, HI) as provider:
        await collect(at(provider.url))
        await collect(at(provider.url))
    assert ["include" in each.body for each in provider.requests] == [True, False, False]


async def test_a_passing_fault_is_not_taken_for_a_lasting_objection():
    fault = Refusal(500, "An error occurred. Please include the request ID. The image is fine.")
    request = ModelRequest(messages=[user(File(PNG, "image/png"))])
    async with providing(fault, HI, HI) as provider:
        await collect(at(provider.url), request)
        await collect(at(provider.url), request)
    assert provider.requests[-1].body == provider.requests[0].body


async def test_calls_beside_a_refusal_are_not_to_be_run():
    refusal = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    events, _ = await exchange(
        at, [*item(0, refusal), *item(1, function_call("a", "f", "{}")), completed()]
    )
    assert events[-1].reason == "content-filter"
