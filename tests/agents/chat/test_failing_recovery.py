"""Recovery itself goes wrong: it raises, its storage fails, or new code takes over."""

import pytest
import trio

from agentsrt import App, ChatRecovery, CodeUpdatedError, ScriptUpgradedError, SqlError
from agentsrt.runtime.storage.database import Database
from support.chat import (
    FOREVER,
    Chat,
    call,
    chunks,
    ends,
    errors,
    said,
    streamed,
    types,
)

GAVE_UP = ChatRecovery().terminal_message


def chat_whose_recovery_raises(machine, just_before=lambda: None, **members):
    async def hook(self, ctx):
        if self.last_user_message().text != "a":
            yield "fine"
        elif ctx.continuation:
            await trio.sleep(10)
            just_before()
            raise RuntimeError("cannot resume")
        else:
            yield "half"
            await trio.sleep_forever()

    return Chat(machine, on_chat_message=hook, **members)


@pytest.fixture
def failing(monkeypatch):
    """Statements that contain any text of this list raise."""
    texts, run, add_to_batch = [], Database.run_guarded, Database.add_to_batch

    def run_or_fail(self, statement, *rest):
        if any(text in statement for text in texts):
            raise SqlError("SQL query failed: simulated")
        return run(self, statement, *rest)

    def batch_unless_failing(self, table, batch, *rest):
        is_failing = any(text in batch.statement for text in texts)
        return not is_failing and add_to_batch(self, table, batch, *rest)

    monkeypatch.setattr(Database, "run_guarded", run_or_fail)
    monkeypatch.setattr(Database, "add_to_batch", batch_unless_failing)
    return texts


@pytest.mark.parametrize("ending", ["abort", "evict", "supersede"])
async def test_a_recovery_that_raises_ends_in_the_terminal_message(machine, ending, caplog):
    told = []
    chat = chat_whose_recovery_raises(machine, chat_recovery=ChatRecovery(on_exhausted=told.append))
    async with chat.running() as tab:
        await tab.say("a")
        await chat.end(ending)
        assert errors(await (await chat.tab()).frames(60)) == [GAVE_UP]
        assert not chat.is_awake
        assert await (await chat.tab()).resumed_error() == GAVE_UP
        assert await chat.texts() == ["a", "half"]
    assert chat.steps == ["detected", "attempt", "scheduled", "exhausted"]
    assert [(each.reason, each.partial_text) for each in told] == [("recovery_error", "half")]
    assert [each.error for each in chat.results] == [GAVE_UP] and "cannot resume" in caplog.text


@pytest.mark.parametrize(
    "text",
    ["", "agentsrt_turns", "agentsrt_conversations", "agentsrt_run_log", "agentsrt_messages"],
)
async def test_the_message_is_shown_though_statements_fail(machine, failing, text):
    chat = chat_whose_recovery_raises(machine, lambda: failing.append(text))
    async with chat.running() as tab:
        await tab.say("a")
        await chat.crash()
        tab = await chat.tab()
        assert errors(await tab.frames(9.5)) == [GAVE_UP]
        assert await tab.resumed_error() == GAVE_UP
        failing.clear()
        assert streamed(await tab.say("b")) == "fine"
        await chat.crash(60)
        assert await chat.texts() == ["a", "half", "b", "fine"]
    assert chat.steps == ["detected", "attempt", "scheduled", "exhausted"]


@pytest.mark.parametrize("text", ["", "agentsrt_turns", "agentsrt_run_log"])
async def test_an_interruption_that_cannot_be_recorded_is_shown_too(machine, failing, text):
    chat = Chat(machine, ["half", FOREVER], "", chat_stream_stall_timeout=5)
    async with chat.running() as tab:
        await tab.say("a")
        failing.append(text)
        frames = await tab.frames(6)
        failing.clear()
        await chat.crash()
        assert await chat.texts() == ["a", "half"]
        assert errors(frames) == [GAVE_UP] and len(ends(frames)) == 1 and chunks(frames) == []
    assert chat.reasons("exhausted") == ["recovery_error"]


@pytest.mark.parametrize(
    "text", ["", "agentsrt_turns", "agentsrt_conversations", "agentsrt_run_log"]
)
@pytest.mark.parametrize("then_clears", [False, True])
async def test_an_end_that_cannot_be_saved_repeats_no_tool(machine, failing, text, then_clears):
    async def hook(self, ctx):
        async for chunk in ctx.generate(chat.model):
            yield chunk
        if not chat.results:
            failing.append(text)
            raise RuntimeError("too bad")

    def respond(request):
        return "" if "charge" in said(request) else ["paying", call("charge", {})]

    chat = Chat(machine, respond=respond, on_chat_message=hook)
    async with chat.running() as tab:
        assert errors(await tab.say("a")) == ["too bad"]
        failing.clear()
        if then_clears:
            await chat.do(lambda agent: agent.clear_messages())
        await chat.crash()
        await chat.tab()
        await trio.sleep(60)
        assert await chat.texts() == ([] if then_clears else ["a", "paying"])
    assert chat.ran == {"charge": 1}


async def test_an_end_that_cannot_be_logged_leaves_no_approval_to_use_again(machine, failing):
    chat = Chat(machine, call("mail", {}, "c"), "after")
    chat.tool_time = 5
    async with chat.running() as tab:
        await tab.say("a")
        await tab.approve("c")
        failing.append("agentsrt_run_log")
        assert len(errors(await tab.frames(6))) == 1
        failing.clear()
        await chat.do(lambda agent: agent.continue_last_turn())
    assert chat.ran == {"mail": 1}


async def test_a_hook_that_raises_on_a_failing_disk_is_shown(machine):
    async def hook(self, ctx):
        machine.drive.fails = lambda operation, name: True
        raise RuntimeError("cannot decide")

    chat = Chat(machine, ["half", FOREVER], on_chat_recovery=hook, chat_stream_stall_timeout=5)
    async with chat.running() as tab:
        await tab.say("a")
        with trio.fail_after(20):
            while GAVE_UP not in (frame := await tab.client.receive()):
                pass
        machine.drive.fails = lambda operation, name: False
    assert '"error":true' in frame


@pytest.mark.parametrize("fault", ["write", "sync"])
async def test_the_message_is_shown_though_the_disk_fails(machine, fault):
    def break_the_disk_once():
        if "exhausted" not in chat.steps:
            machine.drive.fails = lambda operation, name: operation == fault

    chat = chat_whose_recovery_raises(machine, break_the_disk_once)
    async with chat.running() as tab:
        await tab.say("a")
        await chat.crash()
        tab = await chat.tab()
        with trio.fail_after(20):
            while GAVE_UP not in await tab.client.receive():
                pass
        await trio.sleep(5)
        machine.drive.fails = lambda operation, name: False
        await trio.sleep(600)
        assert await (await chat.tab()).resumed_error() == GAVE_UP
        assert await chat.texts() == ["a", "half"]


async def test_a_clear_while_the_failure_is_being_saved_leaves_nothing(machine):
    def clear_during_a_slow_sync():
        machine.drive.sync_time = 1
        chat.agent.set_state("a write for the failure's frame to wait for")
        tab.send("chat_clear")

    chat = chat_whose_recovery_raises(machine, clear_during_a_slow_sync)
    async with chat.running() as tab:
        await tab.say("a")
        await chat.crash()
        tab = await chat.tab()
        assert len(ends(await tab.frames(18))) == 1
        machine.drive.sync_time = 0
        assert await chat.history() == []
        assert types(await tab.probe()) == ["stream_resume_none"]


def wrapped(error):
    outer = RuntimeError("the call failed")
    outer.__cause__ = error
    return outer


@pytest.mark.parametrize(
    "error",
    [CodeUpdatedError(), wrapped(ScriptUpgradedError()), OSError("THIS SCRIPT HAS BEEN UPGRADED")],
)
@pytest.mark.parametrize("place", ["model", "hook"])
async def test_a_recovery_that_is_told_it_is_superseded_waits_for_the_next_instance(
    machine, error, place
):
    errors_left = [error]

    async def hook(self, ctx):
        if place == "hook" and errors_left:
            raise errors_left.pop()

    second = [error] if place == "model" else []
    chat = Chat(machine, ["one", FOREVER], *second, " two", on_chat_recovery=hook)
    async with chat.running() as tab:
        await tab.say("a")
        await chat.crash(20)
        assert await chat.texts() == ["a", "one"] and chat.results == []
        await chat.end("code_update")
        await trio.sleep(5)
        assert [each.message.text for each in chat.results] == ["one two"]
    assert "exhausted" not in chat.steps and "failed" not in chat.steps


async def test_a_recovery_that_is_really_superseded_runs_in_the_new_code(machine):
    chat = Chat(machine, ["one", FOREVER], [" two", 5, " stale", call("charge", {})], " three")
    async with chat.running() as tab:
        await tab.say("a")
        await chat.crash()
        chat.host.update_code(App(chat.cls), supersede=True)
        await trio.sleep(60)
        assert await chat.texts() == ["a", "one two three"]
    assert [each.status for each in chat.results] == ["completed"] and not chat.ran


async def test_a_lost_connection_that_the_runtime_did_not_flag_is_an_ordinary_error(machine):
    chat = Chat(machine, ["one", FOREVER], OSError("Network connection lost."))
    async with chat.running() as tab:
        await tab.say("a")
        await chat.crash(600)
    assert chat.reasons("exhausted") == ["recovery_error"] and len(chat.model.requests) == 2
