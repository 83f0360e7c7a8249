from contextlib import suppress

import pytest
import trio

from agentsrt.runtime.instance.endings import Ending
from agentsrt.scheduler.fiber_table import FiberRecoveryResult
from support.machine import settle
from support.scheduling import RESETS, forever, nothing, raising


async def stash_and_wait(fiber):
    fiber.stash({"step": 1})
    fiber.stash({"step": 2})
    await trio.sleep(20)


def plain(actor, name="plain"):
    actor.ctx.spawn(actor.run_fiber, name, stash_and_wait)


def lasting(actor):
    return actor.start_fiber("lasting", stash_and_wait, fiber_id="f", metadata={"by": "me"})


def recovery_times(bench):
    return [time for time, _ in bench.recovered]


async def test_a_hold_outlasts_eviction_and_its_release_is_idempotent(bench):
    first, second = await bench.call(lambda a: (a.keep_alive(), a.keep_alive()))
    await bench.call(lambda a: (first(), first()))
    await trio.sleep(1000)
    assert (bench.starts, bench.instance.idle.reasons()) == ([0], ["keep_alive"])
    await bench.call(lambda a: second())
    await bench.assert_at_rest()


async def test_a_hold_survives_deleting_everything(bench):
    await bench.call(lambda a: [a.keep_alive(), a.ctx.storage.delete_all()])
    await trio.sleep(1000)
    assert bench.starts == [0]
    assert bench.instance is not None


async def test_a_hold_ends_with_its_function_or_its_instance(bench):
    with pytest.raises(KeyError):
        await bench.call(lambda a: a.keep_alive_while(raising(KeyError())))
    await bench.assert_at_rest()
    await bench.call(lambda a: a.keep_alive())
    await bench.end()
    await bench.assert_at_rest()


async def test_a_fiber_returns_or_raises_as_its_function_does_and_leaves_nothing(bench):
    async def answer(fiber):
        fiber.stash([1])
        return fiber.snapshot

    async def impatient(actor):
        with trio.move_on_after(1):
            await actor.run_fiber("cancelled", forever)

    assert await bench.call(lambda a: a.run_fiber("good", answer)) == [1]
    with pytest.raises(KeyError):
        await bench.call(lambda a: a.run_fiber("bad", raising(KeyError())))
    await bench.call(impatient)
    steps = ["started", "completed", "started", "failed", "started"]
    assert bench.event_types == [f"fiber:run:{step}" for step in steps]
    await bench.end()
    await bench.assert_at_rest()
    assert bench.recovered == []


async def test_stash_finds_the_fiber_it_is_called_in(bench):
    def start(actor):
        async def work(fiber):
            await trio.sleep(1)
            actor.stash(fiber.name)
            await forever()

        for name in "ab":
            actor.ctx.spawn(actor.run_fiber, name, work)

    await bench.call(start)
    with pytest.raises(RuntimeError, match=r"stash\(\) called outside a fiber"):
        await bench.call(lambda a: a.stash(1))
    await trio.sleep(2)
    assert sorted(bench.instance.idle.reasons())[:2] == ["fiber a", "fiber b"]
    await bench.end()
    assert {fiber.name: fiber.snapshot for _, fiber in bench.recovered} == {"a": "a", "b": "b"}


@pytest.mark.parametrize("start", [plain, lasting])
@pytest.mark.parametrize("ending", [*RESETS, Ending.EVICT])
async def test_a_fiber_that_is_cut_off_is_recovered_at_once_and_once(bench, start, ending):
    await bench.call(start)
    await trio.sleep(3)
    await bench.end(ending)
    await bench.assert_at_rest()
    assert [(time, fiber.snapshot) for time, fiber in bench.recovered] == [(3, {"step": 2})]
    assert bench.event_types == [
        "fiber:run:started",
        "fiber:run:interrupted",
        *(f"fiber:recovery:{step}" for step in ("detected", "attempt", "handled")),
    ]


async def test_a_fiber_that_runs_out_of_memory_is_recovered(bench):
    async def greedy(fiber):
        await trio.sleep(1)
        raise MemoryError

    await bench.call(lambda a: a.start_fiber("greedy", greedy))
    await trio.sleep(2)
    assert recovery_times(bench) == [1]


async def test_a_hook_can_spawn_a_new_fiber(bench):
    async def again(actor, _):
        plain(actor, "again")

    bench.on_recovered = again
    await bench.call(plain)
    await bench.end()
    await trio.sleep(21)
    assert bench.events[-1].type == "fiber:run:completed"
    assert len(bench.recovered) == 1
    await bench.assert_at_rest()


async def test_a_facet_runs_its_own_jobs_and_fibers_while_its_parent_is_idle(bench):
    await bench.call(lambda a: None)
    bench.id = bench.machine.node.id_of(bench.cls, "child", bench.id)
    await bench.call(lambda a: [a.schedule(1000, "work"), a.ctx.spawn(a.run_fiber, "f", forever)])
    await trio.sleep(500)
    assert bench.recovered == []
    await bench.machine.node.end_instance(bench.id.parent, Ending.ABORT)
    await trio.sleep(600)
    assert (recovery_times(bench), bench.times) == ([500], [1000])


async def test_a_fiber_that_keeps_killing_its_instance_backs_off(bench):
    async def start(actor, _=None):
        async def fatal(fiber):
            await trio.sleep(0.01)
            actor.ctx.abort()

        await actor.start_fiber("fatal", fatal)

    bench.on_recovered = start
    await bench.call(start)
    await trio.sleep(100)
    assert recovery_times(bench) == [0, 1, 3, 7, 15, 31, 61, 91]


async def test_an_instance_that_lives_past_a_heartbeat_clears_the_backoff(bench):
    async def start(actor, _=None):
        await actor.start_fiber("long", forever)

    bench.on_recovered = start
    await bench.call(start)
    for pause in (2, 2, 40):
        await trio.sleep(pause)
        await bench.end()
    assert recovery_times(bench) == [2, 4, 44]


async def test_a_hook_that_raises_is_retried_ever_more_rarely_until_the_fiber_is_old(bench):
    bench.on_recovered = raising(ValueError())
    bench.cls.fiber_recovery_max_age = 1000
    await bench.call(plain)
    await bench.end()
    await trio.sleep(5000)
    assert recovery_times(bench) == [0, 30, 90, 210, 450, 750, 1050]
    assert bench.events[-1].payload["reason"] == "max_age"
    await bench.assert_at_rest()


async def test_a_hook_that_raises_is_retried_in_an_instance_that_stays(bench):
    bench.on_recovered = raising(ValueError())
    await bench.call(plain)
    await bench.end()
    await bench.call(lambda a: a.keep_alive())
    await trio.sleep(40)
    bench.on_recovered = nothing
    await trio.sleep(1000)
    assert (recovery_times(bench), bench.starts) == ([0, 30, 90], [0, 0])


async def test_a_hook_too_slow_for_start_up_finishes_after_it(bench):
    bench.on_recovered = lambda *_: trio.sleep(100)
    await bench.call(plain)
    await bench.end()
    await trio.sleep(60)
    assert await bench.call(lambda a: "answering") == "answering"
    await trio.sleep(100)
    assert bench.event_types.count("fiber:recovery:handled") == 1
    await bench.assert_at_rest()


async def test_a_hook_that_kills_its_instance_is_given_up_when_the_fiber_is_old(bench):
    async def abort(actor, _):
        actor.ctx.abort()

    bench.on_recovered, bench.cls.fiber_recovery_max_age = abort, 100
    await bench.call(plain)
    await bench.end()
    await trio.sleep(300)
    assert len(bench.recovered) < 12
    await bench.assert_at_rest()


async def test_fibers_that_the_scan_does_not_reach_are_recovered_after_start_up(bench):
    bench.on_recovered = lambda *_: trio.sleep(6)
    await bench.call(lambda a: [plain(a, str(n)) for n in range(7)])
    await bench.end()
    await bench.call(lambda a: None)
    assert bench.elapsed == 12
    await trio.sleep(60)
    assert sorted(fiber.name for _, fiber in bench.recovered) == list("0123456")
    assert len(bench.starts) == 2


async def test_a_started_fiber_leaves_a_record_of_how_it_ended(bench):
    started = await bench.call(lasting)
    assert (started.status, started.accepted, started.metadata) == ("pending", True, {"by": "me"})
    await settle()
    assert (await bench.call(lambda a: a.inspect_fiber("f"))).status == "running"
    joined = await bench.call(
        lambda a: a.start_fiber("other", forever, fiber_id="f", wait_for_completion=True)
    )
    assert (joined.status, joined.accepted, joined.snapshot) == ("completed", False, {"step": 2})
    failed = await bench.call(
        lambda a: a.start_fiber("bad", raising(ValueError("cracked")), wait_for_completion=True)
    )
    assert (failed.status, failed.error, failed.accepted) == ("error", "cracked", True)
    await bench.assert_at_rest()


async def test_a_known_key_starts_nothing(bench):
    first = await bench.call(lambda a: a.start_fiber("x", nothing, idempotency_key="k"))
    await bench.call(lasting)
    again = await bench.call(lambda a: a.start_fiber("x", forever, idempotency_key="k"))
    assert (again.id, again.accepted) == (first.id, False)
    assert (await bench.call(lambda a: a.inspect_fiber_by_key("k"))).id == first.id
    with pytest.raises(ValueError, match="different fibers"):
        await bench.call(lambda a: a.start_fiber("x", nothing, fiber_id="f", idempotency_key="k"))


async def test_cancelling_a_fiber_stops_it_for_good(bench):
    await bench.call(lambda a: a.start_fiber("x", forever, idempotency_key="k"))
    await settle()
    assert await bench.call(lambda a: a.cancel_fiber_by_key("k", "enough"))
    assert not await bench.call(lambda a: a.cancel_fiber_by_key("k"))
    await settle()
    await bench.assert_at_rest()
    record = await bench.call(lambda a: a.inspect_fiber_by_key("k"))
    assert (record.status, record.error, bench.recovered) == ("aborted", "enough", [])


async def test_a_fiber_cancelled_or_rolled_back_before_it_begins_never_runs(bench):
    async def start(actor):
        with suppress(KeyError), actor.ctx.storage.transaction():
            await actor.start_fiber("undone", forever)
            raise KeyError
        actor.cancel_fiber((await actor.start_fiber("cancelled", forever)).id)

    await bench.call(start)
    await settle()
    await bench.assert_at_rest()
    assert bench.events == []


async def test_a_slowly_stopping_fiber_leaves_its_ids_next_owner_alone(bench):
    async def stubborn(fiber):
        with trio.CancelScope(shield=True):
            await trio.sleep(5)
        fiber.stash("stale")

    await bench.call(lambda a: a.start_fiber("old", stubborn, fiber_id="f"))
    await settle()
    await bench.call(lambda a: [a.cancel_fiber("f"), a.delete_fibers()])
    await bench.call(lasting)
    await trio.sleep(10)
    record = await bench.call(lambda a: a.inspect_fiber("f"))
    assert (record.status, record.snapshot) == ("running", {"step": 2})


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (None, "interrupted"),
        (FiberRecoveryResult("completed"), "completed"),
        (ValueError("cracked"), "error"),
        ("nonsense", "error"),
    ],
)
async def test_the_hook_decides_a_started_fibers_status_once(bench, answer, status):
    async def hook(*_):
        if isinstance(answer, Exception):
            raise answer
        return answer

    bench.on_recovered = hook
    await bench.call(lasting)
    await bench.end()
    await bench.assert_at_rest()
    assert (await bench.call(lambda a: a.inspect_fiber("f"))).status == status
    assert len(bench.recovered) == 1
    resolution = FiberRecoveryResult("aborted", snapshot=[3])
    assert await bench.call(lambda a: a.resolve_fiber("f", resolution)) == (answer is None)


async def test_listing_and_deleting_records(bench):
    await bench.call(lasting)
    await bench.end()
    for name, work in (("a", nothing), ("b", raising(KeyError())), ("a", forever)):
        await bench.call(lambda a, name=name, work=work: a.start_fiber(name, work))
    await bench.call(plain)
    await settle()

    def check(a):
        def statuses(**filters):
            return [each.status for each in a.list_fibers(**filters)]

        assert statuses() == ["running", "error", "completed", "interrupted"]
        assert statuses(name="a", limit=1) == ["running"]
        assert statuses(status=["error", "completed"]) == ["error", "completed"]
        assert a.delete_fibers(settled_before=a.ctx.now() - 60) == 0
        assert [a.delete_fibers(limit=1), a.delete_fibers()] == [1, 1]
        assert a.delete_fibers(status="interrupted") == 1
        with pytest.raises(ValueError, match="status must be"):
            a.delete_fibers(status="running")
        with pytest.raises(ValueError, match="limit"):
            a.list_fibers(limit=-1)
        return statuses()

    assert await bench.call(check) == ["running"]


async def test_a_fiber_outlives_deleting_everything_and_stores_nothing_more(bench):
    await bench.call(lasting)
    await settle()
    await bench.call(lambda a: a.ctx.storage.delete_all())
    await trio.sleep(25)
    await bench.assert_at_rest()
    assert not await bench.call(lambda a: a.ctx.storage.sql.has_table("agentsrt_fibers"))
