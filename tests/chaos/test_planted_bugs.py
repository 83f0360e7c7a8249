"""Each test breaks one promise in the product, and the harness must notice by itself.

The same scenarios pass unbroken in test_enumeration.py. Each bug is sought in a trio app and in an
asyncio app.
"""

from contextlib import suppress

import pytest
import trio

from agentsrt import App, Message
from agentsrt.agents.chat.history.transcript import Transcript
from agentsrt.agents.chat.loop import prompt
from agentsrt.agents.chat.messages import tool_states as tool_parts
from agentsrt.agents.chat.messages.message import UNANSWERED
from agentsrt.agents.chat.recovery.recovery import Recovery
from agentsrt.agents.chat.turns.queue import TurnQueue
from agentsrt.agents.chat.turns.run_log import RunLog
from agentsrt.runtime.backend.local import _LocalLease
from agentsrt.runtime.instance.committer import Committer
from agentsrt.runtime.instance.output_gate import OutputGate
from agentsrt.runtime.instance.tasks import Tasks
from agentsrt.runtime.storage.storage import Storage
from agentsrt.scheduler import runner
from agentsrt.scheduler.failures import Failure
from agentsrt.scheduler.journal import Journal
from agentsrt.scheduler.workflows.dispatcher import Dispatcher
from agentsrt.scheduler.workflows.ledger import Ledger
from agentsrt.scheduler.workflows.table import RunTable
from agentsrt.testing import InvariantViolation, NeverSettled, explore, simulate
from support import chaos_app
from support.scenarios import SCENARIOS
from support.think_app import Clerk

pytestmark = pytest.mark.exhaustive


def assert_found(name, message, kind=InvariantViolation, **options):
    """By a built-in invariant, and again by the plan that the report gives."""
    for app in (chaos_app.app, chaos_app.asyncio_app):
        with pytest.raises(kind, match=message) as caught:
            explore(app, SCENARIOS[name], **options)
        plan = str(caught.value).rpartition("--sim-replay=")[2]
        with pytest.raises(kind, match=message):
            simulate(app, SCENARIOS[name], replay=plan)


on_each_library = pytest.mark.parametrize("library", ["trio", "asyncio"])


async def ends_quietly(scenario, sim):
    """Leaves it to the built-in invariants to say what is wrong."""
    try:
        await scenario(sim)
    except AssertionError as error:
        if isinstance(error, InvariantViolation | NeverSettled):
            raise
    finally:
        sim._checks.clear()


@pytest.fixture(autouse=True)
def without_the_scenarios_own_assertions(monkeypatch):
    for name, scenario in list(SCENARIOS.items()):
        monkeypatch.setitem(SCENARIOS, name, lambda sim, it=scenario: ends_quietly(it, sim))


def test_a_dead_server_tool_that_blocks_recovery(monkeypatch):
    monkeypatch.setattr(tool_parts, "awaits_client", lambda part, _: part["state"] in UNANSWERED)
    assert_found("server_tool", "waiting for send_mail, which is dead")


def test_a_recovery_that_raises_and_ends_in_silence(monkeypatch):
    async def drop_the_turn(self, turn, error):
        self._store.run = None
        self._store.queue.delete(turn)
        self._store.queue.forget(turn)

    monkeypatch.setattr(Recovery, "step_failed", drop_the_turn)
    assert_found("recovery_that_raises", "vanished without an end")


def test_superseded_work_that_is_not_run_again(monkeypatch):
    monkeypatch.setattr(runner, "classify", lambda error: Failure.ORDINARY)
    assert_found("job_that_calls_another_agent", "dropped over a code update")


def test_a_reply_sent_before_its_sync(monkeypatch):
    monkeypatch.setattr(OutputGate, "then", lambda self, release, drop=None: release())
    assert_found("counter", "something seen was lost")


def test_a_tool_started_before_it_is_stored(monkeypatch):
    sync = Storage.sync

    async def skip_it_in_tools(self):
        if not trio.lowlevel.current_task().name.startswith("tool "):
            await sync(self)

    monkeypatch.setattr(Storage, "sync", skip_it_in_tools)
    assert_found("server_tool", "send_mail started before its call was on disk")


def test_the_wake_index_written_late(monkeypatch):
    commit_round = Committer._commit_round

    async def commit_then_index(self):
        await commit_round(self)
        if not self._discarding and (wake_at := self._wake_time()) is not None:
            await self._lease.promise_wake(wake_at)

    monkeypatch.setattr(_LocalLease, "wakes_by", lambda self, moment: True)
    monkeypatch.setattr(Committer, "_commit_round", commit_then_index)
    assert_found("schedule", "job is overdue", NeverSettled)


def test_a_log_that_is_never_synced(monkeypatch):
    monkeypatch.setattr(_LocalLease, "make_durable", lambda self: trio.lowlevel.checkpoint())
    assert_found("counter", "something seen was lost", faults=["power_loss"])


def test_tokens_shown_but_not_stored(monkeypatch):
    monkeypatch.setattr(RunLog, "append", lambda self, kind, json: None)
    assert_found("plain_answer", "something seen was lost")


def test_an_approval_that_recovery_uses_again(monkeypatch):
    monkeypatch.setattr(
        Recovery, "_is_lost", lambda self, turn, part, may_repeat: "approval" not in part
    )
    assert_found("approval", "charge ran twice")


def test_a_prompt_with_a_call_but_no_result(monkeypatch):
    step = prompt._assistant_step

    def forget_failed_calls(parts, is_kept):
        failed = any(part.get("state") == "output-error" for part in parts)
        return step(parts, is_kept)[: 1 if failed else None]

    monkeypatch.setattr(prompt, "_assistant_step", forget_failed_calls)
    assert_found("server_tool", "a model request was invalid")


def test_a_returning_tab_that_is_not_brought_up_to_date(monkeypatch):
    monkeypatch.setattr(Transcript, "was_ever_used", False)
    assert_found("plain_answer", "client1 shows .* is stored")


def test_a_tool_started_outside_the_input_gate(monkeypatch):
    def start_plainly(self, nursery, work, name):
        nursery.start_soon(work, name=name)

    monkeypatch.setattr(Tasks, "start_in", start_plainly)
    assert_found("server_tool", "send_mail runs outside the input gate")


@on_each_library
def test_a_queued_message_that_buries_a_cut_off_reply(monkeypatch, library):
    think_app = App(Clerk, async_library=library)

    async def two_messages(sim):
        sim.model.respond_with(lambda request: ["One ", 1, "two."])
        chat = await sim.chat(Clerk, "c")
        await chat.send("first", wait=False)
        await chat.send("second")

    explore(think_app, two_messages, faults=["abort"])
    monkeypatch.setattr(TurnQueue, "ids_after_head", lambda self: set())
    with pytest.raises(InvariantViolation, match="was dropped, with its history unchanged"):
        explore(think_app, two_messages, faults=["abort"])


@on_each_library
def test_a_turn_that_outlives_its_undone_transaction(monkeypatch, library):
    class Fickle(Clerk):
        async def change_mind(self):
            with suppress(ZeroDivisionError), self.ctx.storage.transaction():
                await self.submit_messages([Message.user("never")])
                raise ZeroDivisionError
            await self.chat("later")

    async def scenario(sim):
        sim.model.respond_with(lambda request: "Hi.")
        await sim.get(Fickle, "f").change_mind()

    simulate(App(Fickle, async_library=library), scenario)
    monkeypatch.setattr(Storage, "when_undone", lambda self, action: None)
    with pytest.raises(InvariantViolation, match="although its transaction was undone"):
        simulate(App(Fickle, async_library=library), scenario)


def test_a_step_whose_result_is_stored_only_with_the_next_steps(monkeypatch):
    answer = Ledger._answer

    def answer_late(ledger, step):
        held = getattr(ledger, "held", None)
        with monkeypatch.context() as patch:
            patch.setattr(Ledger, "save", lambda *_: None)
            answer(ledger, step)
        if held is not None:
            ledger.save(held)
        ledger.held = step

    monkeypatch.setattr(Ledger, "_answer", answer_late)
    assert_found("workflow", "the step seat of the run r had finished, and ran again")


def test_a_step_that_starts_before_its_start_is_on_disk(monkeypatch):
    async def begin(journal, call):
        call.state = "started"
        journal.save(call)

    monkeypatch.setattr(Journal, "begin", begin)
    assert_found("workflow", "the step mail of the run r may run once, and ran again")


def test_a_run_that_is_not_picked_up_after_a_crash(monkeypatch):
    monkeypatch.setattr(RunTable, "left_running", lambda table: [])
    assert_found("workflow", "the workflow run r is running", NeverSettled)


def test_a_sleeping_run_that_only_a_timer_in_memory_would_wake(monkeypatch):
    monkeypatch.setattr(Dispatcher, "_arm", lambda dispatcher: dispatcher.table.next_wake())
    with pytest.raises(InvariantViolation, match="waits for a time at which nothing wakes it"):
        simulate(chaos_app.app, lambda sim: sim.get(chaos_app.Trip, "t").begin("book"))
