import pytest
import trio

from agentsrt import Message
from support.chat import (
    FOREVER,
    Chat,
    assistant,
    call,
    chunks,
    ends,
    of_type,
    outcomes,
    said,
    streamed,
    types,
    user,
)


def slow_echo(request):
    return [5, said(request)[-1].upper()]


@pytest.mark.parametrize(
    ("strategy", "texts", "skipped"),
    [
        ("queue", ["a", "A", "b", "B", "c", "C"], []),
        ("latest", ["a", "A", "b", "c", "C"], ["b"]),
        ("debounce", ["a", "A", "b", "c", "C"], ["b"]),
        ("merge", ["a", "A", "b\n\nc", "B\n\nC"], ["b"]),
        ("drop", ["a", "A"], ["b", "c"]),
    ],
)
async def test_each_strategy_decides_what_overlapping_messages_do(
    machine, strategy, texts, skipped
):
    chat = Chat(machine, respond=slow_echo, message_concurrency=strategy)
    async with chat.running() as tab:
        for text in "abc":
            await tab.say(text)
        await tab.frames(30)
        assert await chat.texts() == texts
    expected = [(id, "skipped" if id in skipped else "completed") for id in "abc"]
    assert sorted(outcomes(tab.seen)) == expected


async def test_a_dropped_message_is_rolled_back_for_its_sender_only(machine):
    chat = Chat(machine, FOREVER, message_concurrency="drop")
    async with chat.running() as tab:
        await tab.say("a")
        other = await chat.tab()
        (snapshot,) = of_type(await other.say("b"), "chat_messages")
        assert snapshot["messages"] == [user("a")]
        assert of_type(await tab.frames(), "chat_messages") == []


async def test_debounce_waits_for_quiet(machine):
    chat = Chat(machine, [1, "1"], "2", message_concurrency="debounce", message_debounce=5)
    async with chat.running() as tab:
        await tab.say("a")
        await tab.say("b", wait=4)
        await tab.say("c", wait=4)
        assert len(chat.model.requests) == 1
        await trio.sleep(2)
        assert await chat.texts() == ["a", "1", "b", "c", "2"]


async def test_regenerations_and_server_turns_queue_whatever_the_strategy(machine):
    chat = Chat(machine, [5, "1"], "2", "3", message_concurrency="drop")
    async with chat.running() as tab:
        await tab.say("a")
        tab.post("again", [user("a")], trigger="regenerate-message")
        await tab.frames()
        await chat.do(lambda agent: agent.save_messages([Message.user("b")]))
        assert await chat.texts() == ["a", "2", "b", "3"]


async def test_queued_turns_survive_a_crash_in_order(machine):
    chat = Chat(machine, FOREVER, respond=slow_echo)
    async with chat.running() as tab:
        for text in "abc":
            await tab.say(text)
        await chat.crash(30)
        assert await chat.texts() == ["a", "A", "b", "B", "c", "C"]
    assert chat.reasons("skipped") == []


async def test_stopping_keeps_the_half_answer_for_the_next_prompt(machine):
    go_on = trio.Event()
    chat = Chat(machine, ["half", go_on, " never"], "next")
    async with chat.running() as tab:
        await tab.say("a")
        tab.send("chat_request_cancel", id="a")
        frames = await tab.frames()
        assert outcomes(frames[-1:]) == [("a", "aborted")]
        assert go_on.statistics().tasks_waiting == 0
        await chat.crash()
        assert await chat.texts() == ["a", "half"]
        await (await chat.tab()).say("b")
    assert said(chat.model.requests[1]) == ["a", "half", "b"]
    assert [each.status for each in chat.results] == ["aborted", "completed"]
    assert chat.payloads("message:cancel") == [{"requestId": "a"}]


async def test_a_queued_request_can_be_cancelled_and_leaving_cancels_nothing(machine):
    chat = Chat(machine, [5, "1"])
    async with chat.running() as tab:
        await tab.say("a")
        await tab.say("b")
        tab.send("chat_request_cancel", id="unknown")
        tab.send("chat_request_cancel", id="b")
        assert outcomes(await tab.frames()) == [("b", "aborted")]
        tab.client.close()
        await trio.sleep(10)
        assert await chat.texts() == ["a", "1", "b"]


@pytest.mark.parametrize(
    ("method", "texts", "queued"),
    [
        ("abort_all_requests", ["a", "half", "b"], "aborted"),
        ("reset_turn_state", ["a", "b"], "skipped"),
        ("clear_messages", [], "skipped"),
    ],
)
async def test_the_app_can_end_every_turn(machine, method, texts, queued):
    chat = Chat(machine, ["half", FOREVER])
    async with chat.running() as tab:
        await tab.say("a")
        await tab.say("b")
        await chat.do(lambda agent: getattr(agent, method)())
        assert sorted(outcomes(await tab.frames())) == [("a", "aborted"), ("b", queued)]
        await chat.crash(60)
        assert await chat.texts() == texts
    assert len(chat.model.requests) == 1


async def test_clear_reaches_the_others_and_no_old_history_follows_it(machine):
    chat = Chat(machine, ["half", FOREVER], "fresh")
    async with chat.running() as tab:
        other = await chat.tab()
        await tab.say("a", tone="dry")
        tab.send("chat_clear")
        own = await tab.frames(5)
        assert "chat_clear" not in types(own) and "chat_clear" in types(await other.frames())
        assert not any(frame["messages"] for frame in of_type(own, "chat_messages"))
        await chat.do(lambda agent: agent.save_messages([Message.user("b")]))
        assert await chat.texts() == ["b", "fresh"]
    assert chat.contexts[1].body == {} and chat.payloads("message:clear") == [{}]


async def test_a_turn_that_outlives_a_clear_stores_nothing(machine):
    async def stubborn(self, ctx):
        yield "before"
        with trio.CancelScope(shield=True):
            await trio.sleep(5)
        ctx.stash("late")
        yield "after"

    chat = Chat(machine, on_chat_message=stubborn)
    async with chat.running() as tab:
        await tab.say("a")
        tab.send("chat_clear")
        assert streamed(await tab.frames(10)) == ""
        await chat.crash(60)
        assert await chat.texts() == []
    assert chat.steps == []


async def test_a_transcript_reposted_under_other_ids_adds_no_rows(machine):
    chat = Chat(machine, [call("charge", {}, "c")], "paid", "2")
    async with chat.running() as tab:
        await tab.say("a")
        before = await chat.history()
        stale = {"type": "tool-charge", "toolCallId": "c", "state": "input-available", "input": {}}
        tab.post("b", [user("a"), assistant("mine", stale), user("b")])
        await tab.frames(1)
        assert (await chat.history())[:2] == before
        assert await chat.texts() == ["a", "paid", "b", "2"]
    assert chat.ran == {"charge": 1}


async def test_regenerating_deletes_what_the_client_left_out(machine):
    chat = Chat(machine, "1", "2", "other")
    async with chat.running() as tab:
        await tab.say("a")
        await tab.say("b")
        tab.post("again", [user("a")], trigger="regenerate-message")
        await tab.frames(1)
        assert await chat.texts() == ["a", "other"]


async def test_a_copy_of_the_streaming_reply_is_not_stored_beside_it(machine):
    chat = Chat(machine, ["one", 5, " two"], "2")
    async with chat.running() as tab:
        reply_id = chunks(await tab.say("a"))[0]["messageId"]
        tab.post("b", [user("a"), assistant(reply_id, "one"), user("b")])
        await tab.frames(10)
        assert await chat.texts() == ["a", "one two", "b", "2"]


async def test_a_clients_edit_is_stored_and_shown_to_the_others(machine):
    chat = Chat(machine, "1")
    async with chat.running() as tab:
        await tab.say("a")
        other = await chat.tab()
        tab.send("chat_messages", messages=[user("a", "edited")])
        assert await tab.frames() == []
        assert await other.frames() == [{"type": "chat_messages", "messages": await chat.history()}]
        assert await chat.texts() == ["edited", "1"]


@pytest.mark.parametrize("meanwhile", ["nothing", "clear", "crash"])
async def test_a_request_that_is_sent_again_after_its_end_is_not_run_again(machine, meanwhile):
    chat = Chat(machine, respond=lambda request: ["Done."])
    async with chat.running() as tab:
        await tab.say("a")
        if meanwhile == "clear":
            tab.send("chat_clear")
            await tab.frames(1)
        elif meanwhile == "crash":
            await chat.crash()
        history = await chat.history()
        answer = await (await chat.tab()).say("a")
        assert await chat.history() == history
    assert chunks(answer) == []
    assert [(end["id"], end["replay"]) for end in ends(answer)] == [("a", True)]


async def test_a_sender_is_shown_what_the_sanitiser_made_of_its_message(machine):
    def redact(self, message):
        return Message(message.id, message.role, [{"type": "text", "text": "****"}])

    chat = Chat(machine, FOREVER, sanitize_message_for_persistence=redact)
    async with chat.running() as tab:
        snapshots = of_type(await tab.say("1234"), "chat_messages")
    assert snapshots[-1]["messages"][0]["parts"][0]["text"] == "****"
