"""The real server on a loopback port, in front of one actor, and a client that speaks raw bytes."""

import socket
import struct
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import trio
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.websockets import WebSocket

from agentsrt.runtime.actor import Actor
from agentsrt.runtime.server.serve import open_listeners, serve
from agentsrt.runtime.server.traffic import Traffic
from agentsrt.runtime.web_socket import is_web_socket
from support.machine import Machine

PATIENCE = 20
TEXT, BINARY, CLOSE, PING, PONG = 1, 2, 8, 9, 10
UPGRADE = (
    b"GET %s HTTP/1.1\r\nHost: test\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n%s\r\n"
)


@dataclass
class Journal:
    """What the actor saw, for a test to wait on."""

    entries: dict = field(default_factory=dict)

    async def wait_for(self, key):
        with trio.fail_after(PATIENCE):
            while key not in self.entries:
                await trio.sleep(0.005)
        return self.entries[key]


def echo_class(journal):
    class Echo(Actor):
        async def fetch(self, request):
            path = request.url.path
            journal.entries["target"] = (request.scope["raw_path"], request.scope["query_string"])
            if path == "/actor/refuse":
                return PlainTextResponse("not you", 403)
            if is_web_socket(request):
                self.ctx.accept_web_socket(request)
                return Response(status_code=101, headers=dict(request.query_params))
            if path == "/actor/broken":
                return StreamingResponse(self._broken())
            if path == "/actor/endless":
                return StreamingResponse(self._endless(int(request.query_params["size"])))
            return Response(await request.body())

        async def _broken(self):
            yield "half"
            raise ValueError("the other half")

        async def _endless(self, size):
            try:
                while True:
                    yield b"x" * size
                    await (trio.sleep(0) if size > 1 else trio.sleep_forever())
            finally:
                journal.entries["stream closed"] = True

        async def web_socket_message(self, socket, message):
            if message == "leave":
                socket.close(4001, "bye")
            elif message == "note":
                journal.entries["note"] = True
            elif message == "flood":
                socket.send(b"x" * 16_000_000)
            else:
                socket.send(message)

        async def web_socket_error(self, socket, error):
            journal.entries["error"] = error

        async def web_socket_close(self, socket, code, reason, was_clean):
            journal.entries["close"] = (code, reason, was_clean)

    return Echo


class OneActorSite:
    def __init__(self, node, cls):
        self.settings = node.settings
        self.fetch = node.get(cls, "one").fetch

    def is_for_actor(self, scope):
        return scope["path"].startswith("/actor")

    async def own_routes(self, scope, receive, send):
        if scope["type"] == "websocket":
            socket = WebSocket(scope, receive, send)
            await socket.accept()
            await socket.send_text("own " + await socket.receive_text())
            await socket.close()
        else:
            times = int(scope["query_string"]) if scope["path"] == "/own/long" else 1
            await PlainTextResponse("own" * times)(scope, receive, send)


class Server:
    def __init__(self, port, node, journal):
        self.port, self.node, self.journal = port, node, journal
        self.url = f"http://127.0.0.1:{port}"
        self.ws_url = f"ws://127.0.0.1:{port}"
        self.stop, self.returned, self.scope = trio.Event(), trio.Event(), trio.CancelScope()
        self.clients = []
        self.traffic = Traffic(node.settings, node.instruments)

    async def connect(self, first_bytes=b""):
        sock = trio.socket.socket()
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32_768)
        self.clients.append(sock)
        await sock.connect(("127.0.0.1", self.port))
        client = RawClient(trio.SocketStream(sock))
        await client.send(first_bytes)
        return client

    async def open_socket(self):
        client = await self.connect(UPGRADE % (b"/actor", b""))
        assert (await client.head()).startswith(b"HTTP/1.1 101")
        return client


@asynccontextmanager
async def serving(actor_class=echo_class, **settings):
    journal = Journal()
    cls = actor_class(journal)
    listeners = await open_listeners("127.0.0.1", 0)
    async with Machine().run(cls, **settings) as node, trio.open_nursery() as nursery:
        server = Server(listeners[0].socket.getsockname()[1], node, journal)

        async def run():
            with server.scope:
                await serve(OneActorSite(node, cls), listeners, server.stop, traffic=server.traffic)
            server.returned.set()

        nursery.start_soon(run)
        try:
            with trio.fail_after(PATIENCE):
                yield server
        finally:
            server.scope.cancel()
            for each in server.clients:
                each.close()


def frame(opcode, payload=b"", final=True, size=None):
    """Masked with zeros, which leaves the payload as it is."""
    first, size = opcode | (0x80 if final else 0), len(payload) if size is None else size
    if size < 126:
        head = struct.pack("!BB", first, 0x80 | size)
    elif size < 2**16:
        head = struct.pack("!BBH", first, 0x80 | 126, size)
    else:
        head = struct.pack("!BBQ", first, 0x80 | 127, size)
    return head + bytes(4) + payload


class RawClient:
    def __init__(self, stream):
        self.stream = stream
        self._buffer = bytearray()

    async def send(self, data):
        await self.stream.send_all(data)

    async def head(self):
        while b"\r\n\r\n" not in self._buffer:
            await self._fill()
        return await self.take(self._buffer.index(b"\r\n\r\n") + 4)

    async def frame(self):
        first, size = await self.take(2)
        if size >= 126:
            size = int.from_bytes(await self.take(2 if size == 126 else 8))
        return first & 0x0F, await self.take(size)

    async def close_code(self):
        opcode, payload = await self.frame()
        assert opcode == CLOSE
        return int.from_bytes(payload[:2])

    async def rest(self):
        """All that comes until the server ends the connection."""
        try:
            while True:
                await self._fill()
        except (EOFError, trio.BrokenResourceError):
            return bytes(self._buffer)

    async def take(self, count):
        while len(self._buffer) < count:
            await self._fill()
        taken = bytes(self._buffer[:count])
        del self._buffer[:count]
        return taken

    async def _fill(self):
        if not (data := await self.stream.receive_some()):
            raise EOFError
        self._buffer += data
