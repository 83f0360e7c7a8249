"""Sanitising, repair, and the prompt that is made of the result."""

import copy

import trio
from hypothesis import given, strategies as st

from agentsrt import Message, ScriptedModel
from agentsrt.agents.chat.loop import prompt, tool_results
from agentsrt.agents.chat.messages import tool_states as tool_parts
from agentsrt.agents.chat.messages.message import is_settled, with_parts_closed
from agentsrt.agents.chat.messages.sanitise import sanitised
from agentsrt.agents.models.interface import ModelRequest, ToolResult
from support.strategies import calls, messages, quick, transcripts


def with_call(**fields):
    part = {"type": "tool-run", "toolCallId": "c", "state": "output-available", **fields}
    return Message("m", "assistant", [part])


def results_in(*transcript):
    content = [each for message in prompt.model_messages(transcript) for each in message.content]
    return [each for each in content if isinstance(each, ToolResult)]


@quick
@given(messages())
def test_sanitising_and_closing_twice_is_the_same_as_once(message):
    untouched = copy.deepcopy(message)
    for change in (sanitised, with_parts_closed):
        assert change(change(message)) == change(message)
    assert "itemId" not in repr(sanitised(message))
    assert message == untouched


def test_a_providers_strings_are_cut_to_500_with_their_mark():
    output = {"logs": ["x" * 900], "encryptedIndex": "y" * 900}
    kept = sanitised(with_call(providerExecuted=True, output=output)).parts[0]["output"]
    assert len(kept["logs"][0]) == 500
    assert kept["logs"][0].endswith(
        "x… [truncated, original length: 900. The end of it was not kept.]"
    )
    assert kept["encryptedIndex"] == "y" * 900
    search = with_call(type="tool-web_search", providerExecuted=True, output=output)
    assert sanitised(search) == search


def test_a_huge_result_is_cut_once_and_marked():
    for by_provider in (False, True):
        once = sanitised(with_call(providerExecuted=by_provider, output=["x" * 400] * 6000))
        assert len(once.parts[0]["output"]) <= tool_parts.MAX_TOOL_OUTPUT_CHARS
        assert "truncated" in once.parts[0]["output"][-100:]
        assert sanitised(once) == once
        assert len(results_in(once)[0].content) <= tool_results.MAX_RESULT_CHARS


@quick
@given(calls, st.booleans())
def test_a_repaired_call_is_settled_and_takes_no_answer(part, approved):
    repaired = part if is_settled(part) else tool_parts.abandoned(part)
    assert repaired["state"].startswith("output-")
    assert is_settled(repaired)
    assert tool_parts.with_result(repaired, "late", None) is None
    assert tool_parts.with_approval(repaired, approved) is None
    failed = tool_parts.failed(part, "lost")
    assert tool_parts.failed(failed, "lost") == failed
    assert isinstance(failed["input"], dict)


@quick
@given(transcripts)
def test_any_transcript_makes_a_prompt_that_a_strict_model_accepts(transcript):
    request = ModelRequest(messages=prompt.model_messages(transcript))

    async def ask():
        return [event async for event in ScriptedModel("ok").stream(request)]

    assert trio.run(ask)[0].text == "ok"
    assert all(message.content for message in request.messages)
    made = [view for each in transcript if each.role == "assistant" for view in each.tool_calls]
    assert [each.call_id for each in results_in(*transcript)] == [view.id for view in made]


def test_arguments_that_broke_off_reach_the_model_as_an_object_and_an_error():
    said, answered = prompt.model_messages([with_call(state="input-streaming", input="{")])
    assert said.content[0].arguments == "{}"
    assert answered.content == [ToolResult("c", "run", tool_parts.INTERRUPTED, is_error=True)]


def test_stored_system_messages_follow_the_given_prompt():
    stored = Message("s", "system", [{"type": "text", "text": "Be brief."}])
    assert prompt.system_prompt("Be kind.", [stored]) == "Be kind.\n\nBe brief."
    assert prompt.model_messages([stored]) == []
