"""Replaces the plain text that earlier releases indexed with its terms, a little at a time."""

from collections.abc import Callable

from agentsrt.runtime.storage.sql import Sql, Table
from agentsrt.think.session.search import max_indexed_chars
from agentsrt.think.session.terms import stored, terms

MAX_STEP_ROWS = 500
MAX_STEP_CHARS = 100_000
"""A step ends with the row that reaches this."""

# The agent's constructor may have written a row already, so each starts from the original text.
_NEXT_MESSAGE = """
SELECT number, coalesce(original, content)
FROM agentsrt_indexed CROSS JOIN agentsrt_message_text ON number = agentsrt_message_text.rowid
WHERE number > ? ORDER BY number LIMIT 1
"""
_NEXT_ENTRY = """
SELECT number, coalesce(original, content), key
FROM agentsrt_knowledge CROSS JOIN agentsrt_knowledge_text ON number = agentsrt_knowledge_text.rowid
WHERE number > ? ORDER BY number LIMIT 1
"""


def reindex_some(sql: Sql) -> bool:
    """Returns whether there was anything left to do."""
    if not sql.has_table("agentsrt_reindexing"):
        return False
    table = Table(sql, "agentsrt_reindexing", "")
    if not (left := table.read("SELECT name, done FROM agentsrt_reindexing LIMIT 1")):
        sql.exec("DROP TABLE agentsrt_reindexing")
        return True
    ((name, done),) = left
    rewrite: Callable[..., None]
    query, rewrite = (
        (_NEXT_MESSAGE, _rewrite_message)
        if name == "agentsrt_message_text"
        else (_NEXT_ENTRY, _rewrite_entry)
    )
    chars = 0
    for _ in range(MAX_STEP_ROWS):
        if not (rows := table.read(query, done)):
            table.change("DELETE FROM agentsrt_reindexing WHERE name = ?", name)
            return True
        rewrite(table, *rows[0])
        done, chars = rows[0][0], chars + len(rows[0][1])
        if chars >= MAX_STEP_CHARS:
            break
    table.change("UPDATE agentsrt_reindexing SET done = ? WHERE name = ?", done, name)
    return True


def _rewrite_message(table: Table, number: int, text: str) -> None:
    indexed, original = stored(text, table.max_row_bytes)
    is_cut = len(text) >= max_indexed_chars(table)
    if is_cut or original:
        query = "UPDATE agentsrt_indexed SET is_cut = ?, original = ? WHERE number = ?"
        table.change(query, is_cut, original, number)
    if original:
        query = "UPDATE agentsrt_message_text SET content = ? WHERE rowid = ?"
        table.change(query, indexed, number)


def _rewrite_entry(table: Table, number: int, text: str, key: str) -> None:
    indexed, original = stored(text, table.max_row_bytes)
    if original or terms(key) != key:
        query = "UPDATE agentsrt_knowledge SET original = ? WHERE number = ?"
        table.change(query, original, number)
        query = "UPDATE agentsrt_knowledge_text SET title = ?, content = ? WHERE rowid = ?"
        table.change(query, terms(key), indexed, number)
