from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec
import pytest
import trio

from agentsrt import Agent, App, CopyError, Settings, get_current_agent, rpc
from agentsrt.agents.wire import MAX_DEPTH
from support.hosting import CallFailed, hosting
from support.machine import settle

URL = "/agents/counter/a"


class Count(msgspec.Struct):
    count: int = 0


class Counter(Agent[Count]):
    initial_state = Count()

    def __init__(self, ctx):
        super().__init__(ctx)
        self.changes = []
        self.errors = []

    def validate_state_change(self, state, source):
        if state.count < 0:
            raise ValueError("too low")

    def should_connection_be_readonly(self, connection, request):
        return "readonly" in request.query_params

    def should_send_protocol_messages(self, connection, request):
        return "quiet" not in request.query_params

    async def on_state_changed(self, state, source):
        self.changes.append((state.count, getattr(source, "id", source)))
        if state.count == 13:
            raise RuntimeError("unlucky")

    async def on_error(self, error):
        self.errors.append(str(error))

    @rpc
    async def set(self, *counts):
        for count in counts:
            self.set_state(Count(count))

    @rpc
    async def get(self) -> int:
        return self.state.count

    async def seen(self):
        return self.changes, self.errors

    async def spoil_in_place(self):
        self.state.count = -5
        self.set_state(self.state)

    async def set_then_roll_back(self):
        with suppress(KeyError), self.ctx.storage.transaction():
            self.set_state(Count(9))
            raise KeyError

    async def lock(self, connection_id: str):
        self.set_connection_readonly(self.get_connection(connection_id))


def state_frame(count):
    return {"type": "cf_agent_state", "state": {"count": count}}


async def test_state_survives_a_power_cut_once_a_client_has_seen_it(machine):
    async with hosting(machine, Counter) as host:
        client = await host.client(URL)
        client.start_call("set", 4)
        assert await client.receive() == '{"type":"cf_agent_state","state":{"count":4}}'
        machine.lose_power()
    async with hosting(machine, Counter) as host:
        assert await host.get(Counter, "a").get() == 4


async def test_a_clients_update_reaches_everyone_but_that_socket(machine):
    async with hosting(machine, Counter) as host:
        writer, twin = await host.client(f"{URL}?_pk=same"), await host.client(f"{URL}?_pk=same")
        quiet = await host.client(f"{URL}?quiet")
        writer.send(state_frame(3))
        assert await twin.frames() == [state_frame(3)]
        assert await writer.frames() == []
        assert quiet.greeting + await quiet.frames() == []


@pytest.mark.parametrize("state", [{"count": -1}, {"count": "many"}, None, [1]])
async def test_an_invalid_update_is_rejected_and_changes_nothing(machine, state):
    async with hosting(machine, Counter) as host:
        writer, watcher = await host.client(URL), await host.client(URL)
        writer.send({"type": "cf_agent_state", "state": state})
        assert await writer.frames() == [
            {"type": "cf_agent_state_error", "error": "State update rejected"}
        ]
        assert await watcher.frames() == []
        assert await writer.call("get") == 0


async def test_the_server_cannot_store_state_that_it_could_not_load(machine):
    async with hosting(machine, Counter) as host:
        with pytest.raises(CopyError, match=r"does not fit Counter's state type.*\$\.count"):
            await host.get(Counter, "a").set("many")


async def test_a_refused_change_made_in_place_does_not_linger(machine):
    async with hosting(machine, Counter) as host:
        counter = host.get(Counter, "a")
        with pytest.raises(ValueError, match="too low"):
            await counter.spoil_in_place()
        assert (await counter.get(), Counter.initial_state) == (0, Count(0))


async def test_state_set_in_a_rolled_back_transaction_is_neither_kept_nor_sent(machine):
    async with hosting(machine, Counter) as host:
        client = await host.client(URL)
        await host.get(Counter, "a").set_then_roll_back()
        assert await client.frames() == []
        assert await client.call("get") == 0


async def test_the_change_hook_runs_in_order_with_its_source_and_reports_errors(machine):
    async with hosting(machine, Counter) as host:
        client = await host.client(f"{URL}?_pk=tab")
        await client.call("set", *range(10, 15))
        client.send(state_frame(1))
        await settle()
        changes, errors = await host.get(Counter, "a").seen()
        assert changes == [*((count, "server") for count in range(10, 15)), (1, "tab")]
        assert errors == ["unlucky"]


async def test_a_connection_stays_readonly_through_hibernation(machine):
    async with hosting(machine, Counter) as host:
        born, made = await host.client(f"{URL}?readonly"), await host.client(f"{URL}?_pk=b")
        await host.get(Counter, "a").lock("b")
        await host.end(Counter, "a", "hibernate")
        for client in (born, made):
            client.send(state_frame(3))
            assert (await client.frames())[0]["error"] == "Connection is readonly"
            with pytest.raises(CallFailed, match=r"^Connection is readonly$"):
                await client.call("set", 3)
            assert await client.call("get") == 0


async def test_stored_state_that_new_code_cannot_read_is_reported_and_kept(machine):
    class Named(msgspec.Struct):
        name: str

    class Changed(Agent[Named]):
        stored_name = "Counter"

        async def get(self):
            return self.state

    async with hosting(machine, Counter) as host:
        await host.get(Counter, "a").set(7)
        host.update_code(App(Changed))
        with pytest.raises(CopyError, match="Give new fields defaults"):
            await host.get(Changed, "a").get()
        host.update_code(App(Counter))
        assert await host.get(Counter, "a").get() == 7


async def test_an_agent_without_state_promises_none(machine):
    class Plain(Agent):
        pass

    async with hosting(machine, Plain) as host:
        identity, mcp = (await host.client("/agents/plain/a")).greeting
        assert identity == {"type": "cf_agent_identity", "name": "a", "agent": "plain"}
        assert mcp["type"] == "cf_agent_mcp_servers"


def test_the_state_type_is_found_through_generic_bases_or_the_initial_state():
    T, Other = TypeVar("T"), TypeVar("Other")

    @dataclass
    class Point:
        x: int = 0

    class Middle(Agent[T], Generic[Other, T]):
        pass

    class Leaf(Middle[str, Count]):
        pass

    class Heir(Leaf):
        pass

    class Inferred(Agent):
        initial_state = Point()

    assert (
        Leaf._agentsrt_state_type,
        Heir._agentsrt_state_type,
        Inferred._agentsrt_state_type,
    ) == (Count, Count, Point)


async def test_no_depth_of_state_locks_other_clients_out(machine):
    class Loose(Agent):
        initial_state = 0

    def nested(depth):
        return '{"type":"cf_agent_state","state":' + "[" * depth + "0" + "]" * depth + "}"

    async with hosting(machine, Loose) as host:
        writer = await host.client("/agents/loose/a")
        writer.send(nested(MAX_DEPTH))
        writer.send(nested(MAX_DEPTH + 1))
        assert len(await writer.frames("cf_agent_state_error")) == 1
        for depth in range(800, 1000):
            writer.send(nested(depth))
        await trio.sleep(60)
        assert nested(MAX_DEPTH) in await (await host.connect("/agents/loose/a")).drain()


async def test_the_change_hook_acts_for_the_client_that_made_the_change(machine):
    seen = []

    class Watched(Agent):
        async def on_state_changed(self, state, source):
            seen.append(get_current_agent().connection is source)

    async with hosting(machine, Watched) as host:
        clients = [await host.client("/agents/watched/a") for _ in range(4)]
        for count in range(20):
            for client in clients:
                client.send(state_frame(count))
            await settle()
    assert seen == [True] * 80


async def test_a_stored_update_is_never_called_rejected(machine, caplog):
    class Slow(Agent):
        async def on_state_changed(self, state, source):
            await trio.sleep(5)

    async with hosting(machine, App(Slow, settings=Settings(max_background_tasks=1))) as host:
        writer = await host.client("/agents/slow/a")
        writer.send(state_frame(1))
        writer.send(state_frame(2))
        assert await writer.frames() == []
        assert state_frame(2) in (await host.client("/agents/slow/a")).greeting
    assert "max_background_tasks" in caplog.text
