import copy
import json

import pytest
from hypothesis import given, strategies as st
from msgspec.structs import replace

from agentsrt import LimitError, Message
from agentsrt.agents.chat.messages.message import is_settled, is_tool, tool_parts
from agentsrt.agents.chat.messages.reconcile import reconcile
from agentsrt.agents.chat.messages.sanitise import sanitised
from support.strategies import messages, quick, transcripts

posts = st.lists(messages("abcdxy"), min_size=1, max_size=4)
SIGNED = {"type": "reasoning", "text": "hm", "providerMetadata": {"anthropic": {"signature": "s"}}}


class Rows(dict):
    def __init__(self, *stored):
        super().__init__({message.id: sanitised(message) for message in stored})

    def holds_exactly(self, message):
        return self.get(message.id) == message

    def assistant_ids(self):
        return [message.id for message in self.values() if message.role == "assistant"]

    def after(self, *posted, is_edit=False):
        results = reconcile(posted, self, is_edit=is_edit)
        return Rows(*self.values(), *(each.changed for each in results if each.changed))


def reply(id, *parts, metadata=None):
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return Message(id, "assistant", parts, metadata)


def call(state="output-available", **fields):
    return {"type": "tool-look", "toolCallId": "call_0", "state": state, "input": {}, **fields}


def open_calls(message):
    opened = [part for part in tool_parts(message) if not is_settled(part)]
    return [(part["type"], part["toolCallId"], part.get("input")) for part in opened]


@quick
@given(transcripts, posts, st.booleans())
def test_posting_again_changes_nothing(stored, posted, is_edit):
    untouched = copy.deepcopy(posted)
    once = Rows(*stored).after(*posted, is_edit=is_edit)
    assert once.after(*posted, is_edit=is_edit) == once
    assert once.after(*once.values(), is_edit=is_edit) == once
    assert posted == untouched


@quick
@given(transcripts, posts, st.booleans())
def test_a_client_can_neither_open_a_call_nor_alter_an_open_one(stored, posted, is_edit):
    before = Rows(*stored)
    for message in before.after(*posted, is_edit=is_edit).values():
        allowed = open_calls(before[message.id]) if message.id in before else []
        for each in open_calls(message):
            assert each in allowed
            allowed.remove(each)


@quick
@given(messages("a", ["assistant"]), messages("a"))
def test_no_request_loses_a_settled_result(stored, posted):
    before = Rows(stored)
    settled = [part for part in tool_parts(before["a"]) if is_settled(part)]
    assert all(part in before.after(posted)["a"].parts for part in settled)


@quick
@given(messages("a", ["assistant"]), st.integers(0, 2), st.integers(0, 4), st.integers(0, 2))
def test_a_stale_copy_changes_nothing(stored, first, count, letters):
    rows = Rows(stored)
    seen = [
        {**part, "state": "input-available"} if is_tool(part) else dict(part)
        for part in rows["a"].parts[first : first + count]
    ]
    for part in seen:
        part.pop("providerMetadata", None)
        part.pop("callProviderMetadata", None)
    if seen and "text" in seen[-1]:
        seen[-1]["text"] = seen[-1]["text"][:letters]
    metadata = stored.metadata and dict.fromkeys(stored.metadata, "older")
    assert rows.after(replace(stored, parts=seen, metadata=metadata)) == rows


def test_turns_that_share_a_call_id_keep_their_own_results():
    rows = Rows(reply("a", call(output=1)), Message.user("more", "u"), reply("b", call(output=2)))
    pending = call("input-available")
    assert rows.after(reply("x", pending), rows["u"], reply("y", pending)) == rows


def test_steps_that_share_a_call_id_keep_their_own_results():
    rows = Rows(reply("a", call(output=1), {"type": "step-start"}, call(output=2), "done"))
    assert rows.after(reply("a", call(output=1))) == rows


def test_a_call_with_a_known_id_and_another_input_is_another_message():
    rows = Rows(reply("a", call(output=1)))
    assert list(rows.after(rows["a"], reply("x", call(input={"q": 2}, output=2)))) == ["a", "x"]


def test_a_copy_with_its_provider_input_whole_is_recognised():
    ran = call(input={"code": "x" * 900}, output=1, providerExecuted=True)
    assert list(Rows(reply("a", ran)).after(reply("x", ran))) == ["a"]


def test_a_continuation_that_a_tab_shows_apart_is_not_stored_again():
    rows = Rows(reply("a", call(output=1), "It is sunny."))
    assert rows.after(reply("a", call(output=1)), reply("x", "It is sunny.")) == rows


def test_a_pending_copy_of_a_settled_call_is_dropped():
    rows = Rows(reply("a", call(output=1)), Message.user("hi", "u"))
    posted = [reply("x", call(output=1)), rows["u"], reply("y", call("input-available"))]
    assert list(rows.after(*posted, Message.user("more", "v"))) == ["a", "u", "v"]


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        (call(output=5), "output-available"),
        (call("output-error"), "output-error"),
        (call("approval-responded", approval={"approved": True}), "approval-responded"),
        (call("approval-responded", approval={"approved": "yes"}), "output-denied"),
    ],
)
def test_a_posted_answer_counts_but_its_input_does_not(answer, state):
    rows = Rows(reply("a", call("approval-requested", approval={"id": "p"})))
    (view,) = rows.after(reply("a", {**answer, "input": {"to": "Eve"}}))["a"].tool_calls
    assert (view.state, view.input) == (state, {})


def test_a_client_cannot_double_an_approved_call():
    approved = call("approval-responded", approval={"approved": True})
    rows = Rows(reply("a", approved))
    assert rows.after(reply("a", approved, approved), is_edit=True) == rows


def test_a_message_nested_too_deeply_is_refused_before_it_is_read():
    ran = call(output=json.loads("[" * 600 + "]" * 600), providerExecuted=True)
    with pytest.raises(LimitError, match="nested"):
        Rows().after(reply("a", ran))


def test_an_edit_changes_text_and_keeps_the_signatures_of_the_rest():
    rows = Rows(reply("a", SIGNED, "one two"))
    edited = rows.after(reply("a", {"type": "reasoning", "text": "hm"}, "one"), is_edit=True)
    assert edited["a"] == reply("a", SIGNED, "one")
