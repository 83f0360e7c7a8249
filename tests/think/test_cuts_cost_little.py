"""A refusal ends no chat, and takes no more from the model than it must."""

import pytest
from pydantic_ai import Agent as PydanticAgent, UsageLimits
from pydantic_ai.exceptions import ModelHTTPError, UsageLimitExceeded
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from agentsrt import AIChatAgent, App, Message, ModelError, Think, tool
from agentsrt.agents.models.failures import provider_error
from agentsrt.models import File
from agentsrt.pydantic_ai import run_agent
from agentsrt.think import create_compact_function
from support.windowed import SCRIPTS, Windowed, call, parts_of, photo, shown, with_photos

FILLER = SCRIPTS["english"] * 10


class Bot(Think):
    include_workspace_tools = False

    async def say(self, message: Message | str) -> str | None:
        return (await self.chat(message)).error

    @tool
    async def screenshot(self) -> object:
        """Take a screenshot."""
        return {"media": {"url": photo(1000)["url"], "mediaType": "image/png"}}


def start(sim, llm, **members):
    cls = type("Bot", (Bot,), {"get_model": lambda self: llm, **members})
    sim.start(App(cls))
    return sim.get(cls, "default")


async def talk(bot, turns):
    for number in range(turns):
        assert await bot.say(f"Question {number}. {FILLER}") is None


def files_in(request):
    return [part for part in parts_of(request) if isinstance(part, File)]


async def test_one_file_that_is_too_large_fails_alone_and_hides_no_later_one(sim):
    script, refusal = [], "A maximum of 100 PDF pages may be provided."

    def respond(request):
        if any(len(each.url) > 5000 for each in files_in(request)):
            return provider_error(refusal, 400)
        return script.pop() if script else "Noted."

    sim.expect_error(ModelError, "too large")
    llm = Windowed(10**6, respond)
    bot = start(sim, llm)
    await talk(bot, 2)
    assert refusal in await bot.say(with_photos("Look.", photo(9000)))
    await talk(bot, 1)
    script.append(call("screenshot", {}, 1))
    await talk(bot, 1)
    assert len(files_in(llm.taken[-1])) == 1 and shown(llm.taken[-1]).count("Question") == 4


async def test_too_many_text_documents_give_way_as_photos_do(sim):
    def respond(request):
        is_over = len(files_in(request)) > 5
        return provider_error("You can include up to 5 documents.", 400) if is_over else "Noted."

    llm = Windowed(10**6, respond)
    bot = start(sim, llm)
    table = {"type": "file", "mediaType": "text/csv", "url": "data:text/csv;base64,YSxi"}
    for number in range(12):
        assert await bot.say(with_photos(f"Table {number}.", table)) is None
    assert shown(llm.taken[-1]).count("Table ") == 12


async def test_a_refusal_that_blames_files_where_there_are_none_ends_no_chat(sim):
    def respond(request):
        is_over = len(shown(request)) > 3000
        return provider_error("The input has too many pages.", 400) if is_over else "Noted."

    await talk(start(sim, Windowed(10**6, respond)), 20)


@pytest.mark.parametrize("has_summary", [False, True])
async def test_what_gave_way_to_a_large_message_comes_back_after_it(sim, has_summary):
    async def summarize(prompt):
        return "The gist. " + FILLER * 8

    def configure(self, session):
        compact = create_compact_function(summarize, 0, 0)
        return session.on_compaction(compact).compact_after(10**6) if has_summary else session

    llm = Windowed(8000, wording="with figures", reports_usage=True)
    bot = start(sim, llm, configure_session=configure)
    await talk(bot, 12)
    earlier = "The gist." if has_summary else "Question 0."
    assert await bot.say(FILLER * 74) is None
    assert earlier not in shown(llm.taken[-1])
    await sim.advance(60)
    assert await bot.say("Thanks.") is None
    assert earlier in shown(llm.taken[-1])


async def test_a_limit_is_dropped_once_the_provider_takes_far_more(sim):
    script = []
    llm = Windowed(10**6, lambda request: script.pop() if script else "Noted.")
    bot = start(sim, llm)
    await talk(bot, 5)
    script.append(provider_error("The input is too long.", 400))
    await talk(bot, 1)
    assert await bot.say(FILLER * 30) is None
    await talk(bot, 10)
    assert FILLER * 30 in shown(llm.taken[-9])


async def test_the_question_stays_though_approvals_go_on_until_it_is_summarised(sim):
    async def summarize(prompt):
        return "The gist."

    def configure(self, session):
        return session.on_compaction(create_compact_function(summarize, 1)).compact_after(1000)

    @tool(needs_approval=True)
    async def pay(self) -> str:
        """Pay a bill."""
        return FILLER * 5

    script = [call("pay", {}, number) for number in range(6)]
    llm = Windowed(10**6, lambda request: script.pop(0) if script else "Done.")
    script.insert(0, "Hello.")
    start(sim, llm, configure_session=configure, pay=pay)
    tab = await sim.chat("/agents/bot/default")
    await tab.send("Hello.")
    await tab.send("Pay all six bills.")
    while await tab.approve():
        await sim.settle()
    assert tab.text == "Done." and "The gist." in shown(llm.taken[-1])
    assert all(shown(each).count("Pay all six bills.") == 1 for each in llm.taken[1:])


async def test_a_pydantic_ai_agents_usage_limits_hold_across_overflows(sim):
    runs = []

    async def stream(messages, info):
        if len(repr(messages)) > 20_000:
            raise ModelHTTPError(400, "any", {"message": "prompt is too long"})
        yield "Done." if len(runs) >= 40 else {0: DeltaToolCall("read", "{}")}

    agent = PydanticAgent(FunctionModel(stream_function=stream))

    @agent.tool_plain
    async def read() -> str:
        runs.append(None)
        return "figures " * 500

    class Reader(AIChatAgent):
        def on_chat_message(self, ctx):
            return run_agent(ctx, agent, usage_limits=UsageLimits(request_limit=10))

    sim.expect_error(UsageLimitExceeded)
    sim.start(App(Reader))
    tab = await sim.chat(Reader)
    await tab.send("Read.")
    assert len(runs) == 10 and "request_limit" in tab.error
