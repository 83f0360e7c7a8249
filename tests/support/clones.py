"""A family of facets to clone, on any backend."""

from support.probe import Probe, inside

LARGE = bytes(range(256)) * 6000


class Branch(Probe):
    async def below(self, names: list[str], method: str, *args):
        next = facet(self.ctx, names[0])
        if names[1:]:
            return await next.below(names[1:], method, *args)
        return await getattr(next, method)(*args)

    async def alarm(self, info):
        kv = self.ctx.storage.kv
        kv.put("rang", [*kv.get("rang", []), round(self.ctx.now())])


def facet(ctx, name):
    return ctx.facets.get(Branch, name)


async def fill(ctx):
    for top, child in ["ax", "by"]:
        await facet(ctx, top).put("n", top)
        await facet(ctx, top).below([child], "put", "n", f"{top}/{child}")


def swap(ctx):
    ctx.facets.clone(Branch, "a", "spare")
    ctx.facets.clone(Branch, "b", "a")
    ctx.facets.clone(Branch, "spare", "b")
    ctx.facets.delete(Branch, "spare")
    ctx.storage.kv.put("swapped", True)


async def contents(ctx):
    found = [ctx.storage.kv.get("swapped")]
    for top in "ab":
        found.append(await facet(ctx, top).read("n"))
        found += [await facet(ctx, top).below([each], "read", "n") for each in "xy"]
    return [*found, await facet(ctx, "spare").read("n")]


async def clone_a_family(node):
    root = node.get(Branch, "root")
    await inside(root, fill)
    for n in range(3):  # More pages than one log holds.
        await root.below(["a", "x"], "put", f"large {n}", LARGE)
    await inside(root, lambda ctx: ctx.facets.clone(Branch, "a", "b"))
    await root.below(["a"], "put", "n", "changed")
    await root.below(["b"], "put", "own", 1)


async def check_clone(node):
    root = node.get(Branch, "root")
    assert await inside(root, contents) == [None, "changed", "a/x", None, "a", "a/x", None, None]
    assert await root.below(["b", "x"], "read", "large 2") == LARGE
    assert [await root.below([name], "read", "own") for name in "ab"] == [None, 1]
