"""What ACP adds to a conversation: a directory, and a life before its first message."""

from __future__ import annotations

from collections.abc import Container
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from agentsrt.agents.chat.history.registry import DEFAULT_CONVERSATION
from agentsrt.agents.chat.messages.message import MAX_ID_LENGTH, Message
from agentsrt.agents.chat.results import MAX_LISTED, SessionInfo
from agentsrt.channels.acp import rpc
from agentsrt.runtime.storage.sql import Table

if TYPE_CHECKING:
    from agentsrt.channels.hub import Hub

UNUSED_LIFETIME = 24 * 3600
MAX_UNUSED = 10_000
PAGE_SIZE = 50
MAX_TITLE_LENGTH = 80
NO_DIRECTORY = "/"

_SCHEMA = """
CREATE TABLE agentsrt_acp_sessions (
    position INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    cwd TEXT NOT NULL,
    unused_since REAL
);
CREATE INDEX agentsrt_acp_unused ON agentsrt_acp_sessions (position) WHERE unused_since NOT NULL;
"""
_STALE = """
SELECT id FROM agentsrt_acp_sessions WHERE unused_since NOT NULL
AND (unused_since <= ? OR position <= (SELECT max(position) FROM agentsrt_acp_sessions) - ?)
"""


class Sessions:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._table = Table(hub.ctx.storage.sql, "agentsrt_acp_sessions", _SCHEMA)

    def require(self, session_id: str) -> None:
        if len(session_id) > MAX_ID_LENGTH or (
            self._cwd(session_id) is None and not self._is_conversation(session_id)
        ):
            message = "This agent has no such session. Start one with session/new."
            raise rpc.RpcFault(rpc.NOT_FOUND, message)

    def label(self, session_id: str, cwd: str) -> None:
        """Only the first directory counts."""
        query = "INSERT OR IGNORE INTO agentsrt_acp_sessions VALUES (NULL, ?, ?, ?)"
        self._table.write(query, session_id, cwd, self._hub.ctx.now())

    def purge(self, attached: Container[str]) -> None:
        for (stale,) in self._table.read(_STALE, self._hub.ctx.now() - UNUSED_LIFETIME, MAX_UNUSED):
            if self._is_conversation(stale):
                query = "UPDATE agentsrt_acp_sessions SET unused_since = NULL WHERE id = ?"
                self._table.write(query, stale)
            elif stale not in attached:
                self._table.write("DELETE FROM agentsrt_acp_sessions WHERE id = ?", stale)

    def page(self, cwd: str | None, start: int) -> dict[str, Any]:
        found: list[dict[str, Any]] = []
        candidates = self._hub.registry.page(MAX_LISTED, start)
        for offset, conversation in enumerate(candidates, start):
            if (entry := self._entry(conversation, cwd)) is None:
                continue
            if len(found) == PAGE_SIZE:
                return {"sessions": found, "nextCursor": str(offset)}
            found.append(entry)
        more = {"nextCursor": str(start + MAX_LISTED)} if len(candidates) == MAX_LISTED else {}
        return {"sessions": found, **more}

    def _entry(self, conversation: SessionInfo, wanted: str | None) -> dict[str, Any] | None:
        cwd = self._cwd(conversation.id) or NO_DIRECTORY
        if wanted not in (None, cwd) or (first := self._first_message(conversation.id)) is None:
            return None
        entry = {"sessionId": conversation.id, "cwd": cwd}
        if first.role == "user" and (title := " ".join(first.text[:MAX_TITLE_LENGTH].split())):
            entry["title"] = title
        if conversation.updated_at:
            entry["updatedAt"] = datetime.fromtimestamp(conversation.updated_at, UTC).isoformat()
        return entry

    def _first_message(self, session_id: str) -> Message | None:
        conversation = self._hub.conversation(session_id)
        return next(map(conversation.get_message, conversation.message_ids()), None)

    def _cwd(self, session_id: str) -> str | None:
        rows = self._table.read("SELECT cwd FROM agentsrt_acp_sessions WHERE id = ?", session_id)
        return rows[0][0] if rows else None

    def _is_conversation(self, session_id: str) -> bool:
        known = self._hub.registry.get(session_id)
        return known is not None or session_id == DEFAULT_CONVERSATION
