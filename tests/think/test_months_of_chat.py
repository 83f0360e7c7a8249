"""Seeded chats of hundreds of turns, with crashes, against a provider with a hard window."""

import os
import random
import re
from contextlib import suppress
from itertools import count

import pytest

from agentsrt import AIChatAgent, App, Message, PlatformError, Think, tool
from agentsrt.testing import simulate
from agentsrt.think import create_compact_function
from support.windowed import (
    SCRIPTS,
    TOKENS_PER_PHOTO,
    WORDINGS,
    Windowed,
    call,
    photo,
    shown,
    with_photos,
)

KINDS = ("compacting", "plain", "chat agent", "failing summaries")
SLACK_TOKENS, SLACK_BYTES = 900, 3000
"""For the notes that say what was left out, and for the least of a step."""
FAULTS = ("kill", "power_loss", "code_update", "evict")
MAX_REFUSALS_A_TURN = 1.5


class World:
    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        options = {"wording": chance.choice(list(WORDINGS)), "density": chance.uniform(0.6, 1.8)}
        self.model = Windowed(
            chance.choice([4000, 8000, 16_000]),
            self.respond,
            max_bytes=chance.choice([150_000, 10**9]),
            max_files=chance.choice([4, 10**9]),
            reports_usage=chance.random() < 0.6,
            **options,
        )
        self.summariser = Windowed(self.model.tokens, self.summarise, **options)
        self.fails_summaries = False
        self.ids = count()
        self.question, self.results, self.answer = "", [], ""

    def size(self, most):
        """Mostly small, and now and then anything up to the most."""
        return int(most * self.random.choice([0.01, 0.01, 0.05, 0.05, 0.2, self.random.random()]))

    def words(self, most):
        return self.model.text(self.random.choice(list(SCRIPTS)), self.size(most))

    def next_message(self, number):
        """Returns it, and whether it fits by itself. None is near enough to be in doubt."""
        model, chance = self.model, self.random
        overhead = model.overhead(model.taken[0]) if model.taken else model.tokens // 2
        while True:
            text = f"Question {number}. {self.words(model.tokens * 1.5)}"
            photos = [
                photo(100 + self.size(200_000), number)
                for _ in range(chance.choice([0, 0, 0, 1, 3]))
            ]
            tokens = overhead + model.count(text) + len(photos) * TOKENS_PER_PHOTO
            size = len(text.encode()) + sum(len(each["url"]) for each in photos)
            fits = tokens + SLACK_TOKENS < model.tokens and size + SLACK_BYTES < model.max_bytes
            if fits or (model.taken and (tokens > model.tokens or size > model.max_bytes)):
                break
        self.question = text
        self.results = [self.words(model.tokens * 2) for _ in range(chance.choice([0, 0, 1, 2, 7]))]
        self.answer = f"Answer {number}. {self.words(model.tokens // 2)}"
        return with_photos(text, *photos), fits

    def respond(self, request):
        assert self.question in shown(request), "The question was cut."
        if self.results:
            return call("look_up", {"result": len(self.results)}, next(self.ids))
        return self.answer

    def summarise(self, request):
        if self.fails_summaries and self.random.random() < 0.7:
            return " "
        return "A summary. " + self.words(self.model.tokens // 8)

    def result(self):
        if not self.results:
            return "Nothing more."
        if self.random.random() < 0.9:
            return self.results.pop()
        self.results.pop()
        picture = photo(100 + self.size(200_000))
        return {"media": {"url": picture["url"], "mediaType": "image/png"}}


def agent_for(kind, world):
    class Common:
        hydration_byte_budget = world.random.choice([400_000, 32 * 2**20])

        @tool(idempotent=True)
        async def look_up(self, result: int) -> object:
            """Look something up."""
            return world.result()

        async def send(self, message: Message) -> str | None:
            return (await self.save_messages([message])).error

        async def last_text(self) -> str:
            return self.messages[-1].text

    class Chat(Common, AIChatAgent):
        def on_chat_message(self, ctx):
            return ctx.generate(world.model, system="Be brief.")

    class Thinker(Common, Think):
        include_workspace_tools = False

        def get_model(self):
            return world.model

        def configure_session(self, session):
            if kind == "plain":
                return session
            session.on_compaction(create_compact_function(world.summariser))
            return session.compact_after(world.model.tokens * threshold // 2)

    threshold = world.random.choice([1, 10])
    world.fails_summaries = kind == "failing summaries"
    return Chat if kind == "chat agent" else Thinker


def play(seed, turns):
    world = World(seed)
    cls = agent_for(KINDS[seed % len(KINDS)], world)

    async def scenario(sim):
        sim.expect_error(Exception, "too large for the model|The summary is empty")
        agent = sim.get(cls, "default")
        for number in range(turns):
            message, fits = world.next_message(number)
            if is_struck := fits and world.random.random() < 0.15:
                on = world.random.choice(["model", "tool started"] if world.results else ["model"])
                sim.inject(world.random.choice(FAULTS), on=on)
            error = None
            with suppress(*[PlatformError] * is_struck):
                error = await agent.send(message)
            await sim.settle()
            if fits:
                assert (error, number) == (None, number)
                assert f"Answer {number}. " in await agent.last_text()
            else:
                assert re.match("This message is too large.*Send it in smaller parts", error)

        assert sim.faults_struck > turns // 25

    simulate(App(cls), scenario, seed=seed, max_steps=10**8)
    return world


@pytest.mark.parametrize("seed", range(len(KINDS)))
def test_every_message_that_fits_is_answered(seed):
    play(seed, 25)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(4, 4 + int(os.environ.get("CHATS", 4))))
def test_every_message_that_fits_is_answered_for_hundreds_of_turns(seed):
    world = play(seed, 200)
    assert 0 < world.model.refused < 200 * MAX_REFUSALS_A_TURN
