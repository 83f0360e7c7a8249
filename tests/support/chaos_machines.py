"""The state machines that we turn on our own code."""

from typing import get_args

from hypothesis import strategies as st

from agentsrt import App, ScriptedModel
from agentsrt.agents.chat.results import Concurrency
from agentsrt.testing import Fault, strategies
from agentsrt.testing.machine import ChatMachine, Machine, action, invariant
from support.chaos_app import Counter, Helper, Home, Worker, app

DAY = 86_400
ASKING = {"ask": {"question": "why"}, "charge": {"amount": 5}}
"""The tools that wait for a person, each with an input."""
INPUTS = {"send_mail": {"to": "ann"}, "look_up": {"word": "a"}, **ASKING}


class Chat(ChatMachine):
    app = app
    agent = Helper
    max_actions = 20
    faults = strategies.faults(Fault)
    tools = {name: st.just(given) for name, given in INPUTS.items()}

    async def perform(self, act, replies=()):
        tab = self.tabs[act.tab % len(self.tabs)]
        if tab._view.stream_id is not None:
            self.cover(f"{act.kind} during a turn")
        await super().perform(act, replies)
        self.cover_what_is_shown()

    def cover_what_is_shown(self):
        if len(self.tabs) > 1 and self.tabs[1].messages:
            self.cover("two tabs")
        for message in self.tabs[0].messages:
            if message.role == "assistant" and message.text and not message.tool_calls:
                self.cover("plain answer")
            for call in message.tool_calls:
                self.cover(f"{call.name} {call.state}")

    async def _come_to_rest(self):
        await super()._come_to_rest()
        self.cover_what_is_shown()
        for step in self.sim.trace:
            if step.kind == "event" and step.text.startswith("chat:recovery:completed"):
                self.cover("recovery")
            elif step.kind == "send" and '"outcome":"skipped"' in step.text:
                self.cover("skipped")

    @action(
        names=st.lists(st.sampled_from(sorted(ASKING)), min_size=2, max_size=3),
        order=st.permutations(range(3)),
        approved=st.booleans(),
    )
    async def answer_a_batch(self, names, order, approved):
        tab = self.tabs[0]
        await tab.reconnect()
        await self.sim.settle()
        self.sim.model.reply(*(ScriptedModel.call(name, ASKING[name]) for name in names))
        await tab.send("batch")
        await self.answer_one_by_one(order, approved)

    async def answer_one_by_one(self, order, approved):
        """The answers, each given twice, bring one continuation, after the last of them."""
        sim, tab = self.sim, self.tabs[0]
        ledger = sim._stage.ledger(tab._actor).chat
        if not (waiting := tab.pending):
            return
        calls = [waiting[index] for index in order if index < len(waiting)] + waiting[len(order) :]
        asked, ended, struck = len(sim.model.requests), ledger.turns_ended, sim.faults_struck
        for call in calls:
            await sim.settle()
            assert len(sim.model.requests) == asked, "the model must wait for the whole batch"
            if call.needs_approval:
                await tab.approve(call.id, approved, wait=False)
                repeat = {"type": "cf_agent_tool_approval", "approved": not approved}
            else:
                await tab.answer("first", call.id, wait=False)
                repeat = {"type": "cf_agent_tool_result", "output": "second"}
            if sim.faults_struck == struck:
                await tab.send_raw(repeat | {"toolCallId": call.id, "autoContinue": True})
        await sim.settle()
        assert ledger.turns_ended - ended == 1, "a batch must bring one continuation"
        if len(calls) > 1:
            self.cover("parallel answers")
        self.cover_what_is_shown()

    @invariant
    async def reposting_a_transcript_changes_nothing(self):
        query = "SELECT id, parent_id, json FROM agentsrt_messages ORDER BY id"
        for tab in self.tabs:
            if tab.messages:
                before = self.sim.sql(tab._actor, query)
                await tab.repost()
                assert self.sim.sql(tab._actor, query) == before

    @invariant
    async def only_a_person_is_waited_for_and_that_costs_nothing(self):
        sim, tab = self.sim, self.tabs[0]
        if not (waiting := tab.pending):
            return
        assert all(call.name == "ask" or call.needs_approval for call in waiting)
        before = (await tab.history(), tab.error, len(sim.model.requests))
        await sim.advance(DAY)
        assert not sim.is_awake(Helper, tab._actor.name, tab._actor.parent)
        assert (await tab.history(), tab.error, len(sim.model.requests)) == before
        assert tab.pending == waiting
        self.cover("a day's wait")

    @invariant
    async def late_answers_bring_one_continuation(self):
        await self.answer_one_by_one(range(3), approved=True)


class SubAgentChat(Chat):
    agent = "/agents/home/h/sub/helper/c"
    examples = 30

    async def setup(self):
        await self.sim.get(Home, "h").create("c")
        await super().setup()


def overlapping(strategy):
    agent = type("Helper", (Helper,), {"message_concurrency": strategy})
    more_sends = strategies.client_actions(["send"]) | strategies.client_actions()
    fields = {"app": App(agent), "agent": agent, "client_actions": more_sends, "examples": 20}
    return type(f"Chat_{strategy}", (Chat,), fields)


OVERLAPPING = {strategy: overlapping(strategy) for strategy in get_args(Concurrency)}


class Work(Machine):
    """Whatever was acknowledged gets done, in a root agent and in sub-agents."""

    app = app
    examples = 60

    async def setup(self):
        self.worker, self.home = self.sim.get(Worker, "w"), self.sim.get(Home, "h")
        self.counter = await self.sim.connect(Counter)
        self.asked = self.counted = self.increments = 0
        self.owed, self.owed_by_child = {}, {}

    def label(self):
        self.asked += 1
        return f"job {self.asked}"

    @action()
    async def increment(self):
        self.increments += 1
        counted = await self.counter.call("increment")
        assert counted > self.counted
        self.counted = counted

    @action(delay=st.sampled_from([0, 5, 100]))
    async def schedule(self, delay):
        await self.worker.plan(label := self.label(), delay)
        self.owed[label] = "schedule"

    @action()
    async def enqueue(self):
        await self.worker.enqueue(label := self.label())
        self.owed[label] = "queue"

    @action(steps=st.integers(1, 3))
    async def start_fiber(self, steps):
        await self.worker.work(steps)
        self.owed |= {f"step {left}": "fiber" for left in range(1, steps + 1)}

    @action(child=st.sampled_from("ab"))
    async def hire(self, child):
        await self.home.hire(child, label := self.label())
        self.owed_by_child.setdefault(child, []).append(label)

    @action(child=st.sampled_from("ab"))
    async def dismiss(self, child):
        self.owed_by_child.pop(child, None)
        await self.home.dismiss(child)
        assert child not in await self.home.children()

    @action(seconds=st.sampled_from([0.5, 2, 70]))
    async def wait(self, seconds):
        await self.sim.advance(seconds)

    @invariant
    async def no_increment_is_lost_or_doubled(self):
        assert self.counted <= self.counter.state <= self.increments

    @invariant
    async def acknowledged_work_is_done(self):
        await self.sim.advance(100)
        await self.sim.settle()
        assert self.owed.keys() <= set(await self.worker.finished())
        for kind in self.owed.values():
            self.cover(kind)
        for labels in self.owed_by_child.values():
            assert all(self.sim.effects.count(label) for label in labels)
            self.cover("sub-agent's schedule")
