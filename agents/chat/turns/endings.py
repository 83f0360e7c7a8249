"""The one place where a turn ends: its reply is stored, its row goes, and everyone is told."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from agentsrt.agents import wire
from agentsrt.agents.chat.history.state import TerminalError
from agentsrt.agents.chat.messages.message import INPUT_STREAMING, Message, Part
from agentsrt.agents.chat.messages.tool_states import cut
from agentsrt.agents.chat.results import ChatResult, Status
from agentsrt.agents.chat.turns.driver import current_engine
from agentsrt.agents.chat.turns.listener import RequestEnd
from agentsrt.agents.chat.turns.queue import Turn
from agentsrt.agents.chat.turns.run import Run
from agentsrt.agents.models.interface import Usage

if TYPE_CHECKING:
    from agentsrt.agents.chat.turns.engine import Engine

SAVE_FAILED = "Failed to save the response."
MAX_ERROR_CHARS = 10_000


class Endings:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._shown_as_failed: Turn | None = None

    def end(
        self,
        turn: Turn,
        status: Status,
        error: str | None = None,
        *,
        skip_reason: str | None = None,
        keep_reply: bool = True,
    ) -> None:
        """The turn ends even if storage fails. `skip_reason` is for its recovery, if any."""
        engine, run = self._engine, self._run_of(turn)
        error = None if error is None else _showable(error)
        message, is_saved = None, False
        if turn.kind in ("submit", "regenerate"):
            engine.facts.now.note_ended(turn.id)
        with engine.logging_errors("chat:save:error"):
            message = self._save(turn, run, status, error, keep_reply)
            is_saved = True
        if not is_saved:
            status, error = "error", error or SAVE_FAILED
            self._save_what_can_be(turn, run, error, keep_reply)
        if run is not None:
            run.ended = True
        if engine.run is run:
            engine.run = None
        engine.turns.forget(turn)
        engine.ctx._note("turn ended", (engine.id, turn.id, status, turn.has_begun))
        engine.ctx._instance.node.counters.count("turns", status)

        engine.recovery.turn_ended(turn, error, skip_reason)
        self._tell_viewer(turn, run, status, error)
        usage = run.usage if run else Usage()
        output = run.output if run and status == "completed" else None
        result = ChatResult(turn.id, status, error, message, turn.is_continuation, usage, output)
        hook_follows = status != "skipped" and (turn.has_begun or error is not None)
        with engine.logging_errors("chat:save:error"):
            engine.agent._turn_ended(engine, turn, result, hook_follows)
        for watcher in engine.watchers:
            with engine.logging_errors("chat:watcher:error"):
                watcher.turn_ended(turn, result, run)
        if hook_follows:
            self._tell_app(result)
        engine.intake.turn_ended(turn, result)
        engine.driver.turn_ended(turn)
        with engine.logging_errors("chat:continuation:error"):
            engine.answers.turn_ended(turn, run, status)
        engine.viewer.queue_changed()

    def show_failure_first(self, turn: Turn, run: Run | None, error: str) -> None:
        """Send the turn's last frame ahead of `end`, whose writes could hold it back for good."""
        if run is not None:
            run.ended = True
        self._tell_viewer(turn, run, "error", _showable(error))
        self._shown_as_failed = turn

    def _run_of(self, turn: Turn) -> Run | None:
        engine = self._engine
        if engine.run is not None and engine.run.turn is turn:
            return engine.run
        if turn.has_begun:
            with engine.logging_errors("chat:restore:error"):
                return Run.restored(engine, turn)
        return None

    def _save(
        self, turn: Turn, run: Run | None, status: Status, error: str | None, keep_reply: bool
    ) -> Message | None:
        """In one transaction, so that a reply is either stored or recoverable."""
        engine, message = self._engine, None
        if run is not None:
            run.close_calls(_is_dead_after(status, turn))
            run.close_stream(finished=status == "completed")
        with engine.ctx.storage.transaction():
            if run is not None and keep_reply:
                message = run.store()
                engine.store.trim()
            elif run is not None:
                run.store_only_call_outcomes()
            if error is not None:
                self._save_terminal_error(turn, error)
            elif turn.has_begun and status != "skipped":
                engine.facts.now.terminal_error = None
            engine.facts.save()
            engine.turns.delete(turn)
            if turn.has_begun:
                engine.log.clear()
        return message

    def _save_what_can_be(self, turn: Turn, run: Run | None, error: str, keep_reply: bool) -> None:
        """The row stays if the error cannot be stored, so that the next instance tries again."""
        engine = self._engine
        engine.turns.abandon(turn)
        with engine.logging_errors("chat:save:error"):
            self._save_terminal_error(turn, error)
            engine.turns.delete_abandoned()
        if run is None:
            return
        run.ended = True
        run.close_calls(lambda part: True)
        if keep_reply:
            with engine.logging_errors("chat:save:error"), engine.ctx.storage.transaction():
                run.store()
                if engine.turns.has_abandoned:
                    engine.log.clear()  # Or that instance would add it to the reply once more.
                return
        with engine.logging_errors("chat:save:error"):
            run.store_only_call_outcomes()

    def _save_terminal_error(self, turn: Turn, error: str) -> None:
        facts = self._engine.facts
        facts.now.terminal_error = TerminalError(turn.request_id, error, turn.user_message_ids)
        facts.save()

    def _tell_viewer(self, turn: Turn, run: Run | None, status: Status, error: str | None) -> None:
        viewer = self._engine.viewer
        # Nobody knows of a continuation that never began.
        is_known = turn.kind != "auto-continue" or turn.has_begun or error is not None
        if self._shown_as_failed is turn:
            self._shown_as_failed = None
            with self._engine.logging_errors("chat:snapshot:error"):
                viewer.transcript_changed()
        elif is_known:
            end = RequestEnd(turn.request_id, turn.user_message_ids, status, error, run)
            viewer.request_ended(end)

    def _tell_app(self, result: ChatResult) -> None:
        engine, about = self._engine, {"requestId": result.request_id}
        if result.error is None:
            engine.emit("message:response", about | {"status": result.status})
        else:
            engine.emit("message:error", about | {"error": result.error})
        if engine.agent._overrides("on_chat_response"):
            self.call_response_hook(result)

    def call_response_hook(self, result: ChatResult) -> None:
        engine, awake = self._engine, ExitStack()

        async def call_hook() -> None:
            current_engine.set(engine)
            with awake:
                try:
                    await engine.agent.on_chat_response(result)
                finally:
                    if not engine.ctx.has_ended:
                        engine.agent._response_hook_ran(engine, result)

        with engine.logging_errors("chat:hook:error"):
            engine.ctx.spawn(call_hook, name="on_chat_response", keep_awake=False)
            # The driver still has a hold, so this one adds no write.
            awake.callback(engine.agent._scheduler.keep_alive.hold("on_chat_response"))


def _showable(error: str) -> str:
    return cut(wire.well_formed(error), MAX_ERROR_CHARS)


def _is_dead_after(status: Status, turn: Turn) -> Callable[[Part], bool]:
    """A run that completes leaves calls open for people to answer. No other ending does."""
    if status != "completed":
        return lambda part: True
    return lambda part: part["state"] == INPUT_STREAMING or turn.may_have_run(part["toolCallId"])
