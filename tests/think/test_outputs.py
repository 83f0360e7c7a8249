"""How a model's answer ends: in a typed value, or for a reason that is no answer."""

import enum
from dataclasses import dataclass
from typing import Annotated, TypedDict

import msgspec
import pydantic
import pytest
import trio

from agentsrt import (
    AnthropicModel,
    App,
    Message,
    OutputError,
    ScriptedModel,
    Think,
    generate,
    model,
    open_runtime,
    tool,
)
from agentsrt.models import Finish, Reasoning, Usage
from agentsrt.think import TurnConfig
from support.provider import anthropic_end, block, providing


class Level(enum.Enum):
    HIGH = "high"


@dataclass
class Triage:
    level: Level
    score: Annotated[int, msgspec.Meta(le=5)]


class Ticket(pydantic.BaseModel):
    title: str


class Pair(TypedDict):
    a: int


class Tree(msgspec.Struct):
    children: list["Tree"]


ANSWER = '{"level": "high", "score": 3}'
VALUES = {
    "dataclass": (Triage, ANSWER, Triage(Level.HIGH, 3)),
    "fenced": (Triage, f"Here:\n```json\n{ANSWER}\n```\n", Triage(Level.HIGH, 3)),
    "pydantic": (Ticket, '{"title": "a"}', Ticket(title="a")),
    "models": (list[Ticket], '{"value": [{"title": "a"}]}', [Ticket(title="a")]),
    "typed dict": (Pair, '{"a": 1}', {"a": 1}),
    "recursive": (Tree, '{"children": [{"children": []}]}', Tree([Tree([])])),
    "bare": (list[int], "[1, 2]", [1, 2]),
    "dict": (dict[str, int], '{"value": {"a": 1}}', {"a": 1}),
    "false": (bool, '{"value": false}', False),
}


class Typed(Think):
    def get_model(self):
        return model("ollama:m")

    async def before_turn(self, ctx):
        return TurnConfig(output=VALUES[self.name][0]) if self.name in VALUES else None

    @tool
    async def mail(self) -> str:
        self.ctx.storage.kv.put("mailed", True)
        return "Sent."

    async def has_mailed(self) -> bool:
        return bool(self.ctx.storage.kv.get("mailed"))


@pytest.mark.parametrize("name", VALUES)
async def test_an_answer_becomes_a_value_of_its_type_in_a_turn_and_outside(sim, name):
    kind, answer, value = VALUES[name]
    sim.model.reply(answer, Finish("stop", Usage(3, 2))).reply(ScriptedModel.call("mail", {}))
    sim.model.reply(answer)
    sim.start(App(Typed))
    generated = await generate(model("ollama:m"), "Go", output=kind)
    assert (generated.output, generated.text, generated.usage) == (value, answer, Usage(3, 2))
    assert (await sim.get(Typed, name).chat("Go")).output == value
    assert all(each.output_schema["type"] == "object" for each in sim.model.requests)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (["It is urgent."], "It is urgent"),
        (['{"level": "high", "score": 9}'], r"<= 5.*\$\.score"),
        (['{"level": "hi', Finish("length")], "Raise max_tokens"),
    ],
)
async def test_an_answer_of_another_type_is_an_error_that_names_the_cause(sim, steps, cause):
    sim.model.reply(*steps).reply(*steps)
    sim.start(App(Typed))
    with pytest.raises(OutputError, match=f"not a valid Triage.*{cause}") as raised:
        await generate(model("ollama:m"), "Go", output=Triage)
    assert raised.value.text == steps[0]
    result = await sim.get(Typed, "dataclass").chat("Go")
    assert (result.status, result.error, result.output) == ("error", str(raised.value), None)


async def test_a_type_that_json_cannot_hold_is_refused_before_the_model_is_asked():
    with pytest.raises(TypeError, match="Use a dataclass"):
        await generate(model("ollama:m"), "Go", output=Typed)


async def test_an_answer_that_a_crash_cut_in_two_is_still_a_value(sim):
    outputs = []

    class Heard(Typed):
        async def on_chat_response(self, result):
            outputs.append(result.output)

    sim.model.reply(ANSWER[:9], 100, ANSWER[9:])
    sim.start(App(Heard))
    await sim.get(Heard, "dataclass").submit_messages([Message.user("Go")])
    await trio.sleep(1)
    sim.inject("kill")
    await sim.settle()
    assert outputs == [Triage(Level.HIGH, 3)]


async def test_a_limit_that_thinking_used_up_fails_the_turn_with_the_cure(sim):
    sim.model.reply(Reasoning("Hm"), Finish("length"))
    sim.start(App(Typed))
    result = await sim.get(Typed, "plain").chat("Go")
    assert (result.status, "Raise max_tokens" in result.error) == ("error", True)


@pytest.mark.parametrize("reason", ["refusal", "schema_enforcement_failed"])
async def test_no_call_runs_from_a_response_that_the_provider_stopped(reason, tmp_path):
    calls = [block(n, {"type": "tool_use", "id": f"c{n}", "name": "mail"}) for n in (0, 1)]
    async with providing([*calls[0], *calls[1], *anthropic_end(reason)]) as provider:

        class Claude(Typed):
            def get_model(self):
                return AnthropicModel("m", base_url=provider.url)

        async with open_runtime(App(Claude), data=tmp_path) as runtime:
            result = await runtime.get(Claude, "c").chat("Go")
            assert not await runtime.get(Claude, "c").has_mailed()
    assert (result.status, "were not run" in result.error) == ("error", True)
