"""An unchanged pydantic-ai agent, as a durable chat agent."""

import asyncio
from dataclasses import dataclass

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    ModelRetry,
    PromptedOutput,
    RunContext,
    ToolReturn,
    UsageLimits,
)
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as TheirTestModel

from agentsrt import AIChatAgent, App, ClientTool, Message, ScriptedModel, current_tool_call
from agentsrt.pydantic_ai import run_agent
from agentsrt.testing import crash_everywhere, current_sim, explore
from support.scenarios import assert_reply, states

call = ScriptedModel.call


@dataclass
class Customer:
    name: str


support = Agent(
    "openai:any", deps_type=Customer, system_prompt="Be kind.", defer_model_check=True, retries=2
)


@support.instructions
def who(ctx: RunContext[Customer]) -> str:
    return f"You talk to {ctx.deps.name}."


@support.tool_plain
async def send_mail(to: str) -> str:
    if "@" not in to:
        raise ModelRetry("That is no address.")
    current_sim().effects.record("mail", to)
    await asyncio.sleep(1)
    return "sent"


@support.tool_plain(metadata={"idempotent": True})
async def look_up(word: str) -> Customer:
    current_sim().effects.record("look up", current_tool_call().key)
    await asyncio.sleep(2)
    return Customer(word)


@support.tool_plain(requires_approval=True)
def charge(amount: int) -> str:
    current_sim().effects.record("charge", amount)
    return "paid"


@support.tool(metadata={"idempotent": True})
async def refund(ctx: RunContext[Customer], amount: int) -> str:
    await asyncio.sleep(1)
    if amount > 10 and not ctx.tool_call_approved:
        raise ApprovalRequired
    current_sim().effects.record("refund", amount)
    return "refunded"


def desk_of(agent, **options):
    class Desk(AIChatAgent):
        async def on_chat_message(self, ctx):
            return run_agent(ctx, agent, **options)

        async def ask(self, text: str):
            result = await self.save_messages([Message.user(text)])
            return [result.error, result.usage.output_tokens, repr(result.output)]

    return Desk


Desk = desk_of(support, deps=Customer("Ann"))
app = App(Desk, async_library="asyncio")
FAULTS = ["abort", "power_loss", "model_error"]


@pytest.mark.parametrize("library", ["asyncio", "trio"])
async def test_it_keeps_its_prompts_tools_and_retries(sim, library):
    sim.model.reply("Let me. ", call("send_mail", {"to": "bob"}), call("look_up", {"word": 5}))
    sim.model.reply(call("send_mail", {"to": "b@c"}), call("look_up", {"word": "x"}))
    sim.model.reply("Done.").reply("Bye.")
    sim.start(App(Desk, async_library=library))
    tab = await sim.chat(Desk)
    await tab.send("Mail Bob.")
    first, second, third, fourth = tab.messages[-1].tool_calls
    assert "That is no address." in first.error and "valid string" in second.error
    assert (second.input, third.output, fourth.output) == ({"word": 5}, "sent", {"name": "x"})
    assert tab.text == "Let me. Done."
    await tab.send("Thanks.")
    assert {each.system for each in sim.model.requests} == {"Be kind.\n\nYou talk to Ann."}
    assert "charge" in [each.name for each in sim.model.requests[0].tools]


@pytest.mark.exhaustive
@crash_everywhere(app, faults=FAULTS, block_network=True)
async def test_a_started_tool_runs_again_only_if_it_says_that_it_may(sim):
    sim.model.reply("On it. ", call("look_up", {"word": "a"}), call("send_mail", {"to": "a@b"}))
    sim.model.reply("All ", "done.")
    tab = await sim.chat(Desk)
    await tab.send("Both.")
    assert sim.effects.count("mail") <= 1
    assert_reply(sim, tab, "On it. All done.")
    if keys := {each.data for each in sim.effects if each.name == "look up"}:
        assert len(keys) == 1 and states(tab)[0] == "output-available"


@pytest.mark.exhaustive
@pytest.mark.parametrize("tool", ["charge", "refund"])
def test_nothing_runs_unapproved_whatever_crashes(tool):
    @crash_everywhere(app, faults=FAULTS[:2], block_network=True)
    async def scenario(sim):
        sim.model.reply(call(tool, {"amount": 20}), call("send_mail", {"to": "a@b"})).reply("Done.")
        tab = await sim.chat(Desk)
        await tab.send("Go.")
        assert sim.effects.count(tool) == 0
        approved = await tab.approve()
        assert approved or sim.faults_struck
        assert_reply(sim, tab, "Done.")
        assert sim.effects.count("mail") <= 1
        if tool == "charge":
            assert sim.effects.count(tool) <= approved
        if not sim.faults_struck:
            assert (sim.effects.count(tool), states(tab)) == (1, ["output-available"] * 2)

    scenario()


async def test_a_denied_call_is_not_run_and_a_later_one_with_its_id_is(sim):
    sim.model.reply(call("charge", {"amount": 1}, "same")).reply("As you wish.")
    sim.model.reply(call("charge", {"amount": 2}, "same")).reply("Paid.")
    sim.start(app)
    tab = await sim.chat(Desk)
    await tab.send("Charge me.")
    await sim.advance(3 * 86_400)
    await tab.approve(approved=False)
    await tab.send("Now do.")
    await tab.approve()
    assert ([each.data for each in sim.effects], tab.text) == ([2], "Paid.")


async def test_a_clients_tool_is_offered_and_answered(sim):
    sim.model.reply(call("locate", {})).reply("In Oslo.")
    sim.start(app)
    tab = await sim.chat(Desk, tools=[ClientTool("locate", "Where the user is.")])
    await tab.send("Where am I?")
    sim.inject("kill")
    assert await tab.answer("Oslo") == 1
    assert tab.text == "In Oslo."


async def test_stopping_the_turn_cancels_the_run(sim):
    sim.model.reply(call("refund", {"amount": 1}))
    sim.start(app)
    tab = await sim.chat(Desk)
    await tab.send("Refund.", wait=False)
    await sim.advance(0.5)
    await tab.cancel()
    await sim.advance(60)
    assert (sim.effects.count("refund"), states(tab), sim.notices) == (0, ["output-error"], [])


class Verdict(BaseModel):
    score: int


async def test_typed_output_is_validated_and_reaches_the_result(sim):
    judge, tries = Agent(TheirTestModel(), output_type=Verdict), []

    @judge.output_validator
    def not_at_first(verdict: Verdict) -> Verdict:
        tries.append(verdict)
        if len(tries) == 1:
            raise ModelRetry("Think again.")
        return verdict

    sim.start(App(desk := desk_of(judge), async_library="asyncio"))
    error, _, output = await sim.get(desk, "d").ask("Rate it.")
    assert (error, output, len(tries)) == (None, "Verdict(score=0)", 2)


async def test_the_agents_own_model_sees_the_whole_chat_and_its_usage_is_counted(sim):
    seen = []

    async def answer(messages, info):
        seen.append([part.content for message in messages for part in message.parts])
        yield "one two three"

    echo = Agent(FunctionModel(stream_function=answer), system_prompt="Echo.")
    sim.start(App(desk := desk_of(echo), async_library="asyncio"))
    assert await sim.get(desk, "d").ask("First.") == [None, 3, "None"]
    await sim.get(desk, "d").ask("Second.")
    assert seen[-1] == ["Echo.", "First.", "one two three", "Second."]


async def test_failures_end_the_turn_with_their_cause(sim):
    async def refuse(messages, info):
        raise ModelHTTPError(401, "m", "bad key")
        yield

    refused = desk_of(Agent(FunctionModel(stream_function=refuse)))
    limited = desk_of(support, deps=Customer("A"), usage_limits=UsageLimits(request_limit=1))
    misused = desk_of(support, message_history=[])
    for cls, name in ((refused, "A"), (limited, "B"), (misused, "C")):
        cls.__name__ = name
    sim.model.reply(call("look_up", {"word": "a"}))
    sim.expect_error(Exception)
    sim.start(App(refused, limited, misused, async_library="asyncio"))
    assert "bad key" in (await sim.get(refused, "d").ask("Hi."))[0]
    assert "request_limit of 1" in (await sim.get(limited, "d").ask("Hi."))[0]
    assert "takes no message_history" in (await sim.get(misused, "d").ask("Hi."))[0]


def results_after_aborts(agent, *reply):
    results = []

    class Judge(desk_of(agent)):
        async def on_chat_response(self, result):
            results.append(result.error or result.output)

    async def scenario(sim):
        sim.model.respond_with(lambda request: list(reply))
        await (await sim.chat(Judge)).send("Rate it.")
        assert sim.effects.count("book") <= 1

    explore(App(Judge, async_library="asyncio"), scenario, faults=["abort"], block_network=True)
    return results


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (list[Verdict], [call("final_result", {"response": [{"score": 1}]})]),
        (PromptedOutput(list[Verdict]), ['{"response": [{"score":', " 1}]}"]),
    ],
)
def test_typed_output_survives_a_crash_anywhere(kind, reply):
    results = results_after_aborts(Agent(output_type=kind), *reply)
    assert len(results) > 20 and all(each == [Verdict(score=1)] for each in results)


@pytest.mark.exhaustive
def test_an_output_function_is_never_run_twice():
    async def book(seat: int) -> str:
        current_sim().effects.record("book")
        await asyncio.sleep(1)
        return f"Seat {seat}."

    results = results_after_aborts(Agent(output_type=book), call("final_result", {"seat": 1}))
    assert {each[:40] for each in results} == {
        "Seat 1.",
        "The output function book was interrupted",
    }


async def test_what_a_tool_adds_for_the_model_is_kept(sim):
    reader = Agent()

    @reader.tool_plain
    def fetch() -> ToolReturn:
        return ToolReturn("See below.", content=["The document."])

    sim.model.reply(call("fetch", {})).reply("Read.")
    sim.start(App(desk := desk_of(reader), async_library="asyncio"))
    tab = await sim.chat(desk)
    await tab.send("Fetch it.")
    assert tab.messages[-1].tool_calls[0].output == {"text": "See below.\n\nThe document."}


async def test_an_output_function_that_returns_nothing_has_finished_the_turn(sim):
    def file_report(score: int) -> None: ...

    filer = Agent(TheirTestModel(), output_type=file_report)
    sim.start(App(desk := desk_of(filer), async_library="asyncio"))
    result = await sim.get(desk, "d").save_messages([Message.user("Rate it.")])
    assert (result.status, result.error, result.unfinished) == ("completed", None, None)
