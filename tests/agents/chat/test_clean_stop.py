"""A stop starts no new tool, step or job, and lets those under way finish."""

import asyncio
import json

import pydantic_ai
import pytest
import trio
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from agentsrt import Agent, AIChatAgent, App, Settings, tool, workflow
from agentsrt.agents.chat.loop.tool_batch import MAX_PARALLEL_TOOLS
from agentsrt.models import Finish, Text, ToolCall, ToolResult
from agentsrt.pydantic_ai import run_agent
from support.hosting import hosting
from support.machine import Machine

TIMEOUT = 20
ASK = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Go."}]}


class Shop:
    def __init__(self, *rounds, work_time=5, model_time=0):
        """Each round is the names of the work that one model response calls for."""
        self.started, self.finished = [], []
        shop = self

        async def perform(name: str) -> str:
            shop.started.append(name)
            await trio.sleep(work_time)
            shop.finished.append(name)
            return "ok"

        class Model:
            async def stream(self, request):
                parts = [part for message in request.messages for part in message.content]
                answered = {part.call_id for part in parts if isinstance(part, ToolResult)}
                await trio.sleep(model_time)
                names = next((each for each in rounds if not answered >= set(each)), [])
                for name in names:
                    yield ToolCall(name, "work", json.dumps({"name": name}))
                yield Text("" if names else "Done.")
                yield Finish("tool-calls" if names else "stop")

        class Talker(AIChatAgent):
            @tool
            async def work(self, name: str) -> str:
                """Must not run twice."""
                return await perform(name)

            def on_chat_message(self, ctx):
                return ctx.generate(Model())

            async def begin(self) -> None:
                self.ctx.spawn(self.save_messages, [ASK])

            async def outcomes(self) -> list:
                parts = [part for message in self.messages[1:] for part in message.parts]
                return [part["state"] for part in parts if part["type"] == "tool-work"]

        class Flow(Agent):
            @workflow
            async def flow(self, step) -> None:
                for (name,) in rounds:
                    await step.run(name, perform, name, at_most_once=True)

            async def begin(self) -> None:
                self.workflows.start(self.flow)

        class Queue(Agent):
            async def work(self, name: str):
                await perform(name)

            async def begin(self) -> None:
                for (name,) in rounds:
                    self.queue("work", name)

        self.classes = {"tool": Talker, "step": Flow, "job": Queue}
        self.app = App(Talker, Flow, Queue, settings=Settings(shutdown_timeout=TIMEOUT))

    async def begin_and_stop(self, machine, kind, after=1):
        """Returns how long the stop took."""
        async with hosting(machine, self.app) as host:
            await host.get(self.classes[kind], "one").begin()
            await trio.sleep(after)
            asked_at = trio.current_time()
        return trio.current_time() - asked_at

    async def start_again(self, machine):
        """Returns what became of the tool calls."""
        async with hosting(machine, self.app) as host:
            await trio.sleep(200)
            return await host.get(self.classes["tool"], "one").outcomes()


@pytest.mark.parametrize("kind", ["tool", "step", "job"])
async def test_what_runs_finishes_and_what_comes_next_waits_for_the_next_process(machine, kind):
    shop = Shop(["a"], ["b"], ["c"])
    assert await shop.begin_and_stop(machine, kind) == pytest.approx(4, abs=0.1)
    assert shop.started == shop.finished == ["a"]
    outcomes = await shop.start_again(machine)
    assert shop.started == shop.finished == ["a", "b", "c"]
    assert outcomes == ["output-available"] * 3 * (kind == "tool")


async def test_calls_that_wait_for_room_run_after_the_restart_and_only_then(machine):
    names = [str(number) for number in range(3 * MAX_PARALLEL_TOOLS)]
    shop = Shop(names)
    await shop.begin_and_stop(machine, "tool")
    assert len(shop.started) == len(shop.finished) == MAX_PARALLEL_TOOLS
    assert await shop.start_again(machine) == ["output-available"] * len(names)
    assert sorted(shop.started) == sorted(names)


async def test_a_call_that_a_stop_put_off_is_not_repeated_after_a_later_crash(machine):
    names = [str(number) for number in range(MAX_PARALLEL_TOOLS + 1)]
    shop = Shop(names)
    await shop.begin_and_stop(machine, "tool")
    async with hosting(machine, shop.app):
        await trio.sleep(2)
        machine.kill()
    assert (await shop.start_again(machine)).count("output-error") == 1
    assert sorted(shop.started) == sorted(names)


@pytest.mark.parametrize("kind", ["tool", "step", "job"])
async def test_no_moment_of_a_stop_fails_or_repeats_work(kind, autojump_clock):
    for moment in range(1, 16):
        machine, shop = Machine(), Shop(["a"], ["b"], work_time=0.25)
        machine.drive.sync_time = 0.1
        await shop.begin_and_stop(machine, kind, after=moment * 0.07)
        assert await shop.start_again(machine) == ["output-available"] * 2 * (kind == "tool")
        assert shop.started == shop.finished == ["a", "b"]


async def test_a_stop_does_not_wait_for_a_model(machine):
    shop = Shop(["a"], model_time=10)
    assert await shop.begin_and_stop(machine, "tool") < 0.1
    assert await shop.start_again(machine) == ["output-available"]


@pytest.mark.parametrize("kind", ["tool", "step", "job"])
async def test_work_that_outlasts_the_timeout_is_cut_off_as_by_a_crash(machine, kind):
    shop = Shop(["a"], work_time=2 * TIMEOUT)
    assert await shop.begin_and_stop(machine, kind) == pytest.approx(TIMEOUT, abs=0.1)
    assert await shop.start_again(machine) == ["output-error"] * (kind == "tool")
    assert shop.started == ["a"] * (1 + (kind == "job"))


async def test_a_pydantic_ai_agents_tools_are_treated_alike(machine):
    finished = []

    async def answer(messages, info):
        if len(messages) > 1:
            yield "Done."
            return
        for index, name in enumerate("ab"):
            yield {index: DeltaToolCall("work", json.dumps({"name": name}), tool_call_id=name)}

    agent = pydantic_ai.Agent(FunctionModel(stream_function=answer))

    @agent.tool_plain(sequential=True)
    async def work(name: str) -> str:
        await asyncio.sleep(5)
        finished.append(name)
        return "ok"

    shop = Shop()
    shop.classes["tool"].on_chat_message = lambda self, ctx: run_agent(ctx, agent)
    assert await shop.begin_and_stop(machine, "tool") == pytest.approx(4, abs=0.1)
    assert finished == ["a"]
    assert await shop.start_again(machine) == ["output-available"] * 2
    assert finished == ["a", "b"]
