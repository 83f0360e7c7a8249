"""The agents on which we turn the chaos harness. They sleep by anyio, to run on either library."""

import anyio

from agentsrt import Agent, AIChatAgent, App, model, rpc, tool
from agentsrt.testing import current_sim


class Counter(Agent[int]):
    initial_state = 0

    @rpc
    async def increment(self) -> int:
        self.set_state(self.state + 1)
        return self.state


class Worker(Agent[list[str]]):
    """Its state lists the work that it has finished."""

    initial_state = []

    @rpc
    async def plan(self, label: str, delay: float = 5):
        self.schedule(delay, self.finish, label)

    @rpc
    async def enqueue(self, *labels: str):
        for label in labels:
            self.queue(self.finish, label)

    @rpc
    async def relay(self, label: str):
        self.queue(self.pass_on, label)

    @rpc
    async def work(self, steps: int):
        await self.start_fiber("work", self.take_steps, snapshot={"left": steps})

    async def finished(self) -> list[str]:
        return self.state

    async def finish(self, label: str):
        current_sim().effects.record(label)
        await anyio.sleep(1)
        if label not in self.state:
            self.set_state([*self.state, label])

    async def pass_on(self, label: str):
        # A stub that is kept stays broken, so retrying in this instance is futile.
        self.colleague = getattr(self, "colleague", None) or self.ctx.get(Worker, "colleague")
        await self.colleague.finish(label)

    async def take_steps(self, fiber):
        for left in range(fiber.snapshot["left"], 0, -1):
            await self.finish(f"step {left}")
            fiber.stash({"left": left - 1})

    async def on_fiber_recovered(self, fiber):
        await self.start_fiber("work", self.take_steps, snapshot=fiber.snapshot)


class Helper(AIChatAgent):
    async def on_chat_message(self, ctx):
        return ctx.generate(model("openai:any"))

    @tool
    async def send_mail(self, to: str) -> str:
        """Send an email."""
        current_sim().effects.record("mail", to)
        await anyio.sleep(1)
        return "sent"

    @tool(idempotent=True)
    async def look_up(self, word: str) -> str:
        """Find a word's meaning."""
        await anyio.sleep(1)
        return word.upper()

    @tool(needs_approval=True)
    async def charge(self, amount: int) -> str:
        """Take a payment."""
        current_sim().effects.record("charge", amount)
        await anyio.sleep(1)
        return "paid"

    @tool(client=True)
    async def ask(self, question: str) -> str:
        """Ask the user."""


class Fragile(AIChatAgent):
    """It answers once, and every recovery of that answer raises."""

    async def on_chat_message(self, ctx):
        if ctx.continuation:
            raise RuntimeError("cannot carry on")
        yield "Half"
        await anyio.sleep(1)
        yield " and half."


class Home(Agent):
    @rpc
    async def create(self, name: str):
        await self.sub_agent(Helper, name)

    @rpc
    async def hire(self, name: str, label: str):
        await (await self.sub_agent(Worker, name)).plan(label, 60)

    @rpc
    async def dismiss(self, name: str):
        await self.delete_sub_agent(Worker, name)

    async def children(self) -> list[str]:
        return [child.name for child in self.list_sub_agents()]


app = App(Counter, Worker, Helper, Fragile, Home)
asyncio_app = App(*app.classes, async_library="asyncio")
