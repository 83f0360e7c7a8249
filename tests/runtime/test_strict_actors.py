"""Rules of Durable Objects that a program opts into, and giving an alarm up."""

import pytest
import trio

from agentsrt import AbortedError, Actor, Agent, Settings


class Deaf(Actor):
    async def arm(self):
        self.ctx.storage.set_alarm(self.ctx.now() + 5)

    async def is_armed(self):
        return self.ctx.storage.get_alarm() is not None


async def test_an_alarm_with_no_handler_is_set_and_warned_of_once(machine, caplog):
    async with machine.run(Deaf) as node:
        stub = node.get(Deaf, "a")
        await stub.arm()
        await stub.arm()
        assert await stub.is_armed()
    assert caplog.text.count("alarm:no_handler") == 1


async def test_a_strict_actor_with_no_handler_cannot_set_an_alarm(machine):
    async with machine.run(Deaf, strict_actors=True) as node:
        stub = node.get(Deaf, "a")
        for _ in range(2):
            with pytest.raises(TypeError, match="async def alarm"):
                await stub.arm()
        assert not await stub.is_armed()


async def test_a_strict_constructor_can_set_an_alarm_for_an_inherited_handler(machine):
    class Hearing(Deaf):
        async def alarm(self, info):
            pass

    class Eager(Hearing):
        def __init__(self, ctx):
            super().__init__(ctx)
            ctx.storage.set_alarm(ctx.now() + 5)

    async with machine.run(Eager, strict_actors=True) as node:
        assert await node.get(Eager, "a").is_armed()


async def test_a_strict_start_up_that_raises_resets(machine):
    built = []

    class Stumbler(Deaf):
        async def prepare_instance(self):
            built.append(self)
            if len(built) == 1:
                raise ValueError("not yet")

    async with machine.run(Stumbler, strict_actors=True) as node:
        with pytest.raises(AbortedError, match="not yet") as caught:
            await node.get(Stumbler, "a").is_armed()
        assert isinstance(caught.value.__cause__, ValueError)
        await node.get(Stumbler, "a").is_armed()
    assert built[0] is not built[1]


async def test_a_strict_agent_still_tries_on_start_again(machine):
    class Stumbler(Agent):
        starts = 0

        async def on_start(self):
            self.starts += 1
            if self.starts == 1:
                raise ValueError("not yet")

        async def count(self):
            return self.starts

    async with machine.run(Stumbler, strict_actors=True) as node:
        stub = node.get(Stumbler, "a")
        with pytest.raises(ValueError, match="not yet"):
            await stub.count()
        assert await stub.count() == 2


def test_strictness_is_true_or_false():
    with pytest.raises(ValueError, match="True or False"):
        Settings(strict_actors="false")


@pytest.mark.parametrize("is_synced", [False, True])
@pytest.mark.parametrize("change", ["set", "delete"])
async def test_an_alarm_that_is_given_up_stays_so_whatever_the_handler_did(
    machine, change, is_synced
):
    rings = []

    class Quitter(Deaf):
        async def alarm(self, info):
            rings.append(info)
            if change == "set":
                self.ctx.storage.set_alarm(self.ctx.now() + 10_000)
            else:
                self.ctx.storage.delete_alarm()
            if is_synced:
                await self.ctx.storage.sync()
            self.ctx.abort(retry_alarm=False)

    async with machine.run(Quitter) as node:
        await node.get(Quitter, "a").arm()
        await trio.sleep(500)
        assert len(rings) == 1
        assert await node.get(Quitter, "a").is_armed() == (change == "set" and is_synced)
