import json

import httpx2
import pytest
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route

from agentsrt import Agent, AgentRoute, App, Settings, open_runtime
from agentsrt.agents.paths import kebab_case
from support.hosting import hosting

SHARED = PlainTextResponse("same for all")


class NoteBook(Agent):
    async def on_request(self, request):
        if "shared" in request.query_params:
            return SHARED
        if "forgetful" in request.query_params:
            return {"not": "a response"}
        self.set_state((self.state or 0) + 1)
        return JSONResponse([self.name, request.url.path, self.state])

    async def visits(self) -> int:
        return self.state or 0


class Hidden(Agent):
    pass


async def body(host, target):
    return json.loads((await host.http(target)).body)


@pytest.mark.parametrize(
    ("name", "kebab"),
    [
        ("Counter", "counter"),
        ("AIChatAgent", "a-i-chat-agent"),
        ("MY_AGENT", "my-agent"),
        ("My_Agent", "my--agent"),
        ("Agent_", "agent"),
        ("A_", "a-"),
        ("Bot2", "bot2"),
    ],
)
def test_a_class_is_spelled_as_the_npm_client_spells_it(name, kebab):
    assert kebab_case(name) == kebab


async def test_a_root_name_is_taken_raw_and_strange_names_keep_apart(machine):
    async with hosting(machine, NoteBook) as host:
        for name in ["a%20b", "..", "..%2Fx", "é", "Case", "case", "x" * 1024]:
            got, _, visits = await body(host, f"//agents/note-book//{name}/page")
            assert (got, visits) == (name, 1)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("/agents/unknown/a", "Invalid request"),
        ("/agents/NoteBook/a", "Invalid request"),
        ("/agents/hidden/a", "Invalid request"),
        ("/agents/note-book/sub", "reserved"),
        ("/agents/note-book/" + "x" * 1025, "may take 1024 bytes"),
    ],
)
async def test_a_bad_class_or_name_is_a_400_and_stores_nothing(machine, target, message):
    async with hosting(machine, App(NoteBook, unlisted=[Hidden])) as host:
        response = await host.http(target)
        assert (response.status_code, message in response.body.decode()) == (400, True)
        assert not [name for name in machine.drive.files if "/" in name]


async def test_the_prefix_can_span_segments_or_be_off(machine):
    async with hosting(machine, App(NoteBook, prefix="/api/v1/")) as host:
        assert await body(host, "/api/v1/note-book/a") == ["a", "/api/v1/note-book/a", 1]
        host.update_code(App(NoteBook, prefix=None))
        assert (await host.http("/agents/note-book/a")).status_code == 404


async def test_the_app_can_choose_the_instance_from_the_request(machine):
    async def user(request):
        return request.headers.get("x-user") or PlainTextResponse("sign in", 401)

    routes = [AgentRoute("/me", NoteBook, user), AgentRoute("/lobby", NoteBook, "everyone")]
    async with hosting(machine, App(routes=routes)) as host:
        assert (await host.http("/me")).status_code == 401
        assert not (await host.connect("/me")).socket.accepted
        client = await host.connect("/me/x", {"x-user": "ann"})
        assert (await client.frames())[0]["name"] == "ann"
        assert (await body(host, "/lobby/x"))[0] == "everyone"
        assert (await host.http("/agents/note-book/ann")).status_code == 400
        assert (await host.http("/menu")).status_code == 404


@pytest.mark.parametrize(("verdict", "status"), [(None, 200), (SHARED, 200), (False, 500)])
async def test_only_none_from_the_apps_hook_reaches_the_agent(machine, verdict, status):
    seen = []

    def check(request, target):
        seen.append((target.class_name, target.name))
        return verdict

    async with hosting(machine, App(NoteBook, on_before_agent=check)) as host:
        assert (await host.http("/agents/note-book/a")).status_code == status
        assert await host.get(NoteBook, "a").visits() == (verdict is None)
    assert seen == [("NoteBook", "a")]


async def test_a_handler_that_returns_no_response_is_a_logged_500(machine, caplog):
    async with hosting(machine, NoteBook) as host:
        assert (await host.http("/agents/note-book/a?forgetful")).status_code == 500
    assert "Return a Starlette Response" in caplog.text


async def test_the_unsupported_transport_is_refused_for_good(machine):
    async with hosting(machine, NoteBook) as host:
        client = await host.connect("/agents/note-book/a?__agents_transport=capnweb")
        code, reason = await client.closed()
        assert (code, "not supported" in reason) == (4400, True)


async def test_a_full_mailbox_is_a_503(machine):
    machine.drive.sync_time = 1
    async with hosting(machine, App(NoteBook, settings=Settings(max_pending_events=1))) as host:
        waiting = host.get(NoteBook, "a").visits()
        response = await host.http("/agents/note-book/a")
        assert (response.status_code, b"overloaded" in response.body) == (503, True)
        assert await waiting == 0


@pytest.mark.parametrize(
    ("origins", "origin", "host_header", "allowed"),
    [
        (None, "http://localhost:5173", "127.0.0.1:8787", True),
        (None, "http://[::1]:3000", "127.0.0.1:8787", True),
        (None, "https://evil.example", "127.0.0.1:8787", False),
        (None, "http://localhost.evil.example", "127.0.0.1:8787", False),
        (None, "http://localhost@evil.example", "127.0.0.1:8787", False),
        (None, "http://rebound.example:8787", "rebound.example:8787", False),
        (None, "null", "127.0.0.1:8787", False),
        (None, "http://[", "127.0.0.1:8787", False),
        (["https://App.example/"], "https://app.example:443", "127.0.0.1:8787", True),
        (["https://app.example"], "http://app.example", "127.0.0.1:8787", False),
        (["https://app.example"], "http://localhost:5173", "127.0.0.1:8787", False),
        (["https://app.example"], "http://127.0.0.1:8787", "127.0.0.1:8787", True),
        (["*"], "https://any.example", "127.0.0.1:8787", True),
    ],
)
async def test_one_list_of_origins_governs_sockets_http_and_cors(
    machine, origins, origin, host_header, allowed
):
    url, headers = "/agents/note-book/a", {"origin": origin, "host": host_header}
    async with hosting(machine, App(NoteBook, origins=origins)) as host:
        asking = headers | {"access-control-request-method": "POST"}
        preflight = await host.http(url, "OPTIONS", headers=asking)
        response = await host.http(url, headers=headers)
        statuses = (preflight.status_code, response.status_code)
        assert statuses == ((204, 200) if allowed else (403, 403))
        assert (await host.connect(url, headers)).socket.accepted == allowed
        assert await host.get(NoteBook, "a").visits() == allowed
    for each in (preflight, response):
        expected = "*" if origins == ["*"] else origin if allowed else None
        assert each.headers.get("access-control-allow-origin") == expected
        assert ("access-control-allow-credentials" in each.headers) == (expected == origin)


async def test_one_clients_cors_headers_never_reach_another(machine):
    url = "/agents/note-book/a?shared"
    async with hosting(machine, NoteBook) as host:
        await host.http(url, headers={"origin": "http://localhost:1"})
        assert "access-control-allow-origin" not in (await host.http(url)).headers


async def test_own_routes_reach_the_runtime_under_the_same_origin_rules(tmp_path):
    async def visits(request):
        return JSONResponse(await request.state.runtime.get(NoteBook, "a").visits())

    app = App(NoteBook, routes=[Route("/visits", visits)])
    async with open_runtime(app, data=tmp_path) as runtime:
        transport = httpx2.ASGITransport(runtime.asgi)
        async with httpx2.AsyncClient(transport=transport, base_url="http://lan.example") as http:
            await http.get("/agents/note-book/a")
            own = await http.get("/visits", headers={"origin": "http://lan.example"})
            foreign = await http.get("/visits", headers={"origin": "http://evil.example"})
            assert (await http.get("/agents/note-book")).status_code == 404
    assert (own.json(), own.headers["access-control-allow-origin"]) == (1, "http://lan.example")
    assert (foreign.status_code, "App(origins=" in foreign.text) == (403, True)


def test_mistakes_in_an_app_are_explained():
    with pytest.raises(TypeError, match="subclass of Agent"):
        App([NoteBook])
    with pytest.raises(ValueError, match="would share data"):
        App(NoteBook, type("NoteBook", (Agent,), {}))
    with pytest.raises(ValueError, match="in a URL"):
        App(NoteBook, type("NOTE_BOOK", (Agent,), {}))
    with pytest.raises(ValueError, match="not an origin"):
        App(NoteBook, origins=["example.com"])
    with pytest.raises(ValueError, match="no parameters"):
        AgentRoute("/users/{name}", NoteBook, "x")
