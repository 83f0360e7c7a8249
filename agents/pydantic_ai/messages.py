"""Our messages and events in pydantic-ai's terms, and its in ours. Nothing here does I/O."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import messages as theirs
from pydantic_core import to_jsonable_python

from agentsrt.agents.models.attachments import Media
from agentsrt.agents.models.history import Dialect, Part, tidy
from agentsrt.agents.models.interface import (
    File,
    Finish,
    FinishReason,
    ModelEvent,
    ModelMessage,
    ModelRequest,
    ProviderCall,
    ProviderData,
    ProviderResult,
    Reasoning,
    Source,
    Text,
    ToolCall,
    ToolCallDelta,
    ToolResult,
    Usage,
)

# No links: pydantic-ai may fetch one itself, or have a provider read it with the app's rights.
_DIALECT = Dialect("pydantic_ai", Media(images=True, pdfs=True))
_PART: TypeAdapter[theirs.ModelResponsePart] = TypeAdapter(theirs.ModelResponsePart)
_PROVIDERS_OWN = (theirs.NativeToolCallPart, theirs.NativeToolReturnPart, theirs.CompactionPart)
_KEPT_FIELDS = {"id", "signature", "provider_name", "provider_details"}
_REASONS: dict[str | None, FinishReason] = {
    None: "stop",
    "stop": "stop",
    "length": "length",
    "content_filter": "content-filter",
    "tool_call": "tool-calls",
}


# To pydantic-ai.


def tidied(request: ModelRequest) -> list[ModelMessage]:
    return tidy(request, _DIALECT, frozenset(), prefill=False).messages


def history_of(messages: list[ModelMessage]) -> list[theirs.ModelMessage]:
    history: list[theirs.ModelMessage] = []
    for message in messages:
        if message.role == "assistant":
            parts = [each for part in message.content for each in _response_parts(part)]
            provider = next(filter(None, (part.provider_name for part in parts)), None)
            history.append(theirs.ModelResponse(parts, provider_name=provider))
        elif message.role == "user":
            history.append(theirs.ModelRequest([theirs.UserPromptPart(_prompt(message))]))
        elif results := [_result(each) for each in message.content if type(each) is ToolResult]:
            history.append(theirs.ModelRequest(results))
    return history


def _prompt(message: ModelMessage) -> str | list[theirs.UserContent]:
    match message.content:
        case [Text(text)]:
            return text
    return [
        theirs.BinaryContent.from_data_uri(part.url) if isinstance(part, File) else part.text
        for part in message.content
        if isinstance(part, File | Text)
    ]


def _result(result: ToolResult) -> theirs.ToolReturnPart:
    part = theirs.ToolReturnPart(result.name, result.content, result.call_id)
    return replace(part, outcome="failed") if result.is_error else part


def _response_parts(part: Part) -> Iterator[Any]:
    if isinstance(part, File | ToolResult):
        return
    data = _DIALECT.data_of(part)
    if isinstance(part, ToolCall):
        call = {"tool_name": part.name, "args": part.arguments, "tool_call_id": part.id}
        plain = {"part_kind": "tool-call", **call}
    elif "item" in data:
        with suppress(ValidationError):
            if isinstance(item := _PART.validate_python(data["item"]), _PROVIDERS_OWN):
                yield item
        return
    elif isinstance(part, Reasoning) and not data:
        return  # Another adapter's, which this provider could not verify.
    else:
        plain = {"part_kind": "text" if type(part) is Text else "thinking", "content": part.text}
    try:
        yield _PART.validate_python({**data.get("fields", {}), **plain})
    except (ValidationError, TypeError):  # A client may post anything as metadata.
        yield _PART.validate_python(plain)


# From pydantic-ai.


class ResponseReader:
    """One streamed response."""

    def __init__(self) -> None:
        self._calls: dict[int, theirs.ToolCallPart] = {}
        self._ended_thoughts: dict[int, theirs.ThinkingPart] = {}

    def feed(self, event: object) -> Iterator[ModelEvent]:
        match event:
            case theirs.PartStartEvent(part=theirs.ToolCallPart() as call):
                self._calls[event.index] = call
                arguments = call.args if isinstance(call.args, str) else ""
                yield ToolCallDelta(call.tool_call_id, call.tool_name, arguments)
            case theirs.PartStartEvent():
                yield from _started(event.part)
            case theirs.PartDeltaEvent():
                yield from self._added(event.index, event.delta)
            case theirs.PartEndEvent():
                if isinstance(event.part, theirs.ThinkingPart):
                    self._ended_thoughts[event.index] = event.part
                yield from _ended(event.part)

    def _added(self, index: int, delta: object) -> Iterator[ModelEvent]:
        match delta:
            case theirs.TextPartDelta():
                yield Text(delta.content_delta)
            case theirs.ThinkingPartDelta() if index in self._ended_thoughts:
                # OpenAI signs the first part of a thought only after the last.
                signed = delta.apply(self._ended_thoughts[index])
                yield Reasoning(delta.content_delta or "", _fields(signed))
            case theirs.ThinkingPartDelta():
                yield Reasoning(delta.content_delta or "")
            case theirs.ToolCallPartDelta(args_delta=str(arguments)) if index in self._calls:
                call = self._calls[index]
                yield ToolCallDelta(call.tool_call_id, call.tool_name, arguments)

    def finish(self, response: theirs.ModelResponse) -> Iterator[ModelEvent]:
        for call in response.tool_calls:
            yield ToolCall(
                call.tool_call_id, call.tool_name, call.args_as_json_str(), _fields(call)
            )
        used = response.usage
        usage = Usage(
            used.input_tokens,
            used.output_tokens,
            used.cache_read_tokens,
            used.cache_write_tokens,
            used.output_reasoning_tokens,
        )
        reason = _REASONS.get(response.finish_reason, "other")
        if reason == "stop" and response.tool_calls:
            reason = "tool-calls"
        yield Finish(reason, usage, paused=response.state == "suspended")


def _started(part: theirs.ModelResponsePart) -> Iterator[ModelEvent]:
    match part:
        case theirs.TextPart():
            yield Text(part.content)
        case theirs.ThinkingPart():
            yield Reasoning(part.content)
        case theirs.FilePart():
            yield File(part.content.data_uri, part.content.media_type)
        case theirs.NativeToolReturnPart():
            is_error = part.outcome != "success"
            yield ProviderResult(part.tool_call_id, part.tool_name, output_of(part), is_error)
            yield _kept_whole(part)
        case theirs.CompactionPart():
            yield _kept_whole(part)


def _ended(part: theirs.ModelResponsePart) -> Iterator[ModelEvent]:
    match part:
        case theirs.TextPart():
            for source in (each for citation in part.citations or () for each in citation.sources):
                url = getattr(source, "url", None)
                yield Source(getattr(source, "title", None) or url or "Document", url)
            yield Text("", _fields(part))
        case theirs.ThinkingPart():
            yield Reasoning("", _fields(part))
        case theirs.NativeToolCallPart():
            yield ProviderCall(part.tool_call_id, part.tool_name, part.args_as_dict())
            yield _kept_whole(part)


def _fields(part: theirs.ModelResponsePart) -> ProviderData | None:
    fields = _PART.dump_python(part, mode="json", include=_KEPT_FIELDS, exclude_none=True)
    return {_DIALECT.name: {"fields": fields}} if fields else None


def _kept_whole(part: theirs.ModelResponsePart) -> Reasoning:
    return Reasoning("", {_DIALECT.name: {"item": _PART.dump_python(part, mode="json")}})


def output_of(result: theirs.BaseToolReturnPart, content: Any = None) -> Any:
    """`content` is what a `ToolReturn` adds for the model. One file can be kept, of either."""
    added = [content] if isinstance(content, str) else list(content or ())
    files = [each for each in (*result.files, *added) if isinstance(each, theirs.BinaryContent)]
    if not (files or added):
        return to_jsonable_python(result.content, bytes_mode="base64", fallback=str)
    texts = [result.model_response_str(), *(each for each in added if isinstance(each, str))]
    if left_out := len(result.files) + sum(not isinstance(e, str) for e in added) - len(files[:1]):
        texts.append(f"[Files left out: {left_out}. A result keeps only one file, given as bytes.]")
    media = [{"media": {"url": each.data_uri, "mediaType": each.media_type}} for each in files[:1]]
    return {"text": "\n\n".join(texts), **(media[0] if media else {})}
