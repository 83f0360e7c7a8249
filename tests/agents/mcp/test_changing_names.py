"""A name whose address changes between two look-ups leads to no forbidden address.

In the served app, 127.0.0.2 stands for a private address and names are resolved by a stand-in,
so even a failing check would reach only this test's own listener.
"""

import json
import socket
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from agentsrt.runtime.network import FIND_ADDRESSES, SharedPool
from support.mcp_server import mcp_server
from support.process import Server, write_files

APP = """
import socket
from collections import Counter

import {library}

from agentsrt import Agent, App, RetryOptions, rpc
from agentsrt.agents.mcp import addresses

addresses.is_allowed = lambda address: address == "127.0.0.1"
look_ups, real = Counter(), socket.getaddrinfo

def stand_in(host, port, family=0, type=0, proto=0, flags=0):
    '''after-2.test leads to the forbidden address after two look-ups.'''
    name = host.decode() if isinstance(host, bytes) else host
    if name.endswith(".test") and not flags & socket.AI_NUMERICHOST:
        look_ups[name] += 1
        host = "127.0.0.2" if look_ups[name] > int(name[6:].split(".")[0]) else "127.0.0.1"
    return real(host, port, family, type, proto, flags | socket.AI_NUMERICHOST)

socket.getaddrinfo = stand_in

class User(Agent):
    @rpc
    async def add(self, url: str) -> str:
        await {library}.sleep(0)
        look_ups.clear()
        retry = RetryOptions(max_attempts=1)
        try:
            return str(await self.add_mcp_server("it", url, retry=retry))
        except Exception as error:
            return str(error)

app = App(User, async_library="{library}")
"""


class Site(BaseHTTPRequestHandler):
    """/mcp refuses, /redirect leads there, and /oauth/NAME asks for a sign-in at NAME."""

    def handle(self):
        if self.rfile.peek(1).startswith(b"\x16"):  # A sign-in service must have https.
            self.server.heard.append("TLS")
        else:
            super().handle()

    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.heard.append(self.path)
        origin = f"https://{self.path.rpartition('/')[2]}:{self.server.server_port}"
        headers, body, status = {}, b"", 404
        if self.path.startswith("/redirect"):
            status, headers = 307, {"location": "/mcp"}
        elif self.path.startswith("/oauth/"):
            described_at = f"http://127.0.0.1:{self.server.server_port}/about{self.path}"
            status, headers = (
                401,
                {"www-authenticate": f'Bearer resource_metadata="{described_at}"'},
            )
        elif self.path.startswith("/about/"):
            resource = f"http://127.0.0.1:{self.server.server_port}{self.path[6:]}"
            body = json.dumps({"resource": resource, "authorization_servers": [origin]}).encode()
            status, headers = 200, {"content-type": "application/json"}
        self.send_response(status)
        for name, value in (headers | {"content-length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


@contextmanager
def site(host, port=0, tls=None):
    with ThreadingHTTPServer((host, port), Site) as server:
        server.heard = []
        if tls is not None:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.mark.exhaustive
@pytest.mark.parametrize("library", ["trio", "asyncio"])
async def test_whichever_look_up_changes_nothing_reaches_the_forbidden_address(tmp_path, library):
    write_files(tmp_path, {"app.py": APP.format(library=library)})
    with (
        site("127.0.0.1") as allowed,
        site("127.0.0.2", port := allowed.server_port) as forbidden,
        Server(tmp_path, "app.py", env={"no_proxy": "*"}) as server,
    ):
        for number, (url, reached) in enumerate(
            [
                ("http://{name}:{port}/mcp", "/mcp"),
                ("http://{name}:{port}/redirect", "/mcp"),
                ("http://127.0.0.1:{port}/oauth/{name}", "TLS"),
            ]
        ):
            allowed.heard.clear()
            outcomes = [
                await server.call(
                    "add",
                    url.format(name=f"after-{turn}.test", port=port),
                    path=f"/agents/user/{number}-{turn}",
                )
                for turn in range(1, 7)
            ]
            assert forbidden.heard == []
            assert reached in allowed.heard, outcomes
            assert "after-1.test is a private" in outcomes[0]


async def test_a_checked_request_uses_no_connection_that_an_unchecked_one_opened(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")

    async def refuse(host):
        raise PermissionError(host)

    async with mcp_server() as served, httpx2.AsyncClient(transport=SharedPool()) as client:
        await client.get(served.origin)
        with pytest.raises(PermissionError):
            await client.get(served.origin, extensions={FIND_ADDRESSES: refuse})
        assert len(served.requests) == 1


@pytest.mark.exhaustive
async def test_the_next_address_is_tried_and_the_certificate_must_fit_the_name(monkeypatch):
    import trustme

    monkeypatch.setenv("no_proxy", "*")
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("right.test").configure_cert(context)

    async def find(host):
        return ["127.0.0.2", "127.0.0.1"]

    pool = SharedPool()
    pool._tls = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    with site("127.0.0.1", tls=context) as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.2", port := server.server_port))
        async with httpx2.AsyncClient(transport=pool) as client:
            checked = {FIND_ADDRESSES: find}
            assert (
                await client.get(f"https://right.test:{port}", extensions=checked)
            ).status_code == 404
            with pytest.raises(httpx2.ConnectError):
                await client.get(f"https://wrong.test:{port}", extensions=checked)
