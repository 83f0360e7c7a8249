"""Writing a request for chat completions, which OpenAI defined and most other providers serve."""

from collections.abc import Iterator
from functools import partial

from agentsrt.agents.models.attachments import PDF
from agentsrt.agents.models.chat_completions_stream import ChatCompletionReader, whole
from agentsrt.agents.models.draft import Draft, Json, with_options
from agentsrt.agents.models.fallbacks import Fallback, Fallbacks
from agentsrt.agents.models.history import Dialect, History, tidy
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
from agentsrt.agents.models.schemas import openai_format, tool_schema

_OTHER_LIMIT_FIELD = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


def draft(
    model: str, request: ModelRequest, fallbacks: Fallbacks, dialect: Dialect, prefill: bool
) -> Draft:
    history = tidy(request, dialect, fallbacks, prefill=prefill)
    messages = list(_messages(request.system or "", history, dialect))
    if Fallback.BLANK_REASONING in fallbacks:
        for message in messages:
            if message["role"] == "assistant":
                message.setdefault("reasoning_content", "")
    body: Json = {"model": model, "messages": messages, "stream": True}
    if history.cut_off_text:
        body |= dialect.prefill_options or {}
    if Fallback.NO_USAGE not in fallbacks:
        body["stream_options"] = {"include_usage": True}
    must_ask_to_cache = dialect.cached_models and model.startswith(dialect.cached_models)
    if must_ask_to_cache and Fallback.NO_CACHE not in fallbacks:
        body["cache_control"] = {"type": "ephemeral"}
    if request.tools:
        body["tools"] = [_tool(tool) for tool in request.tools]
        if request.tool_choice in ("none", "required"):
            body["tool_choice"] = request.tool_choice
        elif request.tool_choice != "auto":
            body["tool_choice"] = {"type": "function", "function": {"name": request.tool_choice}}
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.max_tokens is not None:
        field = dialect.token_limit_field
        if Fallback.OTHER_TOKEN_LIMIT_FIELD in fallbacks:
            field = _OTHER_LIMIT_FIELD[field]
        body[field] = request.max_tokens
    if request.output_schema is not None:
        schema = openai_format(request.output_schema)
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    body = with_options(body, request.options)
    reader = partial(ChatCompletionReader, dialect.name)
    return Draft("/chat/completions", body, reader, history.cut_off_text)


def _tool(tool: ToolSpec) -> Json:
    parameters = {"properties": {}, **tool_schema(tool.parameters)}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _messages(system: str, history: History, dialect: Dialect) -> Iterator[Json]:
    if system.strip():
        yield {"role": "system", "content": system}
    for message in history.messages:
        if message.role == "user":
            yield {"role": "user", "content": _user_content(message)}
        elif message.role == "assistant":
            yield _assistant(message, dialect)
        for part in message.content:
            if isinstance(part, ToolResult):
                yield {"role": "tool", "tool_call_id": part.call_id, "content": part.content}


def _user_content(message: ModelMessage) -> str | list[Json]:
    texts = [part.text for part in message.content if isinstance(part, Text)]
    if len(texts) == len(message.content):
        return "\n\n".join(texts)  # Not every server takes a list.
    return [_user_part(part) for part in message.content if isinstance(part, Text | File)]


def _user_part(part: Text | File) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.media_type == PDF:
        file = {"filename": part.filename or "document.pdf", "file_data": part.url}
        return {"type": "file", "file": file}
    return {"type": "image_url", "image_url": {"url": part.url}}


def _assistant(message: ModelMessage, dialect: Dialect) -> Json:
    text = "".join(part.text for part in message.content if isinstance(part, Text))
    encoded: Json = {"role": "assistant", "content": text}
    calls = [_call(part, dialect) for part in message.content if isinstance(part, ToolCall)]
    if calls:
        encoded["tool_calls"] = calls
        if dialect.stand_in_signature:  # Of parallel calls, only the first is signed.
            calls[0].setdefault("extra_content", dialect.stand_in_signature)
    details: list[Json] = []
    for part in message.content:
        if isinstance(part, Reasoning):
            data = dialect.data_of(part)
            field, stored = data.get("field"), data.get("reasoning_details")
            if isinstance(stored, list):
                details += [each for each in stored if isinstance(each, dict)]
            elif field == "reasoning_content" or (field == "reasoning" and calls):
                encoded[field] = encoded.get(field, "") + part.text
    if details:
        encoded["reasoning_details"] = whole(details)
    return encoded


def _call(call: ToolCall, dialect: Dialect) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    encoded: Json = {"id": call.id, "type": "function", "function": function}
    if extra := dialect.data_of(call).get("extra_content"):
        encoded["extra_content"] = extra
    return encoded
