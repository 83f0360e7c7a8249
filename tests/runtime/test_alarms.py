from datetime import datetime
from itertools import pairwise

import pytest
import trio

from agentsrt.runtime.backend.local import LocalBackend
from agentsrt.runtime.instance.endings import Ending
from support.machine import settle
from support.probe import Probe, file_of, id_of, inside, is_awake


def ringer(handler=None):
    class Ringer(Probe):
        async def alarm(self, info):
            Ringer.times.append(self.ctx.now())
            Ringer.infos.append(info)
            if handler is not None:
                await handler(self.ctx, info)

    Ringer.times, Ringer.infos = [], []
    return Ringer


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


def get_alarm(ctx):
    return ctx.storage.get_alarm()


@pytest.fixture
def acquired(monkeypatch):
    """The name of the actor, each time that its file is asked for."""
    names, acquire = [], LocalBackend.acquire

    async def counting(self, actor, *, create):
        names.append(actor.name)
        assert len(names) < 200, "the node is spinning"
        return await acquire(self, actor, create=create)

    monkeypatch.setattr(LocalBackend, "acquire", counting)
    return names


@pytest.mark.parametrize(("first", "second"), [(5, 500), (500, 5), (500, 900), (900, 500)])
async def test_the_one_alarm_is_replaced_and_rings_once_on_time(machine, first, second):
    cls = ringer()
    async with machine.run(cls) as node:
        stub, due = node.get(cls, "a"), machine.world.now() + second
        await stub.wake_in(first)
        await stub.wake_in(second)
        assert await inside(stub, get_alarm) == due
        await trio.sleep(2000)
        assert await inside(stub, get_alarm) is None
    assert len(cls.times) == 1 and due <= cls.times[0] < due + 0.001
    assert (cls.infos[0].scheduled_time, cls.infos[0].is_retry) == (due, False)


async def test_a_deleted_alarm_never_rings_and_a_past_one_rings_now(machine):
    cls = ringer()
    async with machine.run(cls) as node:
        stub = node.get(cls, "a")
        await stub.wake_in(5)
        await inside(stub, lambda ctx: ctx.storage.delete_alarm())
        await trio.sleep(100)
        now = machine.world.now()
        await stub.wake_in(-50)
        await settle()
    assert [info.scheduled_time for info in cls.infos] == [now]


@pytest.mark.parametrize("when", [0, -1, float("nan"), float("inf"), "soon", datetime(2030, 1, 1)])
async def test_a_meaningless_time_is_refused(machine, when):
    async with machine.run(Probe) as node:
        with pytest.raises(ValueError):
            await inside(node.get(Probe, "a"), lambda ctx: ctx.storage.set_alarm(when))


async def test_a_running_alarm_is_hidden_and_the_next_waits_for_it(machine):
    cls = ringer(lambda ctx, info: trio.sleep(20))
    async with machine.run(cls) as node:
        stub = node.get(cls, "a")
        await stub.wake_in(0)
        await trio.sleep(1)
        assert await inside(stub, get_alarm) is None
        await stub.wake_in(1)
        assert await inside(stub, get_alarm) is not None
        await trio.sleep(100)
    assert gaps(cls.times) == [pytest.approx(20)]


async def test_a_raising_handler_keeps_its_writes_and_is_retried_six_times(machine):
    async def fail(ctx, info):
        ctx.storage.kv.put("runs", info.retry_count + 1)
        raise ValueError

    cls = ringer(fail)
    async with machine.run(cls) as node:
        stub, due = node.get(cls, "a"), machine.world.now()
        await stub.wake_in(0)
        await trio.sleep(1)
        assert await inside(stub, get_alarm) == due
        await trio.sleep(2000)
        assert (await stub.read("runs"), await inside(stub, get_alarm)) == (7, None)
    for gap, delay in zip(gaps(cls.times), [2, 4, 8, 16, 32, 64], strict=True):
        assert delay <= gap <= delay * 1.25


async def test_a_handler_that_runs_too_long_is_cancelled_and_retried(machine):
    cls = ringer(lambda ctx, info: trio.sleep(0 if info.is_retry else 10_000))
    async with machine.run(cls) as node:
        await node.get(cls, "a").wake_in(0)
        await trio.sleep(2000)
    (gap,) = gaps(cls.times)
    assert 902 <= gap <= 902.5


@pytest.mark.parametrize(("sets", "counts"), [(True, [0, 0]), (False, [0])])
async def test_setting_or_deleting_in_the_handler_cancels_the_retry(machine, sets, counts):
    async def handler(ctx, info):
        if len(cls.times) == 1:
            ctx.storage.set_alarm(ctx.now() + 50) if sets else ctx.storage.delete_alarm()
            raise ValueError

    cls = ringer(handler)
    async with machine.run(cls) as node:
        await node.get(cls, "a").wake_in(0)
        await trio.sleep(2000)
    assert [info.retry_count for info in cls.infos] == counts


async def test_an_alarm_that_keeps_aborting_backs_off_and_is_never_dropped(machine):
    async def handler(ctx, info):
        if info.retry_count < 10:
            ctx.abort()

    cls = ringer(handler)
    async with machine.run(cls) as node:
        await node.get(cls, "a").wake_in(0)
        await trio.sleep(2000)
    for gap, delay in zip(gaps(cls.times), [0, 2, 4, 8, 16, 32, 64, 64, 64, 64], strict=True):
        assert delay <= gap <= delay * 1.25


async def test_an_abort_can_decline_the_retry(machine):
    async def handler(ctx, info):
        ctx.abort(retry_alarm=False)

    cls = ringer(handler)
    async with machine.run(cls) as node:
        await node.get(cls, "a").wake_in(0)
        await trio.sleep(2000)
    assert len(cls.times) == 1


@pytest.mark.parametrize("ending", [e for e in Ending if e not in (Ending.HIBERNATE, Ending.EVICT)])
async def test_an_interrupted_alarm_runs_again(machine, ending):
    cls = ringer(lambda ctx, info: trio.sleep(5))
    async with machine.run(cls) as node:
        stub = node.get(cls, "a")
        await stub.wake_in(0)
        await trio.sleep(1)
        await node.end_instance(id_of(stub), ending)
        await trio.sleep(2000)
    assert [info.retry_count for info in cls.infos] == [0, 1]


@pytest.mark.parametrize("stop", ["stop", "kill", "lose_power"])
async def test_an_alarm_due_while_down_rings_with_no_client_and_opens_only_its_file(
    machine, acquired, stop
):
    cls = ringer()
    async with machine.run(cls) as node:
        await node.get(cls, "idle").put("k", 1)
        await node.get(cls, "later").wake_in(10_000)
        await node.get(cls, "due").wake_in(60)
        if stop != "stop":
            getattr(machine, stop)()
    await trio.sleep(300)
    acquired.clear()
    async with machine.run(cls):
        await settle()
        assert (len(cls.times), acquired) == (1, ["due"])


async def test_a_stale_wake_time_constructs_nothing(machine):
    cls = ringer()
    async with machine.run(cls) as node:
        await node.get(cls, "a").wake_in(5)
        await node.get(cls, "a").wake_in(500)
        machine.lose_power()
    async with machine.run(cls) as node:
        await trio.sleep(6)
        assert not is_awake(node.get(cls, "a")) and cls.times == []
        await trio.sleep(500)
        assert len(cls.times) == 1


@pytest.mark.parametrize("how", [None, "lose_power", *Ending])
async def test_the_earlier_time_applies_only_once_the_instance_has_ended(machine, how):
    cls = ringer()
    async with machine.run(cls, hibernate_after=1000, evict_after=1000) as node:
        stub = node.get(cls, "a")
        await inside(stub, lambda c: c.storage.set_alarm(c.now() + 500, after_reset=c.now()))
        await trio.sleep(20)
        assert cls.times == []
        if how is None:
            await trio.sleep(481)
        elif how == "lose_power":
            machine.lose_power()
        else:
            await node.end_instance(id_of(stub), how)
        await settle()
        assert len(cls.times) == (how != "lose_power")
    async with machine.run(cls):
        await settle()
        assert len(cls.times) == 1


async def test_the_alarm_of_a_missing_class_waits_quietly_for_its_return(machine, acquired, caplog):
    cls = ringer()
    async with machine.run(cls) as node:
        await node.get(cls, "a").wake_in(5)
    async with machine.run(Probe) as node:
        await trio.sleep(3600)
        (said,) = caplog.records
        assert "agentsrt erase-class" in said.getMessage()
        node.update_code([cls])
        await settle()
        assert len(cls.times) == 1


@pytest.mark.parametrize("fault", ["damage", "write", "sync"])
async def test_an_alarm_on_failing_storage_neither_spins_nor_delays_others(
    machine, acquired, fault
):
    cls = ringer()
    async with machine.run(cls) as node:
        broken = file_of(node.get(cls, "broken"))
        await node.get(cls, "broken").wake_in(5)
        await node.get(cls, "fine").wake_in(6)
    if fault == "damage":
        machine.drive.files[broken].data[:] = b"junk" * 2048
    machine.drive.fails = lambda operation, name: operation == fault and name.startswith(broken)
    async with machine.run(cls):
        await trio.sleep(7)
        assert len(cls.times) == 1
        await trio.sleep(3600)
        assert acquired.count("broken") < 30
        machine.drive.fails = lambda operation, name: False
        await trio.sleep(301)
        assert len(cls.times) == (1 if fault == "damage" else 2)
