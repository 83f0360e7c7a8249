"""Finds the request that an endpoint accepts, and remembers what that took."""

import re
from collections.abc import Callable, Hashable

from cachetools import LRUCache
from msgspec.structs import replace

from agentsrt.agents.models.attachments import Media, attach
from agentsrt.agents.models.draft import Draft
from agentsrt.agents.models.fallbacks import ABOUT_CONTENT, Fallback, Fallbacks, fallbacks_for
from agentsrt.agents.models.history import Part
from agentsrt.agents.models.interface import (
    File,
    ModelError,
    ModelMessage,
    ModelRequest,
    ToolResult,
    ToolSpec,
)

MAX_SETTINGS_REMEMBERED = 256
MAX_PARTS_REMEMBERED = 50_000

_THINKING_OPTIONS = ("thinking", "reasoning", "reasoning_effort")


class Lessons:
    """What one model at one endpoint has refused."""

    def __init__(self) -> None:
        self.fallbacks = LRUCache[int, Fallbacks](MAX_SETTINGS_REMEMBERED)
        self.refused_parts = LRUCache[int, bool](MAX_PARTS_REMEMBERED)
        self.suspected: set[Fallback] = set()


class Negotiation:
    """Each fallback is tried once at most, and each tool left out once, so it comes to an end."""

    def __init__(
        self,
        request: ModelRequest,
        write: Callable[[ModelRequest, Fallbacks], Draft],
        lessons: Lessons,
        asker: Hashable,
    ) -> None:
        self._request = request
        self._write = write
        self._lessons = lessons
        self._asker = asker
        # A model may refuse a temperature only while it thinks, or one schema but not another.
        thinking = [request.options.get(name) for name in _THINKING_OPTIONS]
        self._settings = hash(repr((thinking, request.output_schema)))
        self._is_certain = True
        self._tried: set[Fallback] = set()
        self._refused: list[Draft] = []
        self.fallbacks: Fallbacks = lessons.fallbacks.get(self._settings, frozenset())
        self.draft, self._left_out = self._drafted(self.fallbacks)

    def fall_back(self, error: ModelError) -> bool:
        """Moves on to a plainer draft, if there is one that might answer the error."""
        if (tool := self._tool_named_in(error)) is not None:
            self._lessons.refused_parts[hash(repr(tool))] = True
            self.draft, self._left_out = self._drafted(self.fallbacks)
            return True
        candidates = fallbacks_for(error)
        refused = [*self._refused, self.draft]
        # What was tried against this very objection did not help, and is not kept.
        kept = self.fallbacks - self._tried.intersection(candidates)
        for fallback in candidates:
            if fallback in self._tried:
                continue
            draft, left_out = self._drafted(fallbacks := kept | {fallback})
            if draft not in refused:
                self._tried.add(fallback)
                self._is_certain &= error.status != 500 or self._has_objected_before(fallback)
                self._refused, self.fallbacks = refused, fallbacks
                self.draft, self._left_out = draft, left_out
                return True
        return False

    def accepted(self) -> None:
        # A 500 may be a passing fault whose text merely looked like an objection.
        if self._tried and self._is_certain:
            self._lessons.fallbacks[self._settings] = self.fallbacks - ABOUT_CONTENT
            self._lessons.refused_parts.update(dict.fromkeys(self._left_out, True))

    def _has_objected_before(self, fallback: Fallback) -> bool:
        has_objected = fallback in self._lessons.suspected
        self._lessons.suspected.add(fallback)
        return has_objected

    def _tools(self) -> list[ToolSpec]:
        refused = self._lessons.refused_parts
        tools = self._request.tools
        return [tool for tool in tools if not (tool.is_optional and refused.get(hash(repr(tool))))]

    def _tool_named_in(self, error: ModelError) -> ToolSpec | None:
        """An optional tool whose schema the provider refused. It gives a name, or a place."""
        message = str(error)
        if error.kind == "context_overflow":
            return None
        if error.status not in (400, 422) or not re.search("schema|parameters", message, re.I):
            return None
        place = re.search(
            r"(?:function_declarations|tools(?!\[0\]\.function_decl))[.\[](\d+)", message
        )
        for index, tool in enumerate(self._sent_tools):
            is_named = re.search(rf"\b{re.escape(tool.name)}\b", message)
            if tool.is_optional and (is_named or (place and int(place[1]) == index)):
                return tool
        return None

    def _drafted(self, fallbacks: Fallbacks) -> tuple[Draft, list[int]]:
        request, left_out = self._request, list[int]()
        if fallbacks & ABOUT_CONTENT or self._lessons.refused_parts:
            request = replace(
                request, messages=self._plainer_messages(fallbacks, left_out), tools=self._tools()
            )
        if Fallback.NO_TEMPERATURE in fallbacks:
            request = replace(request, temperature=None)
        if Fallback.NO_SCHEMA in fallbacks:
            request = replace(request, output_schema=None)
        if Fallback.NO_FORCED_TOOL in fallbacks and request.tool_choice not in ("auto", "none"):
            request = _with_tool_asked_for(request)
        self._sent_tools = request.tools
        return self._write(request, fallbacks), left_out

    def _plainer_messages(self, fallbacks: Fallbacks, left_out: list[int]) -> list[ModelMessage]:
        """Parts are remembered one by one, so that the next image or thought gets its chance."""

        def plainer(part: Part, is_earlier: bool) -> Part:
            if isinstance(part, File):
                key = hash((self._asker, part.url))
                is_ruled_out = Fallback.NO_MEDIA in fallbacks or (
                    is_earlier and Fallback.NO_EARLIER_MEDIA in fallbacks
                )
            elif isinstance(part, ToolResult) or part.provider_data is None:
                return part
            else:
                key = hash((self._asker, repr(part)))
                is_ruled_out = Fallback.NO_PROVIDER_DATA in fallbacks
            if not (is_ruled_out or self._lessons.refused_parts.get(key)):
                return part
            left_out.append(key)
            if isinstance(part, File):
                return attach(part, Media())
            return replace(part, provider_data=None)

        messages = self._request.messages
        latest = max((i for i, each in enumerate(messages) if each.role == "user"), default=0)
        return [
            ModelMessage(each.role, [plainer(part, index < latest) for part in each.content])
            for index, each in enumerate(messages)
        ]


def _with_tool_asked_for(request: ModelRequest) -> ModelRequest:
    """The nearest thing to a forced call: say so, and offer no other tool."""
    named = [tool for tool in request.tools if tool.name == request.tool_choice]
    wish = f"Call the {named[0].name} tool now." if named else "Call one of the tools now."
    system = "\n\n".join(filter(None, (request.system, wish)))
    return replace(request, system=system, tools=named or request.tools, tool_choice="auto")
