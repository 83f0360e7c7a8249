"""Any history, made into one that a provider accepts. Nothing done here is stored."""

import hashlib
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any

from agentsrt.agents.models.attachments import Media, attach
from agentsrt.agents.models.calls import MAX_CALL_ID_CHARS
from agentsrt.agents.models.failures import parsed
from agentsrt.agents.models.fallbacks import Fallback, Fallbacks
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
SHORT_CALL_ID_CHARS = 9
"""Mistral takes only this many letters and digits, and so does every other provider."""
MAX_TOOL_NAME_CHARS = 64


@dataclass(frozen=True, slots=True)
class Dialect:
    """How one provider differs from the others that speak its API."""

    name: str
    """The key of its entry in `provider_data`."""
    media: Media
    alternates: bool = False
    """The user must speak first, and never twice in a row."""
    needs_plain_ids: bool = False
    """The id of another provider's call may hold only letters, digits, `_` and `-`."""
    cached_models: str | None = None
    """How the names begin of the models whose prompts are cached only if that is asked for."""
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
    request: ModelRequest, dialect: Dialect, fallbacks: Fallbacks, *, prefill: bool
) -> History:
    messages: list[ModelMessage] = []
    offered = {tool.name for tool in request.tools}
    calls = _Calls(offered, dialect, short_ids=Fallback.SHORT_CALL_IDS in fallbacks)
    given = request.messages
    for index, message in enumerate(given):
        if message.role == "user":
            parts = _user_parts(message, dialect.media)
            if dialect.alternates and messages and messages[-1].role == "user":
                parts = messages.pop().content + parts
            messages.append(ModelMessage("user", parts))
        elif message.role == "assistant":
            parts = list(_assistant_parts(message))
            if messages and messages[-1].role == "assistant":
                parts = messages.pop().content + parts
            following = given[index + 1].content if index + 1 < len(given) else []
            messages += calls.answered(_joined(parts), following)
    if not messages or (dialect.alternates and messages[0].role != "user"):
        messages.insert(0, ModelMessage("user", [Text(OPENING)]))
    return _ended(messages, dialect, prefill and Fallback.NO_PREFILL not in fallbacks)


def _ended(messages: list[ModelMessage], dialect: Dialect, prefill: bool) -> History:
    *earlier, last = messages
    if last.role != "assistant" or _holds(last.content[-1], "paused", dialect):
        return History(messages)
    text = "".join(part.text for part in last.content if isinstance(part, Text))
    if not (prefill and text):
        return History([*messages, ModelMessage("user", [Text(CONTINUE)])])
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


def _assistant_parts(message: ModelMessage) -> Iterator[Part]:
    for part in message.content:
        if isinstance(part, File):
            yield attach(part, Media())
        elif not isinstance(part, ToolResult):
            yield part


def _joined(parts: list[Part]) -> list[Part]:
    """The pieces of an answer that was continued are one text."""
    joined: list[Part] = []
    for part in parts:
        previous = joined[-1] if joined else None
        if isinstance(part, Text) and isinstance(previous, Text) and not previous.provider_data:
            joined[-1] = Text(previous.text + part.text, part.provider_data)
        else:
            joined.append(part)
    return [part for part in joined if not isinstance(part, Text) or _says_something(part)]


def _says_something(part: Part) -> bool:
    return isinstance(part, Text) and bool(part.text.strip())


def _holds(part: Part, key: str, dialect: Dialect) -> bool:
    return isinstance(part, Reasoning) and key in dialect.data_of(part)


class _Calls:
    """Gives each call a legal name, an id of its own, an object for arguments and one result."""

    def __init__(self, offered: Set[str], dialect: Dialect, *, short_ids: bool) -> None:
        self._dialect = dialect
        self._short_ids = short_ids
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
        is_kept = any(_says_something(each) or _holds(each, "item", self._dialect) for each in said)
        return [ModelMessage("assistant", said)] if is_kept else []

    def _legal(self, call: ToolCall) -> ToolCall:
        self._ids.add(call_id := self._id_of(call))
        name = call.name if call.name in self._offered else _plain(call.name, MAX_TOOL_NAME_CHARS)
        arguments = call.arguments if is_object(call.arguments) else "{}"
        return ToolCall(call_id, name, arguments, call.provider_data)

    def _id_of(self, call: ToolCall) -> str:
        """It depends only on earlier calls, so that a provider's prompt cache stays valid."""
        own_id = self._dialect.data_of(call).get("id")
        if isinstance(own_id, str) and not self._short_ids:
            return own_id
        call_id, number = self._acceptable(call.id), len(self._ids)
        while call_id in self._ids:
            call_id, number = self._acceptable(f"call_{number}"), number + 1
        return call_id

    def _acceptable(self, call_id: str) -> str:
        if self._short_ids:
            if len(call_id) == SHORT_CALL_ID_CHARS and call_id.isascii() and call_id.isalnum():
                return call_id
            digest = hashlib.sha256(call_id.encode(errors="replace"))
            return digest.hexdigest()[:SHORT_CALL_ID_CHARS]
        if self._dialect.needs_plain_ids or not 0 < len(call_id) <= MAX_CALL_ID_CHARS:
            return _plain(call_id, MAX_CALL_ID_CHARS)
        return call_id


def _claim(results: list[ToolResult], call: ToolCall) -> ToolResult:
    for index, result in enumerate(results):
        if result.call_id == call.id:
            return results.pop(index)
    return ToolResult(call.id, call.name, NO_RESULT, is_error=True)


def _plain(text: str, max_chars: int) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text[:max_chars]) or "unnamed"


def is_object(arguments: str) -> bool:
    return isinstance(parsed(arguments), dict)
