"""Enough chats at a model's pace to make a node busy."""

import trio

from agentsrt import AIChatAgent, App, rpc
from agentsrt.runtime.instance.batching import BUSY_STREAMS

PAUSE = 0.02
TOKENS = 30
TEXT = "".join(f"{number} " for number in range(TOKENS))
MID_STREAM = 10.5 * PAUSE

resumed_from = {}


class Counting(AIChatAgent):
    async def on_chat_message(self, ctx):
        stored = self.last_assistant_message().text if ctx.continuation else ""
        resumed_from[self.name] = stored
        for number in range(len(stored.split()), TOKENS):
            await trio.sleep(PAUSE)
            yield f"{number} "

    @rpc
    async def ping(self) -> None:
        pass


app = App(Counting)


async def crowd(sim, count=BUSY_STREAMS):
    chats = [await sim.chat(Counting, f"c{number}") for number in range(count)]
    for chat in chats:
        await chat.send("Count", wait=False)
    return chats


def steps(sim, kind, actor="Counting/c0"):
    return [step for step in sim.trace if step.kind == kind and step.actor == actor]
