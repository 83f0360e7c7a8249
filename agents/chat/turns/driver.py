"""The task that runs a conversation's turns, one at a time, oldest first.

It holds the agent awake while any turn is left. That hold is also a job that is due at once after
a reset, which is what brings an interrupted turn back with no client there.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

import trio

from agentsrt.agents.chat.failures import as_error
from agentsrt.agents.chat.results import ErrorStage
from agentsrt.agents.chat.turns.producer import Stalled, produce
from agentsrt.agents.chat.turns.queue import Turn
from agentsrt.agents.chat.turns.run import Run
from agentsrt.agents.current import current_connection, current_request
from agentsrt.runtime.diagnostics.logs import log

if TYPE_CHECKING:
    from agentsrt.agents.chat.turns.engine import Engine

MAX_START_DELAY = 3600
"""In case the clock was set back after a turn's time was stored."""

current_engine: ContextVar[Engine | None] = ContextVar("agentsrt.conversation", default=None)


class Driver:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._is_started = False
        self._task: trio.lowlevel.Task | None = None
        self._current: tuple[Turn, trio.CancelScope] | None = None
        self._next_change = trio.Event()

    def start(self) -> None:
        if not self._is_started and self._engine.turns.head is not None:
            release = self._engine.agent._scheduler.keep_alive.hold("chat turn")
            self._engine.ctx.spawn(self._drive, release, name="chat turns", keep_awake=False)
            self._is_started = True

    def is_calling(self) -> bool:
        """Whether the running code is part of a turn, rather than something a turn set going."""
        task: trio.lowlevel.Task | None = trio.lowlevel.current_task()
        while task is not None and task is not self._task:
            task = task.parent_nursery.parent_task if task.parent_nursery else None
        return task is not None

    def refuse_to_wait_from_inside(self) -> None:
        if self.is_calling():
            raise RuntimeError(
                "A turn cannot wait for another turn of its own conversation, which would be "
                "waiting for it. Do this in on_chat_response, or with ctx.spawn."
            )

    def turn_ended(self, turn: Turn) -> None:
        if self._current is not None and self._current[0] is turn:
            self._current[1].cancel()
        self.note_change()

    def note_change(self) -> None:
        self._next_change.set()
        self._next_change = trio.Event()

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        await trio.lowlevel.checkpoint()
        while not condition():
            await self._next_change.wait()

    async def _drive(self, release: Callable[[], None]) -> None:
        engine = self._engine
        self._task = trio.lowlevel.current_task()
        current_engine.set(engine)
        current_request.set(None)
        try:
            while (turn := engine.turns.head) is not None and not engine.ctx.has_ended:
                origin = engine.intake.origins.get(turn.id)
                current_connection.set(origin.sender if origin else None)
                with trio.CancelScope() as scope:
                    self._current = (turn, scope)
                    await self._advance(turn)
        finally:
            self._is_started, self._task, self._current = False, None, None
            release()

    async def _advance(self, turn: Turn) -> None:
        engine = self._engine
        try:
            if turn.status == "running":
                engine.recovery.note_death(turn)
            elif turn.status == "interrupted":
                await engine.recovery.decide(turn)
            else:
                await self._wait_for_its_time(turn)
                if await self._prepare(turn):
                    await self._run(turn)
        except BaseException as raised:
            error = as_error(raised)
            if engine.ctx.has_ended:
                raise
            if engine.turns.head is not turn:
                self._log_failure(turn, error)
            elif not turn.has_begun:
                self._fail(turn, error)
            else:
                await engine.recovery.step_failed(turn, error)

    async def _wait_for_its_time(self, turn: Turn) -> None:
        with trio.move_on_after(MAX_START_DELAY):
            while (delay := turn.not_before - self._engine.ctx.now()) > 0:
                await trio.sleep(delay)

    async def _prepare(self, turn: Turn) -> bool:
        """Put the turn's input in place and choose what it answers. False if it was skipped."""
        engine, transcript = self._engine, self._engine.transcript
        if turn.status == "scheduled":
            return engine.recovery.may_resume(turn)
        if turn.outcomes and (
            engine.facts.now.continuation or engine.answers.has_pending_interaction()
        ):
            return self._skip(turn)  # It would close the open calls, whose answers bring a turn.
        if turn.kind == "server":
            messages = await engine.intake.messages_to_store(turn)
            await trio.lowlevel.checkpoint_if_cancelled()
            if messages is None:
                return self._skip(turn)
            engine.store.put_from_app(messages)
            turn.to_store = None
        elif engine.keeps_branches and turn.brings_nothing_new and turn.kind != "auto-continue":
            self._branch(turn)
        elif turn.kind == "regenerate":
            self._remove_earlier_replies(turn)
        elif turn.merges:
            engine.intake.merge_waiting_messages(turn)
        if turn.kind == "auto-continue":
            return (
                self._continue_after_answers(turn)
                if engine.answers.may_continue(turn.anchor)
                else self._skip(turn)
            )
        if turn.kind == "continue":
            turn.anchor = transcript.last_id("assistant")
            is_buried = engine.keeps_branches and turn.anchor != transcript.last_id(
                hidden=engine.hidden_ids()
            )
            turn.extends = turn.anchor is not None and not is_buried
            return turn.extends or self._skip(turn)
        posted_last, turn.anchor = turn.anchor, transcript.last_id(hidden=engine.hidden_ids())
        # A client that answers its tools in the transcript posts one that ends with a reply.
        ends_with_reply = transcript.role_of(turn.anchor or "") == "assistant"
        if turn.kind == "submit" and ends_with_reply and posted_last == turn.anchor:
            return self._continue_after_answers(turn)
        return True

    def _continue_after_answers(self, turn: Turn) -> bool:
        if self._engine.keeps_branches:
            turn.follows_calls_of = turn.anchor
        else:
            turn.extends = True
        return True

    def _branch(self, turn: Turn) -> None:
        transcript = self._engine.transcript
        if (
            turn.anchor is not None
            and turn.anchor in transcript
            and turn.anchor != transcript.last_id(hidden=self._engine.hidden_ids())
        ):
            self._engine.store.branch_at(turn.anchor)
            self._engine.viewer.transcript_changed()

    def _skip(self, turn: Turn) -> bool:
        self._engine.endings.end(turn, "skipped")
        return False

    def _remove_earlier_replies(self, turn: Turn) -> None:
        """One may have been streaming when the request came, and so was spared then."""
        transcript = self._engine.transcript
        version = transcript.version
        while turn.anchor in transcript and (later := transcript.id_after(turn.anchor)):
            if transcript.role_of(later) != "assistant":
                break
            transcript.remove([later])
        if transcript.version != version:
            self._engine.viewer.transcript_changed()

    async def _run(self, turn: Turn) -> None:
        engine, facts = self._engine, self._engine.facts.now
        owed = engine.store.repair(
            turn.anchor if turn.extends else turn.follows_calls_of, turn.repeatable_calls
        )
        wanted, facts.continuation = facts.continuation, None
        facts.answered_by_clients = []  # The server may run a tool of the same name this time.
        if turn.body is not None:
            facts.body, turn.body = turn.body, None
        if turn.client_tools is not None:
            facts.client_tools, turn.client_tools = turn.client_tools, None
        engine.facts.save()
        turn.status, turn.reply_id, turn.owed_calls = "running", engine.ctx.new_id(), []
        engine.turns.save(turn)
        engine.log.clear()
        owner = wanted.owner if wanted and turn.kind == "auto-continue" else None
        run = engine.run = Run(engine, turn, owner)
        engine.agent._turn_began(engine, turn)
        for watcher in engine.watchers:
            watcher.run_began(run)
        # On disk before any of the app's code runs, so that a crash in that code is counted.
        await engine.ctx.storage.sync()
        if patience := engine.agent.wait_for_mcp_connections:
            await engine.agent.mcp.wait_for_connections(patience)
        await trio.lowlevel.checkpoint_if_cancelled()
        if owed:
            turn.owed_calls = [part["toolCallId"] for part in owed]
            engine.turns.save(turn)
        async with trio.open_nursery() as tools:
            failure = await produce(engine, run, tools)
            tools.cancel_scope.cancel()
            # With no wait in between, so that a crash cannot make a whole reply look cut off.
            if failure is None and not run.ended:
                engine.endings.end(turn, "completed")
        if failure is not None and not run.ended:
            await self._run_failed(turn, run, failure)

    async def _run_failed(self, turn: Turn, run: Run, error: Exception) -> None:
        if self._engine.ctx.has_ended:
            raise error
        if isinstance(error, Stalled):
            self._engine.emit("chat:stream:stalled", {"requestId": turn.request_id})
            self._engine.recovery.interrupt(turn, run, "stall")
        elif not await self._engine.recovery.takes_over(turn, run, error):
            self._fail(turn, error)

    def _fail(self, turn: Turn, error: Exception) -> None:
        self._log_failure(turn, error)
        engine = self._engine
        stage: ErrorStage = "stream" if engine.run and engine.run.has_output else "turn"
        text = engine.agent._error_text(
            error, turn.request_id, stage if turn.has_begun else "persist"
        )
        engine.endings.end(turn, "error", text)

    def _log_failure(self, turn: Turn, error: Exception) -> None:
        actor = str(self._engine.ctx.id)
        log(logging.INFO, "chat:traceback", actor=actor, request=turn.request_id, exc_info=error)
