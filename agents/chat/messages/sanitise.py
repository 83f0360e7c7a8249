"""What is removed from a message before it is stored. Doing it twice changes nothing."""

from typing import Any

from msgspec.structs import replace

from agentsrt.agents.chat.messages.message import Message, Part, is_tool, tool_name
from agentsrt.agents.chat.messages.tool_states import bounded_output, cut
from agentsrt.runtime.cutting import NOT_KEPT

MAX_PROVIDER_TOOL_CHARS = 500

# OpenAI refuses a later request that repeats these.
_ONE_USE_KEYS = ("itemId", "reasoningEncryptedContent")
_TOOLS_REPLAYED_WHOLE = ("web_search", "web_fetch")


def sanitised(message: Message) -> Message:
    parts = [_part(part) for part in message.parts]
    return replace(message, parts=[part for part in parts if not _is_blank_reasoning(part)])


def _part(given: Part) -> Part:
    part = dict(given)
    for key in ("providerMetadata", "callProviderMetadata"):
        if isinstance(metadata := part.get(key), dict):
            part[key] = _without_one_use_keys(metadata)
            if not part[key]:
                del part[key]
    if not is_tool(part):
        return part
    is_shortened = part.get("providerExecuted") and tool_name(part) not in _TOOLS_REPLAYED_WHOLE
    if is_shortened:
        part |= {key: _shortened(part[key]) for key in ("input", "output") if key in part}
    if "output" in part:
        # One that is too large even so becomes a single string, which is shortened like any other.
        output = bounded_output(part["output"])
        part["output"] = _shortened(output) if is_shortened else output
    return part


def _without_one_use_keys(metadata: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(openai := metadata.get("openai"), dict):
        return metadata
    kept = {key: value for key, value in openai.items() if key not in _ONE_USE_KEYS}
    others = {key: value for key, value in metadata.items() if key != "openai"}
    return {**metadata, "openai": kept} if kept else others


def _shortened(value: Any) -> Any:
    if isinstance(value, str):
        return cut(value, MAX_PROVIDER_TOOL_CHARS, NOT_KEPT)
    if isinstance(value, list):
        return [_shortened(each) for each in value]
    if isinstance(value, dict):
        return {
            key: each if key.startswith("encrypted") else _shortened(each)
            for key, each in value.items()
        }
    return value


def _is_blank_reasoning(part: Part) -> bool:
    is_blank = part["type"] == "reasoning" and not part["text"].strip()
    return is_blank and not part.get("providerMetadata")
