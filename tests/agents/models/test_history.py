import json
import re
from itertools import pairwise

from hypothesis import given, settings, strategies as st

from agentsrt.agents.models.attachments import Media
from agentsrt.agents.models.history import Dialect, tidy
from agentsrt.agents.models.interface import (
    File,
    ModelMessage,
    ModelRequest,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from support.provider import PNG, assistant, user

STRICT = Dialect("strict", Media(images=True), alternates=True, needs_plain_ids=True)
WORDS = st.sampled_from(["", " \n", "word", "end "])
IDS = st.sampled_from(["", "call_0", "call_1", "f.x:0", "f_x_0", "x" * 50, "x" * 51])
PARTS = st.one_of(
    st.builds(Text, WORDS),
    st.builds(Reasoning, WORDS),
    st.builds(File, st.sampled_from([PNG, "blob:x", "data:"]), st.just("image/png")),
    st.builds(ToolCall, IDS, IDS, st.sampled_from(["{}", "{", "", "[]", "[" * 5000])),
    st.builds(ToolResult, IDS, IDS, WORDS),
)
ROLES = st.sampled_from(["user", "assistant", "tool"])
HISTORIES = st.lists(st.builds(ModelMessage, ROLES, st.lists(PARTS, max_size=4)), max_size=7)


def tidied(messages, prefill=False):
    return tidy(ModelRequest(messages=messages), STRICT, set(), prefill=prefill).messages


def calls_in(message):
    return [part for part in message.content if isinstance(part, ToolCall)]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(HISTORIES, st.booleans())
def test_any_history_becomes_one_that_a_strict_provider_accepts(history, prefill):
    messages = tidied(history, prefill)
    assert messages[0].role == "user"
    assert not calls_in(messages[-1])
    if messages[-1].role == "assistant":
        (text,) = messages[-1].content
        assert prefill
        assert text.text == text.text.rstrip()
    for message, following in pairwise(messages):
        assert message.role != following.role
        results = [part.call_id for part in following.content if isinstance(part, ToolResult)]
        assert results == [call.id for call in calls_in(message)]
    for message in messages:
        assert any(not isinstance(part, Reasoning) for part in message.content)
        assert all(part.text.strip() for part in message.content if isinstance(part, Text))
    calls = [call for message in messages for call in calls_in(message)]
    assert len({call.id for call in calls}) == len(calls)
    for call in calls:
        assert re.fullmatch(r"[\w-]{1,40} [\w-]{1,64}", f"{call.id} {call.name}", re.ASCII)
        assert json.loads(call.arguments) == {}


def test_repeated_ids_keep_their_own_results_and_do_not_change_as_history_grows():
    history = []
    for answer in "abc":
        result = ModelMessage("tool", [ToolResult("call_0", "f", answer)])
        history += [user("go"), assistant(ToolCall("call_0", "f", "{}")), result]
    results = [message.content[0] for message in tidied(history) if message.role == "tool"]
    assert [(each.call_id, each.content) for each in results] == [
        ("call_0", "a"),
        ("call_1", "b"),
        ("call_2", "c"),
    ]
    assert tidied(history[:6]) == tidied(history)[:6]


def test_an_answer_cut_off_while_thinking_starts_afresh():
    assert tidied([user("go"), assistant(Reasoning("hm"))]) == [user("go")]
