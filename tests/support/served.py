"""An `App` on a loopback port in the test's own loop, behind a relay that can fail."""

from contextlib import asynccontextmanager, suppress

import trio

from agentsrt import App
from agentsrt.agents.client.waiting import background
from agentsrt.runtime.server.serve import open_listeners, serve
from support.hosting import hosting
from support.machine import Machine

PATIENCE = 30


class Relay:
    """The network between a client and `target_port`."""

    def __init__(self, listener, target_port):
        self.target_port = target_port
        self.is_up = True
        self.loses_uploads = False
        self.sockets = 0
        self._listener = listener
        self._open = set()

    def url(self, path):
        return f"http://127.0.0.1:{self._listener.socket.getsockname()[1]}/agents/{path}"

    def cut(self, stay_down=False):
        self.is_up, self.loses_uploads = not stay_down, False
        for scope in self._open:
            scope.cancel()

    async def run(self):
        await trio.serve_listeners(self._carry, [self._listener])

    async def _carry(self, near):
        if not self.is_up:
            return
        with suppress(OSError):
            far = await trio.open_tcp_stream("127.0.0.1", self.target_port)
            async with far, trio.open_nursery() as nursery:
                self._open.add(nursery.cancel_scope)
                nursery.start_soon(self._copy, near, far, nursery, True)
                nursery.start_soon(self._copy, far, near, nursery, False)

    async def _copy(self, source, sink, nursery, is_upload):
        with suppress(trio.BrokenResourceError):
            async for data in source:
                self.sockets += is_upload and b"Sec-WebSocket-Key" in data
                if not (is_upload and self.loses_uploads):
                    await sink.send_all(data)
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def relaying(port, patience=PATIENCE):
    [listener] = await open_listeners("127.0.0.1", 0)
    relay = Relay(listener, port)
    async with background() as nursery:
        nursery.start_soon(relay.run)
        with trio.fail_after(patience):
            yield relay


@asynccontextmanager
async def served(*classes, **options):
    listeners = await open_listeners("127.0.0.1", 0)
    async with hosting(Machine(), App(*classes, **options)) as host, background() as nursery:
        nursery.start_soon(serve, host._handler, listeners, trio.Event())
        async with relaying(listeners[0].socket.getsockname()[1]) as relay:
            relay.host = host
            yield relay
