"""No request from a process that runs agents counts as local, however it is made."""

import asyncio
import json
import socket
import struct
import urllib.request
from itertools import product
from pathlib import Path

import httpx
import pytest
import uvicorn
from trio_websocket import open_websocket_url

from agentsrt import Agent, App, asgi_app
from agentsrt.runtime import loopback
from support.process import PATIENCE, Client, Server

APP = Path(__file__).parents[1] / "support/fetching_app.py"
WAYS = ["ctx.http", "extension", "httpx", "urllib", "aiohttp", "uvloop"]
LOOK = "/_agentsrt/api/look"
QUESTION = json.dumps({"about": "agents"})
TOKEN = "a-token-for-the-tests"
NO_PROXY = {"no_proxy": "*", "NO_PROXY": "*"}

_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def as_the_page(port):
    origin = f"http://localhost:{port}"
    return {"host": f"localhost:{port}", "origin": origin, "sec-fetch-site": "same-origin"}


def send(server, way, url, headers, method="POST", body=QUESTION):
    return server.call("send", way, url, method, headers, body, path="/agents/fetcher/one")


async def test_no_tool_gets_in_with_the_very_request_that_lets_another_program_in(tmp_path):
    with Server(tmp_path, APP, env=NO_PROXY) as server:
        url, headers = f"http://127.0.0.1:{server.port}{LOOK}", as_the_page(server.port)
        assert _http.open(urllib.request.Request(url, QUESTION.encode(), headers)).status == 200
        assert {way: await send(server, way, url, headers) for way in WAYS} == dict.fromkeys(
            WAYS, 403
        )


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("listens_on", "spellings"),
    [
        ("127.0.0.1", ["localhost", "127.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"]),
        ("127.0.0.2", ["127.0.0.2"]),
        ("::1", ["[::1]", "[0:0:0:0:0:0:0:1]"]),
    ],
)
async def test_no_spelling_of_the_address_or_the_path_helps(tmp_path, listens_on, spellings):
    with Server(tmp_path, APP, "--host", listens_on, env=NO_PROXY) as server:
        host, port = server.wait_for(r"Serving on http://(\S+):(\d+)\s")
        agent, headers = f"ws://{host}:{port}/agents/fetcher/one", as_the_page(port)
        async with open_websocket_url(agent) as connection:
            for spelling, path in product(spellings, [LOOK, LOOK.replace("_", "%5F")]):
                url = f"http://{spelling}:{port}{path}"
                assert (
                    _http.open(urllib.request.Request(url, QUESTION.encode(), headers)).status
                    == 200
                )
                for way in ("ctx.http", "urllib"):
                    arguments = way, url, "POST", headers, QUESTION
                    assert await Client(connection).call("send", *arguments) == 403


@pytest.mark.exhaustive
async def test_a_tool_cannot_reset_an_agent_by_hanging_up_before_it_is_looked_for(tmp_path):
    with Server(tmp_path, APP, env=NO_PROXY) as server:
        body = json.dumps({"path": "Fetcher/victim", "ending": "abort"})
        end = "/_agentsrt/api/end"
        text = (
            f"POST {end} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n{body}"
        )
        for number in range(1, 11):
            assert await server.call("identity", path="/agents/fetcher/victim") == number
            arguments = server.port, text, number % 2 == 0
            await server.call("send_and_hang_up", *arguments, path="/agents/fetcher/one")
        _http.open(f"http://127.0.0.1:{server.port}{end}", body.encode())
        assert await server.call("identity", path="/agents/fetcher/victim") == 1


@pytest.mark.exhaustive
async def test_the_console_cannot_be_added_as_an_mcp_server_and_the_token_still_opens_it(tmp_path):
    with Server(tmp_path, APP, env=NO_PROXY) as server:
        url, headers = f"http://127.0.0.1:{server.port}{LOOK}", as_the_page(server.port)
        del headers["host"]
        headers["origin"] = f"http://127.0.0.1:{server.port}"
        assert "403" in await server.call("add", url, headers, path="/agents/fetcher/one")
    with Server(tmp_path, APP, env=NO_PROXY | {"AGENTSRT_CONSOLE_TOKEN": TOKEN}) as server:
        url = f"http://127.0.0.1:{server.port}{LOOK}"
        for way in ("ctx.http", "httpx"):
            assert await send(server, way, url, {}) == 401
            assert await send(server, way, url, {"authorization": f"Bearer {TOKEN}"}) == 200


@pytest.fixture
def connection():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
        listener.accept()[0],
    ):
        yield client, (client.getsockname(), listener.getsockname())


@pytest.mark.parametrize("reset", [False, True])
def test_a_client_that_has_gone_is_not_trusted(connection, reset):
    client, ends = connection
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    client.close()
    assert loopback.may_come_from_agents(*ends)


def test_where_the_kernel_does_not_say_this_processs_sockets_are_compared(connection, monkeypatch):
    _, (client, server) = connection
    monkeypatch.setattr(loopback, "_find", lambda local, remote: None)
    assert loopback.may_come_from_agents(client, server)
    assert not loopback.may_come_from_agents(("127.0.0.1", 1), server)


def test_a_host_program_gets_its_metrics_but_no_agents_data(tmp_path):
    async def main():
        hosted = asgi_app(App(Idle, async_library="asyncio"), data=tmp_path, console=True)
        server = uvicorn.Server(uvicorn.Config(hosted, log_config=None))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            serving = asyncio.create_task(server.serve([listener]))
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            try:
                async with httpx.AsyncClient(
                    base_url=url, trust_env=False, timeout=PATIENCE
                ) as own:
                    assert (await own.get("/_agentsrt/metrics")).status_code == 200
                    assert (await own.post(LOOK, content=QUESTION)).status_code == 403
            finally:
                server.should_exit = True
                await serving

    class Idle(Agent):
        pass

    asyncio.run(main())


@pytest.mark.exhaustive
async def test_a_served_apps_tools_get_neither_the_page_nor_another_servers_console(tmp_path):
    with (
        Server(tmp_path, APP, env=NO_PROXY) as server,
        Server(tmp_path, APP, "--data", "other") as other,
    ):
        for path in ("/_agentsrt/", "/_agentsrt/metrics"):
            url = f"http://127.0.0.1:{server.port}{path}"
            assert _http.open(url).status == 200
            assert await send(server, "httpx", url, {}, "GET", "") == 403
        assert await send(server, "httpx", f"http://127.0.0.1:{other.port}{LOOK}", {}) == 403
