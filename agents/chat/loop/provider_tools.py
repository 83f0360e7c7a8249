"""Shows a client the tools that a provider runs itself, and the sources that an answer cites.

The model is not sent these parts. Its adapter stores what the provider needs back, as it came.
"""

from collections.abc import Callable, Iterator

from agentsrt.agents import wire
from agentsrt.agents.chat.messages.chunks import RawChunk
from agentsrt.agents.chat.messages.message import Part
from agentsrt.agents.models.interface import ProviderCall, ProviderResult, Source

NO_RESULT_YET = "The provider had not finished this call when the reply stopped."

_DISPLAY_ONLY = {"agentsrt": {"displayOnly": True}}


def is_display_only(part: Part) -> bool:
    return part.get("callProviderMetadata") == _DISPLAY_ONLY


class ProviderTools:
    """One serves a whole reply, since a result may come a response later than its call."""

    def __init__(
        self, choose_call_id: Callable[[str, str], str], new_id: Callable[[], str]
    ) -> None:
        self._choose_call_id = choose_call_id
        self._new_id = new_id
        self._open: dict[str, str] = {}
        self._cited: set[str] = set()

    def show(self, event: ProviderCall | ProviderResult) -> Iterator[RawChunk]:
        if isinstance(event, ProviderCall):
            self._open[event.id] = call_id = self._choose_call_id(event.id, event.name)
            call = {"toolName": event.name, "input": event.input, "providerMetadata": _DISPLAY_ONLY}
            yield _chunk("tool-input-available", call_id) | call
            return
        if event.call_id not in self._open:
            yield from self.show(ProviderCall(event.call_id, event.name, {}))
        call_id = self._open.pop(event.call_id)
        if event.is_error:
            yield _chunk("tool-output-error", call_id) | {"errorText": wire.to_json(event.output)}
        else:
            yield _chunk("tool-output-available", call_id) | {"output": event.output}

    def close(self) -> Iterator[RawChunk]:
        """An open call would look like one that a client has yet to answer."""
        while self._open:
            _, call_id = self._open.popitem()
            yield _chunk("tool-output-error", call_id) | {"errorText": NO_RESULT_YET}

    def cite(self, source: Source) -> Iterator[RawChunk]:
        if (key := source.url or source.title) in self._cited:
            return
        self._cited.add(key)
        cited = {"sourceId": self._new_id(), "title": source.title}
        # A client makes a link of the URL, which must not be able to run a script.
        if source.url and source.url.startswith(("https://", "http://")):
            yield {"type": "source-url", "url": source.url, **cited}
        else:
            yield {"type": "source-document", "mediaType": "text/plain", **cited}


def _chunk(kind: str, call_id: str) -> RawChunk:
    return {"type": kind, "toolCallId": call_id, "providerExecuted": True}
