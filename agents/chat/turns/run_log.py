"""All that a run has produced, written ahead of every frame that shows it.

Frames wait at the output gate for these rows, so a token that a client saw is always here.
"""

from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from typing import Any

import msgspec

from agentsrt.agents.chat.history.overflow import piece_size, pieces
from agentsrt.runtime.context import ActorContext
from agentsrt.runtime.errors import SqlError
from agentsrt.runtime.storage.batches import Batch
from agentsrt.runtime.storage.sql import Table

MAX_UNINDEXED_ROWS = 10_000
"""Of other conversations, which every turn would read through. An index slows each chunk."""

_SCHEMA = """
CREATE TABLE agentsrt_run_log (conversation TEXT NOT NULL, kind TEXT, piece BLOB NOT NULL);
"""
_INDEX = """
CREATE INDEX IF NOT EXISTS agentsrt_run_log_by_conversation ON agentsrt_run_log (conversation)
"""
_IS_CROWDED = """
SELECT 1 WHERE (SELECT max(rowid) FROM agentsrt_run_log)
    - (SELECT min(rowid) FROM agentsrt_run_log) >= ?
"""
_APPEND = "INSERT INTO agentsrt_run_log VALUES (?, ?, ?)"
_APPEND_CHUNKS = """
INSERT INTO agentsrt_run_log SELECT ?, 'chunk', CAST(value AS BLOB) FROM json_each(?)
"""


class Entry(StrEnum):
    CHUNK = "chunk"
    CALL = "call"
    """A tool part that changed outside the stream, as by a client's answer."""
    UNSHOWN_CALL = "unshown"
    """A tool was started whose chunks the app keeps from its clients."""


class RunLog:
    def __init__(self, ctx: ActorContext, conversation: str) -> None:
        self._piece_size = piece_size(ctx)
        self._conversation = conversation
        self._chunks = Batch(_APPEND_CHUNKS, conversation)
        self._table = Table(ctx.storage.sql, "agentsrt_run_log", _SCHEMA)

    def append(self, kind: Entry, json: str) -> None:
        """Only the last piece of an entry has a kind."""
        if kind is Entry.CHUNK and self._table.add_to_batch(self._chunks, json):
            return
        data = json.encode()
        if len(data) > self._piece_size:
            *earlier, data = pieces(data, self._piece_size)
            for piece in earlier:
                self._table.write(_APPEND, self._conversation, None, piece)
        self._table.write(_APPEND, self._conversation, kind, data)

    def entries(self) -> Iterator[tuple[Entry, dict[str, Any]]]:
        query = "SELECT kind, piece FROM agentsrt_run_log WHERE conversation = ? ORDER BY rowid"
        gathered: list[bytes] = []
        for kind, piece in self._table.read(query, self._conversation):
            gathered.append(piece)
            if kind is not None:
                yield Entry(kind), msgspec.json.decode(b"".join(gathered))
                gathered.clear()

    def clear(self) -> None:
        self._table.change(
            "DELETE FROM agentsrt_run_log WHERE conversation = ?", self._conversation
        )
        if self._table.read(_IS_CROWDED, MAX_UNINDEXED_ROWS):
            with suppress(SqlError):  # A full database must not keep a turn from ending.
                self._table.change(_INDEX)
