from contextlib import AsyncExitStack

import httpx2
import pytest
import trio

from agentsrt.runtime import network
from support.provider import STALL, providing


def respond(received):
    return ["first", STALL] if received.body["stays_open"] else ["only"]


async def open_stream(stack, client, url):
    return await stack.enter_async_context(client.stream("POST", url, json={"stays_open": True}))


async def test_open_streams_share_no_large_pool_and_other_requests_reuse_a_connection():
    pool, streams = network.SharedPool(), 8 * network.REQUESTS_PER_LANE
    async with providing(respond=respond) as provider, httpx2.AsyncClient(transport=pool) as client:
        async with AsyncExitStack() as stack:
            for _ in range(streams):
                await open_stream(stack, client, provider.url)
            for _ in range(5):
                await client.post(provider.url, json={"stays_open": False})
            assert max(lane.requests for lane in pool._lanes) == network.REQUESTS_PER_LANE
        assert len(pool._lanes) == network.MAX_UNUSED_LANES
    assert len({each.port for each in provider.requests[streams:]}) == 1


async def test_a_request_beyond_the_bound_waits_for_a_place_that_a_cancelled_one_frees(monkeypatch):
    monkeypatch.setattr(network, "MAX_CONNECTIONS", 1)
    client, short = httpx2.AsyncClient(transport=network.SharedPool()), {"stays_open": False}
    async with providing(respond=respond) as provider, client, AsyncExitStack() as stack:
        held = await open_stream(stack, client, provider.url)
        with pytest.raises(httpx2.PoolTimeout):
            await client.post(provider.url, json=short, timeout=httpx2.Timeout(5, pool=0.01))
        with trio.move_on_after(0.01):
            await held.aread()
        assert (await client.post(provider.url, json=short)).is_success
