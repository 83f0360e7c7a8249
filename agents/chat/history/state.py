"""What a conversation remembers between turns, besides its messages."""

from typing import Any

import msgspec

from agentsrt.agents.chat.history.overflow import Overflow
from agentsrt.agents.chat.results import ClientTool
from agentsrt.agents.chat.window.state import WindowState
from agentsrt.runtime.context import ActorContext
from agentsrt.runtime.storage.sql import Table

MAX_REMEMBERED_ENDS = 32

_SCHEMA = """
CREATE TABLE agentsrt_conversations (id TEXT PRIMARY KEY, size INTEGER NOT NULL, json BLOB NOT NULL)
"""


class TerminalError(msgspec.Struct, frozen=True):
    request_id: str
    text: str
    user_message_ids: list[str]


class WantedContinuation(msgspec.Struct, frozen=True):
    """A client asked for the model to go on once every call of a message is answered."""

    message_id: str
    owner: str | None
    """The id of the connection that answered last."""


class ConversationState(msgspec.Struct, kw_only=True, omit_defaults=True):
    body: dict[str, Any] = {}
    client_tools: list[ClientTool] = []
    answered_by_clients: list[str] = []
    """Tools called in the last run that the server had no way to run."""
    terminal_error: TerminalError | None = None
    continuation: WantedContinuation | None = None
    parked_probes: dict[str, str | None] = {}
    """By connection id. They wait for a person, so they must outlast hibernation."""
    has_recovered: bool = False
    ended_requests: list[str] = []
    """The latest ones, because a client that heard nothing may send its request again."""
    windows: dict[str, WindowState] = {}
    """By model. The last is the one that answered last."""

    def after_clear(self) -> "ConversationState":
        return ConversationState(
            has_recovered=self.has_recovered, ended_requests=self.ended_requests
        )

    def note_ended(self, request_id: str) -> None:
        self.ended_requests = [*self.ended_requests, request_id][-MAX_REMEMBERED_ENDS:]


class StateTable:
    def __init__(self, ctx: ActorContext, conversation: str) -> None:
        self._ctx = ctx
        self._conversation = conversation
        self._table = Table(ctx.storage.sql, "agentsrt_conversations", _SCHEMA)
        self._overflow = Overflow(ctx, conversation, "facts")  # Stored under this word.
        query = "SELECT json, size FROM agentsrt_conversations WHERE id = ?"
        rows = self._table.read(query, conversation)
        self._saved = self._overflow.get("", *rows[0]) if rows else b"{}"
        self._saved_at_undo_count = ctx.storage.undo_count
        self.now = msgspec.json.decode(self._saved, type=ConversationState)

    def save(self) -> None:
        data, undo_count = msgspec.json.encode(self.now), self._ctx.storage.undo_count
        if (data, undo_count) != (self._saved, self._saved_at_undo_count):
            query = "INSERT OR REPLACE INTO agentsrt_conversations VALUES (?, ?, ?)"
            self._table.write(query, self._conversation, len(data), self._overflow.put("", data))
            self._saved, self._saved_at_undo_count = data, undo_count
