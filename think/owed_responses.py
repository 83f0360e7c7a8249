"""Calls `on_chat_response` again if a crash cut it off, so that it runs at least once."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from agentsrt.agents import wire
from agentsrt.agents.chat.results import ChatResult
from agentsrt.agents.chat.turns.engine import Engine
from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.storage.sql import Table

if TYPE_CHECKING:
    from agentsrt.think.agent import Think

MAX_REPLAYS = 3
"""The hook may itself be what kills the instance."""

_SCHEMA = """
CREATE TABLE agentsrt_owed_responses (
    conversation TEXT NOT NULL,
    request_id TEXT NOT NULL,
    message_id TEXT,
    json TEXT NOT NULL,
    replays INTEGER NOT NULL DEFAULT 0,
    UNIQUE (conversation, request_id)
)
"""


class OwedResponses:
    def __init__(self, agent: Think[Any]) -> None:
        self._agent = agent
        self._table = Table(agent.ctx.storage.sql, "agentsrt_owed_responses", _SCHEMA)
        self._query = "SELECT conversation, request_id FROM agentsrt_owed_responses ORDER BY rowid"
        self._inherited: list[tuple[str, str]] = self._table.read(self._query)

    def add(self, engine: Engine, result: ChatResult) -> None:
        message_id = result.message.id if result.message else None
        json = wire.to_json(replace(result, message=None))
        query = "INSERT OR REPLACE INTO agentsrt_owed_responses VALUES (?, ?, ?, ?, 0)"
        self._table.write(query, engine.id, result.request_id, message_id, json)

    def remove(self, conversation: str, request_id: str) -> None:
        query = "DELETE FROM agentsrt_owed_responses WHERE conversation = ? AND request_id = ?"
        self._table.read(query, conversation, request_id)

    async def replay(self) -> None:
        inherited, self._inherited = self._inherited, []
        query = (
            "UPDATE agentsrt_owed_responses SET replays = replays + 1 "
            "WHERE conversation = ? AND request_id = ? RETURNING message_id, json, replays"
        )
        counted = [(key, row) for key in inherited for row in self._table.read(query, *key)]
        if counted:
            await self._agent.ctx.storage.sync()
        for (conversation, request_id), (message_id, json, replays) in counted:
            if replays > MAX_REPLAYS:
                actor = str(self._agent.ctx.id)
                log(logging.WARNING, "think:response:dropped", actor=actor, request=request_id)
                self.remove(conversation, request_id)
                continue
            engine = self._agent.conversation(conversation)._engine
            result = msgspec.json.decode(json, type=ChatResult)
            engine.endings.call_response_hook(
                replace(result, message=engine.transcript.get(message_id))
            )
