"""The one way back from a crash, a reset, a stall or a passing error.

    running ── interrupt ──> interrupted ── decide ──> scheduled ──> running ...
                                                └────> exhausted, failed or skipped

`interrupt` stores what was streamed and counts the incident, with no wait. `decide` runs the app's
code, and only once that count is on disk: code that kills the instance cannot do so for ever.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec
import trio
from msgspec.structs import replace

from agentsrt.agents.chat.messages.message import Message, Part, is_settled, tool_parts
from agentsrt.agents.chat.messages.tool_states import is_approved
from agentsrt.agents.chat.recovery.budget import Cause, Incident, detect, error_backoff, spent
from agentsrt.agents.chat.recovery.hooks import RecoveryHooks
from agentsrt.agents.chat.turns.listener import RequestEnd
from agentsrt.agents.chat.turns.queue import Turn
from agentsrt.agents.chat.turns.run import Run
from agentsrt.agents.models.interface import ModelError
from agentsrt.runtime.diagnostics.logs import log_error
from agentsrt.runtime.errors import MemoryLimitError
from agentsrt.scheduler.failures import Failure, classify

if TYPE_CHECKING:
    from agentsrt.agents.chat.turns.engine import Engine

DECLINED = "Submission was interrupted and automatic continuation was declined."
SUPERSEDED_DELAY = 30
"""How long work waits for a new instance before this one tries it again after all."""

_PLATFORMS_FAULT = (Failure.SUPERSEDED, Failure.TRANSIENT)


class _CutOff(msgspec.Struct, frozen=True):
    """How things stood before the partial reply was stored, should the app not want it."""

    run: Run
    anchor: str | None
    extends: bool


class Recovery:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._cut_off: _CutOff | None = None

    def take_over(self) -> None:
        """For a new instance, before anything reads the conversation."""
        turn = self._engine.turns.head
        if turn is None:
            return
        # If this fails the driver tries it again, and ends the turn if it must.
        with self._engine.logging_errors("chat:recovery:error"):
            if turn.status == "running":
                self.note_death(turn)
            elif turn.status == "interrupted":
                self._count(turn, "death")

    def note_death(self, turn: Turn) -> None:
        self.interrupt(turn, Run.restored(self._engine, turn), "death")

    async def takes_over(self, turn: Turn, run: Run, error: Exception) -> bool:
        """Whether a producer's error is recovery's business, rather than the turn's end."""
        engine = self._engine
        if isinstance(error, MemoryError | MemoryLimitError) and not hasattr(error, "remote"):
            self.interrupt(turn, run, "error", memory_strikes=1)
            await engine.ctx.storage.sync()
            engine.ctx.reset_for_memory()
        if classify(error) in _PLATFORMS_FAULT or self._is_passing(error):
            if turn.incident is not None and not run.has_output and _is_superseded(error):
                raise error
            self.interrupt(turn, run, "error", retry_after=getattr(error, "retry_after", None))
            return True
        if turn.incident is not None and not run.has_output and not isinstance(error, ModelError):
            raise error  # The recovery itself could not start.
        return False

    def interrupt(
        self,
        turn: Turn,
        run: Run,
        cause: Cause,
        *,
        retry_after: object = None,
        memory_strikes: int = 0,
    ) -> None:
        engine = self._engine
        run.reveal_started_calls()
        if any(map(engine.answers.awaits_client, tool_parts(run.fold.message()))):
            self._leave_to_client(turn, run, cause)
            return
        run.close_calls(lambda part: self._is_lost(turn, part, may_repeat=True))
        cut_off = _CutOff(run, turn.anchor, turn.extends)
        with engine.ctx.storage.transaction():
            partial = run.store(to_be_continued=True)
            engine.log.clear()
            if partial is not None:
                turn.anchor, turn.extends = partial.id, True
            turn.progress += run.progress
            turn.status, turn.owed_calls = "interrupted", []
            self._count(turn, cause, retry_after, memory_strikes)
        run.ended = run.diverged = True
        engine.run, self._cut_off = None, cut_off

    async def decide(self, turn: Turn) -> None:
        engine, budget = self._engine, self._engine.agent.chat_recovery
        await self._sync()
        incident, hooks = self._incident(turn), self._hooks(turn)
        reason = spent(incident, budget)
        if reason in (None, "max_attempts_exceeded") and not await hooks.wants_more():
            reason = spent(incident, budget, app_gave_up=True)
        if reason is not None:
            await self._exhaust(turn, reason)
            return
        hooks.emit("attempt")
        try:
            options = await hooks.options()
        except Exception as error:
            if engine.ctx.has_ended or classify(error) in _PLATFORMS_FAULT:
                raise
            log_error("chat:recovery:error", error, actor=str(engine.ctx.id))
            await self._fail(turn)
            return
        if not options.persist:
            self._discard_partial(turn)
        if options.continue_:
            self._schedule(turn)
        elif engine.keeps_branches:
            engine.endings.end(turn, "error", DECLINED, skip_reason="continue_disabled")
        else:
            engine.endings.end(turn, "aborted", skip_reason="continue_disabled")

    def may_resume(self, turn: Turn) -> bool:
        transcript = self._engine.transcript
        if transcript.last_id() == turn.anchor:
            return True
        is_gone = not turn.extends and turn.anchor not in transcript
        reason = "no_unanswered_user_message" if is_gone else "conversation_changed"
        self._engine.endings.end(turn, "skipped", skip_reason=reason)
        return False

    async def step_failed(self, turn: Turn, error: Exception) -> None:
        """Recovery itself raised, in an instance that lives on."""
        engine = self._engine
        log_error("chat:recovery:error", error, actor=str(engine.ctx.id))
        if classify(error) in _PLATFORMS_FAULT and self._keep_for_next_instance(turn):
            await trio.sleep(SUPERSEDED_DELAY)
            return
        self._mark_exhausted(turn, "recovery_error")
        await self._fail(turn)
        with trio.CancelScope(shield=True):  # The turn's end has cancelled this step.
            await self._hooks(turn).tell_it_is_over()

    def turn_ended(self, turn: Turn, error: str | None, skip_reason: str | None) -> None:
        if turn.incident is None:
            return
        self._cut_off = None
        if turn.incident.exhausted is None:  # Otherwise its last event is out already.
            step = "skipped" if skip_reason else "completed" if error is None else "failed"
            self._hooks(turn).emit(step, skip_reason or error)
        self._engine.viewer.recovering(turn, False)

    def _count(
        self, turn: Turn, cause: Cause, retry_after: object = None, memory_strikes: int = 0
    ) -> None:
        engine = self._engine
        incident = detect(turn.incident, cause, turn.progress, engine.ctx.now())
        turn.incident = replace(
            incident,
            retry_after=retry_after if isinstance(retry_after, int | float) else None,
            memory_strikes=incident.memory_strikes + memory_strikes,
        )
        is_passing = cause == "error"
        turn.not_before = engine.ctx.now() + error_backoff(turn.incident) if is_passing else 0
        engine.turns.save(turn)
        engine.facts.now.has_recovered = True
        engine.facts.save()
        self._hooks(turn).emit("detected")

    def _is_lost(self, turn: Turn, part: Part, *, may_repeat: bool) -> bool:
        """Whether an open call may have started, and so must not be started again."""
        call_id = part["toolCallId"]
        if call_id in turn.repeatable_calls:
            return not may_repeat
        if is_approved(part):
            return call_id in turn.owed_calls
        return not self._engine.answers.awaits_client(part)

    def _leave_to_client(self, turn: Turn, run: Run, cause: Cause) -> None:
        """A slow person is not a stuck turn: their answer continues it, and no budget is spent."""
        engine = self._engine
        run.close_calls(lambda part: self._is_lost(turn, part, may_repeat=False))
        engine.run = run
        self._count(turn, cause)
        engine.endings.end(turn, "completed", skip_reason="awaiting_client_interaction")

    def _is_passing(self, error: Exception) -> bool:
        with self._engine.logging_errors("chat:classify:error"):
            return self._engine.agent.classify_chat_error(error) in ("transient", "rate_limit")
        return False

    def _keep_for_next_instance(self, turn: Turn) -> bool:
        engine = self._engine
        with engine.logging_errors("chat:recovery:error"):
            if turn.status == "running":
                self.interrupt(turn, engine.run or Run.restored(engine, turn), "error")
            else:
                turn.status = "interrupted"
                self._count(turn, "error")
            turn.not_before = 0
            return True
        return False

    def _discard_partial(self, turn: Turn) -> None:
        if (cut_off := self._cut_off) is None:
            return
        engine, base = self._engine, cut_off.run.base
        stored = engine.transcript.get(cut_off.run.fold.id)
        if stored is None or _call_states(stored) != _call_states(base):
            return
        if cut_off.run.continuation:
            engine.transcript.note_rewrite(base.id)
            engine.transcript.put(base)
        else:
            engine.transcript.remove([stored.id])
        turn.anchor, turn.extends = cut_off.anchor, cut_off.extends
        engine.viewer.transcript_changed()

    def _schedule(self, turn: Turn) -> None:
        engine = self._engine
        run = self._cut_off.run if self._cut_off else None
        end = RequestEnd(turn.request_id, turn.user_message_ids, "recovering", run=run)
        turn.status = "scheduled"
        turn.later_request_ids = [*turn.later_request_ids, engine.ctx.new_id()]
        engine.turns.save(turn)
        self._cut_off = None
        self._hooks(turn).emit("scheduled")
        engine.viewer.request_ended(end)
        engine.viewer.recovering(turn, True)

    async def _exhaust(self, turn: Turn, reason: str) -> None:
        engine = self._engine
        has_tried_hook = self._incident(turn).exhausted is not None
        self._mark_exhausted(turn, reason)
        if not has_tried_hook:
            engine.turns.save(turn)
            await self._sync()
            await self._hooks(turn).tell_it_is_over()
        engine.endings.end(turn, "error", engine.agent.chat_recovery.terminal_message)

    async def _fail(self, turn: Turn) -> None:
        """What raised may have been storage, so clients hear of it before anything is written."""
        engine, message = self._engine, self._engine.agent.chat_recovery.terminal_message
        run = engine.run or (self._cut_off.run if self._cut_off else None)
        engine.endings.show_failure_first(turn, run, message)
        await self._sync()
        engine.endings.end(turn, "error", message)

    def _mark_exhausted(self, turn: Turn, reason: str) -> None:
        turn.incident = replace(self._incident(turn), exhausted=reason)
        self._hooks(turn).emit("exhausted", reason)

    async def _sync(self) -> None:
        await self._engine.ctx.storage.sync()
        await trio.lowlevel.checkpoint_if_cancelled()

    def _incident(self, turn: Turn) -> Incident:
        """A turn has none yet if counting its first interruption is what failed."""
        return turn.incident or detect(None, "error", turn.progress, self._engine.ctx.now())

    def _hooks(self, turn: Turn) -> RecoveryHooks:
        return RecoveryHooks(self._engine, turn, self._incident(turn))


def _is_superseded(error: Exception) -> bool:
    return classify(error) is Failure.SUPERSEDED


def _call_states(message: Message) -> list[tuple[str, bool]]:
    return [(part["toolCallId"], is_settled(part)) for part in tool_parts(message)]
