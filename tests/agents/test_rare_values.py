"""Values whose plain form has another order, or keys that it cannot hold."""

import json
from collections import Counter, OrderedDict
from datetime import date, datetime
from random import Random
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest

from agentsrt import Agent, App, workflow
from agentsrt.runtime.calls import json_values
from agentsrt.runtime.calls.copying import pack, unpack
from agentsrt.testing import simulate

WHEN = datetime(2026, 7, 1, 0, 30, tzinfo=ZoneInfo("Europe/Berlin"))


class Seat(msgspec.Struct, frozen=True):
    row: int
    day: date = date(2026, 1, 1)
    near: tuple[int, ...] = (1, 2)


class Routes(pydantic.BaseModel):
    known: set[tuple[int, ...]]


def through_msgpack(value, shape=Any):
    return unpack(pack(value), shape)


def through_json(value, shape=Any):
    return json_values.load(json_values.dump(value), shape)


either_format = pytest.mark.parametrize("through", [through_msgpack, through_json])


def edited(value, edit):
    stored = json_values.dump(value)
    return json_values.keeping_unchanged(edit(json.loads(stored)), stored)


@either_format
@pytest.mark.parametrize("keys", [(1, 2, 3), "abc"])
def test_an_ordered_dict_keeps_its_order_and_each_key_its_value(through, keys):
    cache = OrderedDict(zip(keys, (WHEN, (2,), "x"), strict=True))
    cache.move_to_end(keys[0])
    assert repr(through(cache)) == repr(cache)
    assert list(through(cache, dict).items()) == list(cache.items())


@either_format
def test_a_counter_and_an_ordered_dict_come_back_through_their_annotations(through):
    assert repr(through(Counter("aab"))) == repr(through(Counter("aab"), Counter[str]))
    assert through(Counter("aab")).most_common(1) == [("a", 2)]
    seats = OrderedDict(a=Seat(1))
    assert repr(through(seats, OrderedDict[str, Seat])) == repr(seats)


@pytest.mark.parametrize("count", [1, 20, 70])
def test_a_dict_with_records_as_keys_comes_back(count):
    value = [{Seat(row): WHEN for row in range(count)}]
    assert repr(through_msgpack(value, list[dict[Seat, datetime]])) == repr(value)
    (untyped,) = through_msgpack(value)
    assert repr(list(untyped.items())) == repr(
        [(msgspec.structs.asdict(seat), WHEN) for seat in value[0]]
    )
    assert repr(through_msgpack([untyped], list[dict[Seat, datetime]])) == repr(value)


@either_format
def test_a_models_set_loses_no_member(through):
    random = Random(1)
    for _ in range(30):
        routes = Routes(known=set())
        routes.known |= {tuple(range(n, n + random.randint(1, 3))) for n in range(60)}
        for each in list(routes.known):
            if random.random() < 0.8:
                routes.known.remove(each)
        assert through(routes, Routes) == routes


@either_format
def test_an_objects_attributes_come_back(through):
    class Booking:
        def __init__(self):
            self.when = WHEN

    booking = Booking()
    assert repr(through(vars(booking))) == repr({"when": WHEN})


def test_items_that_a_client_only_moves_stay_as_they_were_given():
    items = [{"at": WHEN.replace(day=day), "tags": {day}} for day in (1, 2, 3)]
    assert repr(edited(items, lambda plain: plain[1:])) == repr(items[1:])
    assert repr(edited(items, lambda plain: plain[::-1])) == repr(items[::-1])
    assert repr(edited(items, lambda plain: [0, *plain])) == repr([0, *items])
    changed = edited(items, lambda plain: [plain[0] | {"tags": []}, plain[2]])
    assert repr(changed) == repr([items[0] | {"tags": []}, items[2]])


def test_a_clients_true_is_not_taken_for_the_one_that_it_replaces():
    assert edited({"on": 1, "at": WHEN}, lambda plain: plain | {"on": True})["on"] is True
    assert repr(edited({"at": (1.0, 2.5)}, lambda _: {"at": [1, 2.5]})) == "{'at': (1.0, 2.5)}"


def test_a_steps_result_stays_an_ordered_dict():
    cache = OrderedDict({1: Seat(1), 2: WHEN})
    cache.move_to_end(1)

    class Runner(Agent):
        @workflow
        async def flow(self, step):
            return repr(await step.run("load", self.load))

        async def load(self):
            return cache

        async def go(self):
            self.workflows.start(self.flow, id="r")
            return (await self.workflows.wait("r")).result

    async def scenario(sim):
        assert await sim.get(Runner, "a").go() == repr(cache)

    simulate(App(Runner), scenario)


def test_an_idempotent_schedule_knows_a_set_in_any_order():
    class Watcher(Agent):
        async def check(self, payload): ...

        async def plan(self):
            # 0 and 8 collide, so these sets differ in order, as sets of texts do between processes.
            payloads = [{"ids": {1: set(order)}} for order in ([0, 8], [8, 0])]
            assert repr(payloads[0]) != repr(payloads[1])
            payloads += [[8, 0], set(iter([8, 0]))]  # An earlier release stored a set as a list.
            return [self.schedule_every(60, "check", each).id for each in payloads]

    async def scenario(sim):
        first, second, third, fourth = await sim.get(Watcher, "a").plan()
        assert first == second != third == fourth

    simulate(App(Watcher), scenario)
