"""Turns whatever a producer yields into a stream that no client can choke on.

The npm client throws on a delta with no start, or a result with no call, and its two folds agree
only while one text and one reasoning part are open at a time. Nothing here does I/O.
"""

from collections.abc import Iterator
from typing import Any

from agentsrt.agents import wire
from agentsrt.agents.chat.messages.chunks import RawChunk, checked
from agentsrt.agents.chat.messages.fold import Fold
from agentsrt.agents.chat.messages.message import INPUT_STREAMING, tool_name
from agentsrt.agents.chat.messages.tool_states import (
    INTERRUPTED,
    MAX_TOOL_OUTPUT_CHARS,
    as_object,
    bounded_output,
    cut,
)
from agentsrt.runtime.cutting import NOT_KEPT
from agentsrt.runtime.errors import AgentsrtError

_PLAIN_TEXT_ID = "text"


class StreamError(AgentsrtError):
    """The producer yielded an error chunk."""


class Echo:
    """Drops new text that starts by repeating all of the text that it should continue."""

    def __init__(self, said: str) -> None:
        self._said = said
        self._matched = 0

    def passed(self, delta: str) -> str:
        if not self._said:
            return delta
        expected = self._said[self._matched : self._matched + len(delta)]
        if not delta.startswith(expected):
            return self.withheld() + delta
        self._matched += len(expected)
        if self._matched == len(self._said):
            self._said = ""
        return delta[len(expected) :]

    def withheld(self) -> str:
        """What looked like a repeat so far, and turned out not to be one."""
        held, self._said = self._said[: self._matched], ""
        return held


class Shaper:
    """Each chunk that it gives must be folded before the next is asked for."""

    def __init__(self, fold: Fold, *, continuation: bool) -> None:
        self._fold = fold
        self._continuation = continuation
        self._echo = Echo(fold.cut_off_text)
        self._open: dict[str, str] = {}
        self._streamed_inputs: dict[str, list[str]] = {}
        self._joiners: dict[tuple[str, str], wire.Joiner] = {}
        self._started = False
        self._closing_metadata: dict[str, Any] = {}

    @property
    def finish_reason(self) -> str | None:
        return self._closing_metadata.get("finishReason")

    def shape(self, item: object) -> Iterator[RawChunk]:
        if isinstance(item, str):
            if item:
                if not self._started:
                    yield from self._start({})
                part_id = self._open.get("text", _PLAIN_TEXT_ID)
                yield from self._delta("text", part_id, item, {})
            return
        chunk = checked(item)
        kind: str = chunk["type"]
        if kind == "error":
            raise StreamError(chunk["errorText"])
        if kind in ("finish", "abort"):
            # A turn may run several model calls, so only its own end is the finish.
            self._closing_metadata = _deeply_merged(self._closing_metadata, _metadata(chunk))
            if "finishReason" in chunk:
                self._closing_metadata["finishReason"] = chunk["finishReason"]
        elif kind == "start" and not self._started:
            yield from self._start(chunk)
        else:
            if not self._started:
                yield from self._start({})
            yield from self._content(kind, chunk)

    def close_parts(self) -> Iterator[RawChunk]:
        for kind in list(self._open):
            yield from self._end(kind, {})

    def finish(self) -> Iterator[RawChunk]:
        if self._started:
            yield self._with_metadata({"type": "finish"}, self._closing_metadata)

    def _with_metadata(self, chunk: RawChunk, metadata: dict[str, Any]) -> RawChunk:
        """One fold merges deeply and the other does not. Given whole values, they agree."""
        if not metadata:
            return chunk
        merged = _deeply_merged(self._fold.metadata, metadata)
        return {**chunk, "messageMetadata": {key: merged[key] for key in metadata}}

    def _start(self, given: RawChunk) -> Iterator[RawChunk]:
        self._started = True
        chunk: RawChunk = {"type": "start"}
        if not self._continuation:
            chunk["messageId"] = given.get("messageId") or self._fold.id
        yield self._with_metadata(chunk, _metadata(given))

    def _content(self, kind: str, chunk: RawChunk) -> Iterator[RawChunk]:
        family, _, step = kind.partition("-")
        if family in ("text", "reasoning"):
            if step == "delta":
                yield from self._delta(family, chunk["id"], chunk["delta"], chunk)
            elif step == "start":
                yield from self._begin(family, chunk)
            elif self._open.get(family) == chunk["id"]:
                yield from self._end(family, chunk)
        elif kind in ("start", "message-metadata"):
            if metadata := _metadata(chunk):
                yield self._with_metadata({"type": "message-metadata"}, metadata)
        elif kind in ("start-step", "finish-step"):
            yield from self.close_parts()
            if kind == "start-step":
                yield from self._abandon_streamed_inputs()
            yield chunk
        elif family == "tool":
            if self._fold.accepts(chunk):
                yield from self._end_plain_text()
                yield from self._call(chunk)
        else:
            if not chunk.get("transient"):
                yield from self._end_plain_text()
            yield {"data": None, **chunk} if family == "data" else chunk

    def _call(self, given: RawChunk) -> Iterator[RawChunk]:
        chunk = _tool_chunk(given)
        kind, call_id = chunk["type"], chunk["toolCallId"]
        call = self._fold.call(call_id)
        if call is not None and "toolName" in chunk:
            chunk["toolName"] = tool_name(call)
        if kind == "tool-input-start":
            self._streamed_inputs[call_id] = []
        elif kind == "tool-input-delta":
            if call_id not in self._streamed_inputs:
                return
            chunk["inputTextDelta"] = self._whole("tool", call_id, chunk["inputTextDelta"])
            self._streamed_inputs[call_id].append(chunk["inputTextDelta"])
        elif call is not None and call["state"] == INPUT_STREAMING:
            streamed = "".join(self._streamed_inputs.pop(call_id, ()))
            if not kind.startswith("tool-input"):
                # Each fold makes something else of an input that never arrived whole.
                whole = {"toolName": tool_name(call), "input": as_object(streamed)}
                if kind == "tool-output-error":
                    chunk |= {"type": "tool-input-error", **whole}
                else:
                    yield {"type": "tool-input-available", "toolCallId": call_id, **whole}
        elif call is not None and kind == "tool-input-error":
            # The call has its input, and may be in an earlier step.
            chunk = {key: chunk[key] for key in ("toolCallId", "errorText")}
            chunk["type"] = "tool-output-error"
        elif call is not None and kind == "tool-output-available" and call.get("preliminary"):
            chunk.setdefault("preliminary", False)  # An observer keeps the flag unless told.
        yield chunk

    def _abandon_streamed_inputs(self) -> Iterator[RawChunk]:
        """The AI SDK would take input that arrives in a later step for a second call."""
        for call_id in list(self._streamed_inputs):
            error = {"type": "tool-output-error", "toolCallId": call_id, "errorText": INTERRUPTED}
            yield from self._content("tool-output-error", error)

    def _delta(self, kind: str, part_id: str, delta: str, given: RawChunk) -> Iterator[RawChunk]:
        if self._open.get(kind) != part_id:
            yield from self._begin(kind, {"type": f"{kind}-start", "id": part_id})
        delta = self._whole(kind, part_id, delta)
        if kind == "text":
            delta = self._echo.passed(delta)
        if delta or "providerMetadata" in given:
            yield {**given, "type": f"{kind}-delta", "id": part_id, "delta": delta}

    def _whole(self, kind: str, part_id: str, delta: str) -> str:
        if (joiner := self._joiners.get((kind, part_id))) is None:
            joiner = self._joiners[kind, part_id] = wire.Joiner()
        return joiner.feed(delta)

    def _begin(self, kind: str, chunk: RawChunk) -> Iterator[RawChunk]:
        yield from self._end_plain_text()
        if kind in self._open:
            yield from self._end(kind, {})
        self._open[kind] = chunk["id"]
        yield chunk

    def _end(self, kind: str, given: RawChunk) -> Iterator[RawChunk]:
        part_id = self._open.pop(kind)
        rest = self._echo.withheld() if kind == "text" else ""
        if joiner := self._joiners.pop((kind, part_id), None):
            rest += joiner.flush()
        if rest:
            yield {"type": f"{kind}-delta", "id": part_id, "delta": rest}
        yield {**given, "type": f"{kind}-end", "id": part_id}

    def _end_plain_text(self) -> Iterator[RawChunk]:
        if self._open.get("text") == _PLAIN_TEXT_ID:
            yield from self._end("text", {})


def _metadata(chunk: RawChunk) -> dict[str, Any]:
    return dict(chunk.get("messageMetadata", {}))


def _deeply_merged(known: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    merged = known | more
    for key, value in more.items():
        if isinstance(value, dict) and isinstance(known.get(key), dict):
            merged[key] = _deeply_merged(known[key], value)
    return merged


def _tool_chunk(given: RawChunk) -> RawChunk:
    chunk = {key: value for key, value in given.items() if key != "dynamic"}
    if chunk["type"] in ("tool-input-available", "tool-input-error"):
        chunk["input"] = as_object(chunk.get("input"))
    if chunk["type"] == "tool-output-available":
        chunk["output"] = bounded_output(chunk.get("output"))
    if "errorText" in chunk:
        chunk["errorText"] = cut(str(chunk["errorText"]), MAX_TOOL_OUTPUT_CHARS, NOT_KEPT)
    return chunk
