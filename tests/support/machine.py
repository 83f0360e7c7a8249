"""A node on a virtual clock and a disk in memory, which a test can kill and start again."""

import json
from contextlib import asynccontextmanager
from urllib.parse import unquote

import trio

from agentsrt.runtime.backend.local import LocalBackend
from agentsrt.runtime.node import open_node
from agentsrt.runtime.requests import SOCKET_KEY, make_request
from agentsrt.runtime.settings import Settings
from agentsrt.runtime.sockets import ABNORMAL_CLOSURE, Close, Socket
from agentsrt.testing.virtual.disk import Drive, MemoryDisk
from agentsrt.testing.virtual.world import VirtualWorld

PATIENCE = 3600


class Machine:
    def __init__(self):
        self.drive = Drive()
        self.world = VirtualWorld()
        self.node = None

    @asynccontextmanager
    async def run(self, *classes, **settings):
        backend = LocalBackend(MemoryDisk(self.drive), self.world.now)
        async with open_node(classes, backend, self.world, Settings(**settings)) as self.node:
            yield self.node

    def kill(self):
        self.drive.kill_process()
        self.node.halt()

    def lose_power(self, chance=None):
        self.drive.lose_power(chance)
        self.node.halt()


async def settle():
    """Let everything run that can without time passing to speak of."""
    await trio.sleep(0.001)


def request(target="/", method="GET", body=b"", headers=(), socket=None):
    path, _, query = target.partition("?")
    scope = {
        "type": "http",
        "method": method,
        "scheme": "http",
        "path": unquote(path),
        "raw_path": path.encode(),
        "query_string": query.encode(),
        "headers": [(k.lower().encode(), v.encode()) for k, v in dict(headers).items()],
        "server": ("127.0.0.1", 8787),
    }
    if socket is not None:
        scope[SOCKET_KEY] = socket
    return make_request(scope, body)


class Peer:
    """The client's end of a socket. `closed` becomes (code, reason)."""

    def __init__(self, max_outbox_bytes=Settings.max_outbox_bytes):
        self.socket = Socket(max_outbox_bytes)
        self.response = None
        self._unread = []
        self._closed = None

    @classmethod
    async def connect(cls, fetch, target="/", headers=(), **options):
        peer = cls(**options)
        peer.response = await fetch(request(target, headers=headers, socket=peer.socket))
        return peer

    def send(self, message):
        self.socket.received(message if isinstance(message, str | bytes) else json.dumps(message))

    def close(self, code=1000, reason=""):
        self.socket.ended(code, reason)

    async def receive(self):
        with trio.fail_after(PATIENCE):
            while not self._unread:
                assert self._closed is None, f"the socket closed with {self._closed}"
                self._take(await self.socket.outgoing())
        return self._unread.pop(0)

    async def drain(self):
        """Everything that has been sent so far."""
        await self._catch_up()
        messages, self._unread = self._unread, []
        return messages

    async def closed(self):
        """The close code and reason, or None while it is open."""
        await self._catch_up()
        return (ABNORMAL_CLOSURE, "") if self.socket.lifetime.cancel_called else self._closed

    async def _catch_up(self):
        await settle()
        with trio.move_on_after(0.001):
            self._take(await self.socket.outgoing())

    def _take(self, batch):
        for item in batch:
            if isinstance(item, Close):
                self._closed = (item.code, item.reason)
                self.socket.ended(item.code, item.reason)
            else:
                self._unread.append(item)
