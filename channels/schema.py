"""How the channels' tables have changed. Each migration holds the SQL of its own day."""

from agentsrt.runtime.storage.migrations import Schema
from agentsrt.runtime.storage.sql import Sql

_MOVE_CONVERSATIONS = """
INSERT INTO agentsrt_registry (id, name, created_at, updated_at, parent_session_id)
SELECT id, id, updated_at, updated_at, parent FROM agentsrt_channel_conversations WHERE true
ON CONFLICT DO UPDATE SET updated_at = max(updated_at, excluded.updated_at),
    parent_session_id = coalesce(parent_session_id, excluded.parent_session_id);
DROP TABLE agentsrt_channel_conversations
"""
# One that had messages, and that the layers below have not listed, is a session that was deleted.
_DROP_DELETED = """
DELETE FROM agentsrt_channel_conversations
WHERE id IN (SELECT conversation FROM agentsrt_leaves EXCEPT SELECT id FROM agentsrt_registry)
"""


def _move_into_registry(sql: Sql) -> None:
    if sql.has_table("agentsrt_channel_conversations"):
        if sql.has_table("agentsrt_leaves"):
            sql.exec(_DROP_DELETED)
        sql.exec(_MOVE_CONVERSATIONS)


SCHEMA = Schema("channels", [_move_into_registry])
