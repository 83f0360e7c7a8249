"""Any history, made into one that a provider accepts. Nothing done here is stored."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from agentsrt.agents.models.attachments import Media, attach
from agentsrt.agents.models.failures import parsed
from agentsrt.agents.models.fallbacks import Concession
from agentsrt.agents.models.interface import (
    File,
    ModelMessage,
    ModelRequest,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

Part = Text | Reasoning | File | ToolCall | ToolResult

CONTINUE = (
    "Continue your previous response from exactly where it left off. Do not repeat any of it."
)
OPENING = "[The conversation begins]"
EMPTY = "[Empty]"
NO_RESULT = "The call has no result."
MAX_CALL_ID_CHARS = 40
MAX_TOOL_NAME_CHARS = 64


@dataclass(frozen=True, slots=True)
class Dialect:
    """How one provider differs from the others that speak its API."""

    name: str
    """The key of its entry in `provider_data`."""
    media: Media
    alternates: bool = False
    """The user must speak first, and never twice in a row."""
    token_limit_field: str = "max_tokens"
    stand_in_signature: dict[str, Any] | None = None
    """What it takes in place of its signature on a call that another model made."""
    prefill_options: dict[str, Any] | None = None
    """What tells it to carry on the last message rather than answer it."""

    def data_of(self, part: Text | Reasoning | ToolCall) -> dict[str, Any]:
        data = (part.provider_data or {}).get(self.name)
        return data if isinstance(data, dict) else {}


@dataclass(frozen=True, slots=True)
class History:
    messages: list[ModelMessage]
    cut_off_text: str = ""
    """The answer that the model is to carry on, if the messages end with it as a prefill."""


def tidy(
    request: ModelRequest, dialect: Dialect, conceded: Set[Concession], *, prefill: bool
) -> History:
    messages: list[ModelMessage] = []
    calls = _Calls({tool.name for tool in request.tools})
    given = request.messages
    latest_user = max((i for i, each in enumerate(given) if each.role == "user"), default=0)
    for index, message in enumerate(given):
        if message.role == "user":
            hides_media = Concession.NO_MEDIA in conceded or (
                Concession.NO_EARLIER_MEDIA in conceded and index < latest_user
            )
            parts = _user_parts(message, Media() if hides_media else dialect.media)
            if dialect.alternates and messages and messages[-1].role == "user":
                parts = messages.pop().content + parts
            messages.append(ModelMessage("user", parts))
        elif message.role == "assistant":
            parts = list(_assistant_parts(message, Concession.NO_PROVIDER_DATA not in conceded))
            if messages and messages[-1].role == "assistant":
                parts = messages.pop().content + parts
            following = given[index + 1].content if index + 1 < len(given) else []
            messages += calls.answered(_joined(parts), following)
    if not messages or (dialect.alternates and messages[0].role != "user"):
        messages.insert(0, ModelMessage("user", [Text(OPENING)]))
    return _ended(messages, prefill and Concession.NO_PREFILL not in conceded)


def _ended(messages: list[ModelMessage], prefill: bool) -> History:
    *earlier, last = messages
    if last.role != "assistant":
        return History(messages)
    if not prefill:
        return History([*messages, ModelMessage("user", [Text(CONTINUE)])])
    text = "".join(part.text for part in last.content if isinstance(part, Text))
    # Anthropic refuses trailing whitespace, and to any model it is half a token.
    return History([*earlier, ModelMessage("assistant", [Text(text.rstrip())])], text)


def _user_parts(message: ModelMessage, media: Media) -> list[Part]:
    parts: list[Part] = [
        attach(part, media) if isinstance(part, File) else part
        for part in message.content
        if isinstance(part, File) or _says_something(part)
    ]
    # Without it the history could end with the assistant, which would ask for something else.
    return parts or [Text(EMPTY)]


def _assistant_parts(message: ModelMessage, keeps_data: bool) -> Iterator[Part]:
    for part in message.content:
        if isinstance(part, File):
            yield attach(part, Media())
        elif not isinstance(part, ToolResult):
            yield part if keeps_data else replace(part, provider_data=None)


def _joined(parts: list[Part]) -> list[Part]:
    """The pieces of an answer that was continued are one text."""
    joined: list[Part] = []
    for part in parts:
        if isinstance(part, Text) and joined and isinstance(previous := joined[-1], Text):
            joined[-1] = Text(previous.text + part.text)
        else:
            joined.append(part)
    return [part for part in joined if not isinstance(part, Text) or _says_something(part)]


def _says_something(part: Part) -> bool:
    return isinstance(part, Text) and bool(part.text.strip())


class _Calls:
    """Gives each call a legal name, an id of its own, an object for arguments and one result."""

    def __init__(self, offered: Set[str]) -> None:
        self._offered = offered
        self._ids: set[str] = set()

    def answered(self, parts: list[Part], following: Sequence[Part]) -> list[ModelMessage]:
        unclaimed = [part for part in following if isinstance(part, ToolResult)]
        said: list[Part] = []
        results: list[Part] = []
        for part in parts:
            if isinstance(part, ToolCall):
                result = _claim(unclaimed, part)
                part = self._legal(part)
                content = result.content if result.content.strip() else EMPTY
                results.append(ToolResult(part.id, part.name, content, result.is_error))
            said.append(part)
        if results:
            return [ModelMessage("assistant", said), ModelMessage("tool", results)]
        return [ModelMessage("assistant", said)] if any(map(_says_something, said)) else []

    def _legal(self, call: ToolCall) -> ToolCall:
        # An id depends only on earlier calls, so that a provider's prompt cache stays valid.
        call_id, number = _plain(call.id, MAX_CALL_ID_CHARS), len(self._ids)
        while call_id in self._ids:
            call_id, number = f"call_{number}", number + 1
        self._ids.add(call_id)
        name = call.name if call.name in self._offered else _plain(call.name, MAX_TOOL_NAME_CHARS)
        arguments = call.arguments if is_object(call.arguments) else "{}"
        return ToolCall(call_id, name, arguments, call.provider_data)


def _claim(results: list[ToolResult], call: ToolCall) -> ToolResult:
    for index, result in enumerate(results):
        if result.call_id == call.id:
            return results.pop(index)
    return ToolResult(call.id, call.name, NO_RESULT, is_error=True)


def _plain(text: str, max_chars: int) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text[:max_chars]) or "unnamed"


def is_object(arguments: str) -> bool:
    return isinstance(parsed(arguments), dict)
