"""Lasting records of turns that code asked for and did not wait for.

A submission is an ordinary turn, stored in the same commit as its record. So whatever drives and
recovers turns drives it too, and there is no drain that a deploy could lose.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec.structs import replace

from agentsrt.agents import wire
from agentsrt.agents.chat.messages.message import MAX_ID_LENGTH, MAX_VALUE_DEPTH, Message
from agentsrt.agents.chat.results import ChatResult
from agentsrt.agents.chat.turns.engine import Engine
from agentsrt.agents.chat.turns.queue import Turn
from agentsrt.runtime.storage.sql import SqlValue, Table

if TYPE_CHECKING:
    from agentsrt.think.agent import Think

SubmissionStatus = Literal["pending", "running", "completed", "aborted", "skipped", "error"]

MAX_LISTED = 100
MAX_DELETED = 500

_SCHEMA = """
CREATE TABLE agentsrt_submissions (
    position INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    idempotency_key TEXT UNIQUE,
    request_id TEXT NOT NULL UNIQUE,
    status TEXT NOT NULL,
    completed_at REAL,
    json TEXT NOT NULL
)
"""
_PUT = """
INSERT INTO agentsrt_submissions VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6)
ON CONFLICT (id) DO UPDATE SET status = ?4, completed_at = ?5, json = ?6
"""
_HAS_STATUS = "(?1 IS NULL OR status IN (SELECT value FROM json_each(?1)))"


class Submission(msgspec.Struct, frozen=True, kw_only=True):
    submission_id: str
    conversation_id: str
    request_id: str
    created_at: float
    status: SubmissionStatus = "pending"
    idempotency_key: str | None = None
    metadata: Any = None
    error: str | None = None
    message_id: str | None = None
    """Of the reply."""
    started_at: float | None = None
    completed_at: float | None = None
    accepted: bool = False
    """True only from the call that made it."""

    @property
    def has_ended(self) -> bool:
        return self.completed_at is not None


class Submissions:
    def __init__(self, agent: Think[Any]) -> None:
        self._agent = agent
        self._ctx = agent.ctx
        self._table = Table(agent.ctx.storage.sql, "agentsrt_submissions", _SCHEMA)
        self._reason_for_cancel: str | None = None

    def submit(
        self,
        engine: Engine,
        messages: Iterable[Message],
        submission_id: str | None,
        key: str | None,
        metadata: object,
    ) -> Submission:
        for name, value in (("submission_id", submission_id), ("idempotency_key", key)):
            if value is not None and not (
                isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH
            ):
                raise ValueError(f"{name} must be a text of 1 to {MAX_ID_LENGTH} characters.")
        if (known := self._known(submission_id, key)) is not None:
            return known
        if isinstance(messages, str | Message) or not (
            copies := engine.store.checked(list(messages))
        ):
            raise ValueError("Submit a list of at least one message, such as [Message.user(text)].")
        plain = wire.from_json(wire.to_json(metadata))
        wire.check_depth(plain, "A submission's metadata", MAX_VALUE_DEPTH)
        record = Submission(
            submission_id=submission_id or self._ctx.new_id(),
            conversation_id=engine.id,
            request_id=self._ctx.new_id(),
            created_at=self._ctx.now(),
            idempotency_key=key,
            metadata=plain,
        )
        with self._ctx.storage.transaction():
            self._put(record)
            engine.intake.enqueue(Turn(id=record.request_id, kind="server", to_store=copies))
        return replace(record, accepted=True)

    def get(self, submission_id: str) -> Submission | None:
        return self._one("id", submission_id)

    def newest(self, status: str | Sequence[str] | None, limit: int) -> list[Submission]:
        query = (
            f"SELECT json FROM agentsrt_submissions WHERE {_HAS_STATUS} "
            "ORDER BY position DESC LIMIT ?2"
        )
        rows = self._table.read(query, _statuses(status), _within(limit, MAX_LISTED))
        return [msgspec.json.decode(json, type=Submission) for (json,) in rows]

    def cancel(self, submission_id: str, reason: str | None) -> bool:
        record = self.get(submission_id)
        if record is None or record.has_ended:
            return False
        self._reason_for_cancel = reason and wire.well_formed(reason)
        try:
            return self._agent.conversation(record.conversation_id).abort_request(record.request_id)
        finally:
            self._reason_for_cancel = None

    def delete(self, submission_id: str) -> bool:
        query = (
            "DELETE FROM agentsrt_submissions WHERE id = ? AND completed_at IS NOT NULL RETURNING 1"
        )
        return bool(self._table.read(query, submission_id))

    def delete_ended(
        self, status: str | Sequence[str] | None, before: float | None, limit: int
    ) -> int:
        query = f"""
        DELETE FROM agentsrt_submissions WHERE position IN (
            SELECT position FROM agentsrt_submissions
            WHERE {_HAS_STATUS} AND completed_at < coalesce(?2, 1e999) ORDER BY position LIMIT ?3
        ) RETURNING 1
        """
        return len(self._table.read(query, _statuses(status), before, _within(limit, MAX_DELETED)))

    def turn_began(self, turn: Turn) -> None:
        if (record := self._one("request_id", turn.id)) is not None and record.status == "pending":
            self._put(replace(record, status="running", started_at=self._ctx.now()))

    def turn_ended(self, result: ChatResult) -> None:
        if (record := self._one("request_id", result.request_id)) is not None:
            ended = replace(
                record,
                status=result.status,
                error=result.error or self._reason_for_cancel,
                message_id=result.message.id if result.message else None,
                completed_at=self._ctx.now(),
            )
            self._put(ended)

    def _known(self, submission_id: str | None, key: str | None) -> Submission | None:
        by_id, by_key = self._one("id", submission_id), self._one("idempotency_key", key)
        known = by_id or by_key
        if known is not None and submission_id is not None and key is not None and by_id != by_key:
            raise ValueError(
                f"The submission_id {submission_id!r} and the idempotency_key {key!r} do not name "
                "the same submission. Give only one of them, or the pair that you gave before."
            )
        return known

    def _one(self, column: str, value: SqlValue) -> Submission | None:
        rows = self._table.read(f"SELECT json FROM agentsrt_submissions WHERE {column} = ?", value)
        return msgspec.json.decode(rows[0][0], type=Submission) if rows else None

    def _put(self, record: Submission) -> None:
        agent = self._agent
        keys = (record.submission_id, record.idempotency_key, record.request_id)
        self._table.write(_PUT, *keys, record.status, record.completed_at, wire.to_json(record))
        if agent._has_own("on_submission_status"):
            self._ctx.storage.when_kept(
                lambda: agent._agent_door.notify(lambda: agent.on_submission_status(record))
            )


def _statuses(status: str | Sequence[str] | None) -> str | None:
    return None if status is None else wire.to_json([status] if isinstance(status, str) else status)


def _within(limit: int, most: int) -> int:
    if limit < 1:
        raise ValueError(f"limit must be at least 1, not {limit}.")
    return min(limit, most)
