"""The harness neither passes a test that tested nothing, nor fails a sound app."""

import httpx2
import pytest
from starlette.responses import JSONResponse

from agentsrt import (
    Agent,
    AIChatAgent,
    App,
    ConnectionLostError,
    Message,
    RpcError,
    model,
    rpc,
    tool,
)
from agentsrt.agents.models.interface import ModelRequest, Text
from agentsrt.testing import SimFailure, explore, simulate

pytestmark = pytest.mark.exhaustive

LLM = model("openai:m", base_url="https://model.test/v1")


class Bot(AIChatAgent):
    def on_chat_message(self, ctx):
        return ctx.generate(LLM, **ctx.body)

    @rpc
    async def title(self, name: str) -> str:
        events = [each async for each in model(name).stream(ModelRequest(messages=[]))]
        return "".join(each.text for each in events if isinstance(each, Text))


class Site(Agent[int]):
    initial_state = 0

    async def on_request(self, request):
        self.set_state(self.state + 1)
        return JSONResponse(self.state, 500 if self.state > 1 else 200)

    async def later(self, job: str):
        self.queue(getattr(self, job))

    async def mail(self):
        await self.ctx.http.post("https://mail.test/send")

    @rpc
    async def misspelt(self):
        self.set_sate(1)


app = App(Bot, Site)


@pytest.mark.parametrize(
    ("has_model", "body", "message"),
    [(False, {}, "no mock answers POST https://model.test"), (True, {"sytem": "x"}, "TypeError")],
)
def test_a_chat_that_never_reaches_its_model_is_not_passed(has_model, body, message):
    async def scenario(sim):
        if has_model:
            sim.model.reply("Hello.")
        await (await sim.chat(Bot)).send("Hi", body=body)

    with pytest.raises(SimFailure, match=f"Even with no fault, .*{message}"):
        explore(app, scenario, faults=["kill"])


@pytest.mark.parametrize(("job", "message"), [("mail", "no mock"), ("misspelt", "AttributeError")])
def test_a_job_that_cannot_do_its_work_is_not_passed(job, message):
    with pytest.raises(SimFailure, match=f"Even with no fault, .*{message}"):
        explore(app, lambda sim: sim.get(Site, "a").later(job), faults=["kill"])


def test_a_scenario_may_expect_a_calls_error():
    async def scenario(sim):
        with pytest.raises(RpcError, match="set_sate"):
            await (await sim.connect(Site)).call("misspelt")

    assert explore(app, scenario, faults=["hibernate"]).runs


def test_a_mock_may_play_an_outage():
    def down(request):
        raise httpx2.ConnectError("down")

    async def scenario(sim):
        sim.http.mock("https://mail.test/", down)
        await sim.get(Site, "a").later("mail")

    assert explore(app, scenario, faults=["kill"]).runs


@pytest.mark.parametrize("name", ["anthropic:m", "workers-ai:m"])
async def test_the_simulated_model_answers_a_direct_request_with_no_credentials(sim, name):
    sim.start(app)
    sim.model.reply("A title")
    assert await sim.get(Bot, "a").title(name) == "A title"
    assert [step.kind for step in sim.trace].count("model") == 3


def test_a_request_that_a_fault_breaks_cuts_the_run_short():
    async def scenario(sim):
        assert (await sim.request("POST", "/agents/site/a")).raise_for_status().json() == 1

    faults = ["kill", "abort", "storage_error"]
    assert "cut short" in explore(app, scenario, faults=faults).verdicts.values()


def test_an_apps_own_500_after_a_fault_is_a_failure():
    async def scenario(sim):
        if (await sim.request("POST", "/agents/site/a")).is_server_error:
            (await sim.request("POST", "/agents/site/a")).raise_for_status()

    with pytest.raises(SimFailure, match="HTTPStatusError"):
        explore(app, scenario, faults=["kill"])


def test_a_typo_inside_a_tool_is_not_passed():
    class Clumsy(Bot):
        @tool
        async def look(self) -> str:
            """Look."""
            return self.nmae

    async def scenario(sim):
        sim.model.reply(sim.model.call("look", {})).reply("Sorry.")
        await (await sim.chat(Clumsy)).send("Hi")

    with pytest.raises(SimFailure, match=r"Even with no fault, .*AttributeError"):
        explore(App(Clumsy), scenario, faults=["kill"])


class Forgetful(Bot):
    hydration_byte_budget = 300


class Disposable(Bot):
    async def on_chat_response(self, result):
        await self.destroy()


class Greeter(Bot):
    async def on_start(self):
        if not self.messages:
            self.persist_messages([Message.user("Welcome", "greeting")])


@pytest.mark.parametrize("cls", [Forgetful, Disposable, Greeter])
def test_an_app_that_drops_or_rewrites_history_on_purpose_is_passed(cls):
    async def scenario(sim):
        sim.model.respond_with(lambda request: ["Hello."])
        tab = await sim.chat(cls)
        await tab.send("Hi")
        await (tab.clear() if cls is Greeter else tab.send("Again"))

    assert explore(App(cls), scenario, faults=["kill"]).runs


def test_a_process_that_is_killed_during_an_eviction_answers_nothing_more():
    async def scenario(sim):
        with pytest.raises(ConnectionLostError):
            await sim.get(Site, "a").later("mail")

    for seed in range(20):  # Only some task orders end the instance before its commit.
        simulate(app, scenario, replay=f"{seed}:evict@1,kill@2")
