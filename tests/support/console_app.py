"""An app with something in each of the console's panels, behind a gate that lets nobody in."""

from pathlib import Path

import trio
from starlette.responses import PlainTextResponse

from agentsrt import Agent, App, NonRetryableError, RpcStream, ScriptedModel, Think, rpc, workflow

NAP = 3600


class Counter(Agent[dict]):
    initial_state = {"count": 0}
    starts = 0

    async def on_start(self):
        Counter.starts += 1

    @rpc
    async def increment(self, by: int = 1) -> int:
        """Add to the count."""
        self.set_state({"count": self.state["count"] + by})
        return self.state["count"]

    @rpc
    async def note(self, text: str) -> str:
        self.sql("CREATE TABLE IF NOT EXISTS notes (id INTEGER PRIMARY KEY, text TEXT)")
        self.sql("INSERT INTO notes (text) VALUES (?)", text)
        self.set_state(self.state | {"note": text})
        return text

    @rpc(streaming=True)
    async def count_to(self, stream: RpcStream, last: int) -> None:
        for number in range(1, last + 1):
            stream.send(number)

    @rpc
    async def fail(self, text: str) -> None:
        raise ValueError(text)

    @rpc
    async def plan(self, delay: float) -> None:
        self.schedule(delay, self.ring)

    @rpc
    async def work(self) -> None:
        await self.start_fiber("long haul", self.haul)

    @rpc
    async def adopt(self, name: str) -> None:
        await self.sub_agent(Helper, name)

    @rpc
    async def multiply(self, count: int) -> None:
        await self.increment()
        for number in range(count):
            await self.ctx.get(Counter, f"n{number}").increment()

    @rpc
    async def disown(self, name: str) -> None:
        await self.delete_sub_agent(Helper, name)

    @rpc
    async def get_into_trouble(self) -> None:
        """Leaves a failed job, a blocked one, and a run that waits."""
        self.queue(self.charge, "A1")
        self.passing = self.ring
        self.queue("passing")
        del self.passing
        self.workflows.start(self.refund, id="r1")

    def charge(self, order):
        raise NonRetryableError("The card was declined.")

    @workflow
    async def refund(self, step):
        await step.wait_for("review", timeout=NAP)

    async def ring(self):
        self.set_state(self.state | {"rang": True})

    async def haul(self, fiber):
        fiber.stash({"step": 1})
        await trio.sleep(NAP)

    async def on_before_sub_agent(self, request, child):
        return PlainTextResponse("Nobody may enter", 403)


def in_two_halves(request):
    """The second waits for a file. After a reset, it is all that is left to say."""
    if not any(message.role == "assistant" for message in request.messages):
        yield "Hello from behind"
    while not Path("go-on").exists():
        yield 0.05
    yield " the gate."


class Helper(Think):
    async def on_start(self):
        self.ctx.storage.kv.put("started", True)  # Or it would have no file to list.

    def get_model(self):
        return ScriptedModel(respond=in_two_halves)


app = App(Counter, unlisted=[Helper])
