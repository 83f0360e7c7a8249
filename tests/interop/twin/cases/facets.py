"""`ctx.facets`: storage apart, abort, delete, clone and nesting."""

import trio
from starlette.responses import Response

from agentsrt import Actor
from interop.twin.kit import attempt, case, client, differs, inside, until


class Child(Actor):
    def __init__(self, ctx):
        super().__init__(ctx)
        self.calls = []

    async def put(self, value):
        self.ctx.storage.kv.put("key", value)

    async def get(self):
        return self.ctx.storage.kv.get("key")

    async def sql(self, query):
        return list(self.ctx.storage.sql.exec(query))

    async def remember(self, value):
        self.calls.append(value)
        return self.calls

    async def below(self, names, method, *args):
        next = facet(self.ctx, names[0])
        if names[1:]:
            return await next.below(names[1:], method, *args)
        return await getattr(next, method)(*args)

    async def fail(self):
        self.ctx.storage.kv.put("key", "before the error")
        raise ValueError("on purpose")

    async def abort(self):
        self.ctx.abort("on purpose")

    async def hang(self):
        self.calls.append("hanging")
        await trio.sleep(60)

    async def wipe(self):
        self.ctx.storage.delete_all()

    async def set_alarm(self):
        self.ctx.storage.set_alarm(self.ctx.now() + 0.01)

    async def alarm(self, info):
        self.ctx.storage.kv.put("key", "rang")


class Other(Child):
    pass


class Broken(Child):
    def __init__(self, ctx):
        raise ValueError("on purpose")


def facet(ctx, name, cls=Child):
    return ctx.facets.get(cls, name)


async def hanging(child):
    """Returns the outcome, to be awaited, of a call that is under way."""
    call = child.hang()
    while "hanging" not in await child.remember(""):
        pass
    return attempt(lambda: call, "on purpose", "deleted", "cloned")


@inside
async def each_facet_has_storage_of_its_own(ctx, t):
    ctx.storage.kv.put("key", "parent")
    await facet(ctx, "a").put("a")
    await facet(ctx, "a").sql("CREATE TABLE t (n)")
    seen = [ctx.storage.kv.get("key"), await facet(ctx, "a").get()]
    table = await attempt(lambda: facet(ctx, "b").sql("SELECT * FROM t"), "no such table")
    return [*seen, await facet(ctx, "b").get(), table]


@case
async def parents_do_not_share_a_facet_of_one_name(t):
    await t.inside(lambda ctx: facet(ctx, "a").put(1), "one")
    return [await t.inside(lambda ctx: facet(ctx, "a").get(), name) for name in ("one", "two")]


@inside
async def stubs_for_one_name_reach_one_instance_in_order(ctx, t):
    child = facet(ctx, "a")
    for call in [child.remember(each) for each in (1, 2, 3)]:
        await call
    return await facet(ctx, "a").remember(4)


@inside
async def an_error_reaches_the_parent_and_resets_nothing(ctx, t):
    child = facet(ctx, "a")
    await child.remember(1)
    return [await attempt(child.fail, "on purpose"), await child.remember(2), await child.get()]


@inside
async def a_constructor_that_raises_leaves_the_parent_running(ctx, t):
    failed = await attempt(facet(ctx, "a", Broken).get, "on purpose")
    ctx.storage.kv.put("key", "alive")
    return [failed, ctx.storage.kv.get("key"), await facet(ctx, "b").remember(1)]


@inside
async def abort_keeps_the_data_and_breaks_earlier_stubs(ctx, t):
    child = facet(ctx, "a")
    await child.put("kept")
    await child.remember(1)
    ctx.facets.abort(Child, "a", ValueError("on purpose"))
    old = await attempt(child.get, "on purpose")
    return [old, await facet(ctx, "a").get(), await facet(ctx, "a").remember(2)]


@inside
async def abort_fails_a_call_in_flight(ctx, t):
    outcome = await hanging(facet(ctx, "a"))
    ctx.facets.abort(Child, "a", ValueError("on purpose"))
    return [await outcome]


@inside
async def abort_resets_descendants_and_spares_siblings(ctx, t):
    await facet(ctx, "a").below(["x"], "remember", 1)
    await facet(ctx, "b").remember(1)
    ctx.facets.abort(Child, "a", ValueError("on purpose"))
    return [await facet(ctx, "a").below(["x"], "remember", 2), await facet(ctx, "b").remember(2)]


@inside
async def a_facet_that_aborts_itself_leaves_the_parent_running(ctx, t):
    child = facet(ctx, "a")
    await child.put("kept")
    return [
        await attempt(each, "on purpose")
        for each in (child.abort, child.get, lambda: facet(ctx, "a").get())
    ]


@inside
async def a_missing_facet_can_be_aborted_and_deleted(ctx, t):
    ctx.facets.abort(Child, "a", ValueError("on purpose"))
    ctx.facets.delete(Child, "b")
    return [await facet(ctx, "a").remember(1), await facet(ctx, "b").remember(1)]


@inside
async def delete_erases_descendants_and_breaks_earlier_stubs(ctx, t):
    child = facet(ctx, "a")
    await child.put(1)
    await child.below(["x"], "put", 2)
    await facet(ctx, "b").put(3)
    outcome = await hanging(child)
    ctx.facets.delete(Child, "a")
    old = [await outcome, await attempt(child.get, "deleted")]
    fresh = facet(ctx, "a")
    return [old, await fresh.get(), await fresh.below(["x"], "get"), await facet(ctx, "b").get()]


@differs(
    "On Durable Objects a facet is deleted at once, even inside a transaction that is then undone. "
    "Here deleting or cloning a facet is one of the parent's writes, and is undone with them, so "
    "that the parent's records and its facets always agree.",
    workerd=[None],
    ours=["kept"],
)
@inside
async def a_deletion_in_a_transaction_that_is_undone(ctx, t):
    def delete_and_fail():
        with ctx.storage.transaction():
            ctx.facets.delete(Child, "a")
            raise ValueError("on purpose")

    await facet(ctx, "a").put("kept")
    await attempt(delete_and_fail)
    return [await facet(ctx, "a").get()]


@inside
async def delete_all_in_the_parent_erases_its_facets(ctx, t):
    await facet(ctx, "a").put(1)
    ctx.storage.delete_all()
    return [await attempt(facet(ctx, "a").get)]


@inside
async def delete_all_in_a_facet_spares_its_parent(ctx, t):
    ctx.storage.kv.put("key", "parent")
    await facet(ctx, "a").put(1)
    await facet(ctx, "a").wipe()
    return [ctx.storage.kv.get("key"), await facet(ctx, "a").get()]


@inside
async def facets_nest_to_a_bounded_depth(ctx, t):
    def reach(depth):
        return attempt(lambda: facet(ctx, "a").below(["x"] * depth, "remember", depth))

    return [await reach(depth) for depth in (1, 2, 3)]


@case
async def a_parents_reset_ends_its_facets_and_keeps_their_data(t):
    async def before(ctx):
        await facet(ctx, "a").put("kept")
        await facet(ctx, "a").remember(1)

    async def after(ctx):
        return [await facet(ctx, "a").get(), await facet(ctx, "a").remember(2)]

    await t.inside(before)
    await attempt(lambda: t.inside(lambda ctx: ctx.abort("on purpose")))
    return await t.inside(after)


@differs(
    "On Durable Objects a facet is known by its name alone, so another class gets the same data. "
    "Here it is known by its class and its name, so that two classes can use one name without "
    "mixing their data. To hand data to another class, set `stored_name` or run "
    "`agentsrt move-class`.",
    workerd=["first"],
    ours=[None],
)
@inside
async def a_facet_whose_class_changes(ctx, t):
    await facet(ctx, "a").put("first")
    ctx.facets.abort(Child, "a", ValueError("on purpose"))
    return [await facet(ctx, "a", Other).get()]


@inside
async def names_may_be_odd_but_not_too_long(ctx, t):
    def reach(name):
        return attempt(lambda: facet(ctx, name).remember(1))

    return [await reach(name) for name in ("../a/é 😀", "x" * 256, "x" * 5000)]


@differs(
    "On Durable Objects a facet cannot set an alarm. Here each facet has its own, so that a "
    "sub-agent's schedules need no help from its parent.",
    workerd=["error"],
    ours=["rang"],
)
@inside
async def an_alarm_in_a_facet(ctx, t):
    if await attempt(facet(ctx, "a").set_alarm) == "error":
        return ["error"]
    return [await until(facet(ctx, "a").get)]


@inside
async def a_clone_has_the_data_and_then_goes_its_own_way(ctx, t):
    source = facet(ctx, "a")
    await source.put("shared")
    await source.sql("CREATE TABLE t (n); INSERT INTO t VALUES (7)")
    await source.remember(1)
    ctx.facets.clone(Child, "a", "b")
    copy = facet(ctx, "b")
    seen = [await copy.get(), await copy.sql("SELECT n FROM t"), await copy.remember(2)]
    await copy.put("changed")
    return [seen, await source.get(), await source.remember(3)]


@inside
async def a_clone_lacks_what_the_parent_has_the_source_write_next(ctx, t):
    source = facet(ctx, "a")
    await source.put("before")
    ctx.facets.clone(Child, "a", "b")
    await source.put("after")
    return [await facet(ctx, "b").get(), await source.get()]


@inside
async def a_clone_has_the_sources_descendants(ctx, t):
    await facet(ctx, "a").below(["x", "y"], "put", "deep")
    ctx.facets.clone(Child, "a", "b")
    ctx.facets.delete(Child, "a")
    return [await facet(ctx, name).below(["x", "y"], "get") for name in ("b", "a")]


@inside
async def a_clone_replaces_its_target_and_breaks_stubs_to_that(ctx, t):
    await facet(ctx, "a").put("source")
    target = facet(ctx, "b")
    await target.put("target")
    await target.below(["x"], "put", "target's child")
    outcome = await hanging(target)
    ctx.facets.clone(Child, "a", "b")
    old = [await outcome, await attempt(target.get, "cloned")]
    return [old, await facet(ctx, "b").get(), await facet(ctx, "b").below(["x"], "get")]


@inside
async def a_clone_of_a_missing_facet_is_empty(ctx, t):
    await facet(ctx, "b").put("target")
    return [await attempt(lambda: ctx.facets.clone(Child, "a", "b")), await facet(ctx, "b").get()]


@inside
async def a_clone_onto_itself_keeps_the_data(ctx, t):
    await facet(ctx, "a").put("kept")
    await facet(ctx, "a").remember(1)
    cloned = await attempt(lambda: ctx.facets.clone(Child, "a", "a"))
    return [cloned, await facet(ctx, "a").get(), await facet(ctx, "a").remember(2)]


@inside
async def clones_and_deletions_take_effect_in_order(ctx, t):
    await facet(ctx, "a").put("a")
    await facet(ctx, "b").put("b")
    ctx.facets.clone(Child, "a", "spare")
    ctx.facets.clone(Child, "b", "a")
    ctx.facets.clone(Child, "spare", "b")
    ctx.facets.delete(Child, "spare")
    return [await facet(ctx, name).get() for name in ("a", "b", "spare")]


class SocketHolder(Actor):
    async def fetch(self, request):
        self.ctx.accept_web_socket(request)
        return Response()

    async def web_socket_message(self, socket, message):
        socket.send(f"the facet holds {len(self.ctx.get_web_sockets())}")


class SocketPasser(Actor):
    async def fetch(self, request):
        return await self.ctx.facets.get(SocketHolder, "child").fetch(request)

    async def count(self):
        return len(self.ctx.get_web_sockets())


@client
async def a_facet_holds_its_own_socket(c):
    async with c.connect(SocketPasser) as socket:
        await socket.send_message("Who holds this?")
        return [await socket.get_message(), await c.call(SocketPasser, "count")]
