import json

import pytest
import trio
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from agentsrt import (
    AbortedError,
    Agent,
    App,
    InvalidNameError,
    UnknownClassError,
    rpc,
)
from support.hosting import hosting

ROOT = "/agents/home/h"


class Child(Agent):
    initial_state = 0

    async def on_start(self):
        if self.name == "broken":
            raise RuntimeError("cannot start")

    async def on_request(self, request):
        seen = [self.name, request.url.path, request.url.query, request.headers.get("x-user")]
        return JSONResponse([*seen, (await request.body()).decode()])

    async def on_close(self, connection, code, reason, was_clean):
        self.set_state(self.state + 100)

    @rpc
    async def add(self, by: int = 1) -> int:
        self.set_state(self.state + by)
        return self.state

    @rpc
    async def add_later(self):
        self.schedule(60, self.tell_parent)

    async def tell_parent(self):
        await self.parent_agent(Home).note(f"{self.name} rang")

    @rpc
    async def paths(self):
        return [self.parent_path, self.self_path]

    @rpc
    async def wrong_parent(self):
        self.parent_agent(Child)

    @rpc
    async def leave(self):
        await self.destroy()


class Sub(Agent):
    pass


class Home(Agent):
    initial_state = ()

    async def on_before_sub_agent(self, request, child):
        if status := request.query_params.get("refuse"):
            return Response(status_code=int(status))
        if "rewrite" in request.query_params:
            return Request({**request.scope, "headers": [(b"x-user", child.name.encode())]})
        if "sloppy" in request.query_params:
            return False
        return None

    async def note(self, line: str):
        self.set_state([*self.state, line])

    async def notes(self):
        return self.state

    async def tell(self, name: str, method: str, *args):
        return await getattr(await self.sub_agent(Child, name), method)(*args)

    async def make_sub(self):
        await self.sub_agent(Sub, "x")

    async def children(self) -> list[str]:
        return [child.name for child in self.list_sub_agents(Child)]

    async def knows(self, name: str) -> bool:
        return self.has_sub_agent(Child, name)

    async def abort_child(self, name: str):
        child = await self.sub_agent(Child, name)
        self.abort_sub_agent(Child, name, "enough")
        await child.add()

    async def replace(self, name: str):
        await self.delete_sub_agent(Child, name)
        return await self.tell(name, "add")


@pytest.fixture
async def host(machine):
    async with hosting(machine, App(Home, unlisted=[Child, Sub])) as host:
        yield host


def actor_files(machine):
    return [name for name in machine.drive.files if name.endswith(".db") and "/" in name]


async def test_children_are_listed_oldest_first_and_keep_apart(host):
    home = host.get(Home, "h")
    assert [await home.tell(name, "add") for name in ["z", "a", "z"]] == [1, 1, 2]
    assert await host.get(Home, "other").tell("z", "add") == 1
    assert await home.children() == ["z", "a"]
    assert (await home.knows("a"), await home.knows("b")) == (True, False)


async def test_a_child_that_cannot_start_or_be_named_is_not_listed(host):
    home = host.get(Home, "h")
    with pytest.raises(RuntimeError, match="cannot start"):
        await home.tell("broken", "add")
    with pytest.raises(InvalidNameError, match="NUL"):
        await home.tell("a\0b", "add")
    with pytest.raises(InvalidNameError, match="rename it"):
        await home.make_sub()
    assert await home.children() == []


async def test_a_child_sees_its_decoded_name_and_the_rest_of_the_path(host):
    response = await host.http(f"{ROOT}/x/sub/child/c%2Fd%C3%A9/a//b?q=1", "POST", b"hi")
    assert json.loads(response.body) == ["c/dé", "/a/b", "q=1", None, "hi"]
    assert await host.get(Home, "h").children() == ["c/dé"]


@pytest.mark.parametrize("name", ["a%00b", "%ff", "x" * 2000, "a" + "/sub/child/a" * 3])
async def test_a_bad_child_name_or_depth_is_a_400(host, name):
    assert (await host.http(f"{ROOT}/sub/child/{name}")).status_code == 400


async def test_a_grandchild_knows_its_ancestors(host):
    client = await host.client(f"{ROOT}/sub/child/a/sub/child/b")
    assert (client.greeting[0]["agent"], client.greeting[0]["name"]) == ("child", "b")
    home, a, b = (
        {"class_name": cls, "name": name}
        for cls, name in [("Home", "h"), ("Child", "a"), ("Child", "b")]
    )
    assert await client.call("paths") == [[home, a], [home, a, b]]


async def test_the_parent_stub_checks_the_class(host):
    with pytest.raises(UnknownClassError, match="is a Home, not a Child"):
        await host.get(Home, "h").tell("a", "wrong_parent")
    with pytest.raises(UnknownClassError, match="has no parent"):
        await host.get(Child, "alone").tell_parent()


@pytest.mark.parametrize(("status", "code"), [(403, 4403), (404, 4404), (503, 1011), (302, 1011)])
async def test_a_refusal_creates_no_child(machine, host, status, code):
    url = f"{ROOT}/sub/child/a?refuse={status}"
    assert (await host.http(url)).status_code == status
    client = await host.connect(url)
    assert await client.closed() == (code, f"Sub-agent connection rejected ({status})")
    assert await client.drain() == []
    assert len(actor_files(machine)) == 1


async def test_a_gate_that_returns_false_lets_nothing_through(host):
    assert (await host.http(f"{ROOT}/sub/child/a?sloppy")).status_code == 500
    assert await host.get(Home, "h").children() == []


async def test_the_gate_can_replace_the_request(host):
    response = await host.http(f"{ROOT}/sub/child/a/x?rewrite", "POST", b"hi")
    assert json.loads(response.body) == ["a", "/x", "rewrite", "a", "hi"]
    assert await (await host.client(f"{ROOT}/sub/child/a?rewrite")).call("add") == 1


async def test_aborting_a_child_keeps_its_data_schedule_and_clients(host):
    home, client = host.get(Home, "h"), await host.client(f"{ROOT}/sub/child/a")
    await client.call("add", 5)
    await client.call("add_later")
    with pytest.raises(AbortedError, match="enough"):
        await home.abort_child("a")
    assert await client.call("add") == 6
    await trio.sleep(120)
    assert await home.notes() == ["a rang"]


async def test_a_childs_schedule_fires_after_a_restart_with_no_client(machine):
    app = App(Home, unlisted=[Child])
    async with hosting(machine, app) as host:
        await host.get(Home, "h").tell("a", "add_later")
        machine.lose_power()
    async with hosting(machine, app) as host:
        await trio.sleep(120)
        assert await host.get(Home, "h").notes() == ["a rang"]


@pytest.mark.parametrize("asleep", [False, True])
@pytest.mark.parametrize("afterwards", ["frame", "close"])
async def test_a_deleted_child_stays_gone_whatever_its_client_does(
    machine, host, asleep, afterwards
):
    home, client = host.get(Home, "h"), await host.client(f"{ROOT}/sub/child/a")
    grandchilds_client = await host.client(f"{ROOT}/sub/child/a/sub/child/b")
    await client.call("add_later")
    await trio.sleep(20 if asleep else 0)
    await home.delete_sub_agent("Child", "a")
    await home.delete_sub_agent("Child", "a")
    if afterwards == "frame":
        client.start_call("add")
        assert await client.closed() == (1001, "Sub-agent deleted")
    client.close()
    assert await grandchilds_client.closed() == (1001, "Sub-agent deleted")
    await trio.sleep(120)
    assert (await home.children(), await home.notes()) == ([], ())
    assert len(actor_files(machine)) == 1


async def test_a_child_made_again_at_once_starts_empty(host):
    home = host.get(Home, "h")
    await home.tell("a", "add", 9)
    assert await home.replace("a") == 1
    assert await home.tell("a", "add") == 2


async def test_a_child_can_destroy_itself(machine, host):
    client = await host.client(f"{ROOT}/sub/child/a")
    with pytest.raises(AssertionError, match="Sub-agent deleted"):
        await client.call("leave")
    assert await host.get(Home, "h").children() == []
    assert len(actor_files(machine)) == 1
