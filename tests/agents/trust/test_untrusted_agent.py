"""State, sub-agents and the log, with `trust_clients=False`."""

import pytest
import trio

from agentsrt import Agent, App, rpc
from agentsrt.agents.trust import QUIET_PERIOD
from support.distrust import refusals, refused
from support.hosting import hosting

REJECTED = {"type": "cf_agent_state_error", "error": "State update rejected"}


class Plain(Agent):
    initial_state = {"n": 0}

    @rpc
    async def read(self):
        return self.state["n"]

    @rpc
    async def write(self, n: int):
        self.set_state({"n": n})

    @rpc
    async def children(self):
        return [each.name for each in self.list_sub_agents()]

    @rpc
    async def make(self, name: str):
        await self.sub_agent(Plain, name)

    @rpc
    async def remove(self, name: str):
        await self.delete_sub_agent(Plain, name)


class Checks:
    def validate_state_change(self, state, source):
        if state["n"] < 0:
            raise ValueError("negative")


class Mixed(Checks, Plain):
    pass


class Hidden(Plain, Checks):
    """Python never calls this mixin's hook."""


class SignedIn(Plain):
    async def on_before_sub_agent(self, request, child):
        return None


class Admitting(Plain):
    async def on_before_sub_agent(self, request, child):
        await self.sub_agent(Plain, child.name)


CLASSES = (Plain, Mixed, Hidden, SignedIn, Admitting)
APP = App(*CLASSES, trust_clients=False)


async def replace_state(client, n):
    client.send({"type": "cf_agent_state", "state": {"n": n}})
    return await client.frames()


@pytest.mark.parametrize("url_class", ["plain", "hidden"])
async def test_state_that_nothing_validates_is_the_servers_alone(machine, url_class, caplog):
    async with hosting(machine, APP) as host:
        client = await host.client(f"/agents/{url_class}/a")
        assert await replace_state(client, 5) == [REJECTED]
        await trio.sleep(30)  # It hibernates.
        assert await client.frames() == [{"type": "cf_agent_state", "state": {"n": 0}}]
        assert await replace_state(client, 5) == [REJECTED]
        assert await client.call("read") == 0
        await client.call("write", 7)
        assert await client.call("read") == 7
    assert "validate_state_change" in refusals(caplog)[0]["cure"]


async def test_a_mixins_validation_lets_clients_change_the_state(machine):
    async with hosting(machine, APP) as host:
        client = await host.client("/agents/mixed/a")
        assert await replace_state(client, 5) == []
        assert await replace_state(client, -1) == [REJECTED]
        assert await client.call("read") == 5


async def test_a_code_update_brings_its_own_setting(machine):
    async with hosting(machine, App(*CLASSES)) as host:
        for app, answer in ((APP, [REJECTED]), (App(*CLASSES), [])):
            host.update_code(app)
            assert await replace_state(await host.client("/agents/plain/a"), 5) == answer


async def test_many_refusals_on_many_agents_make_one_line_a_minute(machine, caplog):
    async with hosting(machine, APP) as host:
        for name in range(10):
            client = await host.client(f"/agents/plain/{name}")
            for _ in range(5):
                assert await replace_state(client, 5) == [REJECTED]
        assert len(caplog.records) == 1
        await trio.sleep(QUIET_PERIOD)
        await replace_state(client, 5)
    assert [line.get("unlogged") for line in refusals(caplog)] == [None, 49]


@pytest.mark.parametrize("url_class", ["plain", "signed-in"])
async def test_a_url_reaches_a_sub_agent_only_while_it_exists(machine, url_class, caplog):
    async with hosting(machine, APP) as host:
        parent = await host.client(f"/agents/{url_class}/a")
        path = f"/agents/{url_class}/a/sub/plain/kid"
        assert (await host.http(path)).body == b"Not Found"
        stranger = await host.connect(path)
        assert (await stranger.closed())[0] == 4404
        assert await parent.call("children") == []

        await parent.call("make", "kid")
        child = await host.client(path)
        assert (await host.http(f"{path}/sub/plain/grandchild")).body == b"Not Found"
        assert await child.call("children") == []

        await parent.call("remove", "kid")
        assert (await host.http(path)).body == b"Not Found"
        assert await parent.call("children") == []
    assert set(refused(caplog)) == {"sub_agent"}


async def test_a_hook_admits_a_new_sub_agent_by_creating_it(machine):
    async with hosting(machine, APP) as host:
        assert await (await host.client("/agents/admitting/a/sub/plain/kid")).call("read") == 0


def test_a_setting_read_from_the_environment_is_not_taken_for_true():
    with pytest.raises(TypeError, match="True or False"):
        App(Plain, trust_clients="false")
