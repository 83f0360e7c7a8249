"""Anthropic's messages API."""

from collections.abc import Set
from random import Random
from typing import Any
from urllib.parse import urlsplit

import msgspec

from agentsrt.agents.models.anthropic_stream import PROVIDER, MessageReader
from agentsrt.agents.models.attachments import PDF, Media
from agentsrt.agents.models.fallbacks import Concession
from agentsrt.agents.models.history import Dialect, History, Part
from agentsrt.agents.models.http_model import HttpModel, Reader
from agentsrt.agents.models.interface import (
    File,
    ModelRequest,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
)

Json = dict[str, Any]

API_VERSION = "2023-06-01"
DEFAULT_MAX_TOKENS = 8192
"""The API has no default of its own."""

_DIALECT = Dialect(
    PROVIDER, Media(images=True, pdfs=True, image_links=True, pdf_links=True), alternates=True
)
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


class AnthropicModel(HttpModel):
    """A model served at `base_url` + `/v1/messages`. The base URL may include the `/v1`."""

    _dialect = _DIALECT

    def _path(self, base_url: str) -> str:
        has_version = urlsplit(base_url).path.rstrip("/").endswith("/v1")
        return "/messages" if has_version else "/v1/messages"

    def _headers(self, api_key: str) -> dict[str, str]:
        return {"anthropic-version": API_VERSION} | ({"x-api-key": api_key} if api_key else {})

    def _reader(self, random: Random) -> Reader:
        return MessageReader(random)

    def _body(self, request: ModelRequest, history: History, conceded: Set[Concession]) -> Json:
        body: Json = {
            "model": self.name,
            "messages": _messages(history),
            "max_tokens": _max_tokens(request),
            "stream": True,
        }
        if request.system and request.system.strip():
            body["system"] = request.system
        if request.temperature is not None:
            body["temperature"] = request.temperature
        return body | _tools(request, history)


def _max_tokens(request: ModelRequest) -> int:
    if request.max_tokens is not None:
        return request.max_tokens
    match request.options:
        case {"thinking": {"budget_tokens": int(budget)}}:  # It counts towards the limit.
            return budget + DEFAULT_MAX_TOKENS
    return DEFAULT_MAX_TOKENS


def _tools(request: ModelRequest, history: History) -> Json:
    tools, choice = request.tools, request.tool_choice
    if not tools:
        # Some hosts of this API refuse a history of calls unless tools are declared.
        parts = (part for message in history.messages for part in message.content)
        names = dict.fromkeys(part.name for part in parts if isinstance(part, ToolCall))
        tools, choice = [ToolSpec(name, "No longer available.", {}) for name in names], "none"
    if not tools:
        return {}
    chosen = {"type": _CHOICES[choice]} if choice in _CHOICES else {"type": "tool", "name": choice}
    return {"tools": [_tool(tool) for tool in tools], "tool_choice": chosen}


def _tool(tool: ToolSpec) -> Json:
    schema = {"type": "object"} | tool.parameters
    return {"name": tool.name, "description": tool.description, "input_schema": schema}


def _messages(history: History) -> list[Json]:
    messages: list[Json] = []
    for message in history.messages:
        role = "assistant" if message.role == "assistant" else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        parts = list(message.content)
        while isinstance(parts[-1], Reasoning):  # A message may not end with a thought.
            parts.pop()
        messages[-1]["content"] += filter(None, map(_block, parts))
    return messages


def _block(part: Part) -> Json | None:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case Reasoning():
            return _thinking(part)
        case File():
            return {
                "type": "document" if part.media_type == PDF else "image",
                "source": _source(part),
            }
        case ToolCall():
            arguments = msgspec.json.decode(part.arguments)
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
        case ToolResult():
            result = {"tool_use_id": part.call_id, "content": part.content}
            return {"type": "tool_result", **result, "is_error": part.is_error}


def _thinking(part: Reasoning) -> Json | None:
    """Reasoning that was cut off, or is another model's, has no signature and cannot be sent."""
    match _DIALECT.data_of(part):
        case {"signature": str(signature)} if signature:
            return {"type": "thinking", "thinking": part.text, "signature": signature}
        case {"redactedData": str(data)}:
            return {"type": "redacted_thinking", "data": data}
    return None


def _source(file: File) -> Json:
    if not file.url.startswith("data:"):
        return {"type": "url", "url": file.url}
    return {"type": "base64", "media_type": file.media_type, "data": file.url.partition(",")[2]}
