"""A value comes back as it was given, or is refused at once."""

import json
import math
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta, timezone
from random import Random
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
import trio

from agentsrt import Agent, App, CopyError, migration, workflow
from agentsrt.agents.dropped_fields import dropped_fields
from agentsrt.runtime.calls import json_values, zones
from agentsrt.runtime.calls.copying import pack, unpack, without_note
from agentsrt.testing import simulate
from support import any_values
from support.any_values import MAKERS, Colour, Mark, Slot, Untyped, exactly

BERLIN = ZoneInfo("Europe/Berlin")
WHEN = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=BERLIN)
RICH = {"when": WHEN, "tags": {"a"}, "pair": (1, b"\xff"), "by_id": {7: math.inf}}
RICH_AS_JSON = {
    "when": "2026-10-25T02:30:00+01:00",
    "tags": ["a"],
    "pair": [1, "/w=="],
    "by_id": {"7": None},
}
SHAPES = {Untyped: Any, any_values.Typed: any_values.Record, any_values.Modelled: any_values.Model}


def through_msgpack(value, shape=Any):
    return unpack(pack(value), shape)


def through_json(value, shape=Any):
    return json_values.load(json_values.dump(value), shape)


either_format = pytest.mark.parametrize("through", [through_msgpack, through_json])
each_keeper = pytest.mark.parametrize("cls", MAKERS, ids=lambda cls: cls.__name__)


def inside(work, cls=Untyped):
    class Host(cls):
        async def run(self):
            work(self)

    async def scenario(sim):
        await sim.get(Host, "a").run()

    simulate(App(Host), scenario)


@each_keeper
@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 100), marks=pytest.mark.exhaustive)]
)
def test_every_path_gives_a_value_back_before_and_after_a_restart(cls, seeds):
    async def scenario(sim):
        given = {seed: MAKERS[cls](Random(seed)) for seed in seeds}
        stubs = {seed: sim.get(cls, str(seed)) for seed in seeds}
        for seed, value in given.items():
            assert exactly(await stubs[seed].echo(value)) == exactly(value), seed
            client = await sim.connect(cls, str(seed))
            await stubs[seed].store(seed, 1000)
            assert set((await stubs[seed].stored()).values()) == {exactly(value), None}, seed
            sim.inject("hibernate", sim.id_of(cls, str(seed)))
            # A connection's state has no annotation.
            assert await stubs[seed].attached() == [exactly(through_msgpack(value))], seed
            await client.disconnect()
        sim.inject("kill")
        await sim.advance(1100)
        for seed, value in given.items():
            assert set((await stubs[seed].stored()).values()) == {exactly(value)}, seed

    simulate(any_values.app, scenario)


@either_format
@each_keeper
def test_many_more_values_survive_each_format(through, cls):
    for seed in range(200):
        value = MAKERS[cls](Random(seed))
        assert exactly(through(value, SHAPES[cls])) == exactly(value), seed


@either_format
def test_without_an_annotation_an_apps_class_gives_its_data(through):
    given = [Mark(WHEN, Colour.RED), Slot(WHEN, timedelta(1)), defaultdict(set, a={1})]
    data = [{"at": WHEN, "colour": "red"}, (WHEN, timedelta(1)), {"a": {1}}]
    assert exactly(through(given)) == exactly(data)
    assert exactly(through({Mark(WHEN, Colour.RED)})) == exactly(data[:1])


class Text(str):
    pass


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize("write", [pack, json_values.dump])
@pytest.mark.parametrize(
    "value", ["\ud800", CYCLE, Text("a"), object(), [2**70, object()]], ids=type
)
def test_what_cannot_come_back_is_refused_at_once(write, value):
    with pytest.raises(CopyError):
        write(value)


def test_plain_data_is_stored_as_it_always_was():
    plain = {"a": [1, -0.0, None, True, "é"], "b": {}}
    assert json_values.dump(plain) == msgspec.json.encode(plain).decode()
    for value in (plain, {1: b"x", 2: math.nan}, datetime(2026, 1, 1, tzinfo=UTC), Colour.RED):
        assert pack(value) == msgspec.msgpack.encode(value)


def test_any_other_value_keeps_its_plain_form_for_other_readers():
    assert without_note(pack(RICH)) == msgspec.msgpack.encode(RICH)
    assert json.loads(json_values.dump(RICH)) == RICH_AS_JSON


class Order(msgspec.Struct):
    id: str
    items: list[int]
    at: datetime


@either_format
def test_an_annotation_may_still_ask_for_the_plain_form(through):
    order = through({"id": UUID(int=1), "items": {3}, "at": WHEN}, Order)
    assert exactly(order) == exactly(Order(str(UUID(int=1)), [3], WHEN))
    assert through(date(2026, 1, 2), str) == "2026-01-02"
    with pytest.raises((CopyError, msgspec.ValidationError)):
        through([2**70], list[str])


class Booking(msgspec.Struct):
    at: datetime
    day: int = 0

    def __post_init__(self):
        self.day = self.at.day


class Parsed(pydantic.BaseModel):
    day: date

    @pydantic.field_validator("day", mode="before")
    @classmethod
    def parse(cls, text):
        return date.fromisoformat(text)


@either_format
def test_a_types_own_code_gets_the_local_time_or_the_text_that_it_expects(through):
    assert through({"at": datetime(2026, 7, 1, 0, 30, tzinfo=BERLIN)}, Booking).day == 1
    assert through({"day": date(2026, 1, 2)}, Parsed).day == date(2026, 1, 2)


def test_a_strict_model_stays_strict_in_json():
    class Strict(pydantic.BaseModel, strict=True):
        at: datetime
        count: int

    with pytest.raises(msgspec.ValidationError, match="count"):
        through_json({"at": WHEN, "count": "5"}, Strict)


def test_a_time_keeps_its_instant_where_its_zone_is_unknown_or_has_other_rules():
    stored = datetime(2026, 7, 1, 12, tzinfo=timezone(timedelta(hours=5)))
    assert exactly(zones.in_zone(stored, ("No/Where", None, 0))) == exactly(stored)
    moved = zones.in_zone(stored, ("Europe/Berlin", None, 0))
    assert exactly(moved) == exactly(datetime(2026, 7, 1, 9, tzinfo=BERLIN))


def test_json_that_was_edited_or_ends_in_blanks_reads_as_it_stands():
    assert json_values.load(json_values.dump((1, 2)).replace("2", "2,3")) == [1, 2, 3]
    assert json_values.load(json_values.dump(msgspec.Raw(b"[1]" + b" " * 40))) == [1]


def test_a_keys_note_goes_and_comes_back_with_its_value():
    def work(agent):
        storage, kv = agent.ctx.storage, agent.ctx.storage.kv
        for erase in (lambda: kv.put("k", [1]), lambda: kv.delete("k"), storage.delete_all):
            kv.put("k", (1,))
            with pytest.raises(ZeroDivisionError), storage.transaction():
                erase()
                raise ZeroDivisionError
            assert kv.get("k") == (1,)
            erase()
            assert not kv._database.run("SELECT 1 FROM _cf_meta WHERE key GLOB 'note:*'")

    inside(work)


def test_jobs_show_their_payloads_and_are_matched_as_json():
    def work(agent):
        first = agent.schedule(9, agent.run_job, RICH, idempotent=True)
        assert exactly(first.payload) == exactly(RICH)
        assert agent.schedule(9, agent.run_job, RICH_AS_JSON, idempotent=True).id == first.id
        agent.queue(agent.run_job, RICH)
        for wanted in (WHEN, RICH_AS_JSON["when"]):
            assert exactly([e.payload for e in agent.get_queues("when", wanted)]) == exactly([RICH])

    inside(work)


class Guarded(Agent):
    initial_state = RICH | {"count": 0}

    def validate_state_change(self, state, source):
        assert state["pair"] == self.state["pair"]

    async def keep(self):
        self.set_state(self.state)

    async def read(self):
        return self.state


def test_a_client_gets_plain_json_and_changes_only_what_it_edits():
    async def scenario(sim):
        client = await sim.connect(Guarded, "a")
        assert client.state == RICH_AS_JSON | {"count": 0}
        edits = {"count": 1, "tags": ["b"]}
        await client.set_state(client.state | edits | {"by_id": {"7": None, "x": 1}})
        await sim.settle()
        state = await sim.get(Guarded, "a").read()
        assert exactly(state) == exactly(RICH | edits | {"by_id": {7: math.inf, "x": 1}})

    simulate(App(Guarded), scenario)


class Reading(msgspec.Struct):
    ratio: float


def test_a_dropped_field_is_noticed_beside_a_value_that_json_cannot_hold():
    stored = json_values.dump({"ratio": math.nan, "old": (1,)})
    assert dropped_fields(stored, Reading) == ["old"]


def test_a_migration_gets_plain_json_and_changes_only_what_it_edits():
    @migration(to=2)
    def add_total(self, state):
        assert state == RICH_AS_JSON | {"count": 0}
        return state | {"total": (5,)}

    newer = type("Guarded", (Guarded,), {"add_total": add_total})

    async def scenario(sim):
        await sim.get(Guarded, "a").keep()
        sim.inject("code_update", app=App(newer))
        state = await sim.get(newer, "a").read()
        assert exactly(state) == exactly(RICH | {"count": 0, "total": (5,)})

    simulate(App(Guarded), scenario)


def test_workflows_and_fibers_keep_values_across_a_restart():
    seen = []
    mixed = {Colour.RED, date(2026, 1, 2), 3, (4,)}

    class Worker(Agent):
        @workflow
        async def flow(self, step, untyped, typed: datetime):
            async def annotated() -> datetime:
                return WHEN

            results = [
                await step.run("typed", annotated),
                await step.run("untyped", lambda: [RICH, Mark(WHEN, Colour.RED)]),
                await step.run("mixed", lambda: mixed),
            ]
            seen.append([untyped, typed, *results, await step.wait_for("go")])
            return RICH

        async def begin(self):
            async def hold(fiber):
                fiber.stash(RICH)
                await trio.sleep_forever()

            self.workflows.start(self.flow, RICH, WHEN, id="run", metadata=RICH)
            await self.start_fiber("fiber", hold)

        async def on_fiber_recovered(self, fiber):
            seen.append(fiber.snapshot)

        async def go(self):
            self.workflows.send("run", "go", RICH)

        async def outcome(self):
            run = self.workflows.get("run")
            return run.result, run.metadata

    async def scenario(sim):
        worker = sim.get(Worker, "a")
        await worker.begin()
        await sim.advance(5)
        sim.inject("kill")
        await sim.advance(60)
        await worker.go()
        await sim.settle()
        assert exactly(await worker.outcome()) == exactly((RICH, RICH))

    simulate(App(Worker), scenario)
    results = [WHEN, [RICH, Mark(WHEN, Colour.RED)], mixed]
    assert exactly(seen) == exactly([RICH, [RICH, WHEN, *results, RICH]])
