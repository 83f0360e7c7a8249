"""What is stored of each execution: its code, and every call that it has made."""

from typing import Any, Literal

import msgspec

from agentsrt.agents import wire
from agentsrt.agents.chat.consent.requests import Terms
from agentsrt.agents.tools.running_call import RunningCall
from agentsrt.runtime.context import ActorContext
from agentsrt.runtime.storage.sql import Table
from agentsrt.scheduler import journal
from agentsrt.scheduler.approval import Approval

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


class Call(journal.Call, kw_only=True, omit_defaults=True):
    input: dict[str, Any]
    """As the code gave it, which is how a replay knows the call."""
    full_input: dict[str, Any] | None = None
    """For a call that needs approval, if defaults add anything."""
    tool: str | None = None
    """Its tool's own name, by which `authorize_approval` knows it outside code too."""
    terms: Terms | None = None
    approval: Approval | None = None

    @property
    def shown(self) -> dict[str, Any]:
        return self.input if self.full_input is None else self.full_input

    @property
    def key(self) -> str:
        return str(self.seq)


class Journal:
    def __init__(self, ctx: ActorContext) -> None:
        self._executions = Table(ctx.storage.sql, "agentsrt_executions", _EXECUTIONS)
        self._ctx = ctx

    def get(self, id: str) -> Execution | None:
        return next(iter(self._where("id = ?", id)), None)

    def paused(self) -> list[Execution]:
        return self._where("status = ?", "paused")

    def has_unfinished_in(self, conversation_id: str) -> bool:
        """Whether code that has paused there is still to give its outcome."""
        waiting = [*self.paused(), *self._where("status = ?", "resuming")]
        return any(each.origin.conversation_id == conversation_id for each in waiting)

    def save(self, execution: Execution) -> None:
        if execution.status == "ended":
            execution.code = ""
            self.calls(execution.id).forget_all()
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
                self._delete(id)

    def forget_conversation(self, conversation_id: str) -> None:
        """Code that is resuming stops at its next call, and is left to say so."""
        query = "SELECT id, data FROM agentsrt_executions WHERE status != 'resuming'"
        for id, data in self._executions.read(query):
            if msgspec.json.decode(data, type=Execution).origin.conversation_id == conversation_id:
                self._delete(id)

    def calls(self, id: str) -> journal.Journal[Call]:
        return journal.Journal(self._ctx, id, Call)

    def last_call(self, id: str) -> Call:
        call = self.calls(id).last()
        assert call is not None, "a paused execution has the call that paused it"
        return call

    def _delete(self, id: str) -> None:
        self._executions.change("DELETE FROM agentsrt_executions WHERE id = ?", id)
        self.calls(id).forget_all()

    def _where(self, condition: str, value: str) -> list[Execution]:
        query = f"SELECT data FROM agentsrt_executions WHERE {condition} ORDER BY position"
        rows = self._executions.read(query, value)
        return [msgspec.json.decode(data, type=Execution) for (data,) in rows]
