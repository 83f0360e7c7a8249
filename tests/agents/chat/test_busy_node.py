"""While many agents stream at once, their tokens share commits. No promise gives way for that."""

import asyncio
import json

import pytest
import trio

from agentsrt import AIChatAgent, App, tool
from agentsrt.runtime.instance.batching import BUSY_STREAMS, MAX_DELAY, TICK
from agentsrt.runtime.instance.output_gate import MAX_BATCH
from support.busy_node import MID_STREAM, PAUSE, TEXT, TOKENS, Counting, crowd, resumed_from, steps
from support.web_channel import Chatter, Tab, app_of, texts


def token_times(sim, actor="Counting/c0"):
    frames = [(step.time, json.loads(step.text)) for step in steps(sim, "send", actor)]
    return [time for time, frame in frames if "text-delta" in frame.get("body", "")]


def delays(sim):
    times = token_times(sim)
    return [round(time - times[0] - number * PAUSE, 6) for number, time in enumerate(times)]


async def test_a_node_with_few_streams_delays_no_token(sim):
    sim.start(App(Counting))
    await crowd(sim, BUSY_STREAMS - 1)
    await sim.settle()
    assert delays(sim) == [0] * TOKENS


async def test_a_busy_node_shares_commits_and_holds_a_token_for_about_50_ms(sim):
    sim.start(App(Counting))
    chats = await crowd(sim)
    await sim.settle()
    assert [chat.text for chat in chats] == [TEXT] * BUSY_STREAMS
    assert len(steps(sim, "commit")) < TOKENS * 2 / 3
    assert MAX_DELAY - TICK <= max(delays(sim)) <= MAX_DELAY + TICK
    assert delays(sim)[-1] == 0  # The end of the reply takes the last tokens along.


async def test_an_asyncio_apps_tokens_share_commits_too(sim):
    class Async(AIChatAgent):
        async def on_chat_message(self, ctx):
            for number in range(TOKENS):
                await asyncio.sleep(PAUSE)
                yield f"{number} "

    sim.start(App(Async, async_library="asyncio"))
    chats = [await sim.chat(Async, f"c{number}") for number in range(BUSY_STREAMS)]
    for chat in chats:
        await chat.send("Count", wait=False)
    await sim.settle()
    assert [chat.text for chat in chats] == [TEXT] * BUSY_STREAMS
    assert 0 < len(steps(sim, "commit", "Async/c0")) < TOKENS * 2 / 3


async def test_the_web_channels_tokens_share_commits_too(sim):
    class Webbed(Counting):
        channels = Chatter.channels

    sim.start(app_of(Webbed))
    tabs = [await Tab.open(sim, f"/channels?as=p{number}") for number in range(BUSY_STREAMS)]
    for tab in tabs:
        await tab.say("Count")
        await tab.send("subscribe", {"responseId": tab.turn["responseId"]})
    await sim.settle()
    for tab in tabs:
        chunks = [chunk for each in tab.frames("chunks") for chunk in each["chunks"]]
        assert "".join(chunk.get("delta", "") for chunk in chunks) == TEXT
        assert texts(tab.messages)[-1] == TEXT
    assert 0 < len(steps(sim, "commit", "Webbed/participant:p0")) < TOKENS * 2 / 3


async def test_delays_end_with_the_crowd(sim):
    sim.start(App(Counting))
    first, *_ = await crowd(sim)
    await sim.settle()
    await sim.advance(1)
    await first.send("Again")
    times = token_times(sim)[TOKENS:]
    assert times == pytest.approx([times[0] + number * PAUSE for number in range(TOKENS)])


async def test_a_first_token_does_not_wait_even_if_its_part_began_earlier(sim):
    made_at = []

    class Slow(AIChatAgent):
        async def on_chat_message(self, ctx):
            yield {"type": "text-start", "id": "t"}
            await trio.sleep(MID_STREAM)
            made_at.append(self.ctx.now())
            yield {"type": "text-delta", "id": "t", "delta": "first"}
            await trio.sleep(1)

    sim.start(App(Counting, Slow))
    began_at = sim.now
    await (await sim.chat(Slow, "s")).send("Go", wait=False)
    await crowd(sim)
    await sim.settle()
    assert token_times(sim, "Slow/s") == pytest.approx([made_at[0] - began_at], abs=1e-4)


async def test_a_tool_starts_without_waiting_for_the_tokens_before_it(sim):
    times = []

    class Worker(AIChatAgent):
        async def on_chat_message(self, ctx):
            await trio.sleep(MID_STREAM)
            for word in ("Let ", "me ", "look"):
                await trio.sleep(PAUSE / 4)
                yield word
            times.append(self.ctx.now())
            async for chunk in ctx.generate(sim.model):
                yield chunk

        @tool
        async def look(self) -> str:
            times.append(self.ctx.now())
            return "seen"

    sim.start(App(Counting, Worker))
    sim.model.reply(sim.model.call("look", {})).reply("Done")
    await (await sim.chat(Worker, "w")).send("Go", wait=False)
    await crowd(sim)
    await sim.settle()
    assert times[1] - times[0] < TICK


async def test_an_answer_to_a_call_does_not_wait_behind_tokens(sim):
    sim.start(App(Counting))
    first, *_ = await crowd(sim)
    await trio.sleep(MID_STREAM)
    for _ in range(4):
        asked_at = sim.now
        await first.call("ping")
        assert sim.now == asked_at
        await trio.sleep(PAUSE)
    await sim.settle()
    assert first.text == TEXT


async def test_a_burst_of_tokens_does_not_pile_up_at_the_gate(sim):
    class Burst(AIChatAgent):
        async def on_chat_message(self, ctx):
            yield "first "
            await trio.sleep(MID_STREAM)
            for _ in range(MAX_BATCH):
                yield "more "
            await trio.sleep(1)

    sim.start(App(Counting, Burst))
    await (await sim.chat(Burst, "b")).send("Go", wait=False)
    await crowd(sim)
    await sim.settle()
    first, *_, last = token_times(sim, "Burst/b")
    assert last - first == pytest.approx(MID_STREAM)


@pytest.mark.parametrize("fault", ["power_loss", "kill", "abort", "code_update", "supersede"])
@pytest.mark.parametrize("tokens_later", [0, 1, 2])
async def test_a_token_that_was_seen_outlasts_a_fault_while_others_wait(sim, fault, tokens_later):
    sim.start(App(Counting))
    chats = await crowd(sim)
    await trio.sleep(MID_STREAM + tokens_later * PAUSE)
    seen = [chat.text for chat in chats]
    sim.inject(fault)
    await sim.settle()
    for number, text in enumerate(seen):
        assert text and resumed_from[f"c{number}"].startswith(text)
    assert [chat.text for chat in chats] == [TEXT] * BUSY_STREAMS
