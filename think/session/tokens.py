"""A guess at what text costs a model, with no tokenizer."""

import math
from collections.abc import Iterable

from agentsrt.agents import wire
from agentsrt.agents.chat.messages.message import Message, Part, is_tool, tool_name
from agentsrt.agents.tools.results import readable

TOKENS_PER_MESSAGE = 4


def text_tokens(text: str) -> int:
    return math.ceil(max(len(text) / 4, len(text.split()) * 1.3))


def message_tokens(messages: Iterable[Message]) -> int:
    return sum(
        TOKENS_PER_MESSAGE + sum(text_tokens(as_text(part)) for part in message.parts)
        for message in messages
    )


def as_text(part: Part) -> str:
    if is_tool(part):
        outcome, _ = readable(part.get("output", part.get("errorText", part["state"])))
        return f"{tool_name(part)}({wire.to_json(part.get('input'))}) -> {outcome}"
    if part["type"] == "file":
        return f"[file {part.get('filename') or part['mediaType']}]"
    return str(part["text"]) if part["type"] in ("text", "reasoning") else ""
