"""`ctx.abort`, and what is left after it."""

import trio
from starlette.responses import Response
from trio_websocket import ConnectionClosed

from agentsrt import Actor
from interop.twin.cases._failures import failure
from interop.twin.kit import attempt, case, client, differs, notes, until

A_WHILE = 0.3
"""Time for something that should not happen."""


class Fragile(Actor):
    calls = 0

    def __init__(self, ctx):
        super().__init__(ctx)
        notes(ctx).append("constructed")

    async def count(self):
        self.calls += 1
        return self.calls

    async def abort(self, reason=None):
        self.ctx.abort(reason)

    async def hang(self):
        await trio.sleep_forever()

    async def relay(self, other):
        await self.ctx.get(Fragile, other).abort("on purpose")

    async def finish_later(self):
        await until(lambda: "go" in notes(self.ctx))
        notes(self.ctx).append("finished")

    async def fetch(self, request):
        self.ctx.accept_web_socket(request)
        return Response()

    async def web_socket_message(self, socket, message):
        self.ctx.storage.kv.put("key", message)
        socket.send("stored")
        if message == "doomed":
            self.ctx.abort("on purpose")

    async def web_socket_close(self, socket, code, reason, was_clean):
        notes(self.ctx).append("closed")

    async def read(self):
        return [self.ctx.storage.kv.get("key"), len(self.ctx.get_web_sockets())]


async def stored(t):
    return await t.inside(lambda ctx: list(dict(ctx.storage.kv.list())))


async def aborted(t, work):
    return await attempt(lambda: t.inside(work), "on purpose")


@case
async def the_caller_gets_the_reason(t):
    return await failure(t.get(Fragile).abort("on purpose"))


@case
async def with_no_reason(t):
    return await failure(t.get(Fragile).abort())


@case
async def memory_is_lost(t):
    before = [await t.get(Fragile).count(), await t.get(Fragile).count()]
    await failure(t.get(Fragile).abort())
    return [before, await t.get(Fragile).count(), t.notes(Fragile)]


@case
async def calls_in_flight_and_behind_it_fail(t):
    stub = t.get(Fragile)
    await stub.count()
    return [await failure(call) for call in (stub.hang(), stub.abort("on purpose"), stub.count())]


@case
async def only_stubs_that_reached_it_break(t):
    used, unused = t.get(Fragile), t.get(Fragile)
    await used.count()
    await failure(t.get(Fragile).abort("on purpose"))
    return [await failure(used.count()), await unused.count(), await failure(used.count())]


@case
async def a_caller_in_between_lives_on(t):
    stub = t.get(Fragile)
    return [await stub.count(), await failure(stub.relay(t.name("b"))), await stub.count()]


@case
async def only_synced_writes_survive(t):
    async def work(ctx):
        ctx.storage.kv.put("synced", 1)
        await ctx.storage.sync()
        ctx.storage.kv.put("fresh", 1)
        with ctx.storage.transaction():
            ctx.storage.kv.put("in a transaction", 1)
        ctx.abort("on purpose")

    return [await aborted(t, work), await stored(t)]


@differs(
    "On Durable Objects, `deleteAll` commits by itself. Here `delete_all` commits together with "
    "the writes around it, so that replacing all data is atomic, and an abort undoes it unless "
    "you first `await storage.sync()`.",
    workerd=["error: on purpose", []],
    ours=["error: on purpose", ["key"]],
)
@case
async def an_abort_right_after_delete_all(t):
    def work(ctx):
        ctx.storage.delete_all()
        ctx.abort("on purpose")

    await t.inside(lambda ctx: ctx.storage.kv.put("key", 1))
    return [await aborted(t, work), await stored(t)]


@case
async def a_synced_delete_all_survives(t):
    async def work(ctx):
        ctx.storage.delete_all()
        await ctx.storage.sync()
        ctx.abort("on purpose")

    await t.inside(lambda ctx: ctx.storage.kv.put("key", 1))
    return [await aborted(t, work), await stored(t)]


@case
async def a_call_behind_a_lost_write_never_leaves(t):
    await t.get(Fragile).count()

    def work(ctx):
        ctx.storage.kv.put("key", 1)
        t.get(Fragile).count().close()  # It is on its way without an await.
        ctx.abort("on purpose")

    result = await aborted(t, work)
    await trio.sleep(A_WHILE)
    return [result, await t.get(Fragile).count(), await stored(t)]


@case
async def a_call_that_has_arrived_runs_on(t):
    async def work(ctx):
        ctx.spawn(t.get(Fragile).finish_later)
        await until(lambda: t.notes(Fragile))
        ctx.abort("on purpose")

    result = await aborted(t, work)
    await trio.sleep(A_WHILE)
    t.notes(Fragile).append("go")
    await trio.sleep(A_WHILE)
    await t.get(Fragile).count()
    return [result, t.notes(Fragile)]


@case
async def background_work_stops(t):
    seen = []

    async def background():
        await until(lambda: seen)
        seen.append("background")

    await t.inside(lambda ctx: ctx.spawn(background))
    seen.append(await aborted(t, lambda ctx: ctx.abort("on purpose")))
    await trio.sleep(A_WHILE)
    return seen


@differs(
    "On Durable Objects, no code runs after a reset. Python cannot stop code that way, so here "
    "`except` and `finally` blocks run, but they cannot write, send or call.",
    workerd=["error: on purpose", [], []],
    ours=["error: on purpose", ["caught", "finally"], []],
)
@case
async def code_that_catches_it(t):
    seen = []

    def work(ctx):
        try:
            ctx.abort("on purpose")
        except Exception:
            seen.append("caught")
            ctx.storage.kv.put("key", 1)
        finally:
            seen.append("finally")

    return [await aborted(t, work), seen, await stored(t)]


@client
async def a_frame_behind_a_lost_write_never_leaves(c):
    seen = []
    async with c.connect(Fragile) as socket:
        try:
            for message in ("kept", "doomed"):
                await socket.send_message(message)
                seen.append(await socket.get_message())
        except ConnectionClosed as closed:
            seen.append(int(closed.reason.code))
    return [seen, await c.call(Fragile, "read"), await c.notes(Fragile)]
