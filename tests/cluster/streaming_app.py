"""Runs on this release and on earlier ones. A request makes one actor try something on another."""

import os
from collections.abc import AsyncIterator
from datetime import date

import trio
from starlette.responses import JSONResponse

from agentsrt import Agent, App


class Peer(Agent):
    is_streaming = False

    async def on_request(self, request):
        given = request.query_params
        try:
            return JSONResponse(await getattr(self, given["try"])(given.get("on", "nobody")))
        except Exception as error:
            return JSONResponse(f"{type(error).__name__}: {error}")

    # What is called.

    async def where(self, _=None):
        return os.environ["NODE"]

    async def streams(self, _):
        return self.is_streaming

    async def echo(self, day: date, pair: tuple[int, int], ask) -> tuple[date, int]:
        return day, await ask(pair)

    async def locate(self, peers: list["Peer"]):
        return [await each.where() for each in peers]

    async def introduce(self, name: str) -> "Peer":
        return self.ctx.get(Peer, name)

    async def offer(self, take):
        await take(self.ctx.get(Peer, self.name))

    async def numbers(self, count: int) -> AsyncIterator[int]:
        self.is_streaming = True
        try:
            for number in range(count):
                self.ctx.storage.kv.put("last", number)
                yield number
            await trio.sleep_forever()
        finally:
            self.is_streaming = False

    # What is tried.

    async def call(self, name):
        def add(pair: tuple[int, int]):
            return sum(pair)

        day, total = await self.ctx.get(Peer, name).echo(date(2030, 1, 2), (3, 4), add)
        return [day.isoformat(), total]

    async def send_stubs(self, name):
        other = self.ctx.get(Peer, name)
        return await other.locate([self.ctx.get(Peer, self.name), other])

    async def get_stub(self, name):
        return await (await self.ctx.get(Peer, name).introduce(name)).where()

    async def get_stub_by_callback(self, name):
        await self.ctx.get(Peer, name).offer(lambda stub: None)
        return "taken"

    async def answer_with_stub(self, name):
        other = self.ctx.get(Peer, name)
        await other.echo(date.min, (1, 2), lambda _: other)

    async def read(self, name):
        self.stream = self.ctx.get(Peer, name).numbers(50)
        return [await anext(self.stream) for _ in range(50)]

    async def read_on(self, _):
        return await anext(self.stream)

    async def stop(self, _):
        await self.stream.aclose()


app = App(Peer)
