"""An app that stores and deletes in bulk, and ways to look at what its folder holds."""

import os
import re

from agentsrt import Agent, AIChatAgent, App, Message, Think, rpc

MIB = 2**20


def secret(number):
    return f"zq{number:05}qz"


def secrets_in(data):
    return {int(each) for each in re.findall(rb"zq(\d{5})", data)}


def bytes_of(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*.db*"))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("actors/*"))


class Keeper(Think):
    @rpc
    async def fill(self, first: int, count: int) -> None:
        numbers = range(first, first + count)
        self.persist_messages(Message.user(f"{secret(n)} " * (1 + n * 37 % 600)) for n in numbers)

    @rpc
    async def forget(self) -> None:
        self.clear_messages()

    @rpc
    async def write(self, mebibytes: int) -> None:
        for number in range(mebibytes):
            content = secret(90_000 + number).encode() + os.urandom(MIB)
            await self.workspace.write_file_bytes(f"/big/{number}", content)
            await self.ctx.storage.sync()
        await self.workspace.write_file("/kept", "kept")

    @rpc
    async def remove(self) -> None:
        await self.workspace.rm("/big", recursive=True)

    @rpc
    async def kept(self) -> str | None:
        return await self.workspace.read_file("/kept")


class Counter(Agent[int]):
    initial_state = 0

    @rpc
    async def count(self) -> int:
        return self.state


class Chatter(AIChatAgent): ...


class Plain(Agent):
    @rpc
    async def peek(self) -> object:
        return self.ctx.storage.kv.get("key")


app = App(Keeper, Counter, Chatter, Plain)
