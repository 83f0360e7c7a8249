"""An `App` on a simulated machine, and a client that speaks the real frames to it."""

import json
from contextlib import asynccontextmanager
from dataclasses import asdict
from itertools import count

from agentsrt import App, Runtime
from support.machine import Peer, request


class CallFailed(Exception):
    pass


class Host(Runtime):
    async def http(self, target, method="GET", body=b"", headers=()):
        return await self._handler.fetch(request(target, method, body, headers))

    async def connect(self, target, headers=()):
        """A client that has not yet read its greeting."""
        return await Client.connect(self._handler.fetch, target, headers)

    async def client(self, target):
        client = await self.connect(target)
        client.greeting = await client.frames()
        return client

    async def end(self, cls, name, ending, parent=None):
        assert await self.end_instance(self.id_of(cls, name, parent), ending)

    def is_awake(self, cls, name, parent=None):
        return self._node.live_instance(self.id_of(cls, name, parent)) is not None


@asynccontextmanager
async def hosting(machine, *classes_or_app):
    is_app = isinstance(classes_or_app[0], App)
    app = classes_or_app[0] if is_app else App(*classes_or_app)
    async with machine.run(*app.classes, **asdict(app.settings)) as node:
        yield Host(app, node)


class Client(Peer):
    _ids = count()

    async def frames(self, type=None):
        """The JSON frames sent so far. Those of other types are discarded."""
        frames = [json.loads(message) for message in await self.drain()]
        return [frame for frame in frames if type in (None, frame["type"])]

    def start_call(self, method, *args):
        call_id = str(next(self._ids))
        self.send({"type": "rpc", "id": call_id, "method": method, "args": args})
        return call_id

    async def call(self, method, *args):
        call_id = self.start_call(method, *args)
        others = []
        try:
            while True:
                others.append(await self.receive())
                frame = json.loads(others[-1]) if others[-1][:1] == "{" else {}
                if frame.get("id") == call_id and frame.get("done", True):
                    others.pop()
                    if not frame["success"]:
                        raise CallFailed(frame["error"])
                    return frame["result"]
        finally:
            self._unread[:0] = others
