"""Reads an actor's file from a copy, so that looking wakes nobody and changes nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import apsw
import msgspec

from agentsrt.agents.chat.history.registry import DEFAULT_CONVERSATION
from agentsrt.agents.chat.history.state import ConversationState
from agentsrt.agents.chat.messages.message import Message
from agentsrt.agents.chat.turns.state import Turn
from agentsrt.runtime.backend import catalogue, token_log
from agentsrt.runtime.history.holds import read_held
from agentsrt.runtime.history.restores import Restores
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.instance.alarm import ALARM
from agentsrt.runtime.instance.suspects import SET_ASIDE
from agentsrt.runtime.storage.records import Records
from agentsrt.scheduler import fiber_recovery, keep_alive
from agentsrt.testing.virtual.disk import Drive, MemoryDisk

_OWN_JOBS = (keep_alive.KIND, fiber_recovery.KIND)


@contextmanager
def read_stored(drive: Drive, actor: ActorId, *, synced_only: bool = False) -> Iterator[Stored]:
    """With `synced_only`, it holds what a power cut would leave."""
    with _copy_of(drive, f"actors/{actor.hex}.db", synced_only=synced_only) as connection:
        if token_log.FILE_NAME in drive.files:
            log = drive.copy_of([token_log.FILE_NAME], synced_only=synced_only)
            (tokens := token_log.TokenLog(MemoryDisk(log))).load()
            tokens.replay(actor.hex, connection)
        yield Stored(connection)


def stored_ids(drive: Drive) -> list[ActorId]:
    with _copy_of(drive, catalogue.FILE_NAME, synced_only=False) as connection:
        return [each.id for each in catalogue.read_listing(connection, MemoryDisk(drive)).actors]


@contextmanager
def _copy_of(drive: Drive, name: str, *, synced_only: bool) -> Iterator[apsw.Connection]:
    disk = MemoryDisk(drive.copy_of([name, f"{name}-wal"], synced_only=synced_only))
    with disk.claim(), closing(disk.connect(name)) as connection:
        connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        connection.execute("PRAGMA locking_mode=exclusive").fetchall()
        yield connection


class Work(NamedTuple):
    since: float
    """The time from which it should be running or over."""
    text: str
    is_retry: bool = False
    """It has begun and failed, so it is waited for even before that time."""


class Stored:
    """It reads the tables for itself, so that a bug in the engine's reading cannot hide a loss."""

    def __init__(self, connection: apsw.Connection) -> None:
        self.connection = connection

    def rows(self, table: str, query: str, *bindings: Any) -> list[tuple[Any, ...]]:
        if not self.connection.table_exists("main", table):
            return []
        return self.connection.execute(query, bindings).fetchall()

    def state(self) -> str | None:
        rows = self.rows("agentsrt_state", "SELECT json FROM agentsrt_state")
        return rows[0][0] if rows else None

    def messages(self, conversation: str = DEFAULT_CONVERSATION) -> list[Message]:
        query = "SELECT id, parent_id, json, size FROM agentsrt_messages WHERE conversation = ?"
        by_id = {row[0]: row[1:] for row in self.rows("agentsrt_messages", query, conversation)}
        query = "SELECT id FROM agentsrt_leaves WHERE conversation = ?"
        leaves = self.rows("agentsrt_leaves", query, conversation)
        message_id = leaves[0][0] if leaves else None
        path = []
        while message_id in by_id:
            parent_id, first, size = by_id.pop(message_id)
            whole = self._whole(conversation, f"message:{message_id}", first, size)
            path.append(msgspec.json.decode(whole, type=Message))
            message_id = parent_id
        return path[::-1]

    def conversations(self) -> list[str]:
        rows = self.rows("agentsrt_leaves", "SELECT conversation FROM agentsrt_leaves")
        return [conversation for (conversation,) in rows]

    def turns(self) -> list[tuple[str, Turn]]:
        query = "SELECT conversation, id, json, size FROM agentsrt_turns ORDER BY position"
        return [
            (owner, msgspec.json.decode(self._whole(owner, f"turn:{key}", first, size), type=Turn))
            for owner, key, first, size in self.rows("agentsrt_turns", query)
        ]

    def conversation_state(self) -> ConversationState:
        query = "SELECT json, size FROM agentsrt_conversations WHERE id = ?"
        rows = self.rows("agentsrt_conversations", query, DEFAULT_CONVERSATION)
        whole = self._whole(DEFAULT_CONVERSATION, "facts:", *rows[0]) if rows else b"{}"
        return msgspec.json.decode(whole, type=ConversationState)

    def has_run_log(self) -> bool:
        """Other than that of a turn which a restore holds."""
        logs = self.rows("agentsrt_run_log", "SELECT DISTINCT conversation FROM agentsrt_run_log")
        held = {each.id for each in read_held(lambda query: self.rows("_cf_meta", query))}
        waiting = {owner for owner, turn in self.turns() if f"turn:{turn.id}" in held}
        return any(conversation not in waiting for (conversation,) in logs)

    def knows_of_start(self, call_id: str) -> bool:
        """Whether recovery would take this tool call to have perhaps run."""
        if any(call_id in turn.owed_calls for _, turn in self.turns()):
            return True
        query = "SELECT piece FROM agentsrt_run_log ORDER BY conversation, rowid"
        log = b"".join(piece for (piece,) in self.rows("agentsrt_run_log", query))
        return b'"tool-input-available","toolCallId":' + msgspec.json.encode(call_id) in log

    def has_unspent_approval(self, call_id: str) -> bool:
        query = "SELECT json FROM agentsrt_approvals WHERE NOT is_over"
        named = b'"call_id":' + msgspec.json.encode(call_id)
        return any(named in json for (json,) in self.rows("agentsrt_approvals", query))

    def accepted_work(self) -> list[Work]:
        """Work that a restore holds is not among it: it waits for a person."""

        def run(query: str, bindings: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
            return self.rows("_cf_meta", query, *bindings)

        held, turns = {each.id for each in read_held(run)}, self.turns()
        waiting = {owner for owner, turn in turns if f"turn:{turn.id}" in held}
        work = [
            Work(0, f"the chat turn {turn.id} is {turn.status}")
            for owner, turn in turns
            if owner not in waiting
        ]
        query = "SELECT id, name FROM agentsrt_fibers WHERE unfinished"
        work += [
            Work(0, f"the fiber {name} is unfinished")
            for id, name in self.rows("agentsrt_fibers", query)
            if f"fiber:{id}" not in held
        ]
        query = """SELECT data ->> 'token', id, status, wake_at, reason FROM agentsrt_runs
            WHERE ended_at IS NULL"""
        for token, id, status, wake_at, reason in self.rows("agentsrt_runs", query):
            if f"workflow:{token}" in held:
                continue
            if status in ("pending", "running"):
                work.append(Work(0, f"the workflow run {id} is {status}"))
            elif wake_at is not None and reason == "retry":
                work.append(Work(wake_at, f"the workflow run {id} waits to retry", is_retry=True))
            elif wake_at is not None:
                work.append(Work(wake_at, f"the workflow run {id} is overdue"))
        work += self._jobs()
        records = Records(run)
        if Restores(run).pending.get() is not None:
            work.append(Work(0, "a restore is unfinished"))
        if (alarm := records.alarm.get()) is not None and ALARM.key not in held:
            if any(each.until == alarm.run_at for each in records.suspicions.all().values()):
                work.append(Work(alarm.run_at, "its alarm is set aside", is_retry=True))
            else:
                work.append(Work(alarm.scheduled_time, "its alarm is overdue"))
        if records.facet_deletions.get():
            work.append(Work(0, "a sub-agent's deletion or clone is unfinished"))
        return work

    def _jobs(self) -> Iterator[Work]:
        """A blocked job is not among them: only other code can run it."""
        query = "SELECT 1 FROM pragma_table_info('agentsrt_jobs') WHERE name = 'blocked'"
        is_migrated = self.rows("agentsrt_jobs", query)
        retries, is_free = ("failures > 0", "blocked IS NULL") if is_migrated else ("false", "true")
        query = f"""SELECT kind, {retries} AS retries, min(planned), min(due) FROM agentsrt_jobs
            WHERE {is_free} GROUP BY kind, retries"""
        for kind, is_retry, planned, due in self.rows("agentsrt_jobs", query):
            if is_retry:
                yield Work(due, f"a {kind} job waits to retry", is_retry=True)
            else:
                yield Work(0 if kind in _OWN_JOBS else planned, f"a {kind} job is overdue")
        query = "SELECT kind, due FROM agentsrt_jobs WHERE instr(blocked, ?) = 1"
        for kind, due in self.rows("agentsrt_jobs", query, SET_ASIDE) if is_migrated else ():
            yield Work(due, f"a {kind} job is set aside", is_retry=True)

    def _whole(self, conversation: str, key: str, first: bytes, size: int) -> bytes:
        if len(first) == size:
            return first
        query = (
            "SELECT piece FROM agentsrt_overflow WHERE conversation = ? AND key = ? ORDER BY rowid"
        )
        rest = self.rows("agentsrt_overflow", query, conversation, key)
        return b"".join([first, *(piece for (piece,) in rest)])
