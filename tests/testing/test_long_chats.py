"""The simulator's tab with large media, as the npm client and as one of our own."""

import pytest

from agentsrt import AIChatAgent, App, Settings, model, tool
from agentsrt.testing import explore
from agentsrt.think import Think
from support.long_chat import data_url, picture

pytestmark = pytest.mark.exhaustive

LLM = model("openai:m", base_url="https://model.test/v1")
SHOT = {"media": {"url": data_url(picture("shot", 300)), "mediaType": "image/png"}}


class Camera:
    max_inline_media_bytes = 100

    @tool(idempotent=True)
    async def shoot(self) -> dict:
        """Take a picture."""
        return SHOT


class Plain(Camera, AIChatAgent):
    def on_chat_message(self, ctx):
        return ctx.generate(LLM)


class Thinker(Camera, Think):
    def get_model(self):
        return LLM


@pytest.mark.parametrize("cls", ["plain", "thinker"])
def test_tabs_of_both_kinds_end_equal_to_the_store_whenever_the_process_dies(cls):
    async def scenario(sim):
        def respond(request):
            has_shot = any(each.role == "tool" for each in request.messages)
            return ["Nice ", "one."] if has_shot else [sim.model.call("shoot", {})]

        sim.model.respond_with(respond)
        ours = await sim.chat(f"/agents/{cls}/a?_chat=paged")
        stock = await sim.chat(f"/agents/{cls}/a")
        await ours.send("Shoot")
        await stock.send("Again")
        await ours.regenerate()
        outputs = [call.output for each in await stock.history() for call in each.tool_calls]
        assert all(each in (SHOT, None) for each in outputs)

    app = App(Plain, Thinker, settings=Settings(max_message_bytes=1800))
    assert explore(app, scenario, faults=["kill"]).runs
