"""How chat's tables have changed. Each migration holds the SQL of its own day."""

from agentsrt.runtime.storage.migrations import Schema
from agentsrt.runtime.storage.sql import Sql

_REGISTRY_AND_RECORDS = """
CREATE TABLE agentsrt_registry (
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    message_count INTEGER NOT NULL DEFAULT 0,
    input_tokens INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0,
    estimated_cost REAL NOT NULL DEFAULT 0,
    parent_session_id TEXT,
    model TEXT,
    source TEXT,
    end_reason TEXT
);
CREATE TABLE agentsrt_turn_records (
    position INTEGER PRIMARY KEY,
    conversation TEXT NOT NULL,
    id TEXT NOT NULL,
    status TEXT NOT NULL,
    ended_at REAL,
    hook_replays INTEGER,
    submission_id TEXT,
    idempotency_key TEXT,
    metadata TEXT,
    size INTEGER NOT NULL,
    json BLOB NOT NULL,
    UNIQUE (conversation, id)
);
CREATE INDEX agentsrt_owed_hooks ON agentsrt_turn_records (position) WHERE hook_replays NOT NULL;
"""
_LIST_THOSE_USED = """
INSERT INTO agentsrt_registry (id, name, created_at, updated_at, message_count)
SELECT conversation, conversation,
    coalesce(min(created_at), 0), coalesce(max(created_at), 0), count(created_at)
FROM agentsrt_leaves LEFT JOIN agentsrt_messages USING (conversation)
GROUP BY conversation
"""


def _add_registry_and_records(sql: Sql) -> None:
    """The layers above move their own lists and records into these."""
    sql.exec(_REGISTRY_AND_RECORDS)
    if sql.has_table("agentsrt_leaves"):
        sql.exec(_LIST_THOSE_USED)


SCHEMA = Schema("chat", [_add_registry_and_records])
