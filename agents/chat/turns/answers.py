"""Clients' tool results and approvals, and the one continuation that follows a batch of them."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from agentsrt.agents import wire
from agentsrt.agents.chat.history.state import WantedContinuation
from agentsrt.agents.chat.messages import tool_states as calls
from agentsrt.agents.chat.messages.message import (
    OUTPUT_AVAILABLE,
    Message,
    Part,
    is_tool,
    tool_parts,
)
from agentsrt.agents.chat.results import Status
from agentsrt.agents.chat.turns.queue import Turn
from agentsrt.agents.tools.tool import declared_tools

if TYPE_CHECKING:
    from agentsrt.agents.chat.turns.engine import Engine
    from agentsrt.agents.chat.turns.run import Run

COALESCE_DELAY = 0.05
MAX_MESSAGES_SEARCHED = 8
"""For a call that is no longer open, whose sender should be shown how it ended."""


class Answers:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def give_result(
        self, call_id: str, output: Any, error: str | None, go_on: bool, sender: str | None
    ) -> None:
        if self._apply(call_id, lambda part: calls.with_result(part, output, error), go_on, sender):
            self._engine.emit("tool:result", {"toolCallId": call_id})

    def give_approval(self, call_id: str, approved: bool, go_on: bool, sender: str | None) -> None:
        def approve(part: Part) -> Part | None:
            # A server tool with nothing to ask is running already, and must not run again.
            is_running = self._is_live(call_id) and not self.awaits_client(part)
            return None if is_running else calls.with_approval(part, approved)

        if self._apply(call_id, approve, go_on, sender):
            self._engine.emit("tool:approval", {"toolCallId": call_id, "approved": approved})

    def replace_output(self, message_id: str, call_id: str, output: object) -> bool:
        """False if the call is no longer in the history."""
        engine = self._engine
        plain = calls.bounded_output(wire.from_json(wire.to_json(output)))
        run = engine.run if engine.run and engine.run.fold.id == message_id else None
        message = run.fold.message() if run else engine.transcript.get(message_id)
        known = (
            [each for each in tool_parts(message) if each["toolCallId"] == call_id]
            if message
            else []
        )
        if not known:
            return False
        engine.transcript.note_rewrite(message_id)
        kept = {key: value for key, value in known[-1].items() if key != "errorText"}
        replaced = {**kept, "state": OUTPUT_AVAILABLE, "output": plain}
        if run is not None:
            run.change_call(replaced)
        else:
            engine.store.replace_call(message_id, replaced)
        return True

    def awaits_client(self, part: Part) -> bool:
        facts = self._engine.facts.now
        names = {*facts.answered_by_clients, *(each.name for each in facts.client_tools)}
        names |= {each.name for each in declared_tools(self._engine.agent) if each.runs_in_client}
        return calls.awaits_client(part, names)

    def has_pending_interaction(self) -> bool:
        engine = self._engine
        messages = [engine.run.fold.message()] if engine.run else []
        stored = set(engine.transcript.ids_with_open_calls()) - {each.id for each in messages}
        messages += [message for each in stored if (message := engine.transcript.get(each))]
        return any(self.awaits_client(part) for each in messages for part in tool_parts(each))

    def may_continue(self, message_id: str | None) -> bool:
        transcript, wanted = self._engine.transcript, self._engine.facts.now.continuation
        if wanted is None or not wanted.message_id == message_id == transcript.last_id("assistant"):
            return False
        message = transcript.get(message_id)
        return message is not None and calls.barrier_is_open(message)

    def turn_ended(self, turn: Turn, run: Run | None, status: Status) -> None:
        facts = self._engine.facts
        if facts.now.continuation is None:
            return
        was_consumed = (
            run is not None
            and run.shaper.finish_reason == "stop"
            and self.may_continue(run.fold.id)
        )
        had_its_turn = run is not None or turn.kind == "auto-continue"
        if was_consumed or (had_its_turn and status in ("aborted", "error")):
            facts.now.continuation = None
            facts.save()
        self.recheck()

    def recheck(self) -> None:
        """The barrier has no timeout: only an answer or a turn's end can open it."""
        engine = self._engine
        wanted, head = engine.facts.now.continuation, engine.turns.head
        if wanted is None or (head is not None and head.has_begun):
            return
        if wanted.message_id != engine.transcript.last_id("assistant"):
            engine.facts.now.continuation = None
            engine.facts.save()
            engine.viewer.queue_changed()
        elif self.may_continue(wanted.message_id):
            not_before = engine.ctx.now() + COALESCE_DELAY
            queued = (turn for turn in engine.turns if turn.kind == "auto-continue")
            if (turn := next(queued, None)) is None:
                turn = Turn(id=engine.ctx.new_id(), kind="auto-continue", anchor=wanted.message_id)
                engine.accept(turn)
            turn.not_before, turn.anchor = not_before, wanted.message_id
            engine.driver.start()

    def _apply(
        self, call_id: str, answer: Callable[[Part], Part | None], go_on: bool, sender: str | None
    ) -> bool:
        engine = self._engine
        if (found := self._find(call_id)) is None:
            return False
        message, index = found
        # An earlier message's approved call may be running now, and its own result comes first.
        is_running = engine.run is not None and engine.run.runs_earlier_call(message.id, call_id)
        answered = None if is_running else answer(message.parts[index])
        if answered is None:
            engine.viewer.message_updated(message)  # Its sender shows an answer that did not count.
        elif engine.run is not None and self._is_live(call_id):
            engine.run.change_call(answered)
        else:
            engine.store.replace_call(message.id, answered)
        # A late repeat, as from a second tab, must not bring a second continuation.
        wanted = engine.facts.now.continuation
        if go_on and (answered is not None or (wanted and wanted.message_id == message.id)):
            engine.facts.now.continuation = WantedContinuation(message.id, sender)
            engine.facts.save()
        self.recheck()
        engine.driver.note_change()
        return answered is not None

    def _is_live(self, call_id: str) -> bool:
        run = self._engine.run
        return run is not None and run.fold.call(call_id) is not None

    def _find(self, call_id: str) -> tuple[Message, int] | None:
        """Newest first, since call ids may recur from turn to turn."""
        engine = self._engine
        recent = islice(engine.transcript.newest_first("assistant"), MAX_MESSAGES_SEARCHED)
        ids = [*recent, *reversed(engine.transcript.ids_with_open_calls())]
        live = [engine.run.fold.message()] if engine.run else []
        for message in chain(live, map(engine.transcript.get, ids)):
            for index, part in enumerate(message.parts if message else ()):
                if message and is_tool(part) and part["toolCallId"] == call_id:
                    return message, index
        return None
