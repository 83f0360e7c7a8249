"""Stubs as arguments and results, their ids, and a request's place among their calls."""

import copy
from dataclasses import dataclass
from datetime import date
from typing import Any

import msgspec
import pydantic
import pytest
import trio
from hypothesis import given, strategies as st
from starlette._utils import is_async_callable
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from agentsrt import Actor, ActorId, Agent, App, id_from_string, id_of, new_unique_id, rpc
from agentsrt.runtime.calls.bodies import PLACE_KEPT_FOR
from agentsrt.runtime.errors import AbortedError, CopyError, InvalidNameError
from support.hosting import CallFailed, hosting
from support.linked_nodes import open_linked_nodes
from support.machine import Machine, request, settle
from support.probe import Probe, inside

seen = []


class Worker(Probe):
    async def id(self):
        return "the app's id"

    async def name(self):
        return self.ctx.id.name

    async def note(self, value):
        seen.append(value)

    async def fetch(self, request):
        seen.append(await request.body())
        return Response()


class Team(msgspec.Struct):
    lead: Worker
    others: dict[str, list[Worker]]
    deputy: Worker | None = None
    since: date = date(2030, 1, 1)


@dataclass
class Shift:
    worker: Worker


class Order(pydantic.BaseModel, arbitrary_types_allowed=True):
    worker: Worker


class Office(Probe):
    async def untyped(self, value):
        return value

    async def team(self, team: Team) -> Team:
        return team

    async def shift(self, shift: Shift) -> Shift:
        return shift

    async def order(self, order: Order) -> Order:
        return order

    async def any_actors(self, *actors: Actor) -> tuple[Actor, ...]:
        return actors

    async def ask(self, worker: Worker) -> str:
        return await worker.name()

    async def hire(self, name: str) -> Worker:
        return self.ctx.get(Worker, name)

    async def offer(self, choose):
        return await (await choose(self.ctx.get(Worker, "offered"))).name()

    async def write_then_call(self, worker: Worker):
        self.ctx.storage.kv.put("key", 1)
        worker.note("leaked").close()
        self.ctx.abort()


@pytest.fixture(autouse=True)
def forget():
    seen.clear()


@pytest.mark.parametrize("caller", [1, 0], ids=["on one node", "between nodes"])
async def test_a_stub_passes_anywhere_in_a_value(tmp_path, caller):
    async with open_linked_nodes(App(Office, Worker), tmp_path) as nodes:
        get = nodes[caller].get
        office, ann, bo = get(Office, "o"), get(Worker, "ann"), get(Worker, "bo")
        team = await office.team(Team(ann, {"night": [bo]}, deputy=bo))
        loose = await office.untyped({"a": [ann], "b": (bo, date(2030, 1, 1))})
        back = [
            *(team.lead, team.others["night"][0], team.deputy, loose["a"][0], loose["b"][0]),
            (await office.shift(Shift(ann))).worker,
            (await office.order(Order(worker=bo))).worker,
            (await office.any_actors(office, ann))[1],
            await office.hire("cy"),
        ]
        names = [await each.name() for each in back]
        assert names == ["ann", "bo", "bo", "ann", "bo", "ann", "bo", "ann", "cy"]
        (member,) = await office.untyped({ann})
        ((key, number),) = (await office.untyped({bo: (1, 2)})).items()
        assert (id_of(member), id_of(key), number) == (id_of(ann), id_of(bo), (1, 2))
        assert loose["b"][1] == date(2030, 1, 1)
        assert await office.ask(worker=ann) == "ann"
        assert await office.offer(lambda offered: offered) == "offered"


async def test_a_stub_must_fit_its_annotation(machine):
    async with machine.run(Office, Worker) as node:
        office = node.get(Office, "o")
        for wrong in (office, "ann", None):
            with pytest.raises(CopyError, match=r"'worker'.*Worker"):
                await office.ask(wrong)


async def test_a_received_stub_is_the_receivers_own(machine):
    async with machine.run(Office, Worker) as node:
        ann = node.get(Worker, "ann")
        with pytest.raises(AbortedError):
            await node.get(Office, "o").write_then_call(ann)
        await settle()
        assert seen == []
        with pytest.raises(AbortedError):
            await inside(ann, lambda ctx: ctx.abort())
        assert await node.get(Office, "o").ask(ann) == "ann"


async def test_what_cannot_pass_is_refused_with_a_cure(machine):
    async def items():
        yield 1

    async with machine.run(Office, Worker) as node, Machine().run(Worker) as other:
        office = node.get(Office, "o")
        for make, cure in [
            (lambda ctx: [ctx.facets.get(Worker, "child")], "only its parent"),
            (lambda ctx: other.get(Worker, "ann"), "another runtime"),
            (lambda ctx: ctx._instance.actor, r"ctx.get\(Office, ctx.id\)"),
            (lambda ctx: {"callback": lambda: 1}, "whole argument"),
            (lambda ctx: items(), "async generator"),
        ]:
            with pytest.raises(CopyError, match=cure) as caught:
                await inside(office, lambda ctx, make=make: office.untyped(make(ctx)))
            assert "Use plain data" not in str(caught.value)


class Desk(Agent[Any]):
    initial_state = None

    @rpc
    async def leak(self, way: str):
        value = {"peer": self.ctx.get(Desk, "other")}
        match way:
            case "kv":
                self.ctx.storage.kv.put("key", value)
            case "state":
                self.set_state(value)
            case "job":
                self.queue(self.work, value)
            case "result":
                return value

    async def work(self, payload): ...


@pytest.mark.parametrize("way", ["kv", "state", "job", "result"])
async def test_a_stub_is_never_stored_or_sent_to_a_client(machine, way):
    async with hosting(machine, Desk) as host:
        client = await host.client("/agents/desk/a")
        with pytest.raises(CallFailed, match=r"id_of\(stub\)"):
            await client.call("leak", way)


async def test_a_stubs_id_starts_nothing_and_hides_no_method(machine):
    async with machine.run(Office, Worker) as node:
        ann = node.get(Worker, "ann")
        assert id_of(copy.deepcopy(ann)) == ActorId("Worker", "ann")
        assert not node.cells
        assert [await ann.id(), await ann.name()] == ["the app's id", "ann"]
        assert await inside(ann, lambda ctx: id_of(ctx.facets.get(Worker, "b")).parent) == id_of(
            ann
        )
        with pytest.raises(TypeError, match="takes a stub"):
            id_of("ann")


@given(st.text(st.characters(exclude_characters="\0", codec="utf-8"), min_size=1))
def test_any_id_comes_back_from_its_string_and_only_for_its_class(name):
    text = ActorId("Worker", name).to_string()
    assert id_from_string(Worker, text) == ActorId("Worker", name)
    facets = ActorId("Worker", name, ActorId("Office", "o")).to_string()
    for wrong in (text[:-2], text + "61", f" {text}", facets, ActorId("Worker", name).hex, None):
        with pytest.raises(InvalidNameError, match="to_string"):
            id_from_string(Worker, wrong)
    with pytest.raises(InvalidNameError):
        id_from_string(Office, text)


async def test_an_id_reaches_only_a_top_level_actor_of_its_class(machine):
    async with machine.run(Office, Worker) as node:
        ids = {new_unique_id(Worker) for _ in range(100)}
        assert len(ids) == 100
        one = ids.pop()
        assert await node.get(Worker, one).name() == one.name
        with pytest.raises(InvalidNameError, match="not a Office"):
            node.get(Office, one)
        with pytest.raises(InvalidNameError, match=r"facets\.get"):
            node.get(Worker, ActorId("Worker", "child", one))


def upload(body, pause=None):
    async def receive():
        if pause is not None:
            await trio.sleep(pause)
        seen.extend([] if pause != 5 else ["uploaded"])
        return {"type": "http.request" if body else "http.disconnect", "body": body}

    return Request(request().scope, receive)


@pytest.mark.parametrize("caller", [1, 0], ids=["on one node", "between nodes"])
async def test_requests_and_calls_start_in_the_order_made(tmp_path, caller):
    async with open_linked_nodes(App(Worker), tmp_path) as nodes:
        stub = nodes[caller].get(Worker, "a")
        calls = [stub.fetch(request(body=b"1")), stub.note(2), stub.fetch(upload(b"3"))]
        calls += [stub.note(4), stub.fetch(Request(request().scope)), stub.fetch(upload(b"6"))]
        for call in reversed(calls):
            await call
        assert seen == [b"1", 2, b"3", 4, b"", b"6"]
        assert is_async_callable(stub.fetch)


async def test_a_slow_upload_holds_a_stubs_calls_only_briefly(machine):
    async with machine.run(Worker) as node:
        stub = node.get(Worker, "a")
        first = stub.fetch(upload(b"quick", PLACE_KEPT_FOR / 2))
        second = stub.fetch(upload(b"slow", 5))
        await stub.note("call")
        await first, await second
        assert seen == [b"quick", "call", "uploaded", b"slow"]


async def test_an_upload_that_fails_or_is_cancelled_is_never_delivered(machine):
    async with machine.run(Worker) as node:
        stub = node.get(Worker, "a")
        with pytest.raises(ClientDisconnect):
            await stub.fetch(upload(None))
        with trio.move_on_after(1):
            await stub.fetch(upload(b"slow", 5))
        await trio.sleep(10)
        await stub.note("call")
        assert seen == ["call"]


async def test_a_body_is_read_while_other_events_are_held_back(machine):
    async with machine.run(Worker) as node:
        stub = node.get(Worker, "b")
        await inside(
            node.get(Worker, "a"),
            lambda ctx: ctx.block_concurrency_while(lambda: stub.fetch(upload(b"body", 1))),
        )
        assert seen == [b"body"]
