import pytest

from agentsrt import ModelError, tool
from support.chat import (
    Chat,
    call,
    errors,
    outcomes,
    said,
    types,
    user,
)


async def assert_chat_still_works(chat):
    await chat.end("hibernate")
    tab = await chat.tab()
    chat.model.reply("fine")
    tab.post("next", [*await chat.history(), user("next")])
    assert outcomes(await tab.frames(1)) == [("next", "completed")]
    assert (await chat.texts())[-2:] == ["next", "fine"]


def request(body):
    return "use_chat_request", {"id": "r", "init": {"body": body}}


@pytest.mark.parametrize(
    ("type", "fields"),
    [
        ("use_chat_request", {}),
        ("use_chat_request", {"id": 7, "init": None}),
        request("{"),
        request("null"),
        request('{"messages": 3}'),
        request('{"messages": [{"id": "", "role": "user", "parts": []}]}'),
        request('{"messages": [{"id": "a", "role": "cat", "parts": []}]}'),
        request('{"messages": [{"id": "a", "role": "user", "parts": [{"type": "text"}]}]}'),
        request('{"messages": [], "clientTools": [{"name": "no spaces"}]}'),
        request('{"messages": [], "deep": ' + "[" * 5000 + "]" * 5000 + "}"),
        ("chat_messages", {"messages": [None]}),
        ("tool_result", {"toolCallId": None}),
        ("tool_approval", {"toolCallId": "c", "approved": "yes"}),
        ("chat_request_cancel", {}),
        ("stream_resume_ack", {"id": []}),
        ("stream_resume_request", {"probeId": "p" * 1000}),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_malformed_frame_gets_an_error_for_its_sender_alone(machine, type, fields):
    chat = Chat(machine)
    async with chat.running() as tab:
        other = await chat.tab()
        tab.send(type, **fields)
        (error,) = errors(await tab.frames())
        assert "was refused" in error and await other.frames() == []
        assert types(await other.probe()) == ["stream_resume_none"] and await chat.history() == []
        await assert_chat_still_works(chat)


@tool
def broken(self, how: str):
    if how == "raise":
        raise ValueError("no luck")
    if how == "exit":
        raise SystemExit(1)
    return object()


@pytest.mark.parametrize(
    ("bad_call", "told"),
    [
        (call("charge", "{"), "not valid JSON"),
        (call("charge", "[1]"), "must be a JSON object"),
        (call("nothing", {}), "no tool named"),
        (call("broken", {"how": 3}), "Invalid input"),
        (call("broken", {"how": "raise"}), "no luck"),
        (call("broken", {"how": "exit"}), "SystemExit"),
        (call("broken", {"how": "return junk"}), "object"),
    ],
)
async def test_a_bad_call_is_an_error_that_the_model_reads(machine, bad_call, told):
    chat = Chat(machine, bad_call, "sorry", broken=broken)
    async with chat.running() as tab:
        assert outcomes(await tab.say("a")) == [("a", "completed")]
        assert told in said(chat.model.requests[1])[-1] and not chat.ran
        await assert_chat_still_works(chat)


@pytest.mark.parametrize(("size", "is_cut"), [(2_000_000, False), (9_000_000, True)])
async def test_a_huge_result_is_stored_whole_or_marked_as_cut(machine, size, is_cut):
    @tool
    def dump(self):
        return "x" * size

    chat = Chat(machine, call("dump", {}), "ok", dump=dump)
    async with chat.running() as tab:
        assert outcomes(await tab.say("a")) == [("a", "completed")]
        await assert_chat_still_works(chat)
        (part,) = await chat.calls()
    assert (f"original length: {size}. The end of it was not kept." in part["output"]) == is_cut
    assert len(part["output"]) == min(size, 2 * 1024 * 1024)
    assert len(said(chat.model.requests[1])[-1]) == 100_000


@pytest.mark.parametrize("before", [[], ["half"], [call("charge", {})]])
@pytest.mark.parametrize(
    "error",
    [ModelError("busy", "transient"), ValueError("\ud800" * 10**5)],
    ids=["typed", "unprintable"],
)
async def test_a_providers_error_ends_only_its_own_turn(machine, before, error):
    chat = Chat(machine, [*before, error])
    async with chat.running() as tab:
        frames = await tab.say("a")
        assert outcomes(frames) == [("a", "error")] and len(errors(frames)[0]) <= 10_000
        await assert_chat_still_works(chat)
    assert not chat.ran and chat.steps == []


@pytest.mark.parametrize(
    "item", [3, {}, {"type": "text-delta"}, {"type": "error", "errorText": "no"}]
)
async def test_a_bad_chunk_ends_the_turn_and_keeps_what_came_before(machine, item):
    async def hook(self, ctx):
        yield "fine"
        if self.last_user_message().text == "a":
            yield item

    chat = Chat(machine, on_chat_message=hook)
    async with chat.running() as tab:
        assert outcomes(await tab.say("a")) == [("a", "error")]
        assert await chat.texts() == ["a", "fine"]
        await assert_chat_still_works(chat)
