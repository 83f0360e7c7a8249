import json
from itertools import product

import pytest
from hypothesis import given, strategies as st

from agentsrt import CopyError, LimitError, Message
from agentsrt.agents.chat.messages.fold import Fold
from agentsrt.agents.chat.messages.message import check_shape
from agentsrt.agents.chat.messages.normalise import Echo, Shaper, StreamError
from support.strategies import produced, quick, texts

STATE_AFTER = {
    "tool-input-start": "input-streaming",
    "tool-input-delta": "input-streaming",
    "tool-input-available": "input-available",
    "tool-input-error": "output-error",
    "tool-approval-request": "approval-requested",
    "tool-output-available": "output-available",
    "tool-output-error": "output-error",
    "tool-output-denied": "output-denied",
}


class Tab:
    """What the npm client's two folds have in common."""

    def __init__(self, chunks):
        self.parts, self.metadata, self.open = [], {}, {}
        for chunk in chunks:
            kind = chunk["type"]
            family, _, step = kind.partition("-")
            if family in ("text", "reasoning"):
                self.say(family, step, chunk)
            elif family == "tool":
                self.call(kind, chunk)
            elif family == "data":
                self.data(chunk)
            elif kind == "start-step":
                self.add({"type": "step-start"})
            elif family in ("file", "source"):
                self.add(dict(chunk))
            self.metadata = self.merge(self.metadata, chunk.get("messageMetadata", {}))

    def add(self, part):
        self.parts.append(part)
        return part

    def say(self, family, step, chunk):
        if step == "start":
            self.open[family, chunk["id"]] = self.add({"type": family, "text": ""})
        part = self.text_part(family, chunk["id"])
        part["text"] += chunk.get("delta", "")
        part["state"] = "done" if step == "end" else "streaming"
        if step == "end":
            del self.open[family, chunk["id"]]

    def data(self, chunk):
        if not chunk.get("transient"):
            key = (chunk["type"], chunk.get("id", object()))
            same = [part for part in self.parts if (part["type"], part.get("id")) == key]
            (same[0] if same else self.add(dict(chunk)))["data"] = chunk["data"]

    def find(self, chunk, start=0):
        same = (p for p in self.parts[start:][::-1] if p.get("toolCallId") == chunk["toolCallId"])
        return next(same, None)

    def advance(self, part, chunk):
        part["state"] = STATE_AFTER[chunk["type"]]
        part |= {key: chunk[key] for key in ("input", "output", "preliminary") if key in chunk}
        if part["state"] == "output-error":
            part["errorText"] = chunk["errorText"]

    def new_call(self, chunk):
        return self.add({"type": f"tool-{chunk['toolName']}", "toolCallId": chunk["toolCallId"]})


class Owner(Tab):
    """Strict: it finds text by id and input by step, and raises for what it cannot find."""

    def text_part(self, family, part_id):
        return self.open[family, part_id]

    def merge(self, known, more):
        if not (isinstance(known, dict) and isinstance(more, dict)):
            return more
        return known | {key: self.merge(known.get(key), value) for key, value in more.items()}

    def call(self, kind, chunk):
        assert "dynamic" not in chunk
        if kind == "tool-input-start":
            self.open["tool", chunk["toolCallId"]] = chunk
        if kind.startswith("tool-input"):
            named = self.open["tool", chunk["toolCallId"]] if kind.endswith("delta") else chunk
            marks = [i for i, part in enumerate(self.parts) if part["type"] == "step-start"]
            part = self.find(chunk, max(marks, default=0)) or self.new_call(named)
            part["type"] = f"tool-{named['toolName']}"
        else:
            part = self.find(chunk)
        part.pop("preliminary", None)
        self.advance(part, chunk)


class Observer(Tab):
    """Lenient: it ignores the ids of text, and chunks that come too late."""

    def text_part(self, family, part_id):
        return [part for part in self.parts if part["type"] == family][-1]

    def merge(self, known, more):
        return known | more

    def call(self, kind, chunk):
        if (part := self.find(chunk)) is None:
            self.advance(self.new_call(chunk), chunk)
        elif kind in ("tool-input-start", "tool-input-delta", "tool-input-available"):
            if part["state"] == "input-streaming":
                self.advance(part, chunk)
        elif kind in ("tool-output-available", "tool-output-error") or (
            not part["state"].startswith("output")
        ):
            self.advance(part, chunk)


def shown(parts):
    def view(part):
        keys = ["type", "text", "state", "toolCallId", "input", "errorText", "url", "data"]
        seen = {key: part[key] for key in keys if key in part}
        if part.get("state") == "output-available":
            seen |= {"output": part["output"], "preliminary": bool(part.get("preliminary"))}
        return seen

    return [view(part) for part in parts]


class Stream:
    def __init__(self, *earlier_parts):
        self.fold = Fold(Message("reply", "assistant", list(earlier_parts)))
        self.shaper = Shaper(self.fold, continuation=bool(earlier_parts))
        self.chunks = []

    def record(self, chunks):
        for chunk in chunks:
            self.chunks.append(json.loads(json.dumps(chunk, ensure_ascii=False).encode()))
            self.fold.apply(self.chunks[-1])

    def add(self, *items):
        for item in items:
            self.record(self.shaper.shape(item))
        return self

    def end(self):
        self.record(self.shaper.close_parts())
        self.record(self.shaper.finish())
        return self.fold.message()

    def check_folds_agree(self):
        message = self.fold.message()
        check_shape(message)
        for tab in (Owner(self.chunks), Observer(self.chunks)):
            assert shown(tab.parts) == shown(message.parts)
            assert tab.metadata == (message.metadata or {})


def call(kind, **fields):
    return {"type": f"tool-{kind}", "toolCallId": "c", **fields}


def cut_off(text):
    return {"type": "text", "text": text, "state": "streaming"}


@quick
@given(st.lists(produced, min_size=5, max_size=25))
def test_whatever_is_yielded_every_fold_builds_the_same_message(items):
    stream = Stream()
    for item in items:
        stream.add(item).check_folds_agree()
    message = stream.end()
    stream.check_folds_agree()
    kinds = [chunk["type"] for chunk in stream.chunks]
    if kinds:
        assert stream.chunks[0]["messageId"] == message.id
        assert (kinds.count("start"), kinds.index("finish")) == (1, len(kinds) - 1)
    assert all(part.get("state") != "streaming" for part in message.parts)


def test_the_folds_agree_on_every_order_of_a_calls_chunks():
    chunks = [
        {"type": "start-step"},
        call("input-start", toolName="look"),
        call("input-delta", inputTextDelta='{"a": 1}'),
        call("input-available", toolName="send", input={"a": 2}),
        call("input-error", toolName="send", input="{", errorText="bad"),
        call("approval-request", approvalId="a"),
        call("output-available", output=1, preliminary=True),
        call("output-available", output=2),
        call("output-error", errorText="failed"),
        call("output-denied"),
    ]
    for order in product(chunks[1:5], chunks, chunks, chunks):
        stream = Stream().add(*order)
        stream.check_folds_agree()
        assert len(stream.fold.message().tool_calls) <= 1


def test_nested_metadata_is_merged_for_every_fold():
    stream = Stream().add(
        {"type": "start", "messageMetadata": {"usage": {"in": 1}}},
        {"type": "finish", "messageMetadata": {"usage": {"out": 2}}, "finishReason": "stop"},
    )
    assert stream.end().metadata == {"usage": {"in": 1, "out": 2}, "finishReason": "stop"}
    stream.check_folds_agree()


def test_a_call_is_approved_with_the_input_that_streamed():
    stream = Stream().add(
        call("input-start", toolName="send"),
        call("input-delta", inputTextDelta='{"to": "Ana"}'),
        call("approval-request", approvalId="a"),
    )
    (view,) = stream.end().tool_calls
    assert (view.input, view.needs_approval) == ({"to": "Ana"}, True)


def test_transient_data_does_not_split_text():
    message = Stream().add("a", {"type": "data-step", "data": 1, "transient": True}, "b").end()
    assert message.parts == [{"type": "text", "text": "ab", "state": "done"}]


@pytest.mark.parametrize(
    ("item", "error", "words"),
    [
        (7, TypeError, "yielded a int"),
        ({"type": "reset-step"}, TypeError, "not a kind of chunk"),
        ({"type": "custom", "kind": "x"}, TypeError, "not a kind of chunk"),
        ({"type": "tool-approval-response"}, TypeError, "not a kind of chunk"),
        ({"type": "text-delta", "id": "1"}, TypeError, "'delta'"),
        ({"type": "data-x", "id": 1}, TypeError, "'id' of a data-x chunk must be a str"),
        ({"type": "text-start", "id": "1", "providerMetadata": {"x": object()}}, CopyError, "JSON"),
        ({"type": "finish", "messageMetadata": {"x": object()}}, CopyError, "JSON"),
        ({"type": "data-x", "data": json.loads("[" * 150 + "]" * 150)}, LimitError, "nested"),
        ({"type": "error", "errorText": "no luck"}, StreamError, "no luck"),
    ],
)
def test_a_refused_chunk_leaves_a_stream_that_can_still_end(item, error, words):
    stream = Stream().add("kept")
    with pytest.raises(error, match=words):
        stream.add(item)
    assert stream.end().text == "kept"
    stream.check_folds_agree()


@quick
@given(st.text("ab", max_size=4), st.lists(texts, max_size=6))
def test_an_echo_drops_a_whole_repeat_and_nothing_else(said, deltas):
    echo = Echo(said)
    passed = "".join(map(echo.passed, deltas)) + echo.withheld()
    assert passed == "".join(deltas).removeprefix(said)


@pytest.mark.parametrize("deltas", [[" three"], ["one", " two th", "ree"], ["one two", " three"]])
def test_a_continuation_joins_cut_off_text_and_says_it_once(deltas):
    stream = Stream(cut_off("one two")).add({"type": "start-step"}, *deltas)
    assert stream.end().parts == [{"type": "text", "text": "one two three", "state": "done"}]
    assert stream.chunks[0] == {"type": "start"}
    assert Owner(stream.chunks).parts[-1]["text"] == " three"


def test_text_that_only_began_like_a_repeat_is_kept():
    assert Stream(cut_off("no no ")).add("no").end().text == "no no no"


def test_a_continuation_that_starts_with_a_call_closes_cut_off_text():
    stream = Stream(cut_off("one")).add({"type": "start-step"}, call("input-start", toolName="t"))
    parts = stream.end().parts
    assert [part["type"] for part in parts] == ["text", "step-start", "tool-t"]
    assert parts[0]["state"] == "done"
