import copy
from itertools import count

from hypothesis import given, strategies as st

from agentsrt import Message
from agentsrt.agents.chat.loop.provider_tools import ProviderTools
from agentsrt.agents.chat.loop.step import Step
from agentsrt.agents.chat.messages.chunks import TEXT_FIELDS
from agentsrt.agents.chat.messages.fold import Fold
from agentsrt.agents.chat.messages.message import check_shape, is_settled, tool_parts
from agentsrt.agents.models.interface import Reasoning, Text, ToolCall, ToolCallDelta
from support.strategies import call_ids, json_values, messages, produced, quick

FIELDS = ["providerMetadata", "messageId", "messageMetadata", "input", "output", "preliminary"]
FIELDS += sorted({field for fields in TEXT_FIELDS.values() for field in fields})
KINDS = [*TEXT_FIELDS, "data-x", "data", "tool-x", "text", "reset-step", None, 3, []]
junk = st.builds(
    lambda kind, fields: {"type": kind, **fields},
    st.sampled_from(KINDS),
    st.dictionaries(st.sampled_from(FIELDS), json_values | call_ids, max_size=4),
)


def folded(chunks):
    fold = Fold(Message("m", "assistant", []))
    for chunk in chunks:
        fold.apply(chunk)
    return fold.message()


@quick
@given(
    messages(roles=["assistant"]),
    st.lists(junk | produced.filter(lambda item: isinstance(item, dict)), max_size=12),
)
def test_no_chunk_breaks_a_fold_or_changes_a_settled_call(base, chunks):
    untouched = copy.deepcopy((base, chunks))
    fold = Fold(base)
    for chunk in chunks:
        settled = [part for part in tool_parts(fold.message()) if is_settled(part)]
        fold.apply(chunk)
        check_shape(fold.message())
        assert all(part in fold.message().parts for part in settled)
    assert (base, chunks) == untouched


def test_citations_and_a_results_provider_metadata_are_kept():
    result = {"output": 1, "providerExecuted": True, "providerMetadata": {"p": {"k": 1}}}
    text, call = folded(
        [
            {"type": "text-delta", "id": "1", "delta": "a"},
            {"type": "text-end", "id": "1", "citations": [{"sourceId": "s"}]},
            {"type": "tool-input-available", "toolCallId": "c", "toolName": "t", "input": {}},
            {"type": "tool-output-available", "toolCallId": "c", **result},
        ]
    ).parts
    assert text["citations"] == [{"sourceId": "s"}]
    assert (call["providerExecuted"], call["resultProviderMetadata"]) == (True, {"p": {"k": 1}})


def test_a_models_events_become_parts_in_order_with_their_signatures():
    numbers = count()
    step = Step(
        lambda given, name: f"id{next(numbers)}", ProviderTools(lambda given, _: given, str)
    )
    signed = {"anthropic": {"signature": "s"}}
    events = [
        *(Reasoning("hm"), Reasoning("", signed), Text("a"), Text("b")),
        *(ToolCallDelta("x", "look", "{"), ToolCall("x", "look", "{}"), ToolCall("x", "send", "")),
    ]
    message = folded(chunk for event in events for chunk in step.chunks(event))
    kinds = ["step-start", "reasoning", "text", "tool-look", "tool-send"]
    assert [part["type"] for part in message.parts] == kinds
    assert (message.parts[1]["providerMetadata"], message.text) == (signed, "ab")
    assert [each.id for each in step.calls] == [each.id for each in message.tool_calls]
