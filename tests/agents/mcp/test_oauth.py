import logging

import httpx2
import pytest
from mcp.shared.auth import OAuthClientInformationFull

from agentsrt import AgentRoute, App
from agentsrt.agents.mcp.records import SIGN_IN_SECONDS
from agentsrt.agents.mcp.status import McpError
from agentsrt.runtime.instance.endings import Ending
from support.mcp_agents import URL, User, networked_machine, running
from support.mcp_server import mcp_server

SUM = {"a": 1, "b": 2}


async def approve(auth_url):
    """Plays the browser, and returns where it is sent back to."""
    async with httpx2.AsyncClient(trust_env=False, verify=False) as browser:
        return httpx2.URL((await browser.get(auth_url)).headers["location"])


async def begin(host, server, target=URL, **options):
    added = await (await host.client(target)).call("add", server.url, options)
    assert added["state"] == "authenticating"
    return await approve(added["authUrl"])


async def come_back(host, url, **changes):
    return await host.http(url.copy_merge_params(changes).raw_path.decode())


async def only_server(host):
    [server] = (await host.get(User, "a").servers()).servers.values()
    return server


@pytest.mark.parametrize("sse", [False, True])
async def test_a_sign_in_survives_a_restart_between_redirect_and_callback(sse, caplog):
    caplog.set_level(logging.DEBUG)
    machine = networked_machine()
    async with mcp_server(oauth=True, sse=sse) as server:
        async with running(machine=machine) as host:
            back = await begin(host, server)
            assert str(back).startswith("http://127.0.0.1:8787/agents/user/a/callback?")
            machine.lose_power()
        async with running(machine=machine) as host:
            watcher = await host.client(URL)
            assert (await only_server(host)).state == "authenticating"
            assert (await come_back(host, back)).status_code == 200
            assert await host.get(User, "a").use("add", SUM) == 3
            assert (await come_back(host, back)).status_code == 400
            assert (await only_server(host)).state == "ready"
            seen = str(await watcher.frames())
        async with running(machine=machine) as host:
            assert await host.get(User, "a").use("add", SUM) == 3
    assert len(server.issuer.issued) == 2
    assert not any(token in seen + caplog.text for token in server.issuer.issued)


async def test_a_token_is_refreshed_and_the_user_is_asked_only_when_that_fails():
    async with mcp_server(oauth=True) as server, running() as host:
        user = host.get(User, "a")
        await come_back(host, await begin(host, server))
        assert await user.use("add", SUM) == 3
        server.issuer.access.clear()
        assert await user.use("add", SUM) == 3
        await host.end(User, "a", Ending.EVICT)
        server.issuer.access.clear()
        assert await user.use("add", SUM) == 3

        server.issuer.access.clear()
        server.issuer.refresh.clear()
        assert "must sign in" in await user.use("add", SUM)
        await come_back(host, await approve((await only_server(host)).auth_url))
        assert await user.use("add", SUM) == 3


async def test_a_wrong_state_or_path_leaves_the_sign_in_open():
    async with mcp_server(oauth=True) as server, running() as host:
        back = await begin(host, server)
        assert (await come_back(host, back, state="é" + back.params["state"])).status_code == 400
        assert (await come_back(host, back.copy_with(path=URL + "/other"))).status_code == 404
        await host.get(User, "a").redirect()
        assert (await come_back(host, back)).headers["location"] == "/done"


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"iss": "https://other.example"}, "wrong issuer"),
        ({"error": "access_denied"}, "access_denied"),
        ({"code": "wrong"}, "refused"),
    ],
)
async def test_a_failed_sign_in_is_shown_and_can_be_begun_again(changes, problem):
    async with mcp_server(oauth=True) as server, running() as host:
        back = await begin(host, server)
        await host.get(User, "a").redirect()
        response = await come_back(host, back, **changes)
        assert response.headers["location"].startswith("/oops?a=1&error=")
        assert problem in (await only_server(host)).error
        await come_back(host, back)
        assert server.issuer.issued == []
        await come_back(host, await begin(host, server))
        assert (await only_server(host)).state == "ready"


async def test_an_expired_link_is_refused_and_replaced():
    machine = networked_machine()
    async with mcp_server(oauth=True) as server, running(machine=machine) as host:
        back = await begin(host, server)
        machine.world.skipped = SIGN_IN_SECONDS
        assert b"expired" in (await come_back(host, back)).body
        again = await approve((await only_server(host)).auth_url)
        assert (await come_back(host, again)).status_code == 200


async def test_a_sub_agent_and_a_routed_agent_get_their_callbacks():
    async with mcp_server(oauth=True) as server:
        async with running() as host:
            back = await begin(host, server, URL + "/sub/child/c%20d")
            assert back.path == URL + "/sub/child/c d/callback"
            assert (await come_back(host, back)).status_code == 200
        async with running(App(routes=[AgentRoute("/me", User, name="a")])) as host:
            back = await begin(host, server, "/me", callback_path="/me/back")
            assert (await come_back(host, back)).status_code == 200


async def test_errors_say_what_a_protected_server_needs():
    async with mcp_server(oauth=True) as server, running() as host:
        with pytest.raises(McpError, match="callback_host"):
            await host.get(User, "a").add(server.url)
        with pytest.raises(McpError, match=r"refused the credentials \(HTTP 401\)"):
            await host.get(User, "a").add(server.url, {"headers": {"Authorization": "Bearer no"}})


async def test_a_servers_headers_do_not_go_to_the_sign_in_service():
    async with mcp_server(oauth=True) as server, running() as host:
        await come_back(host, await begin(host, server, headers={"x-key": "k"}))
        assert {path for path, headers in server.requests if "x-key" in headers} == {"/mcp"}


def known_client(server, client_id, secret=None):
    server.issuer.clients[client_id] = OAuthClientInformationFull(
        client_id=client_id,
        client_secret=secret,
        redirect_uris=[f"http://127.0.0.1:8787{URL}/callback"],
        token_endpoint_auth_method="client_secret_post" if secret else "none",
    )


@pytest.mark.parametrize(
    "options",
    [
        {"client_id": "app", "client_secret": "the-client-secret"},
        {"client_id": "app"},
        {"client_metadata_url": "https://app.test/client.json"},
    ],
)
async def test_a_client_that_the_server_knows_signs_in_and_refreshes(options, caplog):
    caplog.set_level(logging.DEBUG)
    machine = networked_machine()
    async with mcp_server(oauth=True, registers=False) as server:
        known_client(server, *options.values())
        async with running(machine=machine) as host:
            back = await begin(host, server, **options)
        async with running(machine=machine) as host:
            assert (await come_back(host, back)).status_code == 200
            assert await host.get(User, "a").use("add", SUM) == 3
            server.issuer.access.clear()
            assert await host.get(User, "a").use("add", SUM) == 3
    assert len(server.issuer.issued) == 4
    assert "the-client-secret" not in caplog.text + str(back)


async def test_a_server_that_takes_only_known_clients_says_what_to_register():
    async with mcp_server(oauth=True, registers=False) as server, running() as host:
        with pytest.raises(McpError, match=r"https://app\.test/agents/user/a/callback.*client_id"):
            await host.get(User, "a").add(server.url, {"callback_host": "app.test"})
