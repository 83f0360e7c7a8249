"""The task that runs a conversation's turns, one at a time, oldest first.

It holds the agent awake while any turn is left. That hold is also a job that is due at once after
a reset, which is what brings an interrupted turn back with no client there.
"""

from collections.abc import Callable

import trio

from agentsrt.agents.chat import spans
from agentsrt.agents.chat.failures import as_error
from agentsrt.agents.chat.recovery.budget import error_backoff
from agentsrt.agents.chat.recovery.recovery import Recovery
from agentsrt.agents.chat.results import ErrorStage
from agentsrt.agents.chat.turns import steering
from agentsrt.agents.chat.turns.answers import Answers
from agentsrt.agents.chat.turns.endings import Endings
from agentsrt.agents.chat.turns.listener import Listener
from agentsrt.agents.chat.turns.preparation import prepare
from agentsrt.agents.chat.turns.producer import Stalled, produce
from agentsrt.agents.chat.turns.run import Run
from agentsrt.agents.chat.turns.state import Turn
from agentsrt.agents.chat.turns.store import Store, current_store
from agentsrt.agents.current import current_connection, current_request
from agentsrt.runtime.context import instance_of, part_of, start_task
from agentsrt.runtime.diagnostics import tracing
from agentsrt.runtime.diagnostics.logs import log_error
from agentsrt.runtime.instance.suspects import Work
from agentsrt.scheduler.scheduler import Scheduler

CLOCK_TOLERANCE = 1


class Driver:
    def __init__(
        self, store: Store, answers: Answers, endings: Endings, recovery: Recovery
    ) -> None:
        self._store = store
        self._answers = answers
        self._endings = endings
        self._recovery = recovery
        self._instance = instance_of(store.ctx)
        self._is_started = False
        self._release_hold: Callable[[], None] | None = None

    def start(self) -> None:
        ctx = self._store.ctx
        if self._store.due_turn is None:
            return
        if self._release_hold is None:
            self._release_hold = part_of(ctx, Scheduler).keep_alive.hold("chat turn")
        if not self._is_started:
            start_task(ctx, self._drive, "chat turns", keep_awake=False)
            self._is_started = True

    def _let_go(self) -> None:
        release, self._release_hold = self._release_hold, None
        if release is not None:
            release()

    async def _drive(self) -> None:
        store = self._store
        store.driver_task = trio.lowlevel.current_task()
        current_store.set(store)
        current_request.set(None)
        try:
            while (turn := store.due_turn) is not None and not store.ctx.has_ended:
                handle = store.handles[turn.id]
                current_connection.set(handle.latest_sender)
                with trio.CancelScope() as handle.scope, tracing.within(turn.trace):
                    await self._advance(turn)
                if store.queue.head is not turn:
                    self._instance.suspects.end(self._as_work(turn))
        finally:
            self._is_started, store.driver_task = False, None
            self._let_go()

    async def _advance(self, turn: Turn) -> None:
        """Takes the turn one status further, or to its end."""
        store = self._store
        try:
            match turn.status:
                case "queued":
                    await self._wait_for_its_time(turn)
                    if await prepare(store, self._answers, turn):
                        await self._instance.suspects.begin(self._as_work(turn))
                        await self._run(turn)
                    else:
                        self._endings.end(turn, "skipped")
                case "running":  # In an earlier instance.
                    self._recovery.note_death(turn)
                case "interrupted":
                    with spans.of_recovery(store, turn):
                        await self._recovery.decide(turn)
                case "scheduled":
                    await self._wait_for_its_time(turn)
                    await self._instance.suspects.begin(self._as_work(turn))
                    if self._recovery.may_resume(turn):
                        await self._run(turn)
        except BaseException as raised:
            error = as_error(raised)
            if store.ctx.has_ended:
                raise
            if store.queue.head is not turn:
                self._log_failure(turn, error)
            elif not turn.has_begun:
                self._fail(turn, error)
            else:
                await self._recovery.step_failed(turn, error)

    async def _wait_for_its_time(self, turn: Turn) -> None:
        debounce = self._store.app.message_debounce
        longest = error_backoff(turn.incident) if turn.incident else debounce
        # A wait beyond that means that the wall clock has been set back.
        while 0 < (delay := turn.not_before - self._store.ctx.now()) <= longest + CLOCK_TOLERANCE:
            await trio.sleep(delay)

    def _as_work(self, turn: Turn) -> Work:
        return Work("turn", turn.id, "on_chat_message")

    async def _run(self, turn: Turn) -> None:
        with spans.of_run(self._store, turn):
            await self._run_to_its_end(turn)

    async def _run_to_its_end(self, turn: Turn) -> None:
        store, state = self._store, self._store.state.now
        owed = store.writer.repair(
            turn.anchor if turn.extends else turn.follows_calls_of, turn.repeatable_calls
        )
        wanted, state.continuation = state.continuation, None
        state.answered_by_clients = []  # The server may run a tool of the same name this time.
        if turn.body is not None:
            state.body, turn.body = turn.body, None
        if turn.client_tools is not None:
            state.client_tools, turn.client_tools = turn.client_tools, None
        store.state.save()
        turn.advance("begin")
        turn.reply_id, turn.owed_calls, turn.unapproved_calls = store.ctx.new_id(), [], []
        turn.started_at = turn.started_at or store.ctx.now()
        store.queue.save(turn)
        store.log.clear()
        owner = wanted.owner if wanted and turn.kind == "auto-continue" else None
        run = store.run = store.new_run(turn, owner)
        run.on_advance = store.handles[turn.id].add_run(run)
        store.listeners.tell(Listener.run_began, run)
        # On disk before any of the app's code runs, so that a crash in that code is counted.
        await store.ctx.storage.sync()
        if patience := store.app.wait_for_mcp_connections:
            await store.app.mcp.wait_for_connections(patience)
        await trio.lowlevel.checkpoint_if_cancelled()
        if owed:
            turn.owed_calls = [part["toolCallId"] for part in owed]
            store.queue.save(turn)
        async with trio.open_nursery() as tools:
            with self._instance.wind_down.waits_for(lambda: run.busy_calls):
                failure = await produce(store, run, tools)
            tools.cancel_scope.cancel()
            # With no wait in between, so that a crash cannot make a whole reply look cut off.
            if failure is None and not run.ended and steering.may_join(run):
                steering.join(store, self._endings, turn, run)
            elif failure is None and not run.ended:
                self._endings.end(turn, "completed")
                self._instance.suspects.end(self._as_work(turn))
                if not len(store.queue) and not tools.child_tasks:
                    self._let_go()  # Now, or its job would take a commit of its own.
        if failure is not None and not run.ended:
            await self._run_failed(turn, run, failure)

    async def _run_failed(self, turn: Turn, run: Run, error: Exception) -> None:
        if self._store.ctx.has_ended:
            raise error
        tracing.here().fail(error)
        if isinstance(error, Stalled):
            self._store.emit("chat:stream:stalled", {"requestId": turn.request_id})
            self._recovery.interrupt(turn, run, "stall")
        elif not await self._recovery.takes_over(turn, run, error):
            self._fail(turn, error)

    def _fail(self, turn: Turn, error: Exception) -> None:
        self._log_failure(turn, error)
        store = self._store
        stage: ErrorStage = "stream" if store.run and store.run.has_output else "turn"
        text = store.policy.explain(error, turn.request_id, stage if turn.has_begun else "persist")
        if turn in store.queue:  # The app's hook may have stopped it.
            self._endings.end(turn, "error", text)

    def _log_failure(self, turn: Turn, error: Exception) -> None:
        log_error("chat:traceback", error, actor=str(self._store.ctx.id), request=turn.request_id)
