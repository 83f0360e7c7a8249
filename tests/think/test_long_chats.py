"""A chat can always take its next message, and what the model is shown changes seldom."""

import pytest
import trio
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from agentsrt import AIChatAgent, App, Message, ModelError, ScriptedModel, Think, tool
from agentsrt.agents.chat.history import path
from agentsrt.agents.chat.window.budget import LIMIT_LIFETIME
from agentsrt.models import File, Finish, ModelMessage, ProviderCall, Text, Usage
from agentsrt.pydantic_ai import run_agent
from agentsrt.runtime.storage.database import Database
from agentsrt.think import StepConfig, TurnConfig, create_compact_function
from support.hosting import hosting
from support.windowed import (
    SCRIPTS,
    WORDINGS,
    Windowed,
    call,
    parts_of,
    photo,
    shown,
    start_changes,
    with_photos,
)

FILLER = SCRIPTS["english"] * 30


class Bot(Think):
    include_workspace_tools = False

    async def say(self, message: Message | str) -> str | None:
        return (await self.chat(message)).error

    async def history(self) -> list[str]:
        return [each.text for each in self.session.get_history()]


def start(sim, llm, **members):
    cls = type("Bot", (Bot,), {"get_model": lambda self: llm, **members})
    sim.start(App(cls))
    return sim.get(cls, "default")


async def talk(bot, turns, text=FILLER):
    for number in range(turns):
        assert await bot.say(f"Question {number}. {text}") is None


def compacting(summarize, after, **options):
    compact = create_compact_function(summarize, **options)
    return lambda self, session: session.on_compaction(compact).compact_after(after)


def calling_once(name, input):
    def respond(request):
        is_asked = request.messages[-1].role == "user"
        return call(name, input, len(request.messages)) if is_asked else "Done."

    return respond


@tool
async def report(self) -> str:
    """Fetch a report."""
    return "figures " * 400


async def test_the_prompts_start_changes_at_most_three_times_in_fifteen_turns(sim):
    llm = Windowed(10**6, calling_once("report", {}))
    bot = start(sim, llm, report=report)
    for _ in range(15):
        await talk(bot, 1, "Report.")
        await sim.advance(600)  # It hibernates.
    assert 1 <= start_changes(llm.taken) <= 3
    assert shown(llm.taken[-1]).count("call the tool again") == 12


@pytest.mark.parametrize("wording", ["vague", "with figures"])
async def test_a_think_without_compaction_goes_on_and_remembers_the_limit(sim, wording):
    llm = Windowed(5000, wording=wording)
    bot = start(sim, llm)
    for _ in range(6):
        await talk(bot, 10)
        await sim.advance(60)
    assert 1 <= llm.refused <= 2 and start_changes(llm.taken) <= 8
    assert shown(llm.taken[-1]).startswith("[Earlier messages are left out")
    assert len(await bot.history()) == 120


async def test_a_limit_is_forgotten_in_time_since_it_may_have_been_raised(sim):
    llm = Windowed(2000)
    bot = start(sim, llm)
    await talk(bot, 10)
    llm.tokens = 10**6
    await sim.advance(LIMIT_LIFETIME)
    await talk(bot, 20)
    assert shown(llm.taken[-1]).count("Question") > 20


async def test_a_larger_model_sees_what_a_smaller_one_had_no_room_for(sim):
    models = [Windowed(2000), Windowed(10**6)]
    models[1].name = "large"
    bot = start(sim, None, get_model=lambda self: models[0])
    await talk(bot, 10)
    models.reverse()
    await talk(bot, 1)
    assert shown(models[0].taken[-1]).count("Question") == 11


@pytest.mark.parametrize("wording", ["vague", "with figures"])
async def test_a_message_that_can_never_fit_fails_alone_and_costs_no_history(sim, wording):
    sim.expect_error(ModelError, "too large")
    llm = Windowed(5000, wording=wording)
    bot = start(sim, llm)
    await talk(bot, 3)
    error = await bot.say("word " * 50_000)
    assert "This message is too large for the model" in error and "smaller parts" in error
    await talk(bot, 1, "Then only this.")
    assert shown(llm.taken[-1]).count("Question") == 4
    assert "original length: 250000" in shown(llm.taken[-1])


async def test_a_system_prompt_that_leaves_no_room_is_named_as_the_cause(sim):
    sim.expect_error(ModelError, "no room")
    bot = start(sim, Windowed(1000), get_system_prompt=lambda self: FILLER * 10)
    assert "The system prompt and the tools leave the model no room" in await bot.say("Hello.")


@pytest.mark.parametrize("limit", [{"max_bytes": 100_000}, {"max_files": 4}])
async def test_older_photos_give_way_to_notes_and_the_words_stay(sim, limit):
    llm = Windowed(10**6, **limit)
    bot = start(sim, llm)
    for number in range(12):
        assert await bot.say(with_photos(f"Photo {number}.", photo(20_000, number))) is None
    files = [part.filename for part in parts_of(llm.taken[-1]) if isinstance(part, File)]
    assert files[-1] == "11.png" and shown(llm.taken[-1]).count("Photo ") == 12
    assert "[Attached file 0.png (image/png). It is no longer shown." in shown(llm.taken[-1])


async def test_a_photo_that_an_apps_own_model_refuses_for_its_size_fails_alone(sim):
    def respond(request):
        is_refused = any(len(getattr(part, "url", "")) > 5000 for part in parts_of(request))
        return ModelError("image exceeds 5 MB maximum", "fatal", 400) if is_refused else "Nice."

    sim.expect_error(ModelError, "too large")
    bot = start(sim, ScriptedModel(respond=respond))
    assert await bot.say(with_photos("Small.", photo(1000))) is None
    assert "too large for the model" in await bot.say(with_photos("Large.", photo(9000)))
    await talk(bot, 2)


async def test_photos_are_summarised_before_they_fall_out_of_what_is_read(sim):
    prompts = []

    async def summarize(prompt):
        prompts.append(prompt)
        return "Photos."

    llm = Windowed(10**6)
    configure = compacting(summarize, 10**6, protect_head=0)
    bot = start(sim, llm, configure_session=configure, hydration_byte_budget=200_000)
    for number in range(20):
        assert await bot.say(with_photos(f"Photo {number}.", photo(20_000, number))) is None
    everything = "".join([*prompts, shown(llm.taken[-1])])
    assert all(f"Photo {number}." in everything for number in range(20))
    assert "left out" not in everything


class Guides:
    TEXT = "Greet the customer. " * 100 + "Refunds above 200 need a manager."

    async def get(self):
        return "refunds"

    async def load(self, key):
        return self.TEXT


async def test_a_loaded_document_stays_whole_until_it_is_unloaded(sim):
    document = {"label": "guides", "key": "refunds"}
    script = [call("load_context", document, 1)]
    llm = Windowed(5000, lambda request: script.pop() if script else "Noted.")
    bot = start(
        sim, llm, configure_session=lambda _, s: s.with_context("guides", provider=Guides())
    )
    await talk(bot, 15)
    await sim.advance(600)
    await talk(bot, 15)
    assert llm.refused and all(Guides.TEXT in shown(each) for each in llm.taken[1:])
    script.append(call("unload_context", document, 2))
    await talk(bot, 2)
    assert "Greet" not in shown(llm.taken[-1])


@pytest.mark.parametrize("own", ["Never give refunds.", None])
async def test_context_blocks_follow_the_apps_own_prompt_and_replace_only_the_default(sim, own):
    llm, members = Windowed(10**6), {"get_system_prompt": lambda self: own} if own else {}
    bot = start(sim, llm, configure_session=lambda _, s: s.with_context("memory"), **members)
    await talk(bot, 1)
    assert llm.taken[0].system == (f"{own}\n\n" if own else "") + "## memory (writable)"


@pytest.mark.parametrize(
    ("events", "is_compacted"),
    [
        ([Finish("stop", Usage(9000))], True),
        ([Finish("stop")], False),
        ([ProviderCall("1", "web_search", {}), Finish("stop", Usage(9000))], False),
    ],
)
async def test_the_threshold_follows_the_providers_count_of_one_request(sim, events, is_compacted):
    llm = ScriptedModel(respond=lambda request: ["Noted.", *events])
    configure = compacting(ScriptedModel(respond=lambda request: "Gist."), 5000, protect_head=0)
    bot = start(sim, llm, configure_session=configure)
    await talk(bot, 4)
    assert ("Gist." in await bot.history()) == is_compacted


async def test_a_threshold_that_cannot_be_met_does_not_cost_a_summary_each_turn(sim):
    summariser = ScriptedModel(respond=lambda request: "Gist.")
    configure = compacting(summariser, 4000, protect_head=1, tail_token_budget=0)
    bot = start(sim, Windowed(10**6), configure_session=configure)
    await talk(bot, 1, FILLER * 20)
    await talk(bot, 12)
    assert 1 <= len(summariser.requests) <= 4


@pytest.mark.parametrize("reason", ["length", "content-filter"])
async def test_a_summary_that_was_cut_off_replaces_nothing(sim, reason):
    sim.expect_error(ModelError, "cut off")
    summariser = ScriptedModel(respond=lambda request: ["The user wanted", Finish(reason)])
    bot = start(sim, Windowed(2000), configure_session=compacting(summariser, 1000))
    await talk(bot, 10)
    assert summariser.requests and len(await bot.history()) == 20


def numbered(count):
    return [Message.user(f"Fact {number}. {FILLER}", str(number)) for number in range(count)]


async def test_a_summary_too_long_to_ask_for_is_made_in_pieces_that_miss_nothing():
    llm = Windowed(3000, lambda request: f"Summary {len(llm.taken)}.")
    made = await create_compact_function(llm, 0, 0, 0)(numbered(60))
    prompts = list(map(shown, llm.taken))
    assert (made.to_message_id, made.summary) == ("59", f"Summary {len(prompts)}.")
    assert all("".join(prompts).count(each.text) == 1 for each in numbered(60))
    assert all(f"Summary {n}." in prompt for n, prompt in enumerate(prompts) if n)


async def test_a_slow_summariser_stores_the_pieces_that_it_has_done(autojump_clock):
    async def summarize(prompt):
        if len(prompt) > 12_000:
            raise ModelError("Too long.", "context_overflow")
        await trio.sleep(50)
        return prompt.rpartition("Fact ")[2].partition(".")[0]

    made = await create_compact_function(summarize, 0, 0, 0)(numbered(60))
    assert made.to_message_id == made.summary != "59"


async def test_a_history_of_the_apps_own_is_cut_too_but_not_what_the_app_added(sim):
    async def before_turn(self, ctx):
        return TurnConfig(messages=[Message.user("Answer in French.", "rule"), *ctx.messages])

    llm = Windowed(3000)
    await talk(start(sim, llm, before_turn=before_turn), 40)
    assert 0 < llm.refused <= 2 and all("in French" in shown(each) for each in llm.taken)


async def test_a_request_that_a_hook_keeps_too_large_is_sent_once(sim):
    async def before_step(self, ctx):
        large = ModelMessage("user", [Text(FILLER * 20)])
        return StepConfig(messages=[large]) if len(ctx.messages) > 1 or llm.refused else None

    sim.expect_error(ModelError, "too long")
    llm = Windowed(3000)
    bot = start(sim, llm, before_step=before_step)
    await talk(bot, 1)
    assert await bot.say("Again.") == WORDINGS["vague"](0, 0) and llm.refused == 1


async def test_an_error_that_only_the_app_knows_as_an_overflow_is_met_too(sim):
    def respond(request):
        return KeyError("E42") if len(shown(request)) > 5000 else "Noted."

    def classify_chat_error(self, error):
        return "context_overflow" if isinstance(error, KeyError) else None

    await talk(
        start(sim, ScriptedModel(respond=respond), classify_chat_error=classify_chat_error), 9
    )


async def test_a_pydantic_ai_agent_goes_on_too_and_repeats_no_call(sim):
    runs = []

    async def stream(messages, info):
        if len(repr(messages)) > 30_000:
            raise ModelHTTPError(400, "any", {"message": "prompt is too long"})
        yield "Done." if len(runs) >= 6 else {0: DeltaToolCall("read", "{}")}

    agent = PydanticAgent(FunctionModel(stream_function=stream))

    @agent.tool_plain
    async def read() -> str:
        runs.append(None)
        return "figures " * 1200

    class Reader(AIChatAgent):
        def on_chat_message(self, ctx):
            return run_agent(ctx, agent)

    sim.start(App(Reader))
    tab = await sim.chat(Reader)
    for _ in range(6):
        await tab.send(FILLER * 5)
        assert (tab.text, tab.error) == ("Done.", None)
    assert len(runs) == 6


async def test_a_turn_on_a_compacted_chat_reads_no_more_for_its_length(machine, monkeypatch):
    rows, run = [], Database.run_guarded

    def counted(self, *args, **options):
        rows.extend(found := run(self, *args, **options))
        return found

    class Veteran(Bot):
        report = report

        def get_model(self):
            return ScriptedModel(respond=calling_once("report", {}))

        async def before_tool_call(self, ctx):
            return None

        async def grow(self) -> None:
            self.persist_messages([Message.user("old") for _ in range(100)])
            compact = create_compact_function(ScriptedModel("Gist."), 1, 0, 2)
            assert await self.session.on_compaction(compact).compact()

    async def cost(more):
        for _ in range(more // 100):
            await host.get(Veteran, "a").grow()
        await trio.sleep(600)  # It hibernates.
        rows.clear()
        assert await host.get(Veteran, "a").say("Report.") is None
        return len(rows)

    monkeypatch.setattr(Database, "run_guarded", counted)
    monkeypatch.setattr(path, "LEAST_BEYOND_COPY", 20)
    monkeypatch.setattr(path, "NEVER_COPIED", 10)
    async with hosting(machine, Veteran) as host:
        short = await cost(100)
        assert await cost(900) < short + 1000 * path.SHARE_BEYOND_COPY + 20


async def test_a_tool_hook_that_reads_the_messages_gets_them(sim):
    seen = []

    async def after_tool_call(self, result):
        seen.extend(each.text for each in result.messages)

    llm = Windowed(10**6, calling_once("report", {}))
    await start(sim, llm, report=report, after_tool_call=after_tool_call).say("Report.")
    assert seen == ["Report."]
