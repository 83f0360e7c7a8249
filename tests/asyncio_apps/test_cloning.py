"""Cloning in an asyncio app, whose tasks the pause must reach too."""

import asyncio

from agentsrt import Agent


class Counter(Agent):
    async def start(self):
        self.task = asyncio.create_task(self.count_on())
        while self.ctx.storage.kv.get("n", 0) < 3:
            await asyncio.sleep(0.001)

    async def count_on(self):
        while True:
            self.ctx.storage.kv.put("n", self.ctx.storage.kv.get("n", 0) + 1)
            await asyncio.sleep(0.001)

    async def read(self):
        return self.ctx.storage.kv.get("n")

    async def fork(self):
        await (source := await self.sub_agent(Counter, "a")).start()
        before = await source.read()
        self.clone_sub_agent(Counter, "a", "b")
        copy = await self.sub_agent(Counter, "b")
        copied = await copy.read()
        assert copied >= before
        while await source.read() <= copied:
            await asyncio.sleep(0.001)
        assert await copy.read() == copied
        await self.delete_sub_agent(Counter, "a")
        return [each.name for each in self.list_sub_agents()]


def test_a_source_that_is_busy_is_copied_and_runs_on(play):
    @play(Counter)
    async def _(runtime):
        assert await runtime.get(Counter, "root").fork() == ["b"]
