"""Stalled and greedy clients against real servers: our own, uvicorn, and two linked nodes."""

import json
import socket
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import trio

from agentsrt import Agent, App, Settings, rpc
from support.linked_nodes import open_linked_nodes
from support.loopback import BINARY, CLOSE, TEXT, UPGRADE, RawClient, frame
from support.process import PATIENCE, Server, write_files
from support.uvicorn_site import under_uvicorn

STATE_BYTES = 8_000_000
ROOM = b"/agents/room/one"
GET = b"GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST = b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
APP = """
from starlette.responses import Response
from starlette.routing import Route

from agentsrt import AIChatAgent, App, Settings, asgi_app, rpc

class Room(AIChatAgent):
    @rpc
    async def fill(self, size: int):
        self.set_state({"text": "x" * size})

    @rpc
    async def echo(self, value):
        return value

async def download(request):
    return Response(request.url.query * 8_000_000)

routes = [Route("/download", download)]
app = App(Room, routes=routes, settings=Settings(%s), async_library="%s")
site = asgi_app(app)
"""


class Site:
    def __init__(self, port, stack):
        self._port, self._stack = port, stack

    async def connect(self, head):
        sock = self._stack.enter_context(trio.socket.socket())
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32_768)
        await sock.connect(("127.0.0.1", self._port))
        client = RawClient(trio.SocketStream(sock))
        await client.send(head)
        return client

    async def open_room(self, path=ROOM):
        client = await self.connect(UPGRADE % (path, b""))
        assert await status_of(client) == 101
        return client


@asynccontextmanager
async def running(host, folder, settings, library="trio"):
    write_files(folder, {"main.py": APP % (settings, library)})
    async with AsyncExitStack() as stack:
        if host == "serve":
            port = stack.enter_context(Server(folder, "main.py")).port
        else:
            port = int(stack.enter_context(under_uvicorn(folder)).rpartition(":")[2])
        with trio.fail_after(PATIENCE):
            yield Site(port, stack)


async def status_of(client):
    return int((await client.head()).split()[1])


def call(method, *args):
    text = json.dumps({"type": "rpc", "id": "1", "method": method, "args": args})
    return frame(TEXT, text.encode())


async def next_frame(client, kind):
    while (received := json.loads((await client.frame())[1]))["type"] != kind:
        pass
    return received


@pytest.mark.exhaustive
async def test_forty_stalled_readers_fit_in_the_room_for_two_and_unfinished_frames_go(tmp_path):
    async with running("serve", tmp_path, f"max_buffered_bytes={2.5 * STATE_BYTES}") as site:
        tab = await site.open_room()
        await tab.send(call("fill", STATE_BYTES))
        await next_frame(tab, "rpc")
        stalled = [await site.open_room() for _ in range(40)]
        for client in (stalled[0], stalled[-1]):
            assert len((await next_frame(client, "cf_agent_state"))["state"]["text"]) == STATE_BYTES

        senders = [await site.open_room(b"/agents/room/two") for _ in range(4)]
        for client in senders:
            await client.send(frame(BINARY, b"x" * STATE_BYTES, final=False))
        while (received := await senders[0].frame())[0] != CLOSE:
            pass
        assert int.from_bytes(received[1][:2]) == 1013
        await tab.send(call("echo", "y" * STATE_BYTES))
        assert len((await next_frame(tab, "rpc"))["result"]) == STATE_BYTES


@pytest.mark.exhaustive
@pytest.mark.parametrize("library", ["trio", "asyncio"])
@pytest.mark.parametrize("host", ["serve", "uvicorn"])
async def test_stalled_downloads_and_uploads_give_way(tmp_path, host, library):
    async with running(host, tmp_path, "max_buffered_bytes=20_000_000", library) as site:
        download = await site.connect(GET % b"/download?a")
        assert await status_of(download) == 200
        await trio.sleep(1)  # For it to fall behind.
        uploads = []
        for _ in range(4):
            uploads.append(await site.connect(POST % (ROOM, 9_000_000) + b"x" * 8_000_000))
            await trio.sleep(0.5)
        assert await status_of(uploads[0]) == 503
        assert len(await download.rest()) < 8_000_000
        reader = await site.connect(GET % b"/download?b")
        assert await status_of(reader) == 200
        assert await reader.take(8_000_000) == b"b" * 8_000_000


@pytest.mark.exhaustive
@pytest.mark.parametrize("library", ["trio", "asyncio"])
@pytest.mark.parametrize("host", ["serve", "uvicorn"])
async def test_a_client_is_slowed_and_refused_while_probes_are_answered(tmp_path, host, library):
    settings = "max_client_connections=2, max_client_rate=50"
    async with running(host, tmp_path, settings, library) as site:
        tab, _other = await site.open_room(), await site.open_room()
        for head in (UPGRADE % (ROOM, b""), GET % ROOM, GET % b"/download"):
            answer = await (await site.connect(head)).head()
            assert answer.startswith(b"HTTP/1.1 429") and b"retry-after: 1\r\n" in answer
        for probe in (b"/_agentsrt/health", b"/_agentsrt/ready"):
            assert await status_of(await site.connect(GET % probe)) == 200
        await tab.send(b"".join(call("echo", number) for number in range(130)))
        results = [(await next_frame(tab, "rpc"))["result"] for _ in range(130)]
        assert sorted(results) == list(range(130))


@pytest.mark.exhaustive
@pytest.mark.parametrize("host", ["serve", "uvicorn"])
async def test_refusals_show_in_the_metrics(tmp_path, host):
    async with running(host, tmp_path, "max_client_connections=1") as site:
        tab = await site.open_room()
        assert await status_of(await site.connect(GET % ROOM)) == 429
        await tab.stream.aclose()
        scrape = b"GET /_agentsrt/metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
        refused = 1
        while await status_of(client := await site.connect(scrape)) == 429:
            refused += 1
        series = b'agentsrt_overloads_total{limit="client_connections"} %d\n'
        assert series % refused in await client.rest()


class Room(Agent):
    @rpc
    async def echo(self, value):
        return value


async def test_in_a_cluster_only_the_node_that_the_client_reached_counts_it(tmp_path):
    settings = Settings(max_client_connections=1, max_client_rate=0.001, max_client_burst=3)
    async with (
        open_linked_nodes(App(Room, settings=settings), tmp_path) as nodes,
        AsyncExitStack() as stack,
    ):
        entry, owner = (Site(int(each.address.split(":")[1]), stack) for each in nodes)
        direct = await owner.open_room()  # From the address that the link will come from.
        forwarded = await entry.open_room()
        for client in (direct, forwarded):
            for number in range(2):
                await client.send(call("echo", number))
                assert (await next_frame(client, "rpc"))["result"] == number
        assert await status_of(await entry.connect(GET % ROOM)) == 429
