import pytest

from agentsrt.agents.models.history import CONTINUE
from agentsrt.agents.models.interface import (
    File,
    Finish,
    ModelError,
    ModelMessage,
    ModelRequest,
    Reasoning,
    Text,
    ToolCall,
    ToolCallDelta,
    ToolResult,
    ToolSpec,
    Usage,
)
from agentsrt.agents.models.providers import model
from support.provider import (
    HELLO,
    PDF,
    PNG,
    assistant,
    collect,
    delta,
    exchange,
    fragment,
    openai_end,
    providing,
    text_of,
    user,
)


async def ask(reply, request=HELLO, provider="openai"):
    return await exchange(
        lambda url: model(f"{provider}:m", base_url=url, api_key=""), reply, request
    )


async def sent(*messages, provider="openai", **fields):
    request = ModelRequest(messages=list(messages), **fields)
    return (await ask(openai_end(), request, provider))[1]


def calls_in(events):
    return [event for event in events if isinstance(event, ToolCall)]


def answered(*parts):
    results = [ToolResult(call.id, call.name, "ok") for call in calls_in(parts)]
    return [user("go"), assistant(*parts), ModelMessage("tool", results)]


async def test_text_streams_and_usage_follows_the_stop_reason():
    stop, done = openai_end("length")
    usage = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
    texts = [delta(content=""), delta(content="No. "), delta(content=0), delta(refusal="!")]
    events, _ = await ask([*texts, stop, usage, done])
    assert events == [Text("No. "), Text("0"), Text("!"), Finish("length", Usage(7, 2))]


async def test_a_request_carries_its_settings():
    body = await sent(
        user("hi"),
        system="Be brief.",
        tools=[ToolSpec("now", "The time.", {})],
        tool_choice="now",
        temperature=0,
        max_tokens=9,
        options={"seed": 1},
    )
    schema = {"type": "object", "properties": {}}
    function = {"name": "now", "description": "The time.", "parameters": schema}
    assert body == {
        "model": "m",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "tools": [{"type": "function", "function": function}],
        "tool_choice": {"type": "function", "function": {"name": "now"}},
        "temperature": 0,
        "max_completion_tokens": 9,
        "seed": 1,
    }


async def test_no_tool_is_chosen_when_none_is_offered():
    body = await sent(*answered(ToolCall("c", "f", "{}")), tool_choice="none")
    assert not {"tools", "tool_choice"} & set(body)


A, B = '{"a":1}', '{"b":2}'
TWO_CALLS = {
    "interleaved": [
        fragment("f", A[:3], index=0, id="x"),
        fragment("f", B[:3], index=1, id="y"),
        fragment(None, A[3:], index=0),
        fragment(None, B[3:], index=1),
    ],
    "all at index 0": [
        fragment("f", "", index=0, id="x"),
        fragment(None, A, index=0),
        fragment("f", "", index=0, id="y"),
        fragment(None, B, index=0),
    ],
    "no index": [fragment("f", A, id="x"), fragment("f", id="y"), fragment(None, B)],
    "no ids": [fragment("f", A, index=0, id=""), fragment("f", B, index=0, id="")],
    "one id": [fragment("f", A, index=0, id="x"), fragment("f", B, index=1, id="x")],
    "id and name repeated": [
        fragment("f", A[:3], index=0, id="x"),
        fragment("f", A[3:], index=0, id="x"),
        fragment("f", "", index=0, id="x"),
        fragment("f", {"b": 2}, index=1, id="y"),
    ],
    "late name": [
        fragment(None, A[:3], index=0, id="x"),
        fragment("f", A[3:], index=0),
        fragment("f", B, index=1, id="y"),
    ],
}


@pytest.mark.parametrize("style", TWO_CALLS)
async def test_parallel_calls_are_kept_apart(style):
    events, _ = await ask([*TWO_CALLS[style], *openai_end("tool_calls")])
    calls = calls_in(events)
    assert [(call.name, call.arguments) for call in calls] == [("f", A), ("f", B)]
    assert len({call.id for call in calls} - {""}) == 2
    for call in calls:
        progress = [e for e in events if isinstance(e, ToolCallDelta) and e.id == call.id]
        assert "".join(each.arguments for each in progress) == call.arguments


async def test_calls_that_finish_with_stop_are_calls():
    events, _ = await ask([fragment("now", "", index=0, id="x"), *openai_end("stop")])
    assert events[-2:] == [ToolCall("x", "now", "{}"), Finish("tool-calls")]


@pytest.mark.parametrize("written", ["{", ""])
async def test_arguments_that_stop_short_come_out_broken_and_go_back_valid(written):
    events, _ = await ask([fragment("f", written, index=0, id="x"), *openai_end("length")])
    assert events[-2:] == [ToolCall("x", "f", "{"), Finish("length")]
    body = await sent(*answered(events[-2]))
    assert body["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"


async def test_unicode_line_breaks_arrive_unchanged():
    text = "a\u2028b\u2029c\x85d"
    assert text_of((await ask([delta(content=text), *openai_end()]))[0]) == text


@pytest.mark.parametrize("before", [[], [delta(content="half")]])
@pytest.mark.parametrize("error", [{"message": "GPU on fire"}, "GPU on fire"])
async def test_an_error_inside_a_200_fails_with_its_message(before, error):
    events = []
    async with providing([*before, {"error": error}, "[DONE]"]) as provider:
        with pytest.raises(ModelError, match="GPU on fire"):
            await collect(model("vllm:m", base_url=provider.url), into=events)
    assert events == [Text("half")] * len(before)


async def test_reasoning_content_goes_back_only_to_the_provider_that_wrote_it():
    events, _ = await ask(
        [delta(reasoning_content="hm", reasoning="hm"), delta(content="a"), *openai_end()]
    )
    thought, closing, text, _ = events
    assert (thought, closing.text, text) == (Reasoning("hm"), "", Text("a"))
    history = answered(Reasoning("hm", closing.provider_data), ToolCall("c", "f", "{}"))
    assert (await sent(*history))["messages"][1]["reasoning_content"] == "hm"
    assert "hm" not in str(await sent(*history, provider="gemini"))


async def test_reasoning_details_go_back_as_whole_blocks():
    text = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    secret = {"type": "reasoning.encrypted", "index": 1, "data": "opaque"}
    reply = [
        delta(reasoning="one ", reasoning_details=[text | {"text": "one ", "signature": None}]),
        delta(reasoning_details=[text | {"text": "two"}]),
        fragment("f", "{}", index=0, id="c"),
        delta(reasoning_details=[text | {"signature": "sig"}, secret]),
    ]
    events, _ = await ask([*reply, *openai_end()], provider="openrouter")
    thoughts = [event for event in events if isinstance(event, Reasoning)]
    assert "".join(each.text for each in thoughts) == "one two"
    body = await sent(*answered(*thoughts, *calls_in(events)), provider="openrouter")
    signed = text | {"text": "one two", "signature": "sig"}
    assert body["messages"][1]["reasoning_details"] == [signed, secret]


async def test_gemini_gets_its_signature_back_or_else_a_stand_in():
    extra = {"google": {"thought_signature": "sig"}}
    reply = [fragment("f", "{}", id="c", extra_content=extra), *openai_end()]
    events, _ = await ask(reply, provider="gemini")
    history = answered(*calls_in(events)) + answered(ToolCall("d", "f", "{}"))
    messages = (await sent(*history, provider="gemini"))["messages"]
    signatures = [m["tool_calls"][0]["extra_content"] for m in messages if "tool_calls" in m]
    stand_in = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    assert signatures == [extra, stand_in]
    assert "extra_content" not in str(await sent(*history))


async def test_files_go_as_media_as_text_or_as_a_note():
    files = [
        File(PNG, "image/jpeg"),
        File(PDF, "application/pdf", "a.pdf"),
        File("data:text/csv,a%2Cb", "text/csv", "t.csv"),
        File("data:image/png;base64,x", "image/png", "broken.png"),
    ]
    assert (await sent(user(*files)))["messages"][0]["content"] == [
        {"type": "image_url", "image_url": {"url": PNG}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF}},
        {"type": "text", "text": "[Attached file t.csv (text/csv)]\na,b"},
        {"type": "text", "text": "[Attached file broken.png (image/png), which you cannot open]"},
    ]


@pytest.mark.parametrize("provider", ["ollama", "llamacpp", "vllm"])
async def test_a_local_server_is_given_no_link_to_fetch(provider):
    body = await sent(user(File("http://files.test/a.png", "image/png")), provider=provider)
    assert body["messages"][0]["content"] == "[Attached file (image/png), which you cannot open]"


async def test_half_a_surrogate_pair_does_not_stop_a_request():
    assert (await sent(user("a\ud83db")))["messages"][0]["content"] == "a?b"


async def test_a_cut_off_answer_is_continued_by_asking():
    messages = (await sent(user("go"), assistant("one "), assistant("two ")))["messages"]
    assert [each["content"] for each in messages] == ["go", "one two ", CONTINUE]


@pytest.mark.parametrize("said", [["one", " tw", "o three"], ["one two ", "three"], [" three"]])
async def test_a_prefill_is_not_heard_again_whether_or_not_it_is_echoed(said):
    request = ModelRequest(messages=[user("go"), assistant("one two ")])
    reply = [*(delta(content=text) for text in said), *openai_end()]
    events, body = await ask(reply, request, "llamacpp")
    assert body["messages"][-1] == {"role": "assistant", "content": "one two"}
    assert text_of(events) == "three"


@pytest.mark.parametrize("said", [["o", "ther"], ["on"]])
async def test_text_that_only_starts_like_the_prefill_is_kept(said):
    request = ModelRequest(messages=[user("go"), assistant("one")])
    reply = [*(delta(content=text) for text in said), *openai_end()]
    assert text_of((await ask(reply, request, "llamacpp"))[0]) == "".join(said)


async def test_an_emoji_split_over_two_events_is_whole():
    texts = [r"a\ud83d", r"\uDE00b", r"\ud83d\ude00", r"\\ud83d"]
    chunks = [f'{{"choices":[{{"delta":{{"content":"{each}"}}}}]}}' for each in texts]
    events, _ = await ask(chunks + openai_end())
    assert text_of(events) == "a\U0001f600b\U0001f600\\ud83d"
