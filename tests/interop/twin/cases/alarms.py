"""The alarm and its retries."""

import math
from contextlib import suppress
from datetime import datetime
from functools import partial

import trio

from agentsrt import Actor
from interop.twin.kit import attempt, case, differs, inside, notes, seeded, until

FAR = 4_102_444_800
PAST_A_RETRY = 3.5
"""Time for a retry that should not come."""


class Ringer(Actor):
    """Runs the next list of steps each time its alarm rings."""

    def __init__(self, ctx):
        super().__init__(ctx)
        self.log = notes(ctx)
        self.log.append("constructed")

    async def arm(self, plans, delay=0.05):
        self.ctx.storage.set_alarm(self.ctx.now() + delay)
        self.ctx.storage.kv.put("plans", plans)
        self.ctx.storage.kv.put("when", self.ctx.storage.get_alarm())

    async def run(self, steps):
        for step in steps:
            await self.step(step)

    async def alarm(self, info):
        when, plans = self.ctx.storage.kv.get("when"), self.ctx.storage.kv.get("plans")
        number = count_rings(self.log)
        facts = {
            "is a retry": info.is_retry,
            "first": info.scheduled_time == when,
            "early": self.ctx.now() < when,
        }
        self.log.append(["rang", info.retry_count, *(fact for fact in facts if facts[fact])])
        await self.run(plans[number] if number < len(plans) else [])

    async def step(self, step):
        ctx, storage = self.ctx, self.ctx.storage
        match step:
            case "get":
                known = {storage.kv.get("when"): "first", None: "unset", FAR: "far"}
                self.log.append(known.get(storage.get_alarm(), "other"))
            case "set far":
                storage.set_alarm(FAR)
            case "set soon":
                storage.set_alarm(ctx.now() + 0.2)
            case "set first":
                storage.set_alarm(storage.kv.get("when"))
            case "delete":
                storage.delete_alarm()
            case "delete all":
                storage.delete_all()
            case "undone set":
                undone(ctx, lambda: storage.set_alarm(FAR))
            case "undone delete":
                undone(ctx, storage.delete_alarm)
            case "count":
                storage.kv.put("count", storage.kv.get("count", 0) + 1)
                self.log.append(storage.kv.get("count"))
            case "sync":
                await storage.sync()
            case "wait":
                await until(lambda: "go" in self.log)
            case "sleep":
                await trio.sleep(0.6)
            case "raise":
                raise ValueError("on purpose")
            case "abort":
                ctx.abort("on purpose")
            case "abort for good":
                ctx.abort("on purpose", retry_alarm=False)
            case _:
                self.log.append(step)


class Deaf(Actor):
    async def arm(self):
        storage = self.ctx.storage
        return [await attempt(lambda: storage.set_alarm(FAR) or "set"), storage.get_alarm()]

    async def disarm(self):
        self.ctx.storage.delete_alarm()
        return [self.ctx.storage.get_alarm()]


def undone(ctx, work):
    with suppress(IndexError), ctx.storage.transaction():
        work()
        raise IndexError


def count_rings(log):
    return sum(isinstance(each, list) for each in log)


def rings(t):
    return count_rings(t.notes(Ringer))


async def rung(t, plans, times, linger=0.5):
    await t.get(Ringer).arm(plans)
    return await settled(t, times, linger)


async def settled(t, times, linger=0.5):
    await until(lambda: rings(t) >= times)
    await trio.sleep(linger)
    await t.get(Ringer).run(["get"])
    return t.notes(Ringer)


async def meanwhile(t, plan, steps):
    """Runs `steps` in a call while the handler waits, and then `plan` in the handler."""
    await t.get(Ringer).arm([["wait", *plan]])
    await until(lambda: rings(t))
    await t.get(Ringer).run([*steps, "go"])


@inside
async def a_new_actor_has_none(ctx, t):
    return [ctx.storage.get_alarm()]


@inside
async def setting_replaces_and_deleting_clears(ctx, t):
    seen = []
    for when in (FAR, FAR + 10, FAR - 10.5):
        ctx.storage.set_alarm(when)
        seen.append(ctx.storage.get_alarm())
    ctx.storage.delete_alarm()
    ctx.storage.delete_alarm()
    return [*seen, ctx.storage.get_alarm()]


@inside
async def a_date_is_a_time(ctx, t):
    ctx.storage.set_alarm(datetime.fromisoformat("2100-01-01T02:00:00+02:00"))
    return [ctx.storage.get_alarm()]


@inside
async def a_past_time_becomes_now(ctx, t):
    before = ctx.now()
    ctx.storage.set_alarm(1000)
    when = ctx.storage.get_alarm()
    return [before <= when, when <= ctx.now()]


@inside
async def a_bad_time_is_refused_and_changes_nothing(ctx, t):
    ctx.storage.set_alarm(FAR)
    times = (0, -1, math.nan, math.inf, None, "soon")
    seen = [await attempt(partial(ctx.storage.set_alarm, when)) for when in times]
    return [seen, ctx.storage.get_alarm()]


@differs(
    "On Durable Objects, setting an alarm in a class with no handler is an error. Here it logs "
    "`alarm:no_handler`, and the alarm only wakes the actor, which existing programs may rely "
    "on. With `Settings(strict_actors=True)` it is an error.",
    workerd=["error", None],
    ours=["set", 4102444800.0],
)
@case
async def setting_with_no_handler(t):
    return await t.get(Deaf).arm()


@case
async def deleting_needs_no_handler(t):
    return await t.get(Deaf).disarm()


@inside
async def delete_all_clears_it(ctx, t):
    ctx.storage.set_alarm(FAR)
    ctx.storage.delete_all()
    cleared = ctx.storage.get_alarm()
    ctx.storage.set_alarm(FAR + 1)
    return [cleared, ctx.storage.get_alarm()]


def random_events(random):
    def changes():
        return [[random.randrange(4), random.random() < 0.3] for _ in range(random.randint(1, 4))]

    return [[changes(), random.random() < 0.3] for _ in range(8)]


@seeded(random_events, seeds=8)
@case
async def random_changes_transactions_and_aborts(t):
    seen = []

    def work(changes, aborts, ctx):
        storage = ctx.storage
        for when, is_undone in changes:
            change = partial(storage.set_alarm, FAR + when) if when else storage.delete_alarm
            if is_undone:
                undone(ctx, change)
            else:
                with storage.transaction():
                    change()
            seen.append(storage.get_alarm())
        if aborts:
            ctx.abort("on purpose")

    for event in t.input:
        seen.append(await attempt(partial(t.inside, partial(work, *event)), "on purpose"))
        seen.append(await t.inside(lambda ctx: ctx.storage.get_alarm()))
    return seen


@case
async def it_rings_once_and_never_early(t):
    return await rung(t, [["get"]], 1)


@case
async def a_past_time_rings(t):
    await t.get(Ringer).arm([], -1000)
    return await settled(t, 1)


@case
async def an_earlier_time_replaces_a_later_one(t):
    await t.get(Ringer).run(["set far"])
    return await rung(t, [], 1)


@case
async def a_replaced_or_deleted_alarm_does_not_ring(t):
    await t.get(Ringer, "a").run(["set soon", "set far"])
    await t.get(Ringer, "b").run(["set soon", "delete"])
    await t.get(Ringer, "c").run(["set soon", "delete all"])
    await trio.sleep(1)
    return [t.notes(Ringer, name) for name in "abc"]


@case
async def it_wakes_a_hibernated_actor(t):
    await t.get(Ringer).arm([], 20)
    return await settled(t, 1)


@case
async def the_handler_sets_the_next(t):
    return await rung(t, [["set soon", "get"], ["set far", "get"]], 2)


@case
async def the_handler_sets_the_same_time_again(t):
    return await rung(t, [["sleep", "set first", "get"]], 2)


@case
async def the_handler_sets_and_deletes(t):
    return await rung(t, [["set soon", "delete", "get"]], 1, 1)


@case
async def handlers_do_not_overlap(t):
    return await rung(t, [["set soon", "sleep", "end"], ["end"]], 2)


@case
async def a_call_during_the_handler_sees_none(t):
    await meanwhile(t, [], ["get"])
    return await settled(t, 1)


@case
async def a_call_during_the_handler_sets_the_next(t):
    await meanwhile(t, ["get"], ["set far"])
    return await settled(t, 1)


@case
async def a_call_during_the_handler_cancels_the_retry(t):
    await meanwhile(t, ["raise"], ["delete"])
    return await settled(t, 1, PAST_A_RETRY)


@case
async def retries_count_up_and_keep_the_writes(t):
    return await rung(t, [["count", "raise"], ["count", "get", "raise"], ["count"]], 3)


@case
async def between_retries_it_has_its_first_time(t):
    async def has_first_time():
        await t.get(Ringer).run(["get"])
        return "first" in t.notes(Ringer)

    await t.get(Ringer).arm([["raise"]] * 7)
    await until(lambda: rings(t))
    await until(has_first_time)
    await t.get(Ringer).run(["delete"])
    return ["other" in t.notes(Ringer)]


@case
async def a_new_alarm_counts_from_zero(t):
    return await rung(t, [["raise"], ["set soon"]], 3)


@case
async def setting_then_raising_is_not_retried(t):
    return await rung(t, [["set far", "raise"]], 1, PAST_A_RETRY)


@case
async def deleting_then_raising_is_not_retried(t):
    return await rung(t, [["delete", "raise"]], 1, PAST_A_RETRY)


@case
async def delete_all_then_raising_is_not_retried(t):
    return await rung(t, [["delete all", "raise"]], 1, PAST_A_RETRY)


UNDONE_IN_HANDLER = (
    "If an alarm's handler changes the alarm in a transaction that is undone, workerd shows the "
    "running alarm as set again, even after the handler has returned. Here the undone change "
    "leaves no trace."
)


@differs(
    UNDONE_IN_HANDLER,
    workerd=["constructed", ["rang", 0, "first"], "first", "first"],
    ours=["constructed", ["rang", 0, "first"], "unset", "unset"],
)
@case
async def an_undone_set_in_the_handler(t):
    return await rung(t, [["undone set", "get"]], 1, PAST_A_RETRY)


@differs(
    UNDONE_IN_HANDLER,
    workerd=[
        "constructed",
        ["rang", 0, "first"],
        "first",
        ["rang", 1, "is a retry", "first"],
        "unset",
    ],
    ours=[
        "constructed",
        ["rang", 0, "first"],
        "unset",
        ["rang", 1, "is a retry", "first"],
        "unset",
    ],
)
@case
async def an_undone_delete_in_the_handler(t):
    return await rung(t, [["undone delete", "get", "raise"]], 2)


@case
async def an_abort_in_the_handler_is_retried(t):
    return await rung(t, [["count", "abort"], ["count"]], 2)


@case
async def an_abort_can_give_the_alarm_up(t):
    return await rung(t, [["abort for good"]], 1, PAST_A_RETRY)


@case
async def an_abort_undoes_the_handlers_new_alarm(t):
    return await rung(t, [["set far", "abort"]], 2)


@case
async def an_abort_keeps_the_handlers_synced_alarm(t):
    return await rung(t, [["set far", "sync", "abort"]], 1, PAST_A_RETRY)


@case
async def giving_up_keeps_the_handlers_synced_alarm(t):
    return await rung(t, [["set far", "sync", "abort for good"]], 1, PAST_A_RETRY)


@case
async def giving_up_after_an_unsynced_set(t):
    return await rung(t, [["set far", "abort for good"]], 1, PAST_A_RETRY)


@case
async def giving_up_outside_the_handler_keeps_the_alarm(t):
    await t.get(Ringer).run(["set far"])
    await attempt(lambda: t.get(Ringer).run(["abort for good"]))
    return await settled(t, 0)


@case
async def a_call_during_the_handler_gives_the_alarm_up(t):
    await attempt(lambda: meanwhile(t, [], ["abort for good"]))
    return await settled(t, 1, PAST_A_RETRY)


@case
async def a_call_during_the_handler_aborts_it(t):
    await attempt(lambda: meanwhile(t, [], ["abort"]))
    return await settled(t, 2)
