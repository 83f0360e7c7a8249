import asyncio
import socket
import threading
from contextlib import asynccontextmanager
from functools import partial

import httpx2
import hypercorn.asyncio
import hypercorn.trio
import pytest
import trio
from hypercorn.config import Config
from starlette.applications import Starlette
from starlette.routing import Mount
from trio_websocket import ConnectionClosed, ConnectionRejected, open_websocket_url

from agentsrt import asgi_app
from agentsrt.agents.embedding.thread import RuntimeThread
from support.embedded import PATIENCE, app, stream_closed


def host_on_trio(asgi, config, stop):
    trigger = partial(trio.to_thread.run_sync, stop.wait)
    trio.run(partial(hypercorn.trio.serve, asgi, config, shutdown_trigger=trigger))


def host_on_asyncio(asgi, config, stop):
    asyncio.run(
        hypercorn.asyncio.serve(asgi, config, shutdown_trigger=lambda: asyncio.to_thread(stop.wait))
    )


def mounted(app, *, data):
    handle = RuntimeThread(app, data=data)

    @asynccontextmanager
    async def lifespan(_):
        async with handle:
            yield

    return Starlette(routes=[Mount("/under", handle.asgi)], lifespan=lifespan)


HOSTS = {
    "trio": (host_on_trio, asgi_app, ""),
    "asyncio": (host_on_asyncio, asgi_app, ""),
    "mounted": (host_on_asyncio, mounted, "/under"),
}


@pytest.fixture(scope="module", params=HOSTS)
def address(request, tmp_path_factory):
    host, make, prefix = HOSTS[request.param]
    data, stop, config = tmp_path_factory.mktemp("data"), threading.Event(), Config()
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    config.bind, config.errorlog = [f"fd://{listener.detach()}"], None
    thread = threading.Thread(target=host, args=(make(app, data=data), config, stop), daemon=True)
    thread.start()
    yield f"127.0.0.1:{port}{prefix}"
    stop.set()
    thread.join(PATIENCE)
    assert not thread.is_alive()
    with RuntimeThread(app, data=data):  # The lifespan has let go of the folder.
        pass


@pytest.fixture
def client(address):
    options = {"trust_env": False, "verify": False, "timeout": PATIENCE}
    with httpx2.Client(base_url=f"http://{address}", **options) as client:
        yield client


def test_requests_reach_actors_and_the_apps_own_routes(client):
    assert client.post("/tally", content=b"hi").text == "hi"
    assert [client.get("/add").json() for _ in range(2)] == [1, 2]
    assert client.post("/tally", content=b"x" * 1001).status_code == 413


def test_a_stream_flows_until_the_client_leaves(client):
    stream_closed.clear()
    with client.stream("GET", "/tally/endless") as response:
        assert next(response.iter_text()) == "first"
    assert stream_closed.wait(PATIENCE)


def test_a_stream_that_raises_does_not_look_complete(client):
    with pytest.raises(httpx2.RemoteProtocolError):
        client.get("/tally/broken")


@pytest.mark.parametrize(
    ("last_word", "code"), [("leave", 4001), ("é" * 501, 1009)], ids=["asked", "too big"]
)
async def test_a_socket_carries_messages_and_its_close_code(address, last_word, code):
    with trio.fail_after(PATIENCE):
        async with open_websocket_url(f"ws://{address}/tally") as client:
            for message in ("", "é", b"\xff"):
                await client.send_message(message)
                assert await client.get_message() == message
            await client.send_message(last_word)
            with pytest.raises(ConnectionClosed) as closed:
                await client.get_message()
    assert closed.value.reason.code == code


async def test_a_refused_socket_gets_the_actors_response(address):
    with pytest.raises(ConnectionRejected) as refusal:
        async with open_websocket_url(f"ws://{address}/tally/refuse"):
            pass
    assert (refusal.value.status_code, refusal.value.body) == (403, b"not you")


@pytest.mark.parametrize("run", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "aio"])
def test_a_folder_in_use_fails_the_lifespan(run, tmp_path):
    sent = []

    async def receive():
        return {"type": "lifespan.startup"}

    async def send(message):
        sent.append(message)

    with RuntimeThread(app, data=tmp_path):
        run(lambda: asgi_app(app, data=tmp_path)({"type": "lifespan"}, receive, send))
    assert [message["type"] for message in sent] == ["lifespan.startup.failed"]
    assert str(tmp_path) in sent[0]["message"]


async def test_a_host_without_lifespan_is_told_what_to_do(tmp_path):
    with pytest.raises(RuntimeError, match="lifespan"):
        await asgi_app(app, data=tmp_path)({"type": "http"}, None, None)
