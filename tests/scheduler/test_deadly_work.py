"""Work that kills the process is found and set aside, and everything else goes on."""

import logging
from collections import Counter

import pytest
import trio

from agentsrt import Actor, Agent, AIChatAgent, App, rpc, workflow
from agentsrt.console.actions import retry_set_aside
from agentsrt.runtime.instance.endings import Ending
from agentsrt.runtime.node import Node
from agentsrt.testing import simulate
from support.hosting import hosting

RESTART_TIME = 0.5
TURN_TIME = 20


class Site:
    """A machine whose process is started again whenever it dies. `script` says what work does."""

    def __init__(self, machine):
        self.machine, self.deaths, self.runs, self.done = machine, 0, Counter(), []
        self.is_mended = False
        self._died = trio.Event()
        site = self

        class Worker(Agent):
            async def on_start(self):
                if self.ctx.storage.kv.get("deadly start"):
                    await site.perform("deadly")

            async def work(self, what: str):
                await site.perform(what)

            async def other_work(self, what: str):
                await site.perform(what)

            @workflow
            async def flow(self, step, what: str) -> None:
                await step.run("only", site.perform, what)

            @workflow
            async def bare_flow(self, step, what: str) -> None:
                await step.sleep("first", 60)
                await site.perform(what)

            async def on_fiber_recovered(self, fiber):
                await self.begin("fiber", fiber.snapshot)

            async def begin(self, kind: str, what: str) -> None:
                if kind == "queue":
                    self.queue("work", what)
                elif kind == "other queue":
                    self.queue("other_work", what)
                elif kind == "schedule":
                    self.schedule(1, "work", what)
                elif kind == "fiber":
                    await self.start_fiber("f", lambda _: site.perform(what), snapshot=what)
                elif kind == "on_start":
                    self.ctx.storage.kv.put("deadly start", True)
                    self.schedule(60, "work", "quick")
                else:
                    self.workflows.start(getattr(self, kind), what)

            async def retry_now(self) -> int:
                return self.retry_set_aside()

            async def reasons(self) -> list:
                return [item.blocked for item in self.get_queues()]

            async def drop_all(self) -> None:
                self.dequeue_all()
                for run in self.workflows.list():
                    self.workflows.cancel(run.id)

        class Bare(Actor):
            async def begin(self, kind: str, what: str) -> None:
                self.ctx.storage.set_alarm(self.ctx.now() + 1)

            async def alarm(self, info):
                await site.perform("deadly")

        class Talker(AIChatAgent):
            async def on_chat_message(self, ctx):
                await site.perform(self.messages[0].text)
                yield "Done."

            async def say(self, text: str) -> None:
                message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": text}]}
                self.ctx.spawn(self.save_messages, [message])

        self.Worker, self.Bare, self.Talker = Worker, Bare, Talker

    async def perform(self, what):
        self.runs[what] += 1
        kind = what.split()[0]
        await trio.sleep({"turn": TURN_TIME, "long": 600, "late": 15}.get(kind, 0.1))
        if kind in ("deadly", "late") and not self.is_mended:
            self.kill()
            await trio.sleep_forever()
        self.done.append(what)

    def kill(self):
        self.deaths += 1
        self.machine.kill()
        self._died.set()

    async def supervise(self, task_status=trio.TASK_STATUS_IGNORED):
        while True:
            self._died = trio.Event()
            async with hosting(self.machine, self.Worker, self.Bare, self.Talker) as self.host:
                task_status.started()
                task_status = trio.TASK_STATUS_IGNORED
                await self._died.wait()
            await trio.sleep(RESTART_TIME)

    def agent(self, name="one"):
        return self.host.get(self.Worker, name)

    async def begin(self, kind, what, name="one"):
        cls = self.Bare if kind == "alarm" else self.Worker
        await self.host.get(cls, name).begin(kind, what)

    async def start_turns(self, count):
        for number in range(count):
            await self.host.get(self.Talker, str(number)).say(f"turn {number}")

    @property
    def turns_done(self):
        return len({each for each in self.done if each.startswith("turn")})


@pytest.fixture
async def site(machine, nursery):
    site = Site(machine)
    await nursery.start(site.supervise)
    return site


def warnings(caplog, event):
    lines = [each.msg for each in caplog.records if each.levelno == logging.WARNING]
    return [(each["actor"], each["method"]) for each in lines if each["event"] == event]


KINDS = {
    "queue": ("Worker/one", "work"),
    "schedule": ("Worker/one", "work"),
    "flow": ("Worker/one", "flow"),
    "bare_flow": ("Worker/one", "bare_flow"),
    "fiber": ("Worker/one", "fiber f"),
    "alarm": ("Bare/one", "start-up or alarm"),
    "on_start": ("Worker/one", "start-up or alarm"),
}


@pytest.mark.parametrize("kind", KINDS)
async def test_deadly_work_is_named_and_set_aside_and_no_turn_fails(site, kind, caplog):
    await site.begin(kind, "deadly")
    await trio.sleep(55 if kind in ("bare_flow", "on_start") else 0)
    await site.start_turns(20)
    await trio.sleep(250)
    assert (site.deaths, site.turns_done) == (3, 20)
    assert KINDS[kind] in warnings(caplog, "work:suspect")
    assert warnings(caplog, "work:set_aside") == [KINDS[kind]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.exhaustive
async def test_it_is_tried_at_ever_longer_intervals_and_runs_once_mended(site, kind):
    await site.begin(kind, "deadly")
    await trio.sleep(86_400)
    assert site.deaths == 3 + 4  # After 5, 20, 80 and 320 minutes.
    site.is_mended = True
    await trio.sleep(86_400)
    assert site.deaths == 7 and "deadly" in site.done


@pytest.mark.parametrize("kind", ["queue", "flow"])
async def test_it_is_tried_at_once_on_request(site, kind):
    await site.begin(kind, "deadly")
    await trio.sleep(60)
    site.is_mended = True
    assert await site.agent().retry_now() == 1
    await trio.sleep(3)
    assert site.done == ["deadly"] and await site.agent().retry_now() == 0


@pytest.mark.parametrize("kind", KINDS)
async def test_the_console_has_it_tried_though_the_agent_sleeps(site, kind):
    await site.begin(kind, "deadly")
    await trio.sleep(150)
    site.is_mended = True
    actor = site.host.id_of(site.Bare if kind == "alarm" else site.Worker, "one")
    assert await retry_set_aside(site.host, actor) == 1
    await trio.sleep(3)
    assert "deadly" in site.done


async def test_a_mended_start_up_lets_jobs_run_as_soon_as_a_call_shows_it(site):
    await site.begin("on_start", "")
    await trio.sleep(120)
    site.is_mended = True
    await site.agent().reasons()
    await trio.sleep(1)
    assert (site.deaths, site.done) == (3, ["deadly", "quick"])


async def test_a_job_that_is_set_aside_says_so_and_holds_up_no_other(site):
    await site.begin("queue", "deadly")
    await trio.sleep(60)
    (reason,) = await site.agent().reasons()
    assert "set aside" in reason and "work ran apart" in reason and "retry_set_aside" in reason
    await site.begin("queue", "quick")
    await trio.sleep(3)
    assert site.done == ["quick"]
    await site.agent().drop_all()
    assert await site.agent().retry_now() == 0


@pytest.mark.parametrize("culprit", ["deadly", "late"])
@pytest.mark.parametrize("innocents", [1, 10])
@pytest.mark.exhaustive
async def test_work_that_merely_ran_beside_it_is_not_blamed(site, culprit, innocents, caplog):
    for number in range(innocents):
        await site.begin("other queue", f"long {number}", f"innocent {number}")
    await site.begin("queue", culprit)
    await trio.sleep(280)
    blamed = warnings(caplog, "work:set_aside")
    assert blamed[-1] == ("Worker/one", "work")
    # With no time for a trial each, a late death can fall in another's, which then waits once.
    assert len(blamed) == 1 or (culprit, innocents) == ("late", 10)
    site.is_mended = True
    await trio.sleep(2000)
    assert len(site.done) == innocents + 1


@pytest.mark.parametrize("agents", [1, 20])
@pytest.mark.exhaustive
async def test_many_deadly_jobs_still_spend_no_turns_budget(site, agents):
    await site.start_turns(20)
    for number in range(20):
        await site.begin("schedule", f"deadly {number}", str(number % agents))
    await trio.sleep(280)
    assert site.turns_done == 20
    assert len([each for each in site.runs if each.startswith("deadly")]) == 20
    assert site.deaths <= 2 + 20


async def test_a_deadly_turn_is_named_and_fails_alone(site, caplog):
    await site.start_turns(20)
    await site.host.get(site.Talker, "bad").say("deadly")
    await trio.sleep(1000)
    assert (site.deaths, site.turns_done) == (5, 20)
    named = {actor for actor, method in warnings(caplog, "work:suspect") if "chat" in method}
    assert named == {"Talker/bad"}


@pytest.mark.parametrize("kills", range(1, 7))
async def test_a_job_that_outside_kills_happened_to_cut_runs_in_the_end(site, kills):
    await site.begin("queue", "turn of a job")
    while site.deaths < kills:
        await trio.sleep(5)
        if site.runs.total() > site.deaths:
            site.kill()
    await trio.sleep(86_400)
    assert len(site.done) == 1


async def test_one_kill_delays_nothing_and_keeps_the_queues_order(site):
    for name in "abc":
        await site.begin("queue", f"turn {name}1", name)
        await site.begin("queue", f"quick {name}2", name)
    await trio.sleep(5)
    site.kill()
    await trio.sleep(RESTART_TIME + TURN_TIME + 0.5)
    assert [each[-1] for each in site.done] == list("111222")


async def test_outside_kills_still_count_against_a_turn(site):
    await site.start_turns(1)
    for _ in range(5):
        await trio.sleep(TURN_TIME - 5)
        site.kill()
    await trio.sleep(1000)
    assert (site.runs["turn 0"], site.turns_done) == (5, 0)


@pytest.mark.parametrize("ending", [Ending.ABORT, Ending.CODE_UPDATE, "stop"])
async def test_resets_and_clean_stops_make_no_suspect(site, ending, caplog):
    await site.begin("queue", "long")
    for _ in range(5):
        await trio.sleep(30)
        if ending == "stop":
            site._died.set()
        else:
            await site.host.end(site.Worker, "one", ending)
    await trio.sleep(700)
    assert site.done == ["long"] and "work:" not in caplog.text


async def test_where_a_death_costs_a_node_the_second_is_the_last(site, monkeypatch):
    made = Node.__init__

    def as_in_a_cluster(self, *args):
        made(self, *args)
        self.trials.deaths_before_trial = 1

    monkeypatch.setattr(Node, "__init__", as_in_a_cluster)
    await site.begin("other queue", "long", "innocent")
    await site.begin("queue", "deadly")
    await trio.sleep(250)
    assert (site.deaths, site.runs["deadly"]) == (2, 2)


def test_a_simulation_settles_once_a_job_that_was_set_aside_has_run():
    done = []

    class Worker(Agent):
        @rpc
        async def begin(self) -> None:
            self.queue("work")

        async def work(self):
            await trio.sleep(30)
            done.append(True)

    async def scenario(sim):
        await sim.get(Worker, "one").begin()
        for _ in range(3):
            await sim.advance(10)
            sim.inject("kill")
        await sim.advance(60)
        assert not done
        await sim.settle(limit=100)
        assert done == [True]

    simulate(App(Worker), scenario)


async def test_a_cancelled_run_is_no_longer_set_aside(site):
    await site.begin("flow", "deadly")
    await trio.sleep(60)
    await site.agent().drop_all()
    assert await site.agent().retry_now() == 0


@pytest.mark.parametrize("kind", ["queue", "flow", "fiber", "alarm"])
@pytest.mark.exhaustive
async def test_later_trials_wait_for_turns_that_can_afford_no_more_deaths(site, kind):
    async def stream_for_half_an_hour(self, ctx):
        for _ in range(32):  # It ends between two looks at the culprit, which are 300 s apart.
            yield "More. "
            await trio.sleep(60)
        site.done.append("turn")

    site.Talker.on_chat_message = stream_for_half_an_hour
    await site.start_turns(1)
    await site.begin(kind, "deadly")
    await trio.sleep(1000)
    await site.begin("other queue", "quick")
    await trio.sleep(1000)
    assert (site.deaths, site.done) == (3, ["quick", "turn"])
    await trio.sleep(300)
    assert site.deaths == 4
