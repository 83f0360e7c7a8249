"""What is stored of each execution: its code, and every call that it has made."""

from typing import Any, Literal

import msgspec

from agentsrt.agents import wire
from agentsrt.agents.tools.running_call import RunningCall
from agentsrt.runtime.context import ActorContext
from agentsrt.runtime.storage.sql import Table

MAX_KEPT = 200
"""Ended executions, and likewise cut-off ones. Recovery may still ask for the newest."""

_EXECUTIONS = """
CREATE TABLE agentsrt_executions (
    position INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    status TEXT NOT NULL,
    data TEXT NOT NULL
)
"""
_CALLS = """
CREATE TABLE agentsrt_execution_calls (
    execution TEXT NOT NULL,
    seq INTEGER NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (execution, seq)
)
"""

Output = dict[str, Any]
Status = Literal["running", "paused", "resuming", "ended"]


class Execution(msgspec.Struct):
    origin: RunningCall
    code: str
    began: float
    seed: str
    status: Status = "running"
    output: Output | None = None
    """What the model was last told."""
    resumes: int = 0
    """Tries since the last approval."""

    @property
    def id(self) -> str:
        return self.origin.key

    def conclude(self, output: Output) -> None:
        self.status = "paused" if output["status"] == "paused" else "ended"
        self.output = output


class Call(msgspec.Struct, omit_defaults=True):
    seq: int
    name: str
    input: dict[str, Any]
    state: Literal["asked", "approved", "started", "answered"]
    value: Any = None
    error: str | None = None


class Journal:
    def __init__(self, ctx: ActorContext) -> None:
        self._executions = Table(ctx.storage.sql, "agentsrt_executions", _EXECUTIONS)
        self._calls = Table(ctx.storage.sql, "agentsrt_execution_calls", _CALLS)

    def get(self, id: str) -> Execution | None:
        return next(iter(self._where("id = ?", id)), None)

    def paused(self) -> list[Execution]:
        return self._where("status = ?", "paused")

    def save(self, execution: Execution) -> None:
        if execution.status == "ended":
            execution.code = ""
            self._forget_calls(execution.id)
        self._executions.write(
            "INSERT INTO agentsrt_executions (id, status, data) VALUES (?1, ?2, ?3) "
            "ON CONFLICT (id) DO UPDATE SET status = ?2, data = ?3",
            execution.id,
            execution.status,
            wire.to_json(execution),
        )

    def prune(self) -> None:
        """Counts each status apart, so that many quick executions cannot push out a slow one."""
        for status in ("running", "ended"):
            old = self._executions.read(
                "SELECT id FROM agentsrt_executions WHERE status = ? "
                "ORDER BY position DESC LIMIT -1 OFFSET ?",
                status,
                MAX_KEPT,
            )
            for (id,) in old:
                self._executions.change("DELETE FROM agentsrt_executions WHERE id = ?", id)
                self._forget_calls(id)

    def call(self, id: str, seq: int) -> Call | None:
        return self._first_call("execution = ? AND seq = ?", id, seq)

    def last_call(self, id: str) -> Call:
        call = self._first_call("execution = ? ORDER BY seq DESC", id)
        assert call is not None, "a paused execution has the call that paused it"
        return call

    def save_call(self, id: str, call: Call) -> None:
        query = "INSERT OR REPLACE INTO agentsrt_execution_calls VALUES (?, ?, ?)"
        self._calls.write(query, id, call.seq, wire.to_json(call))

    def _where(self, condition: str, value: str) -> list[Execution]:
        query = f"SELECT data FROM agentsrt_executions WHERE {condition} ORDER BY position"
        rows = self._executions.read(query, value)
        return [msgspec.json.decode(data, type=Execution) for (data,) in rows]

    def _first_call(self, condition: str, *bindings: str | int) -> Call | None:
        query = f"SELECT data FROM agentsrt_execution_calls WHERE {condition} LIMIT 1"
        rows = self._calls.read(query, *bindings)
        return msgspec.json.decode(rows[0][0], type=Call) if rows else None

    def _forget_calls(self, id: str) -> None:
        self._calls.change("DELETE FROM agentsrt_execution_calls WHERE execution = ?", id)
