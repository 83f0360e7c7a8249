"""Between the AI SDK's spelling, which the engine keeps, and the Web channel's."""

from collections.abc import Callable, Iterable
from typing import Any

from agentsrt.agents.chat.messages.message import Message, Part, is_tool, tool_name
from agentsrt.channels.turns import ChannelTurn
from agentsrt.channels.web.frames import UserMessage

Json = dict[str, Any]
OwnerOf = Callable[[str], str | None]
"""Given a tool's name, the id of the participant whose client runs it, if any does."""

_SHARED_FIELDS = {
    "file": ("mediaType", "url", "filename"),
    "source-url": ("sourceId", "url", "title"),
    "source-document": ("sourceId", "mediaType", "title", "filename"),
}
_PART_FIELDS = {"text": ("text",), "reasoning": ("text",), **_SHARED_FIELDS}
_TOOL_FIELDS = ("toolCallId", "state", "input", "output", "errorText", "preliminary", "approval")
_CHUNK_FIELDS = {
    **_SHARED_FIELDS,
    **dict.fromkeys(("text-start", "text-end", "reasoning-start", "reasoning-end"), ("id",)),
    **dict.fromkeys(("text-delta", "reasoning-delta"), ("id", "delta")),
    "tool-input-start": ("toolCallId", "toolName", "title"),
    "tool-input-delta": ("toolCallId",),
    "tool-input-available": ("toolCallId", "toolName", "title", "input"),
    "tool-input-error": ("toolCallId", "toolName", "input", "errorText"),
    "tool-approval-request": ("toolCallId", "approvalId"),
    "tool-output-available": ("toolCallId", "output", "preliminary"),
    "tool-output-error": ("toolCallId", "errorText"),
    "tool-output-denied": ("toolCallId",),
}
_MAY_BE_NULL = ("input", "output", "data")


def from_user(message: UserMessage) -> Message:
    """Raises `ValueError` for a part that only a reply may have, such as a tool call."""
    parts = []
    for part in message.parts:
        kind, name = part.get("type"), part.get("name")
        if kind == "data" and isinstance(name, str):
            parts.append({"type": f"data-{name}", **_picked(part, ("id", "data"))})
        elif kind in ("text", *_SHARED_FIELDS):
            parts.append({"type": kind, **_picked(part, _PART_FIELDS[kind])})
        else:
            raise ValueError("A user's message holds only text, files, sources and data.")
    return Message(message.id, "user", parts, message.metadata)


def spell_message(message: Message, owner_of: OwnerOf) -> Json:
    parts = [spelled for part in message.parts if (spelled := _spell_part(part, owner_of))]
    return present(id=message.id, role=message.role, parts=parts, metadata=message.metadata)


def spell_chunk(chunk: Json, owner_of: OwnerOf) -> Json | None:
    """`None` for one that this protocol lacks, such as a step's start."""
    kind = chunk["type"]
    if kind.startswith("data-"):
        return _spell_data(chunk)
    if kind not in _CHUNK_FIELDS:
        metadata = chunk.get("messageMetadata")
        return {"type": "metadata", "metadata": metadata} if metadata else None
    spelled = {"type": kind, **_picked(chunk, _CHUNK_FIELDS[kind])}
    if kind == "tool-input-delta":
        spelled["delta"] = chunk["inputTextDelta"]
    elif kind in ("tool-input-start", "tool-input-available"):
        spelled |= present(owner=owner_of(chunk["toolName"]))
    return spelled


def spell_turn(turn: ChannelTurn) -> Json:
    spelled = {"turnId": turn.id, "startedBy": turn.id, "status": turn.status}
    if turn.status == "running":
        return spelled | present(responseId=turn.response_ids[-1], extends=turn.extends)
    if turn.status == "settled":
        ending = present(messageIds=turn.message_ids, outcome=turn.outcome, error=turn.error)
        return spelled | ending
    return spelled


def present(**fields: object) -> Json:
    """An optional field is left out, never null."""
    return {key: value for key, value in fields.items() if value is not None}


def _spell_part(part: Part, owner_of: OwnerOf) -> Json | None:
    kind = part["type"]
    if is_tool(part):
        name = tool_name(part)
        named = present(type="tool", toolName=name, title=part.get("title"), owner=owner_of(name))
        return named | _picked(part, _TOOL_FIELDS)
    if kind.startswith("data-"):
        return _spell_data(part)
    return {"type": kind, **_picked(part, _PART_FIELDS[kind])} if kind in _PART_FIELDS else None


def _spell_data(data: Json) -> Json:
    name = data["type"].removeprefix("data-")
    return {"type": "data", "name": name, **_picked(data, ("id", "data", "transient"))}


def _picked(source: Json, fields: Iterable[str]) -> Json:
    return {
        field: source[field]
        for field in fields
        if field in source and (source[field] is not None or field in _MAY_BE_NULL)
    }
