"""Seeded values of every kind, and agents that take one along every path. It is an app, too."""

import dataclasses
import enum
import math
import os
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from random import Random
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic

from agentsrt import Agent, App, rpc

ZONES = [
    *(None, UTC, ZoneInfo("UTC"), ZoneInfo("Europe/Berlin"), ZoneInfo("Australia/Lord_Howe")),
    *(timezone(timedelta(hours=-3, minutes=-30)), timezone(timedelta(hours=1), "CET")),
    timezone(timedelta(seconds=3208)),
]


def moment(r):
    twice, never = datetime(2026, 10, 25, 2, 30), datetime(2026, 3, 29, 2, 30)
    other = datetime(r.randint(2, 9998), 1, 1) + timedelta(seconds=r.uniform(0, 3e7))
    return r.choice([twice, never, other]).replace(tzinfo=r.choice(ZONES), fold=r.randrange(2))


def integer(r):
    return r.choice([0, 1, -1, 2**53 + 1, 2**64 - 1, 2**64, -(2**63) - 1, r.getrandbits(200)])


def number(r):
    return r.choice([0.0, -0.0, 1.0, 1e300, r.random(), math.inf, -math.inf, math.nan])


def text(r):
    return r.choice(["", "1", "null", "é😀\0", " \t\n", "2026-01-01", "0x10"])


def span(r):
    return timedelta(r.randint(-(10**8), 10**8), r.randrange(86400), r.randrange(10**6))


def day(r):
    return moment(r).date()


def uuid(r):
    return UUID(int=r.getrandbits(128))


def decimal(r):
    return Decimal(r.choice(["1.10", "-0", "1E+30", "0.000000001"]))


def blob(r):
    return r.randbytes(r.randrange(5))


KEYS = [text, integer, day, uuid, moment]
"""Those that JSON can hold."""
HASHABLE = [*KEYS, span, decimal, blob, lambda r: moment(r).timetz(), lambda r: None]
LEAVES = [*HASHABLE, number, lambda r: r.random() < 0.5, lambda r: bytearray(blob(r))]


def some(r, make):
    return [make(r) for _ in range(r.choice([0, 1, 1, 2, 2, 3, 3, 9]))]


def member(r):
    if r.random() < 0.2:
        return r.choice([tuple, frozenset])(some(r, lambda r: r.choice(HASHABLE)(r)))
    return r.choice(HASHABLE)(r)


def anything(r, depth=3):
    if r.random() < 0.05:
        return [(text(r), r.choice([n, number(r)])) for n in range(9)]
    kind = r.choice([list, tuple, set, frozenset, dict, None, None]) if depth else None
    if kind is None:
        return r.choice(LEAVES)(r)
    if kind is dict:
        return {key: anything(r, depth - 1) for key in some(r, lambda r: r.choice(KEYS)(r))}
    return kind(some(r, member if kind in (set, frozenset) else lambda r: anything(r, depth - 1)))


class Colour(enum.Enum):
    RED = "red"


class Rank(enum.IntEnum):
    FIRST = 1


class Slot(NamedTuple):
    at: datetime
    length: timedelta


@dataclasses.dataclass(frozen=True)
class Mark:
    at: datetime
    colour: Colour


class Row(msgspec.Struct, array_like=True, tag=True):
    at: time
    rest: Any


class Model(pydantic.BaseModel, populate_by_name=True):
    at: datetime = pydantic.Field(alias="when")
    days: set[date]
    amounts: dict[int, Decimal]
    count: int
    ratio: float
    slot: tuple[UUID, timedelta]
    colour: Colour


class Record(msgspec.Struct, rename="camel"):
    due_at: datetime
    ratio: float
    blob: bytes
    counts: dict[int, int]
    by_rank: dict[Rank, Slot]
    marks: frozenset[Mark]
    rows: list[Row]
    model: Model | None
    rest: Any


def model(r):
    return Model(
        at=moment(r).replace(tzinfo=r.choice(ZONES[:-1])),
        days=set(some(r, day)),
        amounts={r.randrange(9): each for each in some(r, decimal)},
        count=integer(r),
        ratio=number(r),
        slot=(uuid(r), span(r)),
        colour=Colour.RED,
    )


def record(r):
    return Record(
        *(moment(r), number(r), blob(r), {each: integer(r) for each in some(r, integer)}),
        {Rank.FIRST: Slot(moment(r), span(r))},
        frozenset(Mark(each, Colour.RED) for each in some(r, moment)),
        [Row(each.timetz(), anything(r, 1)) for each in some(r, moment)],
        r.choice([None, model(r)]),
        anything(r),
    )


def exactly(value):
    """Equal only for values that nothing tells apart. `==` overlooks zones, types and -0.0."""
    if isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value):
        parts = list(vars(value).values())
    elif isinstance(value, msgspec.Struct):
        parts = msgspec.structs.astuple(value)
    elif isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, list | tuple | set | frozenset):
        parts = value
    else:
        return repr(value)
    shown = [exactly(each) for each in parts]
    return f"{type(value).__name__}{sorted(shown) if isinstance(value, set | frozenset) else shown}"


def keeper(name, shape, make):
    class Keeper(Agent[shape]):
        def value(self, seed):
            return make(Random(seed))

        async def echo(self, value: shape) -> shape:
            return value

        async def node(self):
            return os.environ.get("NODE")

        async def run_job(self, payload: shape):
            self.ctx.storage.kv.put("job", exactly(payload))

        @rpc
        async def store(self, seed, delay):
            value = self.value(seed)
            self.ctx.storage.kv.put("key", value)
            self.set_state(value)
            self.schedule(delay, self.run_job, value)
            await self.attach(seed)

        @rpc
        async def attach(self, seed):
            for connection in self.get_connections():
                connection.set_state(self.value(seed))

        @rpc
        async def attached(self):
            return [exactly(each.state) for each in self.get_connections()]

        @rpc
        async def stored(self):
            kv = self.ctx.storage.kv
            return {
                "get": exactly(kv.get("key", type=shape)),
                "list": exactly(kv.list(prefix="key", type=shape)["key"]),
                "state": exactly(self.state),
                "job": kv.get("job"),
            }

        @rpc
        async def send_to(self, other, seed):
            stub = self.ctx.get(type(self), other)
            return await stub.node(), exactly(await stub.echo(self.value(seed)))

    return type(name, (Keeper,), {})


Untyped = keeper("Untyped", Any, anything)
Typed = keeper("Typed", Record, record)
Modelled = keeper("Modelled", Model, model)
MAKERS = {Untyped: anything, Typed: record, Modelled: model}

app = App(*MAKERS)
