"""Writing a request for OpenAI's Responses API, with the whole conversation in it."""

from collections.abc import Iterator, Mapping
from typing import Any

from agentsrt.agents.models.attachments import PDF, Media
from agentsrt.agents.models.draft import Draft, Json, with_options
from agentsrt.agents.models.fallbacks import Fallback, Fallbacks
from agentsrt.agents.models.history import Dialect, Part, tidy
from agentsrt.agents.models.interface import (
    File,
    ModelMessage,
    ModelRequest,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from agentsrt.agents.models.responses_stream import PROVIDER, ResponseReader
from agentsrt.agents.models.schemas import openai_format, tool_schema

MIN_OUTPUT_TOKENS = 16
"""The API refuses a lower limit, which chat completions takes."""

_DIALECT = Dialect(PROVIDER, Media(images=True, pdfs=True, image_links=True, pdf_links=True))
_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_RENAMED_OPTIONS = {
    "max_completion_tokens",
    "max_tokens",
    "reasoning_effort",
    "response_format",
    "verbosity",
}
_CHAT_ONLY_OPTIONS = {
    "audio",
    "frequency_penalty",
    "function_call",
    "functions",
    "logit_bias",
    "logprobs",
    "messages",
    "modalities",
    "n",
    "prediction",
    "presence_penalty",
    "seed",
    "stop",
    "web_search_options",
}


def can_send(request: ModelRequest) -> bool:
    """False if an option has no counterpart in this API."""
    return all(request.options.get(name) is None for name in _CHAT_ONLY_OPTIONS)


def draft(model: str, request: ModelRequest, fallbacks: Fallbacks) -> Draft:
    history = tidy(request, _DIALECT, fallbacks, prefill=False)
    items = [item for message in history.messages for item in _items(message)]
    body: Json = {"model": model, "input": items, "stream": True, "store": False}
    if request.system and request.system.strip():
        body["instructions"] = request.system
    if request.tools:
        body["tools"] = [_tool(tool) for tool in request.tools]
    if request.tool_choice != "auto" and (request.tools or request.options.get("tools")):
        is_mode = request.tool_choice in ("none", "required")
        named = {"type": "function", "name": request.tool_choice}
        body["tool_choice"] = request.tool_choice if is_mode else named
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.max_tokens is not None:
        body["max_output_tokens"] = max(request.max_tokens, MIN_OUTPUT_TOKENS)
    if request.output_schema is not None:
        body["text"] = {"format": {"type": "json_schema", **openai_format(request.output_schema)}}
    for option in _translated(request.options):
        body = with_options(body, option)
    if Fallback.NO_ENCRYPTED_REASONING not in fallbacks:
        body["include"] = list(dict.fromkeys([*(body.get("include") or ()), _ENCRYPTED_REASONING]))
    return Draft("/responses", body, ResponseReader)


def _translated(options: Mapping[str, Any]) -> Iterator[Json]:
    """Options may be written for chat completions."""
    for name, value in options.items():
        match name, value:
            case _, None if name in _CHAT_ONLY_OPTIONS | _RENAMED_OPTIONS:
                pass
            case "reasoning_effort", _:
                yield {"reasoning": {"effort": value}}
            case "verbosity", _:
                yield {"text": {"verbosity": value}}
            case "response_format", dict():
                yield {"text": {"format": _unnested(value)}}
            case "max_tokens" | "max_completion_tokens", int():
                yield {"max_output_tokens": max(value, MIN_OUTPUT_TOKENS)}
            case "tool_choice", dict():
                yield {name: _unnested(value)}
            case "tools", list():
                yield {name: [_given_tool(each) for each in value]}
            case "stream_options", dict():
                if rest := {key: each for key, each in value.items() if key != "include_usage"}:
                    yield {name: rest}
            case _:
                yield {name: value}


def _unnested(given: Json) -> Json:
    """Chat completions keeps the details under a key named after the type."""
    details = given.get(str(given.get("type")))
    return {"type": given["type"], **details} if isinstance(details, dict) else given


def _given_tool(tool: Any) -> Any:
    match tool:
        case {"type": "function", "function": dict()}:  # Here a function is strict by default.
            return {"strict": False, "parameters": None} | _unnested(tool)
    return tool


def _tool(tool: ToolSpec) -> Json:
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": {"properties": {}} | tool_schema(tool.parameters),
        "strict": False,
    }


def _items(message: ModelMessage) -> list[Json]:
    if message.role == "user":
        content = [_user_part(part) for part in message.content if isinstance(part, Text | File)]
        return [{"type": "message", "role": "user", "content": content}]
    items = list(filter(None, map(_item, message.content)))
    while items and items[-1].get("type") == "reasoning":  # It needs an item that it led to.
        items.pop()
    return items


def _user_part(part: Text | File) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.media_type != PDF:
        return {"type": "input_image", "image_url": part.url, "detail": "auto"}
    if not part.url.startswith("data:"):
        return {"type": "input_file", "file_url": part.url}
    return {
        "type": "input_file",
        "filename": part.filename or "document.pdf",
        "file_data": part.url,
    }


def _item(part: Part) -> Json | None:
    match part:
        case Text():
            said = {"role": "assistant", "content": part.text, **_kept(part, "phase")}
            return {"type": "message", **said}
        case Reasoning():
            item = _DIALECT.data_of(part).get("item")
            return item if isinstance(item, dict) else None
        case ToolCall():
            call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
            return {"type": "function_call", **call, **_kept(part, "caller", "namespace")}
        case ToolResult():
            return {"type": "function_call_output", "call_id": part.call_id, "output": part.content}
    return None


def _kept(part: Text | ToolCall, *names: str) -> Json:
    return {name: value for name, value in _DIALECT.data_of(part).items() if name in names}
