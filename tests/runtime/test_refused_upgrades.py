"""An error status refuses a socket that was accepted, on every carrier."""

import pytest
import trio
from starlette.responses import Response
from trio_websocket import ConnectionClosed, ConnectionRejected, open_websocket_url

from agentsrt import Actor, AgentRoute, App
from agentsrt.runtime.server.asgi_socket import as_http_scope, carry_socket
from agentsrt.runtime.server.traffic import Traffic
from agentsrt.testing import simulate
from support.hosting import hosting
from support.linked_nodes import open_linked_nodes, until
from support.machine import Peer

closes = []


class Door(Actor):
    async def fetch(self, request):
        socket = self.ctx.accept_web_socket(request)
        socket.send("secret")
        if "close" in request.query_params:
            socket.close(4403, "Not you")
        return Response("Not you", int(request.query_params.get("status", 403)))

    async def web_socket_close(self, socket, code, reason, was_clean):
        closes.append(code)

    async def count(self):
        return len(self.ctx.get_web_sockets())


class Porch(Actor):
    async def fetch(self, request):
        response = await self.ctx.get(Door, "one").fetch(request)
        return Response("Not here", 404) if response.status_code == 101 else response


app = App(routes=[AgentRoute("/door", Door, "one"), AgentRoute("/porch", Porch, "one")])


@pytest.fixture(autouse=True)
def no_closes_yet():
    closes.clear()


@pytest.mark.parametrize("entry", [0, 1], ids=["through another node", "on the owner"])
async def test_the_client_gets_the_status_unless_the_actor_gave_a_close_code(tmp_path, entry):
    async with open_linked_nodes(app, tmp_path) as nodes:
        url = f"ws://{nodes[entry].address}/door"
        with pytest.raises(ConnectionRejected) as refused:
            async with open_websocket_url(url):
                pass
        assert (refused.value.status_code, refused.value.body) == (403, b"Not you")
        await until(lambda: closes == [1006])
        async with open_websocket_url(f"{url}?close") as socket:
            assert await socket.get_message() == "secret"
            with pytest.raises(ConnectionClosed) as closed:
                await socket.get_message()
        assert closed.value.reason.code == 4403


async def test_an_actor_can_refuse_a_socket_that_another_accepted(machine):
    async with hosting(machine, app) as host:
        peer = await Peer.connect(host.get(Porch, "one").fetch, "/?status=101")
        assert (peer.response.status_code, peer.socket.accepted) == (404, False)
        assert (await host.get(Door, "one").count(), closes) == (0, [1006])


async def test_an_asgi_host_is_told_to_refuse(machine):
    sent = []

    async def receive():
        await trio.lowlevel.checkpoint()
        return {"type": "websocket.connect"}

    async def send(event):
        sent.append(event["type"])

    async with hosting(machine, app) as host:
        scope = as_http_scope({"type": "websocket", "path": "/door", "headers": []})
        await carry_socket(host._handler, Traffic(app.settings), scope, receive, send)
    assert sent == ["websocket.close"]


def test_a_simulated_client_is_refused():
    async def scenario(sim):
        with pytest.raises(Exception, match="answered 403"):
            await sim.connect("/door")

    simulate(app, scenario)
