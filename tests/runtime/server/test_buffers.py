"""What the server holds for its clients is counted, shared, and bounded."""

import math

import pytest
import trio
from starlette.responses import Response, StreamingResponse

from agentsrt.runtime.actor import Actor
from agentsrt.runtime.buffers import Account, Buffers
from agentsrt.runtime.requests import make_request
from agentsrt.runtime.server.asgi import HandlerAsgi
from agentsrt.runtime.server.traffic import Traffic
from agentsrt.runtime.settings import MIB, Settings
from agentsrt.runtime.sockets import Close, Socket, outbox_size
from agentsrt.runtime.web_socket import send_to_all
from support.loopback import (
    BINARY,
    TEXT,
    UPGRADE,
    Journal,
    OneActorSite,
    echo_class,
    frame,
    serving,
)
from support.machine import Peer

BIG = 8_000_000
"""More than the kernel takes from a server whose client does not read."""
GET = b"GET %s HTTP/1.1\r\nHost: test\r\n\r\n"
POST = b"POST /actor HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n"


def sender_class(journal):
    class Sender(echo_class(journal)):
        async def fetch(self, request):
            if request.url.path == "/actor/big":
                return Response(request.url.query.encode() * BIG)
            if request.url.path == "/actor/chunks":
                return StreamingResponse(self._chunks())
            return await super().fetch(request)

        async def _chunks(self):
            for made in range(1, 100):
                journal.entries["made"] = made
                yield b"x" * BIG

        async def web_socket_message(self, socket, message):
            match message.split() if isinstance(message, str) else None:
                case ["me", text]:
                    socket.send("before")
                    socket.send(text * (BIG // len(text.encode())))
                    socket.send("after")
                case ["all", size, times]:
                    for number in range(int(times)):
                        send_to_all(self.ctx.get_web_sockets(), f"{number:0{size}}")
                case _:
                    await super().web_socket_message(socket, message)

    return Sender


async def until(condition):
    while not condition():
        await trio.sleep(0.005)


def drops(server):
    return server.node.counters.outcomes["overloads", "buffers"]


async def stalled_reader(server, text):
    client = await server.open_socket()
    await client.send(frame(TEXT, f"me {text}".encode()))
    assert await client.frame() == (TEXT, b"before")
    return client


@pytest.mark.parametrize("text", ["x", "😀"])
async def test_equal_messages_are_counted_once_and_each_reader_gets_its_own_whole(text):
    async with serving(sender_class, max_buffered_bytes=3 * BIG) as server:
        clients = [await stalled_reader(server, text) for _ in range(5)]
        assert BIG < server.traffic.buffers.used < BIG + 10_000
        for client in clients:
            assert await client.frame() == (TEXT, text.encode() * (BIG // len(text.encode())))
            assert await client.frame() == (TEXT, b"after")
        await until(lambda: server.traffic.buffers.used == 0)
        assert drops(server) == 0


async def test_a_long_run_of_small_broadcasts_reaches_every_reader_in_order():
    async with serving(sender_class, max_buffered_bytes=2 * BIG) as server:
        clients = [await server.open_socket() for _ in range(4)]
        await clients[0].send(frame(TEXT, b"all 20000 400"))
        for client in clients:
            assert [int((await client.frame())[1][-9:]) for _ in range(400)] == list(range(400))
        await until(lambda: server.traffic.buffers.used == 0)


async def test_a_small_broadcast_is_counted_once():
    buffers, message = Buffers(Settings(), print), "x" * 10_000
    sockets, shares = [Socket(MIB, buffers) for _ in range(100)], {}
    for socket in sockets:
        socket.queue(message, outbox_size(message), shares)
    del shares
    assert 10_000 < buffers.used < 12_000
    for socket in sockets[1:]:
        socket.release()
    sockets[0].take_outgoing()
    assert buffers.used > 10_000
    sockets[0].written()
    assert buffers.used == 0


async def test_equal_messages_that_wait_for_a_sync_are_one_object(machine):
    class Greeter(Actor):
        async def greet(self):
            self.ctx.storage.kv.put("written", True)
            sockets = self.ctx.get_web_sockets()
            for socket in sockets:
                socket.send("x" * (MIB + len(sockets)))

        async def fetch(self, request):
            self.ctx.accept_web_socket(request)
            return Response(status_code=101)

    async with machine.run(Greeter) as node:
        stub = node.get(Greeter, "one")
        peers = [await Peer.connect(stub.fetch) for _ in range(3)]
        await stub.greet()
        first, *others = [peer.socket.take_outgoing()[0] for peer in peers]
        assert all(each is first for each in others)


async def test_equal_responses_are_counted_once():
    async with serving(sender_class, max_buffered_bytes=3 * BIG) as server:
        clients = [await server.connect(GET % b"/actor/big?x") for _ in range(4)]
        for client in clients:
            await client.head()
        assert BIG <= server.traffic.buffers.used < BIG + 2 * MIB
        for client in clients:
            assert await client.take(BIG) == b"x" * BIG
        await until(lambda: server.traffic.buffers.used == 0)


async def test_stalled_readers_are_dropped_and_one_that_reads_is_served():
    async with serving(sender_class, max_buffered_bytes=int(2.5 * BIG)) as server:
        stalled = [await stalled_reader(server, text) for text in "ab"]
        reader = await stalled_reader(server, "c")
        assert await reader.frame() == (TEXT, b"c" * BIG)
        assert (await server.journal.wait_for("close"))[0] == 1013
        assert len(await stalled[0].rest()) < BIG
        assert await stalled[1].frame() == (TEXT, b"b" * BIG)
        assert drops(server) == 1


@pytest.mark.parametrize("path", [b"/actor/big?a", b"/actor/chunks", b"/own/long?2700000"])
async def test_a_stalled_download_is_cut_to_make_room(path):
    async with serving(sender_class, max_buffered_bytes=int(2.5 * BIG)) as server:
        stalled = await server.connect(GET % path)
        await until(lambda: server.traffic.buffers.used >= BIG)
        await trio.sleep(0.2)  # For the kernel to take what it will.
        readers = [await stalled_reader(server, text) for text in "bc"]
        await until(lambda: drops(server))
        assert len(await stalled.rest()) < BIG
        assert server.journal.entries.get("made", 0) <= 2
        for reader in readers:
            assert len((await reader.frame())[1]) == BIG
        await until(lambda: server.traffic.buffers.used == 0)


async def test_a_slow_client_gets_all_of_a_stream_of_large_chunks(machine):
    class Files(Actor):
        async def fetch(self, request):
            async def chunks():
                for _ in range(4):
                    yield b"x" * MIB

            return StreamingResponse(chunks())

    async with machine.run(Files) as node:
        request = make_request({"type": "http", "method": "GET", "path": "/", "headers": []})
        sizes = []
        async for chunk in (await node.get(Files, "one").fetch(request)).body_iterator:
            sizes.append(len(chunk))
            await trio.sleep(2 * Settings.slow_reader_timeout)
        assert sizes == [MIB] * 4


OPEN = UPGRADE % (b"/actor", b"")
UNFINISHED = {
    "frame": (OPEN, frame(BINARY, b"x" * 600_000, size=900_000), b"\x03\xf5The server holds"),
    "fragments": (OPEN, frame(BINARY, b"x" * 600_000, final=False), b"\x03\xf5The server holds"),
    "body": (POST % 900_000, b"x" * 600_000, b"HTTP/1.1 503"),
    "own socket": (UPGRADE % (b"/own", b""), frame(BINARY, b"x" * 600_000, size=900_000), b""),
}


@pytest.mark.parametrize(("head", "start", "told"), UNFINISHED.values(), ids=UNFINISHED)
async def test_input_that_has_stopped_gives_way_to_input_that_flows(head, start, told):
    async with serving(max_buffered_bytes=1_000_000) as server:
        stalled, healthy = await server.connect(head), await server.open_socket()
        if b"Upgrade" in head:
            await stalled.head()
        await stalled.send(start)
        await until(lambda: server.traffic.buffers.used == 600_000)
        await healthy.send(frame(BINARY, b"y" * 490_000))
        assert await healthy.frame() == (BINARY, b"y" * 490_000)
        assert told in await stalled.rest()
        await until(lambda: server.traffic.buffers.used == 0)
        assert drops(server) == 1


async def test_a_declared_length_takes_nothing():
    async with serving(max_buffered_bytes=1000) as server:
        await server.connect(OPEN + frame(BINARY, b"x" * 3, size=30 * MIB))
        await server.connect(POST % (30 * MIB) + b"x" * 4)
        await until(lambda: server.traffic.buffers.used == 7)
        for client in server.clients:
            client.close()
        await until(lambda: not server.traffic.buffers.accounts)
        assert (server.traffic.buffers.used, drops(server)) == (0, 0)


async def test_a_trickle_is_dropped_before_a_larger_holder_that_keeps_up(autojump_clock):
    buffers = Buffers(Settings(max_buffered_bytes=10 * MIB), lambda: None)
    trickle, fast, small = (Account(buffers, lambda: None) for _ in range(3))
    trickle.add(2 * MIB, 2 * MIB)
    small.add(1000, 1000)
    small.moved(0)
    for _ in range(8):
        trickle.moved(1)
        fast.moved(MIB)
        fast.add(MIB, MIB)
        await trio.sleep(0.1)
    assert [each.was_dropped for each in (trickle, fast, small)] == [True, False, False]
    assert buffers.used == 8 * MIB + 1000


async def test_a_queued_goodbye_does_not_hide_that_messages_were_dropped():
    socket = Socket(MIB, Buffers(Settings(), print))
    socket.send("never sent")
    socket.close(1000)
    socket.account.drop()
    assert [(type(item), item.code) for item in socket.take_outgoing()] == [(Close, 1013)]


@pytest.mark.parametrize("name", ["max_message_bytes", "max_outbox_bytes"])
def test_the_default_grows_for_an_app_that_allows_one_connection_more(name):
    assert Buffers(Settings(), print).limit == 512 * MIB
    assert Buffers(Settings(**{name: 1024 * MIB}), print).limit > 2048 * MIB
    assert Buffers(Settings(**{name: math.inf}), print).share(b"x" * MIB, MIB)
    assert Buffers(Settings(max_buffered_bytes=MIB, **{name: 1024 * MIB}), print).limit == MIB


async def test_one_response_larger_than_the_bound_is_sent_and_a_second_is_refused():
    async with serving(sender_class, max_buffered_bytes=MIB) as server:
        first = await server.connect(GET % b"/actor/big?a")
        await first.head()
        assert await first.take(BIG) == b"a" * BIG
        await first.send(GET % b"/actor/big?a")
        await first.head()
        second = await server.connect(GET % b"/actor/big?b")
        assert (await second.rest()).startswith(b"HTTP/1.1 503")


async def test_through_another_host_stalled_clients_give_way_too(machine):
    async def client(kind, *events, takes=math.inf):
        unread, sent = list(events), []

        async def receive():
            return unread.pop(0) if unread else await trio.sleep_forever()

        async def send(message):
            if len(sent) >= takes:
                await trio.sleep_forever()
            sent.append(message)

        await app({"type": kind, "path": "/actor", "headers": []}, receive, send)
        ended.append((kind, sent[0].get("status")))

    def body(size, more=False):
        return {"type": "http.request", "body": b"x" * size, "more_body": more}

    journal, ended = Journal(), []
    cls = echo_class(journal)
    async with machine.run(cls, max_buffered_bytes=100_000) as node, trio.open_nursery() as nursery:
        traffic = Traffic(node.settings)
        app = HandlerAsgi(OneActorSite(node, cls), traffic)
        talk = [{"type": "websocket.connect"}, {"type": "websocket.receive", "text": "x" * 30_000}]
        for kind, events, takes, status in [
            ("websocket", talk, 1, None),
            ("http", [body(60_000, more=True)], math.inf, 503),
            ("http", [body(49_000)], 1, 200),
        ]:
            nursery.start_soon(lambda k=kind, e=events, t=takes: client(k, *e, takes=t))
            await trio.sleep(0.5)
            assert traffic.buffers.used >= 49_000 and not ended
            await client("http", body(52_000, more=True), body(0))
            await trio.sleep(0.1)
            assert sorted(ended, key=str) == sorted([("http", 200), (kind, status)], key=str)
            assert traffic.buffers.used == 0
            ended.clear()
        assert journal.entries["close"][0] == 1013
