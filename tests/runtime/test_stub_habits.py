"""What programs do with stubs, beyond making a call and awaiting it at once."""

import abc
import asyncio

import pydantic
import pytest
import trio
from starlette.requests import Request
from starlette.responses import Response

from agentsrt import Actor, App, id_from_string, id_of, open_runtime
from agentsrt.runtime.calls.streams import MAX_UNREAD_BYTES
from agentsrt.runtime.errors import InvalidNameError, TransactionError
from agentsrt.runtime.settings import Settings
from support.machine import request


class Echo(Actor, abc.ABC):
    async def fetch(self, request):
        return Response(await request.body())

    async def is_actor(self, other: "Echo") -> bool:
        return isinstance(other, Actor)

    async def order(self, order: "Order") -> "Order":
        return order

    async def small_then_large(self):
        for number in range(10):
            yield number
        yield bytes(MAX_UNREAD_BYTES)
        yield "last"

    async def save(self):
        with self.ctx.storage.transaction():
            self.ctx.storage.kv.put("key", 1)
            yield "saved"

    async def saved(self):
        return self.ctx.storage.kv.get("key")

    async def forward(self):
        return await in_every_asyncio_way(self.ctx.get(Echo, "other"))


class Order(pydantic.BaseModel, arbitrary_types_allowed=True):
    echo: Echo


def upload(sleep, *chunks):
    left = list(chunks)

    async def receive():
        await sleep(0)
        return {"type": "http.request", "body": left.pop(0), "more_body": bool(left)}

    return Request(request().scope, receive)


async def test_isinstance_tells_a_stub_from_an_actor(machine):
    async with machine.run(Echo) as node:
        echo = node.get(Echo, "a")
        assert not isinstance(echo, Echo | Actor)
        assert echo.__class__ is type(echo)
        assert not await echo.is_actor(echo)
        assert id_of((await echo.order(Order(echo=echo))).echo) == id_of(echo)


async def test_one_request_reaches_several_actors_whole(machine):
    async with machine.run(Echo) as node:
        shared = upload(trio.sleep, b"a", b"b", b"c")
        calls = [node.get(Echo, name).fetch(shared) for name in "xyz"]
        assert [(await call).body for call in calls] == [b"abc"] * 3


async def in_every_asyncio_way(stub):
    def made():
        return upload(asyncio.sleep, b"a", b"b")

    shared = made()
    responses = [
        await asyncio.create_task(stub.fetch(made())),
        await asyncio.wait_for(stub.fetch(made()), 60),
        *await asyncio.gather(stub.fetch(shared), stub.fetch(shared)),
    ]
    return [each.body for each in responses]


def test_asyncio_can_run_a_fetch_as_it_does_any_coroutine(tmp_path):
    async def main():
        async with open_runtime(App(Echo, async_library="asyncio"), data=tmp_path) as runtime:
            echo = runtime.get(Echo, "a")
            assert await in_every_asyncio_way(echo) == await echo.forward() == [b"ab"] * 4

    asyncio.run(main())


async def test_a_slow_reader_that_keeps_taking_items_is_not_timed_out(machine):
    async with machine.run(Echo) as node:
        items = []
        async for item in node.get(Echo, "a").small_then_large():
            items.append(item)
            await trio.sleep(Settings().stream_read_timeout / 2)
        assert items[-1] == "last"


@pytest.mark.parametrize("library", ["trio", "asyncio"])
def test_an_item_never_tells_of_a_write_that_is_undone(tmp_path, library):
    async def main():
        async with open_runtime(App(Echo, async_library=library), data=tmp_path) as runtime:
            echo = runtime.get(Echo, "a")
            with pytest.raises(TransactionError, match="Yield after the block"):
                await anext(echo.save())
            assert await echo.saved() is None

    trio.run(main) if library == "trio" else asyncio.run(main())


async def test_a_nursery_can_start_a_fetch(machine):
    async with machine.run(Echo) as node:
        made = upload(trio.sleep, b"a", b"b")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(node.get(Echo, "a").fetch, made)
        assert await made.body() == b"ab"


@pytest.mark.parametrize("sent", [{}, [], 1, "", "0" * 16 + "00", "0" * 16 + "ff"])
def test_whatever_a_client_sends_for_an_id_is_refused_alike(sent):
    with pytest.raises(InvalidNameError):
        id_from_string(Echo, sent)
