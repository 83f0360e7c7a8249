from random import Random

import pytest
import trio

pytestmark = pytest.mark.exhaustive

STEPS = 6


def counting(actor, reached):
    async def work(fiber):
        storage = actor.ctx.storage
        for step in range(reached, STEPS):
            await trio.sleep(1)
            storage.kv.put("steps", [*storage.kv.get("steps"), step])
            fiber.stash(step + 1)
        storage.kv.put("finishes", storage.kv.get("finishes") + 1)

    return work


async def by_starting(actor, reached):
    await actor.start_fiber("count", counting(actor, reached), snapshot=reached)


async def by_spawning(actor, reached):
    actor.ctx.spawn(lambda: actor.run_fiber("count", counting(actor, reached), snapshot=reached))


@pytest.mark.parametrize("restart", [by_starting, by_spawning])
@pytest.mark.parametrize("ticks", range(30))
@pytest.mark.parametrize("blow", ["kill", "lose_power"])
async def test_a_restarted_fiber_is_neither_lost_nor_doubled(stopped, restart, ticks, blow):
    bench, machine = stopped, stopped.machine
    bench.on_recovered = lambda actor, fiber: restart(actor, fiber.snapshot)
    async with bench.running():
        await bench.call(lambda a: a.ctx.storage.kv.put("steps", []))
        await bench.call(lambda a: a.ctx.storage.kv.put("finishes", 0))
        await bench.call(lambda a: restart(a, 0))
        await trio.sleep(1.5)
        machine.kill()
    for _ in range(4):
        await trio.sleep(100)  # Past any backoff, so that recovery begins at once.
        async with bench.running():
            for _ in range(ticks):
                await trio.lowlevel.checkpoint()
            machine.kill() if blow == "kill" else machine.lose_power(Random(ticks))
    async with bench.running():
        await trio.sleep(200)
        kv = await bench.call(lambda a: a.ctx.storage.kv)
        assert (kv.get("steps"), kv.get("finishes")) == (list(range(STEPS)), 1)
        await bench.assert_at_rest()
