from contextlib import suppress

import pytest
import trio

from agentsrt.runtime.backend.local import LocalBackend
from agentsrt.runtime.errors import AbortedError, FacetDeletedError, LimitError
from agentsrt.runtime.instance.endings import Ending
from support.machine import Peer, settle
from support.probe import Probe, id_of, inside, is_awake


class Nested(Probe):
    async def descend(self, levels: int) -> int:
        if levels:
            return await self.ctx.facets.get(Nested, "child").descend(levels - 1)
        self.ctx.storage.kv.put("visits", visits := self.ctx.storage.kv.get("visits", 0) + 1)
        return visits

    async def alarm(self, info):
        await self.ctx.parent(Nested).put("rang", self.ctx.id.name)


def child(ctx):
    return ctx.facets.get(Nested, "child")


async def test_each_facet_has_its_own_data_down_to_the_depth_limit(machine):
    async with machine.run(Nested) as node:
        stub = node.get(Nested, "child")
        assert [await stub.descend(levels) for levels in [0, 1, 2, 3, 3]] == [1, 1, 1, 1, 2]
        assert await node.get(Nested, "other").descend(1) == 1
        with pytest.raises(LimitError, match="max_facet_depth"):
            await stub.descend(4)


@pytest.mark.parametrize(("deletes", "visits"), [(False, 2), (True, 1)])
async def test_abort_and_delete_fail_calls_and_old_stubs(machine, deletes, visits):
    async def script(ctx):
        old = child(ctx)
        await old.descend(1)
        in_flight = old.nap(100)
        await settle()
        if deletes:
            ctx.facets.delete(Nested, "child")
            ctx.facets.delete(Nested, "unknown")
        else:
            ctx.facets.abort(Nested, "child", KeyError("mine"))
        error, message = (
            (FacetDeletedError, "^Facet was deleted.$") if deletes else (KeyError, "mi")
        )
        for call in [in_flight, old.nap(0)]:
            with pytest.raises(error, match=message):
                await call
        return await child(ctx).descend(1)

    async with machine.run(Nested) as node:
        assert await inside(node.get(Nested, "a"), script) == visits


async def test_a_facets_sockets_outlive_an_abort_by_its_parent_but_not_a_delete(machine):
    async with machine.run(Nested) as node:
        stub = node.get(Nested, "a")
        peer = await inside(stub, lambda ctx: Peer.connect(child(ctx).fetch))
        await inside(stub, lambda ctx: ctx.facets.abort(Nested, "child"))
        peer.send("hello")
        assert await peer.receive() == "hello"
        await inside(stub, lambda ctx: ctx.facets.delete(Nested, "child", "gone"))
        peer.send("anyone?")
        assert await peer.closed() == (1001, "gone")
        assert await node.backend.stored(id_of(stub), "", 9) == []


async def test_a_deletion_is_undone_with_the_parents_other_writes(machine):
    def undone(ctx):
        with suppress(KeyError), ctx.storage.transaction():
            ctx.facets.delete(Nested, "child")
            raise KeyError

    def aborted(ctx):
        ctx.facets.delete(Nested, "child")
        ctx.abort()

    async with machine.run(Nested) as node:
        await node.get(Nested, "a").descend(1)
        await inside(node.get(Nested, "a"), undone)
        with pytest.raises(AbortedError):
            await inside(node.get(Nested, "a"), aborted)
        assert await node.get(Nested, "a").descend(1) == 2


@pytest.mark.parametrize("ending", Ending)
async def test_a_parents_ending_takes_its_facets_along(machine, ending):
    async with machine.run(Nested) as node:
        stub = node.get(Nested, "a")
        await stub.descend(1)
        facet = await inside(stub, child)
        assert is_awake(facet)
        await node.end_instance(id_of(stub), ending)
        assert not is_awake(facet)
        assert await node.get(Nested, "a").descend(1) == 2


async def test_a_facets_own_abort_leaves_the_parent_running(machine):
    async def script(ctx):
        with pytest.raises(AbortedError):
            await inside(child(ctx), lambda facet: facet.abort())
        return ctx.has_ended

    async with machine.run(Nested) as node:
        assert await inside(node.get(Nested, "a"), script) is False


async def test_a_facets_alarm_wakes_it_and_its_parent_after_a_power_cut(machine):
    async with machine.run(Nested) as node:
        await inside(node.get(Nested, "a"), lambda ctx: child(ctx).wake_in(60))
        machine.lose_power()
    async with machine.run(Nested) as node:
        await trio.sleep(61)
        assert is_awake(node.get(Nested, "a"))
        assert await node.get(Nested, "a").read("rang") == "child"


async def test_a_facet_woken_just_as_it_is_erased_does_not_come_back(machine, monkeypatch):
    delete = LocalBackend.delete

    async def delete_during_a_wake(self, actor, **options):
        async def acquire():
            leases.append(await self.acquire(actor, create=False))

        # Trio orders the two at random, hence the many rounds.
        async with trio.open_nursery() as nursery:
            nursery.start_soon(acquire)
            await delete(self, actor, **options)

    leases = []
    monkeypatch.setattr(LocalBackend, "delete", delete_during_a_wake)
    async with machine.run(Nested) as node:
        stub = node.get(Nested, "a")
        for _ in range(20):
            await stub.descend(1)
            await inside(stub, lambda ctx: ctx.facets.delete(Nested, "child"))
        assert leases == [None] * 20


async def test_a_deletion_that_keeps_failing_backs_off_and_then_completes(machine, monkeypatch):
    attempts = []

    async def refuse(self, actor, **options):
        attempts.append(actor)
        await settle()
        raise OSError("read-only file system")

    async with machine.run(Nested) as node:
        stub = node.get(Nested, "a")
        await stub.descend(1)
        with monkeypatch.context() as patch:
            patch.setattr(LocalBackend, "delete", refuse)
            with pytest.raises(Exception, match="Internal error in Durable Object storage"):
                await inside(stub, lambda ctx: ctx.facets.delete(Nested, "child"))
            await trio.sleep(0.5)
            assert len(attempts) == 2
        await trio.sleep(5)
        assert await node.backend.stored(id_of(stub), "", 9) == []
