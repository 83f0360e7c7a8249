"""Chunks and messages for property tests, from small alphabets so that ids and texts collide."""

from hypothesis import HealthCheck, settings, strategies as st

from agentsrt import Message

quick = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=120,
    suppress_health_check=[HealthCheck.too_slow],
)

json_values = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", "a", "{", '{"a": 1}']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)
texts = st.sampled_from(["", " ", "a", "b", "ab", "é\u2028"])
call_ids = st.sampled_from(["call_0", "call_1"])
tool_names = st.sampled_from(["look", "send"])
inputs = st.sampled_from([{}, {"a": 1}, {"a": "x" * 600}, "{", '{"a": 1}', None, [1]])
metadata = st.sampled_from([{}, {"a": 1}, {"a": {"x": 1}}, {"a": {"y": 2}, "b": None}])
provider_metadata = st.sampled_from(
    [{"anthropic": {"signature": "s"}}, {"openai": {"itemId": "i"}}, {"openai": {"x": 1}}, {}]
)
STATES = [
    "input-streaming",
    "input-available",
    "approval-requested",
    "approval-responded",
    "output-available",
    "output-error",
    "output-denied",
]


def typed(kinds, optional=None, **required):
    kind = st.sampled_from(kinds.split())
    return st.fixed_dictionaries({"type": kind, **required}, optional=optional or {})


_part_ids = st.sampled_from(["1", "2", "text"])
_signed = {"providerMetadata": st.none() | provider_metadata}
_call = {"toolCallId": call_ids, "toolName": tool_names}

produced = st.one_of(
    texts | st.just("half \ud83d"),
    typed("start finish message-metadata", {"messageId": texts, "messageMetadata": metadata}),
    typed("start-step finish-step abort"),
    typed("text-start text-end reasoning-start reasoning-end", _signed, id=_part_ids),
    typed("text-delta reasoning-delta", _signed, id=_part_ids, delta=texts),
    typed("file source-url", url=texts, mediaType=texts, sourceId=texts),
    typed(
        "data-note data-step",
        {"id": st.none() | _part_ids, "data": json_values, "transient": st.booleans()},
    ),
    typed("tool-input-start", {"dynamic": st.booleans()}, **_call),
    typed("tool-input-delta", toolCallId=call_ids, inputTextDelta=st.sampled_from(['{"a":1', "}"])),
    typed("tool-input-available tool-input-error", {"input": inputs}, errorText=texts, **_call),
    typed("tool-approval-request", toolCallId=call_ids, approvalId=texts),
    typed(
        "tool-output-available",
        {"output": json_values, "preliminary": st.booleans()},
        toolCallId=call_ids,
    ),
    typed("tool-output-error tool-output-denied", toolCallId=call_ids, errorText=texts),
)
"""Each is well formed, but nothing makes a list of them come in a sensible order."""

calls = typed(
    "tool-look tool-send dynamic-tool",
    {
        "input": inputs,
        "output": inputs,
        "errorText": st.none() | texts,
        "preliminary": st.booleans(),
        "providerExecuted": st.booleans(),
        "approval": st.sampled_from([None, {"id": "a"}, {"approved": True}, {"approved": False}]),
        "callProviderMetadata": provider_metadata,
    },
    toolCallId=call_ids,
    state=st.sampled_from(STATES),
)
parts = st.one_of(
    calls,
    typed(
        "text reasoning",
        {"state": st.sampled_from(["streaming", "done"]), **_signed},
        text=texts,
    ),
    typed("step-start data-note") | typed("file", url=texts, mediaType=texts),
)


def messages(ids="abcd", roles=("assistant", "assistant", "user", "system")):
    return st.builds(
        Message,
        st.sampled_from(ids),
        st.sampled_from(roles),
        st.lists(parts, max_size=4),
        st.none() | metadata,
    )


transcripts = st.lists(messages(), max_size=4, unique_by=lambda message: message.id)
