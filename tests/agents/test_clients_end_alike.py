"""Whatever order writes and frames arrive in, every client ends up showing the stored state."""

import json
from collections import deque
from random import Random
from typing import Annotated, Any

import msgspec
import pytest
import trio

from agentsrt import Agent, App, rpc
from agentsrt.agents import crossings
from agentsrt.agents.client.address import Address
from agentsrt.agents.client.client import AgentClient
from agentsrt.agents.client.errors import ClientConnectionError
from agentsrt.testing import simulate
from support.hosting import CallFailed, hosting
from support.machine import settle

URL = "/agents/lamp/a"
CAP = 100


class Lamp(Agent):
    initial_state = {"level": 0}

    def validate_state_change(self, state, source):
        if state["level"] < 0:
            raise ValueError("too low")
        state["level"] = min(state["level"], CAP)

    def should_send_protocol_messages(self, connection, request):
        return "quiet" not in request.query_params

    async def on_connect(self, connection, request):
        if "slow" in request.query_params:
            await trio.sleep(crossings.GREETING_DOUBT * 2)

    async def set(self, level):
        self.set_state({"level": level})

    async def stored(self):
        return self.state


def write(level):
    return {"type": "cf_agent_state", "state": {"level": level}}


class StockClient:
    """As the npm client: it shows what it last wrote or was sent, and takes nothing back."""

    def __init__(self):
        self.state = None
        self.unsent = []

    def set_state(self, state):
        self.state = state
        self.unsent.append(json.dumps({"type": "cf_agent_state", "state": state}))

    def take_unsent(self):
        unsent, self.unsent = self.unsent, []
        return unsent

    def received(self, message):
        if (frame := json.loads(message))["type"] == "cf_agent_state":
            self.state = frame["state"]

    def reconnected(self):
        pass


class OurClient:
    """The real Python client, with the test in place of its socket."""

    def __init__(self):
        self._client = AgentClient(Address(f"http://localhost{URL}", None, None), None, 1, 1)
        self.set_state, self.received = self._client.set_state, self._client._inbox.received

    @property
    def state(self):
        return self._client.state

    def take_unsent(self):
        link = self._client._link
        unsent = list(link._outbox) if link.is_ready else []
        for each in unsent:
            link.withdraw(each)
            each.has_left = True
        return [each.message for each in unsent]

    def reconnected(self):
        self._client._link._drop(ClientConnectionError("lost"))
        self._client._inbox.opened()


class Tab:
    """A client, and what is on its way in each direction."""

    def __init__(self, host, client, url):
        self.host, self.client, self.url = host, client, url
        self.peer = None

    async def connect(self):
        if self.peer is not None:
            self.peer.close(1006)
        self.up, self.down = deque(), deque()
        self.peer = await self.host.connect(self.url)
        self.client.reconnected()

    async def deliver_up(self):
        self.up += self.client.take_unsent()
        if moved := bool(self.up):
            self.peer.send(self.up.popleft())
            await settle()
        return moved

    async def deliver_down(self):
        if not self.down:
            self.down += await self.peer.drain()
        if moved := bool(self.down):
            self.client.received(self.down.popleft())
        return moved


async def come_to_rest(tabs):
    for pause in (0, crossings.MAX_PAUSE + 1):
        await trio.sleep(pause)
        while any([await step() for tab in tabs for step in (tab.deliver_down, tab.deliver_up)]):
            pass


async def after_a_pause(peer, *kinds):
    await settle()
    await trio.sleep(crossings.FIRST_PAUSE + 0.1)
    return await peer.frames(*kinds)


async def play(host, seed):
    random, name = Random(seed), f"seed{seed}"
    kinds = [random.choice([StockClient, OurClient]) for _ in range(random.randint(1, 3))]
    tabs = [Tab(host, kind(), f"/agents/lamp/{name}?_pk={n}") for n, kind in enumerate(kinds)]
    for tab in tabs:
        await tab.connect()
    await come_to_rest(tabs)
    steps = {"write": 6, "up": 5, "down": 6, "server": 1, "reconnect": 1, "hibernate": 0.3}
    steps["pause"], paused = 2, 0
    for step in random.choices(list(steps), list(steps.values()), k=random.randint(2, 25)):
        tab = random.choice(tabs)
        match step:
            case "write":
                tab.client.set_state({"level": random.choice([-1, 0, 1, 2, 3, CAP + 1])})
            case "up":
                await tab.deliver_up()
            case "down":
                await tab.deliver_down()
            case "server":
                await host.get(Lamp, name).set(random.randrange(4))
            case "reconnect":
                await tab.connect()
            case "pause" if paused < crossings.GREETING_DOUBT - 2:  # No write is late for longer.
                paused += 1.1
                await trio.sleep(1.1)
            case "hibernate" if host.is_awake(Lamp, name):
                await host.end(Lamp, name, "hibernate")
    await come_to_rest(tabs)
    stored = await host.get(Lamp, name).stored()
    assert [tab.client.state for tab in tabs] == [stored] * len(tabs), f"seed {seed}"
    for tab in tabs:
        tab.peer.close()


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 400), marks=pytest.mark.exhaustive)], ids=str
)
async def test_random_writes_and_delivery_orders_end_alike(machine, seeds):
    async with hosting(machine, Lamp) as host:
        for seed in seeds:
            await play(host, seed)


async def test_a_lone_writer_is_never_echoed(machine):
    async with hosting(machine, Lamp) as host:
        writer, _ = await host.client(URL), await host.client(URL)
        for level in range(5):
            writer.send(write(level))
            await trio.sleep(6 * level)
            assert await after_a_pause(writer) == []


async def test_a_write_is_echoed_however_long_ago_another_was_sent_and_then_echoes_end(machine):
    async with hosting(machine, Lamp) as host:
        writer = await host.client(URL)
        await host.get(Lamp, "a").set(1)
        await trio.sleep(3600)
        assert not host.is_awake(Lamp, "a")
        writer.send(write(2))
        writer.send(write(3))
        assert await after_a_pause(writer) == [write(1), write(3)]
        await trio.sleep(crossings.ANSWER_DOUBT)
        writer.send(write(4))
        await trio.sleep(crossings.MAX_PAUSE * 2)
        assert await writer.frames() == []


@pytest.mark.parametrize("first", [2, -1, CAP + 1], ids=["in doubt", "refused", "changed"])
async def test_a_lone_tab_that_types_fast_is_never_set_back(machine, first):
    async with hosting(machine, Lamp) as host:
        await host.get(Lamp, "a").set(1)
        tab = Tab(host, StockClient(), URL)
        await tab.connect()
        while await tab.deliver_down():
            pass
        for level in [first, *range(3, 60), 59]:
            tab.client.set_state({"level": level})
            while await tab.deliver_down():  # What was sent for the key before crosses this one.
                assert tab.client.state == {"level": level}
            await tab.deliver_up()
            await trio.sleep(0.8)
        assert await after_a_pause(tab.peer) == [write(59)]


async def test_a_write_that_races_another_is_answered_without_a_long_pause(machine):
    async with hosting(machine, Lamp) as host:
        writer = await host.client(URL)
        await host.get(Lamp, "a").set(1)
        writer.send(write(2))
        await trio.sleep(0.2)
        assert await writer.frames() == [write(1), write(2)]


async def test_a_lone_tab_that_keeps_pausing_is_soon_left_alone(machine):
    async with hosting(machine, Lamp) as host:
        writer = await host.client(URL)
        await host.get(Lamp, "a").set(1)
        await trio.sleep(crossings.RACE_WINDOW)
        for level in range(2, 50):
            writer.send(write(level))
            await trio.sleep(5)
        assert await writer.frames() == [write(1), write(2), write(3), write(4)]
        await host.get(Lamp, "a").set(1)
        writer.send(write(2))
        assert await after_a_pause(writer) == [write(1), write(2)]


async def test_an_owed_answer_outlasts_hibernation_but_not_a_later_state(machine):
    async with hosting(machine, Lamp) as host:
        writer = await host.client(URL)
        writer.send(write(CAP + 1))
        await settle()
        await host.end(Lamp, "a", "hibernate")
        assert await after_a_pause(writer) == [write(CAP)]
        writer.send(write(CAP + 1))
        await settle()
        await host.get(Lamp, "a").set(1)
        await trio.sleep(crossings.MAX_PAUSE)
        assert await writer.frames() == [write(1)]


def test_a_simulated_client_shows_the_stored_state_without_a_wait():
    async def scenario(sim):
        tabs = [await sim.connect(Lamp, "a") for _ in range(2)]
        async with trio.open_nursery() as nursery:
            for level in range(1, 7):
                nursery.start_soon(tabs[level % 2].set_state, {"level": level})
        assert [tab.state for tab in tabs] == [await sim.get(Lamp, "a").stored()] * 2
        for level in (CAP + 1, -1):
            await tabs[0].set_state({"level": level})
            assert tabs[0].state == {"level": CAP}

    simulate(App(Lamp), scenario)


async def test_a_client_that_numbers_its_writes_gets_one_echo(machine):
    async with hosting(machine, Lamp) as host:
        writer = await host.client(URL)
        await host.get(Lamp, "a").set(1)
        writer.send(write(2) | {"write": 1})
        writer.send(write(3) | {"write": 2})
        assert await writer.frames() == [write(1), write(2) | {"write": 1}]


async def test_writing_back_the_state_that_came_is_not_echoed(machine):
    async with hosting(machine, Lamp) as host:
        writer = await host.client(URL)
        await host.get(Lamp, "a").set(1)
        writer.send(write(1))
        assert await after_a_pause(writer) == [write(1)]


@pytest.mark.parametrize("query", ["", "?slow"])
async def test_a_write_made_offline_is_echoed_after_a_restart(machine, query):
    async with hosting(machine, Lamp) as host:
        await host.get(Lamp, "a").set(1)
    async with hosting(machine, Lamp) as host:
        writer = await host.connect(URL + query)
        writer.send(write(2))
        assert await after_a_pause(writer, "cf_agent_state") == [write(1), write(2)]


async def test_a_client_that_gets_no_state_learns_none_from_a_refused_or_changed_write(machine):
    async with hosting(machine, Lamp) as host:
        quiet = await host.client(f"{URL}?quiet")
        quiet.send(write(-1))
        quiet.send(write(CAP + 1))
        assert [frame["type"] for frame in await after_a_pause(quiet)] == ["cf_agent_state_error"]


async def test_a_write_that_its_type_changes_is_echoed_but_not_one_in_another_order(machine):
    class Point(msgspec.Struct):
        x: int = 0
        y: int = 0

    class Map(Agent[Point]):
        pass

    async with hosting(machine, Map) as host:
        writer = await host.client("/agents/map/a")
        writer.send({"type": "cf_agent_state", "state": {"y": 1, "x": 2}})
        writer.send({"type": "cf_agent_state", "state": {"y": 3, "z": 4}})
        assert [frame["state"] for frame in await after_a_pause(writer)] == [{"x": 0, "y": 3}]


async def test_our_client_forgets_a_lost_write_to_an_agent_with_no_state(machine):
    class Blank(Agent):
        send_identity_on_connect = False

    async with hosting(machine, Blank) as host:
        tab = Tab(host, OurClient(), "/agents/blank/a")
        await tab.connect()
        await come_to_rest([tab])
        tab.client.set_state(1)
        tab.client.take_unsent()
        await tab.connect()
        await come_to_rest([tab])
        assert tab.client.state is None


async def test_a_sender_is_dropped_if_a_reset_of_its_sub_agent_loses_the_write(machine):
    class Child(Agent):
        async def on_state_changed(self, state, source):
            parent.abort_sub_agent(Child, "c")

    class Parent(Agent):
        async def on_start(self):
            nonlocal parent
            parent = self

    parent = None
    async with hosting(machine, Parent, Child) as host:
        writer = await host.client("/agents/parent/a/sub/child/c")
        writer.send(write(1))
        assert await writer.closed() == (1006, "")


class Shelf(Agent):
    @rpc
    async def find(
        self,
        word: str,
        limit: Annotated[int, msgspec.Meta(gt=0)] = 10,
        genre: str | None = "any",
        extra: Any = "given",
        *rest: int,
    ):
        return [word, limit, genre, extra, *rest]

    @rpc(streaming=True)
    async def count(self, stream, start: int = 1, step: int = 2):
        return [start, step]


async def test_a_skipped_argument_takes_its_default_only_where_none_is_not_allowed(machine):
    async with hosting(machine, Shelf) as host:
        client = await host.client("/agents/shelf/a")
        assert await client.call("find", "oak", None, None, None, 5) == ["oak", 10, None, None, 5]
        assert await client.call("count", None, 5) == [1, 5]
        for name, args in [("word", [None]), ("rest", ["oak", 1, "", 0, None])]:
            with pytest.raises(CallFailed, match=f"Wrong argument '{name}'"):
                await client.call("find", *args)


async def test_a_client_that_was_turned_away_cannot_use_frames_that_it_had_already_sent(machine):
    class Door(Lamp):
        async def on_message(self, connection, message):
            connection.close(4401, "Wrong password")

        @rpc
        async def enter(self):
            self.set_state({"level": 7})

    async with hosting(machine, Door) as host:
        client = await host.client("/agents/door/a")
        client.send("guess")
        client.start_call("enter")
        client.send(write(8))
        assert await client.closed() == (4401, "Wrong password")
        assert await host.get(Door, "a").stored() == {"level": 0}


async def test_a_write_that_came_just_before_its_client_left_is_kept(machine):
    async with hosting(machine, Lamp) as host:
        client = await host.client(URL)
        client.send(write(8))
        client.close()
        assert await host.get(Lamp, "a").stored() == {"level": 8}
