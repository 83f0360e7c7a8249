"""Full-text search over the messages of every session and branch."""

import msgspec

from agentsrt.agents import wire
from agentsrt.agents.chat.messages.message import Message
from agentsrt.runtime.context import ActorContext
from agentsrt.runtime.storage.sql import Table

MAX_INDEXED_CHARS = 200_000
MAX_QUERY_CHARS = 1000
MAX_HITS = 1000

# FTS5 finds a row quickly only by its number, so an ordinary table hands the numbers out.
_SCHEMA = """
CREATE TABLE agentsrt_indexed (
    number INTEGER PRIMARY KEY,
    conversation TEXT NOT NULL,
    id TEXT NOT NULL,
    UNIQUE (conversation, id)
);
CREATE VIRTUAL TABLE agentsrt_message_text
USING fts5(role UNINDEXED, content, tokenize = 'porter unicode61');
"""
_SEARCH = """
SELECT id, role, content, conversation
FROM agentsrt_message_text JOIN agentsrt_indexed ON number = agentsrt_message_text.rowid
WHERE agentsrt_message_text MATCH ?1 AND (?2 IS NULL OR conversation = ?2)
ORDER BY rank LIMIT ?3
"""
_ONE = "FROM agentsrt_indexed WHERE conversation = ? AND id = ?"


class SearchHit(msgspec.Struct, frozen=True, rename="camel"):
    id: str
    role: str
    content: str
    session_id: str


def phrase(text: str) -> str:
    """Any text as one FTS5 string, in which nothing is an operator."""
    plain = wire.well_formed(text[:MAX_QUERY_CHARS]).replace("\0", " ")
    return '"' + plain.replace('"', '""') + '"'


class MessageIndex:
    def __init__(self, ctx: ActorContext) -> None:
        self._table = Table(ctx.storage.sql, "agentsrt_indexed", _SCHEMA)
        self._max_chars = min(MAX_INDEXED_CHARS, ctx.settings.max_row_bytes // 8)

    def put(self, conversation: str, message: Message) -> None:
        self.remove(conversation, message.id)
        query = "INSERT INTO agentsrt_indexed (conversation, id) VALUES (?, ?) RETURNING number"
        ((number,),) = self._table.write(query, conversation, message.id)
        if text := "\n".join(part["text"] for part in message.parts if part["type"] == "text"):
            query = "INSERT INTO agentsrt_message_text (rowid, role, content) VALUES (?, ?, ?)"
            self._table.write(query, number, message.role, text[: self._max_chars])

    def remove(self, conversation: str, message_id: str) -> None:
        rows = self._table.change(f"DELETE {_ONE} RETURNING number", conversation, message_id)
        for (number,) in rows:
            self._table.write("DELETE FROM agentsrt_message_text WHERE rowid = ?", number)

    def search(self, query: str, conversation: str | None, limit: int) -> list[SearchHit]:
        rows = self._table.read(_SEARCH, phrase(query), conversation, max(0, min(limit, MAX_HITS)))
        return [SearchHit(*row) for row in rows]
