"""The agents that get killed. Their outside effects are lines in files beside the data folder."""

import os
from pathlib import Path

import trio

from agentsrt import Agent, AIChatAgent, App, ChatRecovery, Settings, rpc, tool
from agentsrt.models import Finish, Text, ToolCall

LIFE = os.environ["LIFE"]
TOKENS_PER_REPLY = int(os.environ["TOKENS_PER_REPLY"])
TOKEN_INTERVAL = 0.003
JOB_SECONDS = 0.01
TOOL_SECONDS = 0.05
PADDING_SLOTS = 16


def leave_mark(file, line):
    with Path(file).open("a") as marks:
        marks.write(f"{line}\n")


class Ledger(Agent[dict[str, int | str | None]]):
    initial_state = {"count": 0, "last": None}

    async def on_start(self):
        self.sql("CREATE TABLE IF NOT EXISTS entries (number INTEGER PRIMARY KEY, stamp TEXT)")
        self.sql("CREATE TABLE IF NOT EXISTS padding (slot INTEGER PRIMARY KEY, data BLOB)")

    @rpc
    async def write(self, stamp: str, padding_bytes: int = 0) -> int:
        number = self.state["count"] + 1
        self.set_state({"count": number, "last": stamp})
        self.sql("INSERT INTO entries VALUES (?, ?)", number, stamp)
        slot = number % PADDING_SLOTS
        self.sql("REPLACE INTO padding VALUES (?, randomblob(?))", slot, padding_bytes)
        self.ctx.storage.kv.put("head", {"count": number, "last": stamp})
        return number

    @rpc
    async def audit(self) -> dict:
        return {
            "state": self.state,
            "kv": self.ctx.storage.kv.get("head", self.initial_state),
            "stamps": [row["stamp"] for row in self.sql("SELECT * FROM entries ORDER BY number")],
        }


class Parent(Agent):
    @rpc
    async def add(self, name: str, stamp: str) -> int:
        return await (await self.sub_agent(Ledger, name)).write(stamp)

    @rpc
    async def remove(self, name: str) -> None:
        await self.delete_sub_agent(Ledger, name)

    @rpc
    async def audit(self) -> dict:
        return {
            child.name: await (await self.sub_agent(Ledger, child.name)).audit()
            for child in self.list_sub_agents(Ledger)
        }


class Worker(Agent):
    @rpc
    async def enqueue(self, job: str) -> None:
        self.queue(self.work, job)

    @rpc
    async def postpone(self, job: str, seconds: float) -> None:
        self.schedule(seconds, self.work, job)

    async def work(self, job: str):
        await trio.sleep(JOB_SECONDS)
        self.ctx.storage.kv.put(job, True)
        leave_mark("jobs", job)

    @rpc
    async def audit(self) -> dict:
        pending = len(self.get_queues()) + len(self.list_schedules())
        return {"pending": pending, "done": list(self.ctx.storage.kv.list())}


class CountingModel:
    """Counts on from the stored text, and calls the tool halfway unless that is stored too.

    A token names the process that made it. Otherwise the next one would make a lost token again,
    and hide the loss.
    """

    async def stream(self, request):
        asked_at = max(i for i, message in enumerate(request.messages) if message.role == "user")
        turn = request.messages[asked_at].content[0].text
        reply = [part for message in request.messages[asked_at + 1 :] for part in message.content]
        said = sum(part.text.count(";") for part in reply if isinstance(part, Text))
        has_called = any(isinstance(part, ToolCall) for part in reply)
        for number in range(said, TOKENS_PER_REPLY if has_called else TOKENS_PER_REPLY // 2):
            await trio.sleep(TOKEN_INTERVAL)
            yield Text(f"{turn}:{number}:{LIFE};")
        if has_called:
            leave_mark("answers", turn)
            yield Finish("stop")
        else:
            yield ToolCall(f"call-{turn}", "charge", f'{{"turn": "{turn}"}}')
            yield Finish("tool-calls")


class Talker(AIChatAgent):
    # However often and for however long a turn is hit, it has to complete. One that was killed
    # during its trial waits a second for the next, and few lives here last that long.
    chat_recovery = ChatRecovery(
        max_interrupted_attempts=1_000_000, max_attempts=1_000_000, no_progress_timeout=1_000_000
    )

    @tool
    async def charge(self, turn: str) -> str:
        """Must never run twice."""
        leave_mark("charges", turn)
        await trio.sleep(TOOL_SECONDS)
        return "Charged."

    def on_chat_message(self, ctx):
        return ctx.generate(CountingModel())

    @rpc
    async def settled_messages(self) -> list:
        await self.wait_until_stable()
        return self.messages


# Kills that happen to hit one job again and again get it set aside. It has to run in the end.
app = App(Ledger, Parent, Worker, Talker, settings=Settings(set_aside_for=0.5))
print("Imported", flush=True)
