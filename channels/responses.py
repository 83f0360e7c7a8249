"""The chunks of a run, for channels to read by cursor."""

from typing import Literal

from agentsrt.agents.chat.messages.message import Message, Part
from agentsrt.agents.chat.turns.response import Response

MAX_ENDED_RESPONSES_KEPT = 16
"""Older ones are read as the saved messages that they became."""


class ResponseStream:
    """Its chunks are the engine's own, each logged before any channel hears of it."""

    def __init__(self, conversation_id: str, turn_id: str, run: Response) -> None:
        self.conversation_id = conversation_id
        self.turn_id = turn_id
        self.id = run.request_id
        self.chunks = run.chunks
        """As JSON, in the AI SDK's spelling."""
        self.ending: Literal["ended", "interrupted"] | None = None
        self.base = run.base
        """The saved message that it extends, or an empty one."""
        self.is_continuation = run.continuation
        self._fold = run.fold
        self._run = run

    @property
    def is_live(self) -> bool:
        return not self._run.ended

    @property
    def message_id(self) -> str:
        """Fixed from the first chunk on."""
        return self._fold.id

    def call(self, call_id: str) -> Part | None:
        return self._fold.call(call_id)

    def message(self) -> Message:
        """The reply so far, with whatever it extends."""
        return self._fold.message()


class Responses:
    """An instance's running responses, and its latest ended ones."""

    def __init__(self) -> None:
        self._by_id: dict[tuple[str, str], ResponseStream] = {}

    def get(self, conversation_id: str, response_id: str) -> ResponseStream | None:
        return self._by_id.get((conversation_id, response_id))

    def live(self, conversation_id: str) -> ResponseStream | None:
        own = (each for each in self._by_id.values() if each.conversation_id == conversation_id)
        return next((each for each in own if each.is_live), None)

    def add(self, response: ResponseStream) -> None:
        self._by_id[response.conversation_id, response.id] = response
        ended = [key for key, each in self._by_id.items() if each.ending is not None]
        for key in ended[:-MAX_ENDED_RESPONSES_KEPT]:
            del self._by_id[key]

    def drop(self, conversation_id: str) -> None:
        self._by_id = {key: each for key, each in self._by_id.items() if key[0] != conversation_id}
