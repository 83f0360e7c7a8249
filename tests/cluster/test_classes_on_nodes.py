"""Cloning, and then moving a class, on real nodes."""

import pytest
import trio

from support.class_changes import command

pytestmark = pytest.mark.exhaustive

APP = """
import asyncio, os
from agentsrt import Agent, App, rpc

class Draft(Agent):
    async def write(self, text: str, megabytes: int) -> None:
        self.ctx.storage.kv.put("text", text)
        for n in range(megabytes):
            self.ctx.storage.kv.put(f"bulk {n}", bytes([n]) * 1_000_000)

    async def read(self) -> list:
        kv = self.ctx.storage.kv
        return [kv.get("text"), sum(kv.get(f"bulk {n}") == bytes([n]) * 10**6 for n in range(12))]

class Book(Agent):
    async def fork(self, megabytes: int) -> str:
        main = await self.sub_agent(Draft, "main")
        await main.write(self.name, megabytes)
        self.clone_sub_agent(Draft, "main", "trial")
        await main.write("changed", 0)
        return os.environ["NODE"]

    async def drafts(self) -> list:
        names = sorted(each.name for each in self.list_sub_agents())
        return [await (await self.sub_agent(Draft, name)).read() for name in names]

    @rpc
    async def fork_all(self) -> list[str]:
        books = [self.ctx.get(Book, str(n)) for n in range(20)]
        return await asyncio.gather(*(b.fork(0 if n else 12) for n, b in enumerate(books)))

    @rpc
    async def read_all(self) -> list:
        return await asyncio.gather(*(self.ctx.get(Book, str(n)).drafts() for n in range(20)))

app = App(Book, unlisted=[Draft], async_library="asyncio")
"""
SHELF = "/agents/book/shelf"
DRAFTS = [[["changed", 0 if n else 12], [str(n), 0 if n else 12]] for n in range(20)]


async def test_clones_outlive_their_node_and_follow_their_class(cluster):
    async def change(*arguments):
        arguments += ("--cluster", cluster.database_url, "--yes")
        return (await trio.to_thread.run_sync(command, *arguments))[0]

    (cluster.folder / "app.py").write_text(APP)
    first, second = cluster.start("a", "b")
    assert set(await first.call("fork_all", path=SHELF)) == {"a", "b"}
    assert first.stop() == 0
    assert await second.call("read_all", path=SHELF) == DRAFTS
    assert await change("move-class", "Draft", "Letter") == 1
    assert second.stop() == 0
    assert await change("move-class", "Draft", "Letter") == 0

    (cluster.folder / "app.py").write_text(APP.replace("Draft", "Letter"))
    (third,) = cluster.start("c")
    assert await third.call("read_all", path=SHELF) == DRAFTS
