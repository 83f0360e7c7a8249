"""Two tabs and the app do things in a seeded random order. The promises hold whatever it is."""

import logging
from collections import Counter
from random import Random

import pytest
import trio

from agentsrt import ConnectionLostError, Message, ModelError
from support.chat import FOREVER, Chat, call, ends, user

STRATEGIES = ["queue", "latest", "merge", "drop", "debounce"]
STALL_TIMEOUT = 20


def random_reply(chance):
    steps = [chance.choice([0, 1, 3]), f"word{chance.random()} ", chance.choice([0, 1])]
    tools = chance.sample(["charge", "look", "mail", "ask"], chance.choice([0, 0, 1, 2]))
    mishap = chance.choice([*[0] * 9, ModelError("no"), ConnectionLostError(), FOREVER])
    return [*steps, *(call(name, {}) for name in tools), mishap]


async def act(chat, tab, chance, name, requests):
    open_calls = [part for part in await chat.calls() if "output" not in part["state"]]
    match chance.choice([*["say", "answer"] * 4, "again", "cancel", "probe", "app", "clear"]):
        case "say":
            requests.append(name)
            tab.post(name, [*await chat.history(), user(name)])
        case "again" if history := (await chat.history())[:-1]:
            requests.append(name)
            tab.post(name, history, trigger="regenerate-message")
        case "answer" if open_calls:
            part = chance.choice(open_calls)
            if part["type"] == "tool-mail":
                await tab.approve(part["toolCallId"], chance.random() < 0.7)
            elif part["type"] == "tool-ask":
                await tab.answer(part["toolCallId"], name, wait=0)
        case "cancel" if requests:
            tab.send("chat_request_cancel", id=chance.choice(requests[-3:]))
        case "probe":
            assert await tab.probe()
        case "app":
            await chat.do(lambda agent: agent.ctx.spawn(agent.save_messages, [Message.user(name)]))
        case "clear":
            tab.send("chat_clear")


@pytest.mark.parametrize("seed", range(15))
async def test_every_request_ends_once_and_no_call_runs_twice(machine, seed, caplog):
    chance, requests = Random(seed), []
    chat = Chat(
        machine,
        respond=lambda request: random_reply(chance),
        message_concurrency=STRATEGIES[seed % len(STRATEGIES)],
        chat_stream_stall_timeout=STALL_TIMEOUT,
    )
    chat.tool_time = chance.choice([0, 2])
    async with chat.running() as first:
        tabs = [first, await chat.tab()]
        for number in range(40):
            await act(chat, chance.choice(tabs), chance, f"r{number}", requests)
            await trio.sleep(chance.choice([0.001, 0.03, 1, 5]))
        await trio.sleep(3000)
        assert not chat.is_awake
        for tab in tabs:
            await tab.frames()
        history = await chat.history()
        await chat.end()
        assert await chat.history() == history and "streaming" not in str(history)

    for tab in tabs:
        ended = Counter(frame["id"] for frame in ends(tab.seen))
        assert set(ended.values()) <= {1} and set(requests) <= set(ended)
        done = set()
        for frame in tab.seen:
            assert "seq" not in frame or frame["id"] not in done
            if frame.get("done"):
                done.add(frame["id"])
        flags = [frame["recovering"] for frame in tab.seen if "recovering" in frame]
        assert flags[-1:] != [True]
    starts = Counter(p["toolCallId"] for p in chat.payloads("tool:start") if not p["idempotent"])
    assert set(starts.values()) <= {1}
    errors = [record for record in caplog.records if record.levelno >= logging.ERROR]
    assert [each for each in errors if not isinstance(each.exc_info[1], ModelError)] == []
