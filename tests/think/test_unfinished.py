"""A turn that completes without its answer says why, to models and to code."""

import pytest
import trio

from agentsrt import App, RetryOptions, tool
from agentsrt.models import Finish
from agentsrt.testing import crash_everywhere, simulate
from agentsrt.think import TurnConfig, agent_tool, create_execute_tool, scheduled_prompt
from support.think_app import Base, call, run_events
from support.workflows import Errands, in_lab

LOOK = call("look", {})


class Child(Base):
    max_steps = 2

    @tool(idempotent=True)
    async def look(self) -> str:
        await trio.sleep(1)
        return "Nothing yet."

    @tool(needs_approval=True)
    def pay(self) -> None: ...

    @tool(client=True)
    def ask(self) -> None: ...

    def get_tools(self):
        return [create_execute_tool([self.pay])]


class Parent(Base):
    def get_tools(self):
        return [agent_tool(Child, "Looks.")]

    async def from_code(self):
        result = await self.run_agent_tool(Child, "Look.", run_id="r")
        return result.status, result.unfinished, result.summary, result.error


app = App(Parent, unlisted=[Child])


@pytest.mark.parametrize(
    ("replies", "why", "said", "words"),
    [
        ([[LOOK], [LOOK]], "max-steps", "", "used up its steps"),
        ([[LOOK], ["One more.", LOOK]], "max-steps", "One more.", "used up its steps"),
        ([["It is", Finish("length")]], "length", "It is", "limit on output tokens"),
        ([["It is", Finish("content-filter")]], "content-filter", "It is", "content filter"),
        ([[call("pay", {})]], "waiting", "", "needs an approval"),
        ([[call("ask", {})]], "waiting", "", "from a client"),
        (
            [[call("execute", {"code": "await tools.pay()"})], ["Asked."]],
            "waiting",
            "Asked.",
            "appro",
        ),
        ([[]], "no-answer", "", "without writing an answer"),
        ([["Let me see.", LOOK], [" "]], "no-answer", "Let me see. ", "without writing an answer"),
    ],
)
def test_a_child_without_an_answer_says_why(replies, why, said, words):
    async def scenario(sim):
        for reply in [[call("child", {"task": "Look."})], *replies, ["Told."], *replies]:
            sim.model.reply(*reply)
        tab = await sim.chat(Parent)
        await tab.send("go")
        told = tab.messages[-1].tool_calls[0].output
        assert (told["ok"], told["status"], told["partial"]) == (False, "unfinished", said)
        assert words in told["error"] and run_events(tab)[-1]["unfinished"] == why
        result = await sim.get(Parent, "p").from_code()
        assert tuple(result) == ("completed", why, said, told["error"])

    simulate(app, scenario)


async def test_a_child_that_answers_in_its_last_step_has_finished(sim):
    sim.model.reply(LOOK).reply("Found.")
    sim.start(app)
    assert tuple(await sim.get(Parent, "p").from_code()) == ("completed", None, "Found.", None)


class Brief(Child):
    max_steps = 1


class Boss(Parent):
    def get_tools(self):
        return [agent_tool(Brief, "Looks.")]


@pytest.mark.exhaustive
@crash_everywhere(App(Boss, unlisted=[Brief]), faults=["power_loss"])
async def test_a_child_out_of_steps_says_so_whatever_crashes(sim):
    sim.model.reply(call("brief", {"task": "Look."})).reply(LOOK).reply("Told.").reply("Told.")
    tab = await sim.chat(Boss)
    await tab.send("go")
    outputs = [e.output for message in tab.messages for e in message.tool_calls if e.output]
    # A recovery gives the child its steps afresh, and it may then answer.
    assert all(each == "Told." or "used up its steps" in each["error"] for each in outputs)
    assert outputs or [e.error for message in tab.messages for e in message.tool_calls] != [None]


async def test_a_scheduled_prompt_that_runs_out_of_steps_says_so(sim):
    heard = []

    class Nightly(Child):
        nightly = scheduled_prompt(every=100, prompt="Look.")

        async def on_submission_status(self, submission):
            heard.append((submission.status, submission.unfinished))

    sim.model.reply(LOOK).reply(LOOK)
    sim.start(App(Nightly))
    await sim.get(Nightly, "n").list_submissions()
    await sim.advance(150)
    assert heard == [("pending", None), ("running", None), ("completed", "max-steps")]
    assert (await sim.get(Nightly, "n").list_submissions())[0].unfinished == "max-steps"


class Prompted(Errands, Child):
    pass


@pytest.mark.parametrize(
    ("last", "words"),
    [(["One more.", LOOK], "used up its steps"), (["It is", Finish("length")], "cut off")],
)
@in_lab("trio", cls=Prompted)
async def test_a_workflows_prompt_takes_no_unfinished_turn_for_an_answer(lab, last, words):
    lab.sim.model.reply(LOOK).reply(*last)
    await lab.play(lambda step, _: step.prompt("a", "?", retry=RetryOptions(max_attempts=1)))
    run = await lab.after(10)
    assert run.status == "failed" and words in run.error


class Stopped(Prompted):
    async def before_turn(self, ctx):
        return TurnConfig(stop_when=lambda steps: True)


@in_lab("trio", cls=Stopped)
async def test_a_stop_that_the_app_asked_for_is_told_apart_and_fails_no_prompt_step(lab):
    lab.sim.model.reply("Filed.", LOOK).reply(LOOK)
    await lab.play(lambda step, _: step.prompt("a", "?"))
    assert (await lab.after(10)).result == "Filed."
    assert (await lab.sim.get(Stopped, "s").chat("go")).unfinished == "stop-when"


class Employer(Base):
    def get_tools(self):
        return [agent_tool(Stopped, "Files.")]

    async def from_code(self):
        result = await self.run_agent_tool(Stopped, "File it.", run_id="r")
        return result.unfinished, result.error


async def test_a_child_that_ends_with_a_final_tool_has_not_failed(sim):
    sim.model.reply(call("stopped", {"task": "File it."})).reply("Filed.", LOOK).reply("Told.")
    sim.model.reply("Filed.", LOOK)
    sim.start(App(Employer, unlisted=[Stopped]))
    told = (await sim.get(Employer, "e").chat("go")).message.tool_calls[0].output
    assert (told["status"], told["text"]) == ("stopped", "Filed.") and "error" not in told
    assert tuple(await sim.get(Employer, "e").from_code()) == ("stop-when", None)
