"""Watches one conversation's engine, and keeps its channel turns in step with it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from agentsrt.agents.chat.messages.message import Message, tool_parts
from agentsrt.agents.chat.results import ChatResult
from agentsrt.agents.chat.turns.engine import Engine
from agentsrt.agents.chat.turns.listener import Watcher
from agentsrt.agents.chat.turns.queue import Turn
from agentsrt.agents.chat.turns.run import Run
from agentsrt.channels.responses import ResponseStream
from agentsrt.channels.turns import ChannelTurn, TurnOutcome

if TYPE_CHECKING:
    from agentsrt.channels.hub import Hub

DEFAULT_ERROR = "The turn failed."


class Tracker(Watcher):
    def __init__(self, hub: Hub, engine: Engine) -> None:
        self._hub = hub
        self._engine = engine
        self._live: ResponseStream | None = None
        engine.watchers.append(self)
        engine.transcript.on_write.append(self._message_written)

    def turn_accepted(self, turn: Turn) -> None:
        if self._standing_for(turn) is not None:
            return  # The hub made its record first.
        waiting = [each for each in self._open() if each.awaits_input]
        if turn.kind == "auto-continue" and waiting:
            record = waiting[-1]
            record.engine_turn, record.status, record.outcome = turn.id, "queued", None
        else:
            record = ChannelTurn(conversation_id=self._engine.id, id=turn.id, engine_turn=turn.id)
        self._hub._save(record)

    def run_began(self, run: Run) -> None:
        self._end_response(was_interrupted=True)
        for other in self._open():
            if other.awaits_input:  # The engine has just closed its calls.
                other.outcome = "aborted"
                self._hub._save(other)
        record = self._record_of(run.turn)
        record.status, record.outcome = "running", None
        record.response_ids = [*record.response_ids, run.request_id]
        record.extends = run.base.id if run.continuation else None
        self._live = ResponseStream(self._engine.id, record.id, run)
        self._hub._keep(self._live)
        self._hub._save(record)

    def run_advanced(self, run: Run) -> None:
        if (live := self._live) is not None and live.id == run.request_id:
            self._hub._tell(lambda endpoint: endpoint.response_changed(live))

    def turn_ended(self, turn: Turn, result: ChatResult, run: Run | None) -> None:
        record = self._record_of(turn)
        if turn.has_begun:
            self._end_response(was_interrupted=result.status == "error" or self._was_cut(run))
        if result.message is not None and result.message.id not in record.message_ids:
            record.message_ids = [*record.message_ids, result.message.id]
        record.finish_reason = run.shaper.finish_reason if run else None
        record.status, record.outcome = "settled", self._outcome(turn, record, result)
        record.error = (result.error or DEFAULT_ERROR) if record.outcome == "failed" else None
        self._hub._save(record)

    def cleared(self) -> None:
        for record in self._open():
            record.status, record.outcome = "settled", "aborted"
            self._hub._save(record)
        self._hub._drop_responses(self._engine.id)
        self._hub._tell(lambda endpoint: endpoint.conversation_reset(self._engine.id))

    def _outcome(self, turn: Turn, record: ChannelTurn, result: ChatResult) -> TurnOutcome:
        engine = self._engine
        # A continuation is skipped if the batch gained an open call after it was queued.
        is_put_off = result.status == "skipped" and turn.kind == "auto-continue"
        if result.status != "completed" and not is_put_off:
            return "failed" if result.status == "error" else "aborted"
        reply = engine.transcript.get(record.message_ids[-1]) if record.message_ids else None
        if reply is not None and any(map(engine.answers.awaits_client, tool_parts(reply))):
            return "awaiting-input"
        if is_put_off:
            return "aborted"
        was_answered_meanwhile = engine.facts.now.continuation is not None
        return (
            "awaiting-input"
            if was_answered_meanwhile and record.finish_reason != "stop"
            else "completed"
        )

    def _was_cut(self, run: Run | None) -> bool:
        """True when the turn ends with a run rebuilt from storage, not the one that streamed."""
        return self._live is not None and (run is None or run.chunks is not self._live.chunks)

    def _end_response(self, *, was_interrupted: bool) -> None:
        if (live := self._live) is not None:
            self._live, live.ending = None, "interrupted" if was_interrupted else "ended"
            self._hub._tell(lambda endpoint: endpoint.response_changed(live))

    def _message_written(self, message_id: str, message: Message | None) -> None:
        # A write is reported from inside the transcript, and may yet be rolled back.
        if message is not None:
            self._engine.ctx.storage.when_kept(partial(self._hub._saved, self._engine.id, message))

    def _open(self) -> list[ChannelTurn]:
        return self._hub.turns.open(self._engine.id)

    def _standing_for(self, turn: Turn) -> ChannelTurn | None:
        return next((each for each in self._open() if each.engine_turn == turn.id), None)

    def _record_of(self, turn: Turn) -> ChannelTurn:
        """A turn from before the agent had channels has none yet."""
        fresh = ChannelTurn(conversation_id=self._engine.id, id=turn.id, engine_turn=turn.id)
        return self._standing_for(turn) or fresh
