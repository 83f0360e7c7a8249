"""What the app is told and asked about a recovery: its events and its hooks."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import trio

from agentsrt.agents.chat.recovery.budget import Incident
from agentsrt.agents.chat.results import RecoveryContext, RecoveryOptions
from agentsrt.agents.chat.turns.queue import Turn

if TYPE_CHECKING:
    from agentsrt.agents.chat.turns.engine import Engine

HOOK_TIMEOUT = 60


class RecoveryHooks:
    def __init__(self, engine: Engine, turn: Turn, incident: Incident) -> None:
        self._engine = engine
        self._turn = turn
        self._incident = incident
        self._budget = engine.agent.chat_recovery
        last_user_message = turn.user_message_ids[-1] if turn.user_message_ids else ""
        self._incident_id = f"{turn.id}:{last_user_message}"

    def emit(self, step: str, reason: str | None = None) -> None:
        payload = {
            "incidentId": self._incident_id,
            "requestId": self._turn.request_id,
            "attempt": self._incident.attempt,
            "maxAttempts": self._budget.max_attempts,
            "recoveryKind": "continue" if self._turn.extends else "retry",
        }
        self._engine.emit(f"chat:recovery:{step}", payload | ({"reason": reason} if reason else {}))

    async def options(self) -> RecoveryOptions:
        options = await self._call(self._engine.agent.on_chat_recovery)
        if not isinstance(options, RecoveryOptions | None):
            raise TypeError("on_chat_recovery must return None or a RecoveryOptions.")
        return options or RecoveryOptions()

    async def wants_more(self) -> bool:
        hook = self._budget.should_keep_recovering
        if hook is not None and self._incident.detections > 1:
            with self._engine.logging_errors("chat:should_keep_recovering:error"):
                return await self._call(hook) is not False
        return True

    async def tell_it_is_over(self) -> None:
        if (hook := self._budget.on_exhausted) is not None:
            with self._engine.logging_errors("chat:on_exhausted:error"):
                await self._call(hook)

    async def _call(self, hook: Callable[[RecoveryContext], Any]) -> Any:
        try:
            with trio.fail_after(HOOK_TIMEOUT):
                result = hook(self._context())
                return await result if inspect.isawaitable(result) else result
        finally:
            await trio.lowlevel.checkpoint_if_cancelled()  # The turn may have ended meanwhile.

    def _context(self) -> RecoveryContext:
        engine, turn = self._engine, self._turn
        partial = engine.transcript.get(turn.anchor) if turn.extends else None
        return RecoveryContext(
            incident_id=self._incident_id,
            conversation_id=engine.id,
            recovery_root_request_id=turn.id,
            request_id=turn.request_id,
            attempt=self._incident.attempt,
            max_attempts=self._budget.max_attempts,
            recovery_kind="continue" if turn.extends else "retry",
            partial_text=partial.text if partial else "",
            partial_parts=partial.parts if partial else [],
            recovery_data=deepcopy(turn.stash),
            messages=engine.messages(),
            last_body=deepcopy(engine.facts.now.body),
            last_client_tools=list(engine.facts.now.client_tools),
            created_at=self._incident.created_at,
            terminal_message=self._budget.terminal_message,
            reason=self._incident.exhausted,
        )
