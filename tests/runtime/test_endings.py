import pytest
import trio

from agentsrt.runtime import errors
from agentsrt.runtime.foreign import run_blocking
from agentsrt.runtime.instance.endings import Ending
from support.machine import Machine, Peer, settle
from support.probe import Probe, id_of, inside, is_awake, start

UPDATED = "Durable Object reset because its code was updated."
UPGRADED = "This script has been upgraded. Please send a new request to connect to the new version."
MEMORY = "Durable Object's isolate exceeded its memory limit and was reset."
STORAGE = "Internal error in Durable Object storage caused object to be reset"
RESETS = [
    (Ending.ABORT, "Application called abort() to reset Durable Object.", 1006),
    (Ending.MEMORY_RESET, MEMORY, 1006),
    (Ending.STORAGE_FAILURE, STORAGE, 1006),
    (Ending.CODE_UPDATE, UPDATED, 1012),
]


async def try_everything(ctx, socket, stub):
    """The message that each way of acting fails with."""
    attempts = {
        "write": lambda: ctx.storage.kv.put("ghost", 1),
        "read": lambda: ctx.storage.sql.exec("SELECT 1"),
        "alarm": lambda: ctx.storage.set_alarm(ctx.now()),
        "sync": ctx.storage.sync,
        "delete facet": lambda: ctx.facets.delete(Probe, "child"),
        "send": lambda: socket.send("ghost"),
        "call": lambda: stub.put("ghost", 1),
        "http": lambda: ctx.http.get("http://service.test/"),
        "thread": lambda: run_blocking(print),
        "spawn": lambda: ctx.spawn(trio.sleep, 1),
    }
    messages = []
    for attempt in attempts.values():
        try:
            with trio.CancelScope(shield=True):
                if hasattr(result := attempt(), "__await__"):
                    await result
        except errors.ResetError as error:
            messages.append(str(error))
    return messages


@pytest.mark.parametrize(("ending", "message", "code"), RESETS)
async def test_a_reset_fails_calls_drops_sockets_and_fences_finally(machine, ending, message, code):
    met = []

    async def script(ctx):
        socket, other = ctx.get_web_sockets()[0], ctx.get(Probe, "other")
        try:
            await trio.sleep_forever()
        finally:
            met.extend(await try_everything(ctx, socket, other))

    async with machine.run(Probe) as node:
        stub = node.get(Probe, "a")
        await stub.put("k", 1)
        peer = await Peer.connect(stub.fetch)
        reply = start(stub, script)
        await settle()
        await node.end_instance(id_of(stub), ending)
        for call in [reply.wait(), stub.nap(0)]:
            with pytest.raises(errors.ResetError) as caught:
                await call
            assert str(caught.value) == message
        assert (await peer.drain(), await peer.closed()) == ([], (code, ""))
        assert met == [message] * 10
        assert await inside(node.get(Probe, "a"), lambda ctx: ctx.storage.kv.list()) == {"k": 1}
        assert await node.get(Probe, "other").read("ghost") is None


async def test_running_out_of_memory_is_a_memory_reset(machine):
    def exhaust(ctx):
        ctx.storage.kv.put("k", 1)
        raise MemoryError

    async with machine.run(Probe) as node:
        for script in [exhaust, lambda ctx: ctx.reset_for_memory()]:
            with pytest.raises(errors.MemoryLimitError):
                await inside(node.get(Probe, "a"), script)
        assert await node.get(Probe, "a").read("k") is None


async def test_a_code_update_serves_new_events_with_new_code_and_closes_sleeping_sockets(machine):
    class Newer(Probe):
        stored_name = "Probe"

        async def nap(self, seconds: float) -> str:
            return "new"

    async with machine.run(Probe) as node:
        peer = await Peer.connect(node.get(Probe, "a").fetch)
        await trio.sleep(20)
        node.update_code([Newer])
        assert await peer.closed() == (1012, "")
        assert await node.get(Probe, "a").nap(0) == "new"


async def test_superseded_code_runs_on_beside_the_new_but_reaches_nothing(machine):
    async def script(ctx):
        socket, other = ctx.get_web_sockets()[0], ctx.get(Probe, "other")
        await trio.sleep(5)
        return await try_everything(ctx, socket, other)

    async with machine.run(Probe) as node:
        stub = node.get(Probe, "a")
        peer = await Peer.connect(stub.fetch)
        reply = start(stub, script)
        await settle()
        node.update_code([Probe], supersede=True)
        await node.get(Probe, "a").put("k", "new")
        assert not reply.done
        with pytest.raises(errors.ScriptUpgradedError):
            await stub.nap(0)
        assert await reply.wait() == [UPDATED] * 5 + [UPGRADED] * 5
        assert await peer.closed() == (1012, "")


async def test_superseded_code_is_cancelled_after_its_grace(machine):
    async with machine.run(Probe) as node:
        call = node.get(Probe, "a").nap(1000)
        await settle()
        node.update_code([Probe], supersede=True)
        began = trio.current_time()
        with pytest.raises(errors.ScriptUpgradedError):
            await call
        assert trio.current_time() - began == pytest.approx(30)


async def test_a_superseded_call_with_a_write_outstanding_fails(machine):
    async def script(ctx):
        ctx.storage.kv.put("k", 1)
        await trio.sleep(2)

    async with machine.run(Probe) as node:
        stub = node.get(Probe, "a")
        await stub.nap(0)
        machine.drive.sync_time = 1
        reply = start(stub, script)
        await settle()
        node.update_code([Probe], supersede=True)
        with pytest.raises(errors.CodeUpdatedError):
            await reply.wait()


async def test_stopping_answers_the_callers_of_superseded_code(machine):
    async with machine.run(Probe) as node:
        reply = start(node.get(Probe, "a"), lambda ctx: trio.sleep(1000))
        await settle()
        node.update_code([Probe], supersede=True)
        await settle()
    assert reply.done
    with pytest.raises(errors.ScriptUpgradedError):
        await reply.wait()


@pytest.mark.parametrize(("ending", "takes"), [(Ending.HIBERNATE, 8), (Ending.EVICT, 3)])
async def test_a_graceful_ending_waits_and_keeps_sockets_and_stubs(machine, ending, takes):
    async with machine.run(Probe) as node:
        stub, began = node.get(Probe, "a"), trio.current_time()
        peer = await Peer.connect(stub.fetch)
        await inside(stub, lambda ctx: ctx.spawn(trio.sleep, 8))
        call = stub.nap(3)
        assert await node.end_instance(id_of(stub), ending)
        assert trio.current_time() - began == pytest.approx(takes)
        assert await call == "rested" and not is_awake(stub)
        peer.send("still here")
        assert await peer.receive() == "still here"
        assert await stub.nap(0) == "rested"


async def test_a_graceful_ending_gives_up_on_a_call_that_goes_on(machine):
    async with machine.run(Probe) as node:
        stub = node.get(Probe, "a")
        call = stub.nap(100)
        assert not await node.end_instance(id_of(stub), Ending.EVICT)
        assert await call == "rested"


@pytest.mark.parametrize(
    ("script", "lifetime"),
    [
        (lambda ctx: None, 10),
        (lambda ctx: ctx.storage.set_alarm(ctx.now() + 5000), 10),
        (lambda ctx: ctx.spawn(trio.sleep_forever, keep_awake=False), 10),
        (lambda ctx: ctx.spawn(trio.sleep, 50), 50),
        (lambda ctx: ctx.spawn(trio.sleep_forever), 140),
        (lambda ctx: trio.sleep(500), 510),
        (lambda ctx: ctx.spawn(ctx.http.get, "http://service.test/"), 900),
    ],
)
async def test_an_instance_leaves_memory_by_the_clock(machine, script, lifetime):
    machine.world.answer_http = lambda request: trio.sleep_forever()
    async with machine.run(Probe) as node:
        stub = node.get(Probe, "a")
        start(stub, script)
        await trio.sleep(lifetime - 0.1)
        assert is_awake(stub)
        await trio.sleep(0.2)
        assert not is_awake(stub)


async def test_evicted_work_is_cancelled_and_fenced(machine):
    met = []

    async def work(ctx):
        socket, other = ctx.get_web_sockets()[0], ctx.get(Probe, "other")
        try:
            await trio.sleep_forever()
        finally:
            met.extend(await try_everything(ctx, socket, other))

    async with machine.run(Probe) as node:
        stub = node.get(Probe, "a")
        peer = await Peer.connect(stub.fetch)
        await inside(stub, lambda ctx: ctx.spawn(work, ctx))
        await trio.sleep(141)
        assert met == [errors.EvictedError.default_message] * 10
        assert await peer.closed() is None


async def test_stopping_finishes_short_calls_fails_long_ones_and_keeps_every_write(machine):
    async def write_late(ctx):
        await trio.sleep(1)
        await ctx.get(Probe, "b").put("k", "late")

    async with machine.run(Probe) as node:
        stub = node.get(Probe, "a")
        peer = await Peer.connect(stub.fetch)
        short, long = start(stub, write_late), stub.nap(100)
    await short.wait()
    with pytest.raises(errors.ConnectionLostError):
        await long
    assert await peer.closed() == (1012, "")
    machine.drive.lose_power()
    async with machine.run(Probe) as node:
        assert await node.get(Probe, "b").read("k") == "late"


async def test_a_node_that_is_cancelled_as_it_opens_stops(autojump_clock):
    with trio.CancelScope() as scope:
        scope.cancel()
        async with Machine().run():
            await trio.sleep_forever()
    assert scope.cancelled_caught
