"""However connections end, the server is left holding nothing for them."""

import gc
import random
import socket
import struct
from contextlib import suppress

import pytest
import trio

from agentsrt.runtime.instance.endings import Ending, reason_for
from support.loopback import BINARY, PING, TEXT, UPGRADE, frame, serving

GET = b"GET %s HTTP/1.1\r\nHost: test\r\n\r\n"
POST = b"POST %s HTTP/1.1\r\nHost: test\r\nContent-Length: 300000\r\n\r\n" + b"x" * 300_000
OPEN, OWN = UPGRADE % (b"/actor", b""), UPGRADE % (b"/own", b"")
REQUESTS = [
    GET % b"/own",
    GET % b"/own/long?2000000",
    GET % b"/actor/broken",
    GET % b"/actor/endless?size=300000",
    POST % b"/actor",
    POST % b"/own",
    UPGRADE % (b"/actor/refuse", b""),
    b"GET /actor HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
    OPEN,
    OPEN,
    OPEN,
    OWN,
]
FRAMES = [
    frame(TEXT, b"flood"),
    frame(TEXT, b"leave"),
    frame(PING),
    frame(TEXT, b"\xff"),
    frame(BINARY, b"x" * 10_000) * 30,
    frame(BINARY, b"x" * 300_000),
    frame(BINARY, b"x" * 300_000, final=False),
]


async def come_and_go(server, chance):
    client = await server.connect()
    with trio.move_on_after(chance.random() * 0.3), suppress(EOFError, trio.BrokenResourceError):
        for _ in range(chance.randint(1, 2)):
            await client.send(request := chance.choice(REQUESTS))
            await client.head()
            if request in (OPEN, OWN):
                frames = b"".join(chance.choices(FRAMES, k=3))
                await client.send(frames[: chance.choice([None, 200_000])])
                break
        await (client.rest() if chance.random() < 0.3 else trio.sleep_forever())
    linger = struct.pack("ii", chance.randint(0, 1), 0)
    client.stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    client.stream.socket.close()


async def until_nothing_is_held(server):
    buffers, clients = server.traffic.buffers, server.traffic.clients
    while buffers.accounts or (clients is not None and clients._present):
        await trio.sleep(0.01)
    assert buffers.used == 0


@pytest.mark.exhaustive
@pytest.mark.parametrize("proxies", [0, 1])
async def test_every_byte_and_place_is_given_back(proxies):
    chance = random.Random(proxies)
    limits = {"max_client_connections": 20, "max_client_rate": 500, "trusted_proxies": proxies}
    async with serving(max_buffered_bytes=20_000_000, **limits) as server:
        gc.disable()  # Bytes that wait for a collection would have other clients dropped.
        try:
            for ending in [Ending.HIBERNATE, Ending.EVICT] * 3 + [Ending.ABORT]:
                async with trio.open_nursery() as nursery:
                    for _ in range(25):
                        nursery.start_soon(come_and_go, server, random.Random(chance.random()))
                    await trio.sleep(0.1)
                    server.node.end_all(reason_for(ending))
            await until_nothing_is_held(server)
        finally:
            gc.enable()


async def test_a_client_that_leaves_as_it_asks_for_the_apps_own_socket_leaves_no_account():
    async with serving() as server:
        for _ in range(20):
            client = await server.connect(GET % b"/own")
            await client.head()
            with socket.socket(fileno=client.stream.socket.detach()) as leaving:
                leaving.sendall(OWN)
        await (await server.connect(GET % b"/own")).head()
        await until_nothing_is_held(server)
