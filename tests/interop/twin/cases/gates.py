"""The input gate, `block_concurrency_while` and the output gate."""

from contextlib import suppress
from itertools import count

import trio
from starlette.responses import Response
from trio_websocket import ConnectionClosed

from agentsrt import Actor
from interop.twin.cases._failures import failure
from interop.twin.kit import attempt, case, client, differs, inside, notes, until

A_WHILE = 0.3
"""Time for something to get through a gate that leaks. No case needs it to be long enough."""


class Gated(Actor):
    def __init__(self, ctx):
        super().__init__(ctx)
        self.log = notes(ctx)

    async def note(self, text):
        self.log.append(text)

    async def increment(self):
        number = self.ctx.storage.kv.get("count", 0) + 1
        self.ctx.storage.kv.put("count", number)
        return number

    async def wait_for(self, text):
        self.log.append("waiting")
        await until(lambda: text in self.log)
        self.log.append("woke")

    async def sync_until(self, text):
        self.log.append("waiting")
        rounds = count()
        while text not in self.log:
            self.ctx.storage.kv.put("round", next(rounds))
            await self.ctx.storage.sync()
        self.log.append("woke")

    async def block(self, fails=False):
        async def alone():
            self.log.append("begin")
            await until(lambda: "go" in self.log)
            await trio.sleep(A_WHILE)
            if fails:
                raise ValueError("on purpose")
            self.log.append("end")

        await self.ctx.block_concurrency_while(alone)

    async def call_and_wait(self, other):
        await self.ctx.get(Gated, other).wait_for("answer")
        self.log.append("answered")

    async def call_in_block(self, other):
        return await self.ctx.block_concurrency_while(self.ctx.get(Gated, other).increment)

    async def call_back(self, callback):
        return await callback(1)

    async def call_back_twice(self, callback):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(callback)
            nursery.start_soon(callback)

    async def block_with_alarm(self):
        self.ctx.storage.set_alarm(self.ctx.now() + 0.05)
        await self.block()

    async def alarm(self, info):
        self.log.append("alarm")

    async def fetch(self, request):
        self.ctx.accept_web_socket(request)
        return Response()

    async def web_socket_message(self, socket, message):
        async def alone():
            socket.send("begin")
            await trio.sleep(A_WHILE)
            socket.send("end")

        if message == "block":
            await self.ctx.block_concurrency_while(alone)
            return
        if message == "doomed":
            break_constraint(self.ctx)
        if message == "write":
            await self.increment()
        socket.send(message)


def break_constraint(ctx):
    """The commit will fail, so nothing that follows this may be seen."""
    ctx.storage.sql.exec("""
        CREATE TABLE parent (id INTEGER PRIMARY KEY);
        CREATE TABLE child (id REFERENCES parent DEFERRABLE INITIALLY DEFERRED);
        INSERT INTO child VALUES (1)""")


async def stored(t):
    return await t.inside(lambda ctx: list(dict(ctx.storage.kv.list())))


async def blocked(t, call):
    """Does `call()` once a block has begun, and then lets the block go on."""
    await until(lambda: "begin" in t.notes(Gated))
    later = call()
    t.notes(Gated).append("go")
    return later


async def all_of(*calls):
    return [await call for call in calls]


@case
async def a_read_and_a_write_are_not_split(t):
    return sorted(await all_of(*(t.get(Gated).increment() for _ in range(40))))


@case
async def events_interleave_at_an_await(t):
    stub = t.get(Gated)
    await all_of(stub.wait_for("second"), stub.note("second"))
    return t.notes(Gated)


@case
async def waiting_for_a_sync_lets_events_in(t):
    stub = t.get(Gated)
    await all_of(stub.sync_until("second"), stub.note("second"))
    return t.notes(Gated)


@inside
async def a_block_gives_its_value(ctx, t):
    async def seven():
        return 7

    return [await ctx.block_concurrency_while(seven)]


@inside
async def blocks_nest(ctx, t):
    seen = []

    async def inner():
        await trio.sleep(0.01)
        seen.append("inner")

    async def outer():
        seen.append("outer")
        await ctx.block_concurrency_while(inner)
        seen.append("outer again")

    await ctx.block_concurrency_while(outer)
    return seen


@case
async def a_block_holds_calls_back_in_order(t):
    stub = t.get(Gated)
    block = stub.block()
    calls = await blocked(t, lambda: [stub.note(text) for text in ("one", "two", "three")])
    await all_of(block, *calls)
    return t.notes(Gated)


@case
async def two_blocks_take_turns(t):
    stub = t.get(Gated)
    await all_of(stub.block(), await blocked(t, stub.block))
    return t.notes(Gated)


@case
async def a_block_holds_earlier_timers_back(t):
    stub = t.get(Gated)
    calls = stub.wait_for("begin"), stub.block()
    await blocked(t, lambda: None)
    await all_of(*calls)
    return t.notes(Gated)


@case
async def a_block_holds_earlier_answers_back(t):
    stub = t.get(Gated)
    call = stub.call_and_wait(t.name("b"))
    await until(lambda: t.notes(Gated, "b"))
    block = stub.block()
    await blocked(t, lambda: t.notes(Gated, "b").append("answer"))
    await all_of(call, block)
    return t.notes(Gated)


@case
async def a_block_holds_the_alarm_back(t):
    block = t.get(Gated).block_with_alarm()
    await blocked(t, lambda: None)
    await block
    await until(lambda: "alarm" in t.notes(Gated))
    return t.notes(Gated)


@client
async def a_block_holds_socket_messages_back(c):
    async with c.connect(Gated) as socket:
        await socket.send_message("block")
        first = await socket.get_message()
        await socket.send_message("later")
        return [first, await socket.get_message(), await socket.get_message()]


@case
async def a_block_hears_its_own_calls(t):
    return [await t.get(Gated).call_in_block(t.name("b"))]


@inside
async def a_block_that_passes_a_callback(ctx, t):
    async def add_one(number):
        return number + 1

    return [await ctx.block_concurrency_while(lambda: t.get(Gated).call_back(add_one))]


@differs(
    "On Durable Objects, the callbacks of one call may overlap. Here they run one at a time, "
    "because they run in the task that awaits the call, within its cancel scopes.",
    workerd=["begin", "begin", "end", "end"],
    ours=["begin", "end", "begin", "end"],
)
@inside
async def two_callbacks_of_one_call(ctx, t):
    seen = []

    async def callback():
        seen.append("begin")
        with trio.move_on_after(10):
            await until(lambda: len(seen) > 1)
        await trio.sleep(0.01)
        seen.append("end")

    await t.get(Gated).call_back_twice(callback)
    return seen


@inside
async def work_started_in_a_block_runs_in_it(ctx, t):
    seen = []

    async def background():
        await trio.sleep(0.01)
        seen.append("background")

    async def alone():
        ctx.spawn(background)
        await until(lambda: seen)
        seen.append("end")

    await ctx.block_concurrency_while(alone)
    return seen


@inside
async def work_left_by_one_block_waits_for_the_next(ctx, t):
    seen = []

    async def background():
        await until(lambda: seen)
        seen.append("background")

    async def first():
        ctx.spawn(background)

    async def second():
        seen.append("begin")
        await trio.sleep(A_WHILE)
        seen.append("end")

    await ctx.block_concurrency_while(first)
    await ctx.block_concurrency_while(second)
    await until(lambda: len(seen) == 3)
    return seen


@differs(
    "On Durable Objects, a block pauses all other work. Here it does not pause the tasks of a "
    "trio nursery that your code opens itself, because trio runs those without the runtime. It "
    "does pause tasks from `ctx.spawn` and asyncio tasks.",
    workerd=["begin", "end", "branch"],
    ours=["begin", "branch", "end"],
)
@inside
async def a_block_and_a_branch_of_the_same_event(ctx, t):
    seen = []

    async def branch():
        await until(lambda: seen)
        seen.append("branch")

    async def alone():
        seen.append("begin")
        await trio.sleep(A_WHILE)
        await trio.sleep(A_WHILE)
        seen.append("end")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(branch)
        await ctx.block_concurrency_while(alone)
    return seen


@case
async def a_block_that_raises_fails_the_calls_behind_it(t):
    stub = t.get(Gated)
    calls = stub.block(True), await blocked(t, lambda: stub.note("behind"))
    failures = [await failure(call) for call in calls]
    return [failures, t.notes(Gated), await t.get(Gated).increment()]


@case
async def a_block_that_raises_keeps_only_synced_writes(t):
    async def work(ctx):
        async def alone():
            ctx.storage.kv.put("synced", 1)
            await ctx.storage.sync()
            ctx.storage.kv.put("fresh", 1)
            raise ValueError("on purpose")

        await ctx.block_concurrency_while(alone)

    return [await attempt(lambda: t.inside(work), "on purpose"), await stored(t)]


@case
async def catching_a_blocks_error_does_not_save_the_instance(t):
    async def alone():
        raise ValueError("on purpose")

    async def work(ctx):
        with suppress(Exception):
            await ctx.block_concurrency_while(alone)
        return "saved"

    return [await attempt(lambda: t.inside(work), "on purpose")]


@case
async def a_block_that_calls_its_own_actor_times_out(t):
    return [await failure(t.get(Gated).call_in_block(t.name())), await t.get(Gated).increment()]


@case
async def a_failed_commit_fails_the_reply(t):
    def work(ctx):
        ctx.storage.kv.put("key", 1)
        break_constraint(ctx)
        return "done"

    return [await attempt(lambda: t.inside(work), "rolled back"), await stored(t)]


@case
async def a_failed_commit_stops_a_call(t):
    async def work(ctx):
        await t.get(Gated).note("before")
        break_constraint(ctx)
        await t.get(Gated).note("after")

    result = await attempt(lambda: t.inside(work))
    await trio.sleep(A_WHILE)
    return [result, t.notes(Gated)]


@client
async def a_failed_commit_stops_a_frame(c):
    seen = []
    async with c.connect(Gated) as socket:
        try:
            for message in ("sound", "doomed"):
                await socket.send_message(message)
                seen.append(await socket.get_message())
        except ConnectionClosed as closed:
            seen.append(int(closed.reason.code))
    return seen


@client
async def frames_keep_their_order_behind_a_write(c):
    messages = ["one", "write", "two", "write", "three"]
    async with c.connect(Gated) as socket:
        for message in messages:
            await socket.send_message(message)
        return [await socket.get_message() for _ in messages]


@inside
async def calls_keep_their_order_behind_a_write(ctx, t):
    stub = t.get(Gated)
    first = stub.note("one")
    ctx.storage.kv.put("key", 1)
    await all_of(first, stub.note("two"), stub.note("three"))
    return t.notes(Gated)


@case
async def a_write_is_safe_once_a_later_call_has_left(t):
    async def work(ctx):
        ctx.storage.kv.put("key", 1)
        await t.get(Gated).note("left")
        ctx.abort("on purpose")

    return [await attempt(lambda: t.inside(work), "on purpose"), await stored(t)]


@case
async def a_write_is_safe_once_an_error_has_left(t):
    def work(ctx):
        ctx.storage.kv.put("key", 1)
        raise ValueError("on purpose")

    result = await attempt(lambda: t.inside(work), "on purpose")
    await attempt(lambda: t.inside(lambda ctx: ctx.abort()))
    return [result, await stored(t)]
