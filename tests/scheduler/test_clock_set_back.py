"""What was due stays due, and in its order, wherever the wall clock is set."""

import pytest
import trio

from agentsrt import Actor, Agent, AIChatAgent, workflow
from agentsrt.scheduler.job_clock import JobClock
from support.hosting import hosting

HOUR = 3600
WORK_TIME = 2


@pytest.fixture
def done():
    return []


@pytest.fixture
def classes(done):
    async def perform(what):
        await trio.sleep(WORK_TIME)
        done.append(what)

    class Worker(Agent):
        async def work(self, what: str):
            await perform(what)

        @workflow
        async def flow(self, step, what: str) -> None:
            await step.run("only", perform, what)

        async def on_fiber_recovered(self, fiber):
            await self.begin("fiber", fiber.snapshot)

        async def begin(self, kind: str, what: str, delay: float = 0) -> None:
            if kind == "queue":
                self.queue("work", what)
            elif kind == "schedule":
                self.schedule(delay, "work", what)
            elif kind == "fiber":
                await self.start_fiber("f", lambda _: perform(what), snapshot=what)
            else:
                self.workflows.start(self.flow, what)

    class Bare(Actor):
        async def begin(self, kind: str, what: str, delay: float = 0) -> None:
            self.ctx.storage.set_alarm(self.ctx.now() + delay)

        async def alarm(self, info):
            await perform("it")

    class Talker(AIChatAgent):
        async def on_chat_message(self, ctx):
            await perform("it")
            yield "Done."

        async def begin(self, kind: str, what: str) -> None:
            message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": what}]}
            self.ctx.spawn(self.save_messages, [message])

    return {"alarm": Bare, "turn": Talker} | dict.fromkeys(KINDS[:4], Worker)


KINDS = ["queue", "schedule", "fiber", "workflow", "alarm", "turn"]


def set_back(machine, seconds):
    machine.world._offset -= seconds


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cuts", [1, 2])
@pytest.mark.parametrize("is_killed", [True, False], ids=["kill", "stop"])
async def test_work_that_was_cut_runs_with_no_client(machine, classes, done, kind, cuts, is_killed):
    for life in range(cuts):
        async with hosting(machine, classes[kind]) as host:
            object.__setattr__(machine.node.settings, "shutdown_timeout", 0.01)
            if life == 0:
                await host.get(classes[kind], "one").begin(kind, "it")
            await trio.sleep(0.5)
            if is_killed:
                machine.kill()
    set_back(machine, HOUR)
    async with hosting(machine, classes[kind]):
        await trio.sleep(10)
    assert done == ["it"]


@pytest.mark.parametrize("restarts", [True, False])
async def test_a_later_item_does_not_overtake(machine, classes, done, restarts):
    cls = classes["queue"]

    async def add_one_and_wait(host):
        await host.get(cls, "one").begin("queue", "d")
        await trio.sleep(5 * WORK_TIME)

    async with hosting(machine, cls) as host:
        for what in "abc":
            await host.get(cls, "one").begin("queue", what)
            await trio.sleep(0.3)
        set_back(machine, HOUR)
        await add_one_and_wait(host) if not restarts else machine.kill()
    if restarts:
        async with hosting(machine, cls) as host:
            await add_one_and_wait(host)
    assert done == list("abcd")


async def test_nor_does_it_overtake_those_of_a_release_that_stored_no_time(machine, classes, done):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JobClock, "note_write", lambda self: None)
        async with hosting(machine, cls := classes["queue"]) as host:
            for what in "abc":
                await host.get(cls, "one").begin("queue", what)
            machine.kill()
    set_back(machine, HOUR)
    async with hosting(machine, cls) as host:
        await host.get(cls, "one").begin("queue", "d")
        await trio.sleep(5 * WORK_TIME)
    assert done == list("abcd")


@pytest.mark.parametrize("kind", ["schedule", "alarm"])
async def test_a_time_still_to_come_follows_the_clock(machine, classes, done, kind):
    async with hosting(machine, classes[kind]) as host:
        await host.get(classes[kind], "one").begin(kind, "it", 60)
        if kind == "schedule":
            await host.get(classes[kind], "one").begin("queue", "now")
        machine.kill()
    set_back(machine, HOUR)
    async with hosting(machine, classes[kind]):
        await trio.sleep(HOUR + 59)
        assert "it" not in done
        await trio.sleep(1.1 + WORK_TIME)
    assert done[-1:] == ["it"]


async def test_a_schedule_made_afterwards_is_not_early(machine, classes, done):
    async with hosting(machine, cls := classes["queue"]) as host:
        await host.get(cls, "one").begin("queue", "first")
        set_back(machine, HOUR)
        await host.get(cls, "one").begin("schedule", "later", 60)
        await trio.sleep(59)
        assert done == ["first"]
        await trio.sleep(1.1 + WORK_TIME)
    assert done == ["first", "later"]


async def test_runs_that_wait_for_a_place_still_get_one(machine, classes, done):
    async with hosting(machine, cls := classes["workflow"]) as host:
        object.__setattr__(machine.node.settings, "max_background_tasks", 8)
        for number in range(10):
            await host.get(cls, "one").begin("workflow", str(number))
        machine.kill()
    set_back(machine, HOUR)
    async with hosting(machine, cls):
        await trio.sleep(10)
    assert sorted(done) == list("0123456789")


async def test_a_clock_that_is_only_a_little_behind_makes_nothing_early(machine, classes, done):
    """As when an agent moves to another node."""
    async with hosting(machine, cls := classes["schedule"]) as host:
        await host.get(cls, "one").begin("schedule", "soon", 0.8)
        machine.kill()
    set_back(machine, 0.1)
    async with hosting(machine, cls) as host:
        await host.get(cls, "one").begin("schedule", "later", 60)
        await trio.sleep(0.85 + WORK_TIME)
        assert done == []
        await trio.sleep(0.1)
        assert done == ["soon"]
