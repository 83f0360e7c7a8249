"""What an owner sends to another node's clients waits for the link, and counts while it does."""

import trio
from starlette.responses import Response

from agentsrt import Actor, AgentRoute, App, Settings
from agentsrt.runtime.cluster import link
from agentsrt.runtime.web_socket import send_to_all
from support.linked_nodes import open_linked_nodes, until
from support.loopback import BINARY, CLOSE, TEXT, UPGRADE, RawClient, frame

SIZE = 100_000


class Hall(Actor):
    async def fetch(self, request):
        self.ctx.accept_web_socket(request)
        return Response()

    async def web_socket_message(self, socket, message):
        if message == "same":
            send_to_all(self.ctx.get_web_sockets(), b"x" * SIZE)
        else:
            for number, each in enumerate(self.ctx.get_web_sockets()):
                each.send(bytes([number]) * SIZE)


app = App(
    routes=[AgentRoute("/hall", Hall, lambda request: "one")],
    settings=Settings(max_buffered_bytes=10 * SIZE),
)


async def first_frames(folder, word):
    async with open_linked_nodes(app, folder) as (near, owner):
        clients = []
        try:
            for _ in range(20):
                stream = await trio.open_tcp_stream("127.0.0.1", int(near.address.split(":")[1]))
                clients.append(client := RawClient(stream))
                await client.send(UPGRADE % (b"/hall", b""))
                await client.head()
            await client.send(frame(TEXT, word))
            frames = [await each.frame() for each in clients]
        finally:
            for each in clients:
                await each.stream.aclose()
        (inbound,) = owner.router._inbound
        await until(lambda: not inbound._buffers.accounts)
        assert inbound._buffers.used == 0
        return frames


async def test_a_broadcast_that_adds_up_to_more_than_a_link_holds_reaches_all(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(link, "CONGESTED_BYTES", 2 * SIZE)
    monkeypatch.setattr(link, "MAX_UNSENT_BYTES", 8 * SIZE)
    assert await first_frames(tmp_path, b"same") == [(BINARY, b"x" * SIZE)] * 20


async def test_the_owners_outboxes_count_against_its_bound(tmp_path):
    frames = await first_frames(tmp_path, b"different")
    assert 0 < sum(kind == BINARY for kind, _ in frames) <= 10
    assert {data[:2] for kind, data in frames if kind == CLOSE} == {(1013).to_bytes(2)}
