"""One model response, turned into chunks. Nothing here does I/O."""

from collections.abc import Callable, Iterator

from agentsrt.agents import wire
from agentsrt.agents.chat.messages.chunks import RawChunk
from agentsrt.agents.models.interface import (
    Finish,
    ModelEvent,
    Reasoning,
    Text,
    ToolCall,
    ToolCallDelta,
)


class Step:
    def __init__(self, choose_call_id: Callable[[str, str], str]) -> None:
        self._choose_call_id = choose_call_id
        self._call_ids: dict[str, str] = {}
        self._open: tuple[str, str] | None = None
        self._parts = 0
        self.has_begun = False
        self.calls: list[ToolCall] = []
        """Under the ids that the transcript knows them by."""
        self.finish: Finish | None = None

    def chunks(self, event: ModelEvent) -> Iterator[RawChunk]:
        if not self.has_begun:
            self.has_begun = True
            yield {"type": "start-step"}
        if isinstance(event, Text | Reasoning):
            yield from self._say(event)
        elif isinstance(event, ToolCallDelta | ToolCall):
            yield from self._call(event)
        elif isinstance(event, Finish):
            self.finish = event
        else:
            raise TypeError(f"A Model must yield Text, ToolCall and the like, not {event!r}.")

    def close_part(self, more: RawChunk | None = None) -> Iterator[RawChunk]:
        if self._open is not None:
            (kind, part_id), self._open = self._open, None
            yield {"type": f"{kind}-end", "id": part_id, **(more or {})}

    def _say(self, event: Text | Reasoning) -> Iterator[RawChunk]:
        kind = "text" if isinstance(event, Text) else "reasoning"
        if not event.text and event.provider_data is None:
            return
        if self._open is None or self._open[0] != kind:
            yield from self.close_part()
            self._parts += 1
            self._open = (kind, str(self._parts))
            yield {"type": f"{kind}-start", "id": self._open[1]}
        if event.text:
            delta = wire.well_formed(event.text)
            yield {"type": f"{kind}-delta", "id": self._open[1], "delta": delta}
        if event.provider_data is not None:
            yield from self.close_part({"providerMetadata": event.provider_data})

    def _call(self, event: ToolCallDelta | ToolCall) -> Iterator[RawChunk]:
        name = wire.well_formed(event.name)
        if (call_id := self._call_ids.get(event.id)) is None:
            yield from self.close_part()
            call_id = self._call_ids[event.id] = self._choose_call_id(event.id, name)
            yield {"type": "tool-input-start", "toolCallId": call_id, "toolName": name}
        if isinstance(event, ToolCall):
            del self._call_ids[event.id]
            self.calls.append(ToolCall(call_id, name, event.arguments, event.provider_data))
        elif event.arguments:
            text = wire.well_formed(event.arguments)
            yield {"type": "tool-input-delta", "toolCallId": call_id, "inputTextDelta": text}
