"""Turns a transcript into what a model is sent. Whatever it holds, the result is valid."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from agentsrt.agents import wire
from agentsrt.agents.chat.loop.provider_tools import is_display_only
from agentsrt.agents.chat.loop.tool_results import model_result
from agentsrt.agents.chat.messages.message import Message, Part, is_settled, is_tool, tool_name
from agentsrt.agents.chat.messages.tool_states import abandoned, as_object
from agentsrt.agents.models.interface import (
    File,
    ModelMessage,
    ProviderData,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

Content = Text | Reasoning | File | ToolCall | ToolResult
IsKept = Callable[[Message, Part], bool]
"""Whether a part, such as a loaded document, is to be shown whole for as long as it can be."""


def keeps_nothing(message: Message, part: Part) -> bool:
    return False


def system_prompt(given: str | None, messages: Iterable[Message]) -> str | None:
    stored = [message.text for message in messages if message.role == "system"]
    return "\n\n".join(text for text in (given, *stored) if text) or None


def model_messages(
    messages: Iterable[Message], is_kept: IsKept = keeps_nothing
) -> list[ModelMessage]:
    converted: list[ModelMessage] = []
    for message in messages:
        if message.role == "assistant":
            for step in steps_of([part for part in message.parts if not is_display_only(part)]):
                converted += _assistant_step(step, partial(is_kept, message))
        elif message.role == "user" and (content := list(_user_content(message))):
            converted.append(ModelMessage("user", content))
    return converted


def _user_content(message: Message) -> Iterator[Content]:
    for part in message.parts:
        if part["type"] == "text" and part["text"]:
            yield Text(part["text"])
        elif part["type"] == "file":
            name = part.get("filename")
            yield File(part["url"], part["mediaType"], name if isinstance(name, str) else None)


def steps_of(parts: list[Part]) -> list[list[Part]]:
    """The parts of each model response. Without step marks, text after a call starts a new one."""
    is_marked = any(part["type"] == "step-start" for part in parts)
    steps: list[list[Part]] = [[]]
    call_ids: set[str] = set()
    for part in parts:
        follows_call = bool(steps[-1]) and is_tool(steps[-1][-1]) and not is_tool(part)
        # No response uses an id twice, so one that recurs belongs to the next.
        recurs = is_tool(part) and part["toolCallId"] in call_ids
        if part["type"] == "step-start" or recurs or (follows_call and not is_marked):
            steps.append([])
            call_ids.clear()
        if is_tool(part):
            call_ids.add(part["toolCallId"])
        steps[-1].append(part)
    return steps


def _assistant_step(parts: list[Part], is_kept: Callable[[Part], bool]) -> list[ModelMessage]:
    said: list[Content] = []
    results: list[Content] = []
    media: list[Content] = []
    for part in parts:
        if is_tool(part):
            arguments = wire.to_json(as_object(part.get("input")))
            data = _provider_data(part.get("callProviderMetadata"))
            said.append(ToolCall(part["toolCallId"], tool_name(part), arguments, data))
            settled = part if is_settled(part) else abandoned(part)
            result, files = model_result(settled, is_whole=is_kept(part))
            results.append(result)
            media += files
        elif part["type"] in ("text", "reasoning"):
            data = _provider_data(part.get("providerMetadata"))
            if part["text"] or data:
                said.append((Text if part["type"] == "text" else Reasoning)(part["text"], data))
    if not results and not any(map(_is_more_than_thought, said)):
        return []
    step = [ModelMessage("assistant", said)]
    if results:
        step.append(ModelMessage("tool", results))
    if media:  # Not every provider takes a file in a tool's result.
        step.append(ModelMessage("user", media))
    return step


def _is_more_than_thought(part: Content) -> bool:
    """An item is a provider's own work, such as a search, which it needs back."""
    if isinstance(part, Reasoning):
        return any("item" in data for data in (part.provider_data or {}).values())
    return isinstance(part, Text) and bool(part.text)


def _provider_data(metadata: Any) -> ProviderData | None:
    if not isinstance(metadata, dict):
        return None
    return {name: data for name, data in metadata.items() if isinstance(data, dict)} or None
