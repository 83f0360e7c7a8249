"""A clone that cannot be made holds up only its own facets, and loses nothing."""

import shutil
from contextlib import suppress
from random import Random

import pytest
import trio

from agentsrt.runtime.context import instance_of
from agentsrt.runtime.errors import StorageFailureError
from agentsrt.runtime.instance.batching import BUSY_STREAMS, MAX_DELAY, HeldTokens
from agentsrt.runtime.instance.stalled_clones import RETRY_DELAY
from support.clones import LARGE, Branch, contents, facet, fill, swap
from support.probe import file_of, inside, real_node
from support.small_disk import disk_of


async def lose_a(machine, root):
    """Returns what puts the file of the facet "a" back."""
    await inside(root, fill)
    await root.below(["other"], "put", "n", "other")
    name = await inside(root, lambda ctx: file_of(facet(ctx, "a")))
    await trio.sleep(100)
    lost = machine.drive.files.pop(name)
    return lambda: machine.drive.files.update({name: lost})


def clone(source, target):
    return lambda ctx: ctx.facets.clone(Branch, source, target)


async def test_the_parent_and_its_other_facets_run_on(machine):
    async with machine.run(Branch) as node:
        await lose_a(machine, root := node.get(Branch, "root"))
        await inside(root, clone("a", "b"))
    async with machine.run(Branch) as node:
        root = node.get(Branch, "root")
        for path in (["a"], ["b"], ["b", "x"]):
            with pytest.raises(StorageFailureError, match=r"cancels it.*Branch/a has lost data"):
                await root.below(path, "read", "n")
        await inside(root, clone("other", "copy"))
        await inside(root, lambda ctx: ctx.facets.delete(Branch, "other"))
        found = [await root.below([name], "read", "n") for name in ("other", "copy")]
        assert found == [None, "other"]


@pytest.mark.parametrize("is_busy", [False, True])
async def test_later_changes_wait_for_it_and_all_are_made_once_it_can_be(machine, caplog, is_busy):
    async with machine.run(Branch) as node:
        put_back = await lose_a(machine, root := node.get(Branch, "root"))
        await inside(root, swap)

        async def let_pass(seconds):
            for _ in range(seconds):
                await trio.sleep(1)
                if is_busy:
                    assert await root.read("swapped")

        await let_pass(3 * RETRY_DELAY + 1)
        assert [each.msg["event"] for each in caplog.records] == ["facets:clone_failed"] * 4
        put_back()
        await let_pass(RETRY_DELAY)
        assert await inside(root, contents) == [True, "b", None, "b/y", "a", "a/x", None, None]


@pytest.mark.parametrize(
    ("cancel", "left"),
    [
        (lambda ctx: ctx.facets.delete(Branch, "b"), ["a", None]),
        (clone("other", "b"), ["a", "other"]),
        (lambda ctx: ctx.storage.delete_all(), [None, None]),
    ],
)
async def test_deleting_or_replacing_the_target_cancels_it(machine, cancel, left):
    async with machine.run(Branch) as node:
        put_back = await lose_a(machine, root := node.get(Branch, "root"))
        await inside(root, clone("a", "b"))
        await inside(root, cancel)
        assert await root.below(["b"], "read", "n") == left[1]
        if left[0]:
            put_back()
        await trio.sleep(10 * RETRY_DELAY)
        assert [await root.below([name], "read", "n") for name in "ab"] == left


async def test_a_source_is_not_deleted_before_it_has_been_copied(machine):
    async with machine.run(Branch) as node:
        await inside(root := node.get(Branch, "root"), fill)
        await root.below(["a"], "wake_in", 10)
        name = await inside(root, lambda ctx: file_of(facet(ctx, "new")))
        machine.drive.fails = lambda operation, file: operation == "write" and name in file
        await inside(root, lambda ctx: (clone("a", "new")(ctx), ctx.facets.delete(Branch, "a")))
        await trio.sleep(100)
        machine.lose_power()
    machine.drive.fails = lambda operation, file: False
    async with machine.run(Branch) as node:
        await trio.sleep(100)
        root = node.get(Branch, "root")
        assert [await root.below([each], "read", "n") for each in ("a", "new")] == [None, "a"]
        assert len(await root.below(["new"], "read", "rang")) == 1


@pytest.mark.exhaustive
async def test_a_family_too_large_for_the_disk_leaves_the_room_to_others(tmp_path):
    with disk_of("32m", tmp_path / "disk") as disk:
        async with real_node(disk, Branch) as node:
            for n in range(9):
                await node.get(Branch, "root").below(["a", str(n % 3)], "put", str(n), LARGE)
        async with real_node(disk, Branch) as node:
            root, free = node.get(Branch, "root"), shutil.disk_usage(disk).free
            await inside(root, clone("a", "b"))
            with pytest.raises(StorageFailureError, match="could not be cloned"):
                await root.below(["b"], "read", "n")
            assert shutil.disk_usage(disk).free > free - len(LARGE)
            await node.get(Branch, "another").put("n", LARGE)
            await inside(root, lambda ctx: ctx.facets.delete(Branch, "b"))
            assert await root.below(["a", "0"], "read", "0") == LARGE


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(4))
async def test_a_facet_holds_what_the_changes_in_order_give_or_refuses(machine, seed):
    chance, names, model, full = Random(seed), "abcd", {}, set()

    def change(ctx):
        for _ in range(chance.randint(1, 3)):
            source, target = chance.sample(names, 2)
            if chance.random() < 0.8:
                ctx.facets.clone(Branch, source, target)
                model[target] = model.get(source)
            else:
                ctx.facets.delete(Branch, target)
                model[target] = None

    machine.drive.sync_time = 0.01
    machine.drive.fails = lambda operation, file: operation == "write" and file in full
    for _ in range(3):
        async with machine.run(Branch) as node:
            root = node.get(Branch, "root")
            files = await inside(root, lambda ctx: [file_of(facet(ctx, each)) for each in names])
            for _ in range(8):
                full = {chance.choice(files) + "-wal"}
                await inside(root, change)
                full = set()
                await trio.sleep(chance.choice([0, 0, RETRY_DELAY + 1]))
                with suppress(StorageFailureError):
                    name = chance.choice(names)
                    assert await root.below([name], "read", "n") == model.get(name)
                    await root.below([name], "put", "n", value := chance.random())
                    model[name] = value
            machine.lose_power(chance)
    async with machine.run(Branch) as node:
        for name in names:
            assert await node.get(Branch, "root").below([name], "read", "n") == model.get(name)


async def test_a_retry_that_falls_due_while_tokens_share_a_commit_stops_nothing(machine):
    def store_token(ctx):
        instance = instance_of(ctx)
        for number in range(BUSY_STREAMS):
            instance.node.batching.defer(str(number), HeldTokens(instance))
        instance.output.is_token = True
        ctx.storage.kv.put("token", 1)
        instance.output.is_token = False

    async def stream_past_retry(ctx):
        await trio.sleep(instance_of(ctx).family.stalled.retry_at - ctx.now() - MAX_DELAY / 2)
        store_token(ctx)
        await trio.sleep(1)

    async with machine.run(Branch) as node:
        put_back = await lose_a(machine, root := node.get(Branch, "root"))
        await inside(root, clone("a", "b"))
        put_back()
        await inside(root, stream_past_retry)
        assert await root.below(["b"], "read", "n") == "a"
