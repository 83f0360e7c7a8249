import json
from contextlib import asynccontextmanager
from urllib.parse import urlencode

import pytest

from agentsrt.console.guard import Guard
from agentsrt.console.router import ConsoleRouter
from agentsrt.console.timeline import Timeline
from support.console_app import app
from support.hosting import Client, hosting
from support.machine import request


class Console:
    """The console's HTTP interface, as a browser on the same machine uses it."""

    def __init__(self, host, site):
        self.host = host
        self._handler = site

    async def http(self, target, method="GET", body=b"", headers=(), peer="127.0.0.1", **more):
        sent = request(target, method, body, {"host": "localhost:8787"} | dict(headers), **more)
        sent.scope["client"] = (peer, 50000)
        return await self._handler.fetch(sent)

    async def post(self, endpoint, status=200, **fields):
        response = await self.http(
            f"/_agentsrt/api/{endpoint}", "POST", json.dumps(fields).encode()
        )
        assert response.status_code == status, response.body
        answer = json.loads(response.body)
        return answer if status == 200 else answer["error"]

    async def look(self, about, **fields):
        return await self.post("look", about=about, **fields)

    async def paths(self, **fields):
        return [each["path"] for each in (await self.look("agents", **fields))["agents"]]

    async def rows(self, query, path="Counter/one"):
        return (await self.look("sql", path=path, query=query))["rows"]

    async def connect(self, path, headers=()):
        client = Client()
        target = f"/_agentsrt/agent?{urlencode({'_agent': path})}"
        client.response = await self.http(target, headers=headers, socket=client.socket)
        return client


@pytest.fixture
def console_on():
    @asynccontextmanager
    async def start(machine, served=app, guard=None):
        async with hosting(machine, served) as host:
            with Timeline().recording() as timeline:
                yield Console(host, ConsoleRouter(host._handler, host, guard or Guard(), timeline))

    return start
