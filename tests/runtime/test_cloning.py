"""`ctx.facets.clone`. The twin suite compares its everyday behaviour with workerd's."""

from contextlib import suppress
from itertools import count
from random import Random

import msgspec
import pytest
import trio

from agentsrt.runtime.errors import AgentsrtError
from agentsrt.runtime.instance.endings import Ending
from agentsrt.runtime.storage.records import FacetDeletion
from support.clones import Branch, check_clone, clone_a_family, contents, facet, fill, swap
from support.machine import Machine, Peer
from support.probe import id_of, inside, real_node, start


async def test_a_clone_on_a_real_disk_outlasts_a_restart(tmp_path):
    async with real_node(tmp_path, Branch) as node:
        await clone_a_family(node)
    async with real_node(tmp_path, Branch) as node:
        await check_clone(node)


@pytest.mark.parametrize("sleeps", [False, True])
async def test_the_alarms_of_the_source_and_its_facets_ring_in_the_clone_too(machine, sleeps):
    async with machine.run(Branch) as node:
        root = node.get(Branch, "root")
        await root.below(["a"], "wake_in", 1000)
        await root.below(["a", "x"], "wake_in", 1000)
        await trio.sleep(500 * sleeps)
        await inside(root, lambda ctx: ctx.facets.clone(Branch, "a", "b"))
        assert await root.below(["b"], "read", "rang") is None
        machine.lose_power()
    async with machine.run(Branch) as node:
        await trio.sleep(2000)
        for path in (["a"], ["a", "x"], ["b"], ["b", "x"]):
            rang = await node.get(Branch, "root").below(path, "read", "rang")
            assert rang == [round(machine.world.now()) - 1000 - 500 * sleeps]


async def test_a_clone_is_undone_with_its_transaction(machine):
    async def script(ctx):
        await fill(ctx)
        old = facet(ctx, "b")
        with suppress(KeyError), ctx.storage.transaction():
            ctx.facets.clone(Branch, "a", "b")
            raise KeyError
        return await old.read("n"), await facet(ctx, "a").read("n")

    async with machine.run(Branch) as node:
        assert await inside(node.get(Branch, "root"), script) == ("b", "a")


async def test_a_family_that_never_stops_writing_is_copied_as_of_one_moment(machine):
    async def count_on(ctx):
        for n in count():
            ctx.storage.kv.put("n", n)
            await facet(ctx, "x").put("n", n)

    machine.drive.sync_time = 0.01
    async with machine.run(Branch) as node:
        root = node.get(Branch, "root")
        await inside(root, lambda ctx: inside(facet(ctx, "a"), lambda a: a.spawn(count_on, a)))
        await trio.sleep(1)
        await inside(root, lambda ctx: ctx.facets.clone(Branch, "a", "b"))
        above, below = [await root.below(path, "read", "n") for path in (["b"], ["b", "x"])]
        assert above > 0
        assert above - below in (0, 1)
        await trio.sleep(1)
        assert await root.below(["a"], "read", "n") > above


async def test_the_source_keeps_its_sockets_and_the_target_loses_its_own(machine):
    async def script(ctx):
        return [await Peer.connect(facet(ctx, name).fetch) for name in "ab"]

    async with machine.run(Branch) as node:
        source, target = await inside(root := node.get(Branch, "root"), script)
        await inside(root, lambda ctx: ctx.facets.clone(Branch, "a", "b"))
        source.send("still here")
        assert await source.receive() == "still here"
        assert await target.closed() == (1001, "Facet was cloned over.")


async def test_a_slow_clone_keeps_its_parent_in_memory(machine):
    async with machine.run(Branch) as node:
        await inside(root := node.get(Branch, "root"), fill)
        machine.drive.sync_time = 100
        await inside(root, lambda ctx: ctx.facets.clone(Branch, "a", "b"))
        machine.drive.sync_time = 0
        assert await root.below(["b", "x"], "read", "n") == "a/x"


async def test_a_source_that_is_cloning_its_own_facets_finishes_that_first(machine):
    async def script(ctx):
        await inside(facet(ctx, "top"), fill)
        start(facet(ctx, "top"), swap)
        await trio.sleep(0.03)
        ctx.facets.clone(Branch, "top", "copy")
        return await inside(facet(ctx, "copy"), contents)

    machine.drive.sync_time = 0.01
    async with machine.run(Branch) as node:
        assert await inside(node.get(Branch, "root"), script) == SWAPPED


def test_an_earlier_release_cannot_take_a_clones_record_for_a_deletion():
    class Earlier(msgspec.Struct):
        facet: tuple[str, str] | None
        close_reason: str

    with pytest.raises(msgspec.ValidationError):
        msgspec.msgpack.decode(
            msgspec.msgpack.encode(FacetDeletion(("C", "b"), source="a")), type=Earlier
        )


UNTOUCHED = [None, "a", "a/x", None, "b", None, "b/y", None]
SWAPPED = [True, "b", None, "b/y", "a", "a/x", None, None]


async def strike_a_swap(fault, moment):
    """Returns whether the swap was confirmed before the fault."""
    machine, confirmed = Machine(), []

    async def ask(root):
        with suppress(AgentsrtError):
            confirmed.append(await inside(root, swap))

    async with trio.open_nursery() as nursery, machine.run(Branch) as node:
        await inside(root := node.get(Branch, "root"), fill)
        machine.drive.sync_time = 0.01
        nursery.start_soon(ask, root)
        await trio.sleep(0.01 * moment + 0.005)
        was_over = bool(confirmed)
        if fault == "reset":
            await node.end_instance(id_of(root), Ending.ABORT)
            assert await inside(node.get(Branch, "root"), contents) in (UNTOUCHED, SWAPPED)
        elif fault == "kill":
            machine.kill()
        elif fault == "power":
            machine.lose_power(Random(moment))
    machine.drive.sync_time = 0
    async with machine.run(Branch) as node:
        found = await inside(node.get(Branch, "root"), contents)
        assert found == SWAPPED if confirmed else found in (UNTOUCHED, SWAPPED), moment
    return was_over


@pytest.mark.parametrize(
    ("fault", "stride"),
    [
        *[("stop", 43), ("kill", 47)],
        *(
            pytest.param(*each, marks=pytest.mark.exhaustive)
            for each in [("power", 3), ("reset", 5)]
        ),
    ],
)
async def test_clones_commit_with_the_parents_writes_whenever_it_ends(machine, fault, stride):
    moment = 0
    while not await strike_a_swap(fault, moment):
        moment += stride
    assert moment > 20
