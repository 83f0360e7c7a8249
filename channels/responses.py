"""The chunks of a run, for channels to read by cursor."""

from typing import Literal

from agentsrt.agents.chat.messages.message import Message, Part
from agentsrt.agents.chat.turns.run import Run


class ResponseStream:
    """Its chunks are the engine's own, each logged before any channel hears of it."""

    def __init__(self, conversation_id: str, turn_id: str, run: Run) -> None:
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

    @property
    def message_id(self) -> str:
        """Fixed from the first chunk on."""
        return self._fold.id

    def call(self, call_id: str) -> Part | None:
        return self._fold.call(call_id)

    def message(self) -> Message:
        """The reply so far, with whatever it extends."""
        return self._fold.message()
