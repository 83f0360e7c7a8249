"""A pydantic model goes wherever a Struct goes, and brings its validators and its schema."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, TypedDict
from uuid import UUID

import msgspec
import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PlainSerializer,
    SecretStr,
    computed_field,
    create_model,
    field_serializer,
    field_validator,
)
from pydantic.alias_generators import to_camel

from agentsrt import Agent, App, CopyError, RpcError, model, rpc, tool
from agentsrt.agents import wire
from agentsrt.runtime.calls.copying import pack
from agentsrt.runtime.cluster import values
from agentsrt.think import Think
from support.think_app import call


class Line(BaseModel):
    sku: str
    count: int = Field(1, gt=0, description="How many.")

    @field_validator("sku")
    @classmethod
    def upper(cls, sku):
        if " " in sku:
            raise ValueError("a SKU has no spaces")
        return sku.upper()


class Cart(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, extra="forbid")

    order_lines: list[Line] = []

    @computed_field
    def total(self) -> int:
        return sum(line.count for line in self.order_lines)


class Awkward(BaseModel):
    model_config = ConfigDict(strict=True)

    when: datetime
    day: date
    wait: timedelta
    price: Decimal
    id: UUID
    pair: tuple[int, int]
    tags: frozenset[str]
    by_number: dict[int, str]
    home: HttpUrl
    file: Path
    written_as: int = Field(0, serialization_alias="other")
    read_as: int = Field(0, alias="from")


AWKWARD = Awkward(
    when=datetime(2026, 1, 2, tzinfo=timezone(timedelta(hours=2))),
    day=date(2026, 1, 2),
    wait=timedelta(days=1, microseconds=5),
    price=Decimal("1.10"),
    id=UUID(int=7),
    pair=(1, 2),
    tags=frozenset("a"),
    by_number={1: "one"},
    home=HttpUrl("https://example.test/a"),
    file=Path("a/b"),
    written_as=3,
    **{"from": 4},
)


class Login(BaseModel):
    token: SecretStr
    key: bytes = b""


class Card(BaseModel):
    kind: Literal["card"]


class Cash(BaseModel):
    kind: Literal["cash"]
    change: int = 0


class Parcel(msgspec.Struct):
    line: Line


class Shop(Agent):
    initial_state = Cart()

    @rpc
    async def add(self, line: Line) -> Cart:
        self.set_state(Cart(order_lines=[*self.state.order_lines, line]))
        return self.state

    async def spoil(self):
        self.state.order_lines[0].count = -1
        self.set_state(self.state)

    async def pay(self, how: Card | Cash, parcels: list[Parcel]) -> tuple[Parcel, Line]:
        assert type(how) is Cash
        return parcels[0], parcels[0].line

    async def keep(self, value: Awkward):
        self.ctx.storage.kv.put("kept", value)
        self.schedule(60, self.ring, value)

    async def ring(self, value: Awkward):
        self.ctx.storage.kv.put("rung", value)

    async def kept(self) -> dict[str, Awkward]:
        return self.ctx.storage.kv.list(type=Awkward)

    async def log_in(self, login: Login) -> Login:
        self.ctx.storage.kv.put("login", login)
        with pytest.raises(CopyError, match=r"SecretStr.*storage\.kv"):
            self.queue(self.log_in, login.model_copy(update={"key": b""}))
        return self.ctx.storage.kv.get("login", type=Login)


class Odd(Agent[Awkward]):
    async def set(self, value: Awkward):
        self.set_state(value)

    async def get(self) -> Awkward:
        return self.state


app = App(Shop, Odd)


async def test_state_and_calls_are_validated_and_use_the_models_aliases(sim):
    sim.start(app)
    tab = await sim.connect(Shop, "s")
    lines = [{"sku": "A1", "count": 1}]
    assert await tab.call("add", {"sku": "a1"}) == {"orderLines": lines, "total": 1}
    with pytest.raises(RpcError, match=r"'line' for add: .*no spaces - at `\$.sku`") as refused:
        await tab.call("add", {"sku": "hunter 2"})
    assert "hunter" not in str(refused.value)
    await tab.set_state({"orderLines": [{"sku": "b", "count": 0}]})
    with pytest.raises(CopyError, match="greater than 0"):
        await sim.get(Shop, "s").spoil()
    sim.inject("kill")
    assert (await sim.get(Shop, "s").add(Line(sku="b"))).order_lines == [
        Line(sku="A1"),
        Line(sku="B"),
    ]
    await sim.settle()
    assert tab.state == {"orderLines": [*lines, {"sku": "B", "count": 1}]}


async def test_a_value_comes_back_the_same_from_state_stubs_jobs_and_storage(sim):
    sim.start(app)
    await sim.get(Shop, "s").keep(AWKWARD)
    await sim.get(Odd, "o").set(AWKWARD)
    sim.inject("kill")
    await sim.advance(61)
    found = [*(await sim.get(Shop, "s").kept()).values(), await sim.get(Odd, "o").get()]
    assert [each.model_dump_json() for each in found] == [AWKWARD.model_dump_json()] * 3


async def test_models_mix_with_unions_and_structs(sim):
    sim.start(app)
    parcel = Parcel(Line(sku="a"))
    assert await sim.get(Shop, "s").pay(Cash(kind="cash"), [parcel]) == (parcel, parcel.line)
    with pytest.raises(CopyError, match="greater than 0"):
        await sim.get(Shop, "s").pay({"kind": "cash"}, [{"line": {"sku": "a", "count": 0}}])


async def test_a_secret_is_kept_whole_or_refused_but_never_stored_as_stars(sim):
    sim.start(app)
    login = Login(token="hunter2", key=b"\xff")
    assert await sim.get(Shop, "s").log_in(login) == login


class Hidden(BaseModel):
    name: str = ""
    password: str = Field("", exclude=True)


class Masked(BaseModel):
    cards: list[Annotated[str, PlainSerializer(lambda card: card[-4:])]]


class Cents(BaseModel):
    amount: Annotated[int, AfterValidator(lambda euros: euros * 100)]


@pytest.mark.parametrize("write", [pack, partial(wire.to_json, to_load=True)])
def test_a_model_that_would_come_back_changed_is_refused_by_its_field(write):
    lossy = {"password": Hidden(password="p"), "cards.0": Masked(cards=["12345"])}
    for field, value in (lossy | {"amount": Cents(amount=1)}).items():
        with pytest.raises(CopyError, match=f"{field} would come back with another value"):
            write([value])
    assert write([Hidden(name="a"), Line(sku="A").model_copy(update={"sku": "tidied"})])


def test_two_models_with_one_name_keep_their_own_schemas():
    billing, shipping = create_model("Address", vat=str), create_model("Address", street=str)

    @tool
    def ship(bill: list[billing], to: list[shipping], tries: Annotated[int, Field(default=3)]): ...

    given = ship.parameters["properties"]
    assert [given[key]["items"]["required"] for key in ("bill", "to")] == [["vat"], ["street"]]
    assert ship.parameters["required"] == ["bill", "to"]


def test_a_model_crosses_to_another_node_as_itself():
    assert values.load(values.dump({"user": AWKWARD})) == {"user": AWKWARD}


class Tree(BaseModel):
    branches: list["Tree"] = []


@tool
def order(
    lines: list[Line],
    how: Annotated[Card | Cash, Field(discriminator="kind")],
    parcel: Parcel | None = None,
    tree: Tree | None = None,
    tip: int = Field(2, le=5, description="In euros."),
) -> Cart:
    """Order things."""
    assert (type(how), tip) == (Cash, 2)
    return Cart(order_lines=lines)


def test_a_tools_schema_has_the_models_rules():
    schema = order.parameters
    count = {"default": 1, "description": "How many.", "exclusiveMinimum": 0, "type": "integer"}
    given = schema["properties"]
    assert schema["required"] == ["lines", "how"]
    assert given["lines"]["items"]["properties"]["count"] == count
    assert [each["properties"]["kind"]["const"] for each in given["how"]["oneOf"]] == [
        "card",
        "cash",
    ]
    assert "exclusiveMinimum" in str(given["parcel"])
    assert given["tip"] == {
        "default": 2,
        "description": "In euros.",
        "maximum": 5,
        "type": "integer",
    }
    assert list(schema["$defs"]) == ["Tree"]


def clerk(*tools):
    return type(
        "Clerk", (Think,), {"get_model": lambda _: model("openai:m"), "get_tools": lambda _: tools}
    )


async def test_a_tool_takes_and_returns_models(sim):
    good = {"lines": [{"sku": "a", "count": 2}], "how": {"kind": "cash"}}
    sim.model.reply(call("order", good | {"tip": 6}), call("order", good)).reply("Done.")
    sim.start(App(cls := clerk(order)))
    tab = await sim.chat(cls)
    await tab.send("Order it.")
    refused, done = tab.messages[-1].tool_calls
    assert "tip: Input should be less than or equal to 5" in refused.error
    assert done.output == {"orderLines": [{"sku": "A", "count": 2}], "total": 2}


class Receipt:
    pass


@dataclass
class Envelope:
    receipt: Receipt


class Opaque(BaseModel, arbitrary_types_allowed=True):
    receipt: Receipt


class Printed(Opaque):
    @field_serializer("receipt")
    def as_text(self, receipt):
        return "a receipt"


@dataclass
class Outcome:
    error: Exception | None = None


class Shape:
    pass


@dataclass
class Circle(Shape):
    radius: int


class Sized(Protocol):
    size: int


class Row(TypedDict):
    when: datetime


def returning(annotation):
    def charge():
        raise AssertionError("It must not run.")

    charge.__annotations__["return"] = annotation
    return tool(charge)


@pytest.mark.parametrize(
    "annotation", [Receipt, list[Receipt], Receipt | None, Envelope, Opaque, dict[str, Path]]
)
async def test_a_result_that_json_cannot_hold_is_refused_before_the_tool_is_offered(
    sim, annotation
):
    sim.model.reply(call("charge", {}))
    sim.expect_error(TypeError)
    sim.start(App(cls := clerk(returning(annotation))))
    tab = await sim.chat(cls)
    await tab.send("Charge me.")
    assert "charge is declared to return" in tab.error and "pydantic model" in tab.error
    assert sim.model.requests == []


@pytest.mark.parametrize(
    "annotation",
    [
        *(None, Any, object, dict, bytes, UUID, Decimal, Shape, Sized, Row, Sequence, BaseModel),
        *(Mapping[str, object], dict | Row | list[int], Literal["a"], Tree, "OnlyForCheckers"),
        *(Annotated[str, Receipt], str | Path, Outcome, Printed, Awkward, Login),
    ],
)
def test_a_result_that_may_fit_is_not_refused(annotation):
    assert returning(annotation).parameters["type"] == "object"


def test_pydantic_and_asyncio_are_not_imported_for_an_app_that_uses_neither(tmp_path):
    script = """
import sys, trio, msgspec
from agentsrt import Agent, App, open_runtime, tool
class Count(msgspec.Struct):
    n: int = 0
class Box(Agent[Count]):
    async def put(self, count: Count) -> Count:
        self.set_state(count)
        self.queue(self.ring, count)
        return count
    async def ring(self, count: Count): ...
@tool
def look(count: Count) -> Count: ...
async def main():
    async with open_runtime(App(Box)) as runtime:
        await runtime.get(Box, "b").put(Count(1))
trio.run(main)
look.parameters
print([name for name in ("pydantic", "agentsrt.runtime.aio.app_task") if name in sys.modules])
"""
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ran.stdout, ran.stderr) == ("[]\n", "")
