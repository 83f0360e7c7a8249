"""Agents whose effects are lines in files. `CLOCK_BACK` sets this process's wall clock back."""

import asyncio
import os
import threading
import time
from pathlib import Path

import trio

from agentsrt import Agent, AIChatAgent, App, Settings, rpc, tool, workflow
from agentsrt.models import Finish, Text, ToolCall, ToolResult
from agentsrt.runtime.backend.wal_file import WalFile

LIBRARY = os.environ.get("LIBRARY", "trio")
sleep = asyncio.sleep if LIBRARY == "asyncio" else trio.sleep
if back := float(os.environ.get("CLOCK_BACK", 0)):
    time.time = lambda real=time.time: real() - back
if pause := float(os.environ.get("SLOW_DISK", 0)):
    one_at_a_time = threading.Lock()

    def put_away_slowly(*args, put_away=WalFile.put_away, **options):
        with one_at_a_time:
            time.sleep(pause)
        return put_away(*args, **options)

    WalFile.put_away = put_away_slowly


def mark(file, line):
    with Path(file).open("a") as marks:
        marks.write(f"{line}\n")


async def until_told(word):
    while not Path(word).exists():
        await sleep(0.02)


async def perform(name: str) -> str:
    mark("started", name)
    await until_told("finish")
    mark("finished", name)
    return "ok"


class Model:
    """Asked for "tools", it calls two in a row. Otherwise it answers once the test says so."""

    def __init__(self, name):
        self._name = name

    async def stream(self, request):
        parts = [part for message in request.messages for part in message.content]
        results = [part for part in parts if isinstance(part, ToolResult)]
        if parts[0].text == "tools" and len(results) < 2:
            yield ToolCall(f"c{len(results)}", "work", f'{{"number": {len(results) + 1}}}')
            yield Finish("tool-calls")
            return
        mark("asked", self._name)
        await until_told("answer")
        yield Text("Done.")
        mark("answered", f"{self._name}:{sum(each.is_error for each in results)}")
        yield Finish("stop")


class Talker(AIChatAgent):
    @tool
    async def work(self, number: int) -> str:
        """Must not run twice."""
        return await perform(f"tool-{self.name}-{number}")

    def on_chat_message(self, ctx):
        return ctx.generate(Model(self.name))

    @rpc
    async def say(self, text: str) -> None:
        message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": text}]}
        self.ctx.spawn(self.save_messages, [message])


class Worker(Agent):
    @rpc
    async def add(self, method: str, name: str) -> None:
        self.queue(method, name)

    @rpc
    async def begin_flow(self) -> None:
        self.workflows.start(self.flow)

    @workflow
    async def flow(self, step) -> None:
        for name in ("step-1", "step-2"):
            await step.run(name, perform, name, at_most_once=True)

    async def work(self, name: str):
        await perform(name)

    async def crash(self, name: str):
        await sleep(0.3)  # Long enough for the turns to be back.
        if not Path("mended").exists():
            os._exit(9)
        mark("finished", name)


settings = Settings(shutdown_timeout=0.1 if pause else 50)
app = App(Talker, Worker, settings=settings, async_library=LIBRARY)
