"""Makes the model's copy of older messages cheap. What is stored stays whole."""

from collections.abc import Sequence

from msgspec.structs import replace

from agentsrt.agents.chat.messages.message import Message, Part, is_tool
from agentsrt.agents.chat.messages.tool_states import cut
from agentsrt.agents.tools.results import ATTACHED, readable
from agentsrt.think.session.overlays import is_summary

MESSAGES_KEPT_WHOLE = 4
MAX_OLD_OUTPUT_CHARS = 500
MAX_OLD_TEXT_CHARS = 10_000
NO_LONGER_SHOWN = "It is no longer shown."


def with_older_shortened(messages: Sequence[Message]) -> list[Message]:
    older, recent = messages[:-MESSAGES_KEPT_WHOLE], messages[-MESSAGES_KEPT_WHOLE:]
    return [*(_shortened(message) for message in older), *recent]


def _shortened(message: Message) -> Message:
    # A summary stands for many messages, and is as short as it is going to get.
    if is_summary(message) or message.role == "system":
        return message
    return replace(message, parts=[_part(part) for part in message.parts])


def _part(part: Part) -> Part:
    if part["type"] == "text":
        return {**part, "text": cut(part["text"], MAX_OLD_TEXT_CHARS)}
    if is_tool(part) and "output" in part:
        text, files = readable(part["output"])
        if files or len(text) > MAX_OLD_OUTPUT_CHARS:
            text = text.replace(ATTACHED, NO_LONGER_SHOWN)
            return {**part, "output": cut(text, MAX_OLD_OUTPUT_CHARS)}
    return part
