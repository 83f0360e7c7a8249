"""Constructors and start-up. On workerd, a start-up is a block that the constructor begins."""

import trio

from agentsrt import Actor
from interop.twin.cases._failures import failure
from interop.twin.kit import case, differs, notes, until

A_WHILE = 0.3
PAST_HIBERNATION = 25
FAR = 4_102_444_800


def takes(log, fault):
    """A case asks for a fault by putting its name in the notes. It strikes once."""
    if is_asked := fault in log:
        log.remove(fault)
    return is_asked


async def fail():
    raise ValueError("on purpose")


class Starter(Actor):
    def __init__(self, ctx):
        super().__init__(ctx)
        self.log = log = notes(ctx)
        log.append("constructed")
        if takes(log, "constructor raises"):
            ctx.storage.kv.put("from the constructor", 1)
            raise ValueError("on purpose")
        if takes(log, "constructor aborts"):
            ctx.abort("on purpose")
        if takes(log, "constructor sets the alarm"):
            ctx.storage.set_alarm(FAR)

    async def prepare_instance(self):
        if takes(self.log, "start reads the alarm"):
            self.log.append(self.ctx.storage.get_alarm() is not None)
        await trio.sleep(A_WHILE)
        if takes(self.log, "start raises"):
            await fail()
        if takes(self.log, "block raises"):
            await self.ctx.block_concurrency_while(fail)
        self.log.append("started")

    async def note(self, text):
        self.log.append(text)
        return list(dict(self.ctx.storage.kv.list()))

    async def work_in_background(self):
        self.ctx.spawn(trio.sleep, 100)

    async def arm_and_abort(self, fault):
        self.ctx.storage.set_alarm(self.ctx.now() + 3)
        await self.ctx.storage.sync()
        self.log.append(fault)
        self.ctx.abort()

    async def alarm(self, info):
        self.log += ["alarm", info.is_retry]


async def failed_start(t, fault):
    t.notes(Starter).append(fault)
    stub = t.get(Starter)
    first = [await failure(call) for call in (stub.note("first"), stub.note("second"))]
    later = [await failure(stub.note("same stub")), await t.get(Starter).note("new stub")]
    return [first, later, t.notes(Starter)]


async def woken_by_alarm(t, fault):
    await failure(t.get(Starter).arm_and_abort(fault))
    await until(lambda: "alarm" in t.notes(Starter))
    return t.notes(Starter)


@case
async def a_stub_starts_nothing(t):
    t.get(Starter)
    await trio.sleep(A_WHILE)
    return [t.notes(Starter)]


@case
async def it_runs_once_before_the_first_events(t):
    stub = t.get(Starter)
    for call in [stub.note(text) for text in ("one", "two", "three")]:
        await call
    await t.get(Starter).note("four")
    return t.notes(Starter)


@case
async def a_constructor_that_raises(t):
    return await failed_start(t, "constructor raises")


@case
async def a_constructor_that_aborts(t):
    return await failed_start(t, "constructor aborts")


@differs(
    "On Durable Objects, a start-up that raises resets the instance. Here an error in "
    "`prepare_instance` fails one event, and the next event tries again on the same instance, "
    "which existing programs rely on. With `Settings(strict_actors=True)` it resets.",
    workerd=[
        ["on purpose (reset)", "on purpose (reset)"],
        ["on purpose (reset)", []],
        ["constructed", "constructed", "started", "new stub"],
    ],
    ours=[
        ["on purpose", {"returned": []}],
        [{"returned": []}, []],
        ["constructed", "started", "second", "same stub", "new stub"],
    ],
)
@case
async def a_start_up_that_raises(t):
    return await failed_start(t, "start raises")


@case
async def a_block_that_raises_in_start_up(t):
    return await failed_start(t, "block raises")


@case
async def a_start_up_sees_the_alarm_that_woke_it(t):
    return await woken_by_alarm(t, "start reads the alarm")


FAILED_STARTS_COUNT = (
    "On Durable Objects, an alarm's retry count leaves out attempts whose start-up failed. Here "
    "it includes them, because each attempt is stored before the instance starts, so that a "
    "start-up that keeps crashing backs off."
)


@differs(
    FAILED_STARTS_COUNT,
    workerd=["constructed", "started", "constructed", "constructed", "started", "alarm", False],
    ours=["constructed", "started", "constructed", "constructed", "started", "alarm", True],
)
@case
async def an_alarm_outlasts_a_constructor_that_raises(t):
    return await woken_by_alarm(t, "constructor raises")


@differs(
    FAILED_STARTS_COUNT,
    workerd=["constructed", "started", "constructed", "constructed", "started", "alarm", False],
    ours=["constructed", "started", "constructed", "constructed", "started", "alarm", True],
)
@case
async def an_alarm_outlasts_a_block_that_raises(t):
    return await woken_by_alarm(t, "block raises")


@case
async def a_constructor_that_moves_the_alarm_that_woke_it(t):
    await failure(t.get(Starter).arm_and_abort("constructor sets the alarm"))
    await until(lambda: t.notes(Starter).count("started") == 2)
    await trio.sleep(A_WHILE)
    await t.get(Starter).note("call")
    return t.notes(Starter)


@case
async def an_idle_actor_starts_again_behind_the_same_stub(t):
    stub = t.get(Starter)
    await stub.note("before")
    await trio.sleep(PAST_HIBERNATION)
    await stub.note("after")
    return t.notes(Starter)


@case
async def background_work_keeps_an_actor_awake(t):
    await t.get(Starter).work_in_background()
    await trio.sleep(PAST_HIBERNATION)
    await t.get(Starter).note("after")
    return t.notes(Starter)
