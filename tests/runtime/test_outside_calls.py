"""`ctx.http` against a server on loopback, and the helpers that use real threads."""

import asyncio
import gzip
import sys
import threading
from functools import partial

import pytest
import trio

from agentsrt.runtime.errors import AbortedError, CodeUpdatedError, ScriptUpgradedError
from agentsrt.runtime.foreign import run_asyncio, run_blocking
from agentsrt.runtime.instance.endings import Ending
from support.probe import Probe, id_of, inside, real_node, start

PATIENCE = 20


class Service:
    def __init__(self):
        self.first_read, self.go_on, self.hung_up = trio.Event(), trio.Event(), trio.Event()

    async def answer(self, stream):
        head = b""
        while b"\r\n\r\n" not in head:
            head += await stream.receive_some()
        start = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"
        match head.split()[1]:
            case b"/gzip":
                body = gzip.compress(b"squeezed")
                await stream.send_all(start + b"Content-Encoding: gzip\r\n\r\n" + body)
            case b"/cookie":
                await stream.send_all(start + b"Set-Cookie: user=ada\r\n\r\n" + head)
            case b"/stream":
                await stream.send_all(start + b"\r\nfirst\n")
                await self.go_on.wait()
                await stream.send_all(b"second\n")
            case b"/endless":
                await stream.send_all(start + b"\r\nfirst\n")
                await stream.receive_some()
                self.hung_up.set()

    async def read_lines(self, path, ctx):
        lines = []
        async with ctx.http.stream("GET", self.url + path) as response:
            async for line in response.aiter_lines():
                lines.append(line)
                self.first_read.set()
        return lines


@pytest.fixture
async def service(nursery, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    service = Service()
    (listener,) = await nursery.start(partial(trio.serve_tcp, service.answer, 0, host="127.0.0.1"))
    service.url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
    return service


@pytest.fixture
async def node(tmp_path):
    async with real_node(tmp_path, Probe) as node:
        with trio.fail_after(PATIENCE):
            yield node


async def test_a_compressed_body_is_decoded_once(node, service):
    response = await inside(node.get(Probe, "a"), lambda ctx: ctx.http.get(service.url + "/gzip"))
    assert response.text == "squeezed"


async def test_cookies_stay_with_the_actor_that_got_them(node, service):
    async def sent_cookie(ctx):
        return "user=ada" in (await ctx.http.get(service.url + "/cookie")).text

    sent = [await inside(node.get(Probe, name), sent_cookie) for name in "aab"]
    assert sent == [False, True, False]


async def test_a_body_streams_as_it_arrives(node, service):
    reply = start(node.get(Probe, "a"), partial(service.read_lines, "/stream"))
    await service.first_read.wait()
    service.go_on.set()
    assert await reply.wait() == ["first", "second"]


async def test_a_reset_hangs_up_on_the_server(node, service):
    stub = node.get(Probe, "a")
    reply = start(stub, partial(service.read_lines, "/endless"))
    await service.first_read.wait()
    await node.end_instance(id_of(stub), Ending.ABORT)
    await service.hung_up.wait()
    with pytest.raises(AbortedError):
        await reply.wait()


async def test_superseded_code_cannot_read_on(node, service):
    reply = start(node.get(Probe, "a"), partial(service.read_lines, "/stream"))
    await service.first_read.wait()
    node.update_code([Probe], supersede=True)
    service.go_on.set()
    with pytest.raises(ScriptUpgradedError):
        await reply.wait()


async def test_a_blocking_call_leaves_the_actor_free_and_a_reset_abandons_it(node):
    stub, began, release = node.get(Probe, "a"), threading.Event(), threading.Event()

    def block():
        began.set()
        release.wait(PATIENCE)

    reply = start(stub, lambda ctx: run_blocking(block))
    await trio.to_thread.run_sync(began.wait, PATIENCE)
    assert await inside(stub, lambda ctx: run_blocking(int, "ff", base=16)) == 255
    node.update_code([Probe])
    with pytest.raises(CodeUpdatedError):
        await reply.wait()
    release.set()


async def test_storage_refuses_other_threads(node):
    with pytest.raises(RuntimeError, match="another thread"):
        await inside(node.get(Probe, "a"), lambda ctx: run_blocking(ctx.storage.kv.put, "k", 1))


async def test_asyncio_calls_share_a_loop_that_outlives_their_errors(node):
    async def current_loop():
        await asyncio.sleep(0)
        return asyncio.get_running_loop()

    async def fail():
        raise KeyError("theirs")

    async def leave():
        sys.exit(1)

    stub = node.get(Probe, "a")
    first = await inside(stub, lambda ctx: run_asyncio(current_loop))
    with pytest.raises(KeyError, match="theirs"):
        await inside(stub, lambda ctx: run_asyncio(fail))
    with pytest.raises(RuntimeError, match="SystemExit"):
        await inside(stub, lambda ctx: run_asyncio(leave))
    assert await run_asyncio(current_loop) is first


async def test_a_reset_cancels_an_asyncio_call(node):
    stub, began, cancelled = node.get(Probe, "a"), threading.Event(), threading.Event()

    async def wait():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    start(stub, lambda ctx: run_asyncio(wait))
    await trio.to_thread.run_sync(began.wait, PATIENCE)
    await node.end_instance(id_of(stub), Ending.ABORT)
    assert await trio.to_thread.run_sync(cancelled.wait, PATIENCE)
