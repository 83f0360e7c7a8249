"""Streams and passed stubs in an asyncio app, and through a runtime in a thread."""

import asyncio
import time
from collections.abc import AsyncIterator

import pytest
from starlette.requests import Request
from starlette.responses import Response

from agentsrt import Actor, App, RuntimeThread, id_of, new_unique_id


class Feed(Actor):
    async def prepare_instance(self):
        self.log = []

    async def numbers(self, count: int, report=None) -> AsyncIterator[int]:
        async with asyncio.timeout(60):
            for number in range(count):
                await asyncio.sleep(0)
                yield await report(number) if report else number
        raise KeyError("ran dry")

    async def waiting(self) -> AsyncIterator[int]:
        try:
            yield 1
            await asyncio.sleep(1000)
        finally:
            await asyncio.sleep(0)
            self.log.append("closed")

    async def doubled(self, source: "Feed") -> AsyncIterator[int]:
        async for number in source.numbers(40):
            yield 2 * number

    async def echo(self, feeds: list["Feed"]) -> list["Feed"]:
        return feeds

    async def take_log(self):
        log, self.log = self.log, []
        return log

    async def fetch(self, request):
        self.log.append(await request.body())
        return Response()

    async def fetch_then_call(self, other: "Feed"):
        return await fetch_then_call(other)


async def fetch_then_call(feed):
    async def receive():
        asyncio.current_task()
        return {"type": "http.request", "body": b"body"}

    fetched = feed.fetch(Request({"type": "http", "headers": []}, receive))
    log = await feed.take_log()
    await fetched
    return log


async def use_streams(world):
    feed, items = world.get(Feed, new_unique_id(Feed)), []
    (source,) = await feed.echo([world.get(Feed, "source")])
    assert id_of(source).name == "source"
    with pytest.raises(KeyError, match="ran dry"):
        async for item in feed.doubled(source):
            items.append(item)
    assert items == list(range(0, 80, 2))
    assert await anext(source.numbers(1, lambda n: n + 7)) == 7

    async def closed():
        while await feed.take_log() != ["closed"]:
            await asyncio.sleep(0.005)

    async for _ in feed.waiting():
        break
    await closed()
    stream = feed.waiting()
    await anext(stream)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(stream), 0.01)
    await closed()
    assert await feed.fetch_then_call(source) == [b"body"]


def test_streams_and_stubs_work_wherever_an_app_lives(play):
    @play(Feed)
    async def _(world):
        await use_streams(world)
        assert await fetch_then_call(world.get(Feed, "a")) == [b"body"]


def test_asyncio_reads_a_stream_from_a_runtime_in_a_thread(tmp_path):
    async def main():
        async with RuntimeThread(App(Feed, async_library="asyncio"), data=tmp_path) as handle:
            await asyncio.wait_for(use_streams(handle), 60)

    asyncio.run(main())


def test_a_plain_program_reads_a_stream(tmp_path):
    with RuntimeThread(App(Feed, async_library="asyncio"), data=tmp_path) as handle:
        feed, items = handle.get(Feed, "a"), []
        (source,) = handle.call(feed.echo, [handle.get(Feed, "source")])
        with pytest.raises(KeyError, match="ran dry"):
            items.extend(handle.iterate(source.numbers, 20, lambda n: -n))
        assert items == [-n for n in range(20)]
        for _ in handle.iterate(feed.waiting):
            break
        while handle.call(feed.take_log) != ["closed"]:
            time.sleep(0.005)
        with pytest.raises(TypeError, match=r"handle\.iterate"):
            handle.call(feed.waiting)
        with pytest.raises(TypeError, match="async generator"):
            next(handle.iterate(feed.take_log))
