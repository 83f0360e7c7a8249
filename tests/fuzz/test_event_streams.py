from contextlib import suppress

import httpx2
import pytest
from hypothesis import given, strategies as st

from agentsrt import AIChatAgent, App, ModelError, model, tool
from agentsrt.agents.models.sse import EventParser
from support.fuzzing import messages_like, quickly, survives
from support.provider import anthropic_end, block, delta, fragment, openai_end, sse, text_block

pytestmark = pytest.mark.exhaustive

URL = "https://provider.test/"
EVENTS = {
    "openai": [
        delta(content="Hi", refusal=None),
        delta(content=[{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]),
        delta(reasoning_content="Hm"),
        delta(reasoning_details=[{"type": "reasoning.text", "text": "Hm", "index": 0}]),
        fragment("look_up", '{"word":', index=0, id="c", extra_content={"google": {}}),
        fragment(None, '"a"}', index=0),
        {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 2}},
        {"error": {"message": "No.", "type": "server_error", "code": 400, "metadata": {"raw": ""}}},
        openai_end("tool_calls")[0],
    ],
    "anthropic": [
        {"type": "message_start", "message": {"usage": {"input_tokens": 1}}},
        *text_block("Hi"),
        *block(
            1,
            {"type": "thinking", "thinking": ""},
            {"type": "thinking_delta", "thinking": "Hm"},
            {"type": "signature_delta", "signature": "s"},
        ),
        *block(2, {"type": "redacted_thinking", "data": "d"}),
        *block(
            3,
            {"type": "tool_use", "id": "c", "name": "look_up", "input": {}},
            {"type": "input_json_delta", "partial_json": '{"word": "a"}'},
        ),
        {"type": "error", "error": {"type": "api_error", "message": "No."}},
        anthropic_end("tool_use", usage={"output_tokens": 2})[0],
    ],
}
GOOD_ANSWERS = {
    "openai": [delta(content="Fine."), *openai_end()],
    "anthropic": [*text_block("Fine.", index=9), *anthropic_end()],
}


class Asker(AIChatAgent):
    @tool
    async def look_up(self, word: str) -> str:
        """Find a word's meaning."""
        return word

    def on_chat_message(self, ctx):
        return ctx.generate(model(f"{self.name}:any", base_url=URL, api_key="key"))


def streams_from(provider):
    events = st.lists(messages_like(EVENTS[provider]), min_size=1, max_size=6)
    return st.tuples(st.just(provider), events)


def parsed(pieces):
    parser, events = EventParser(max_event_bytes=64), []
    with suppress(ModelError):
        for piece in pieces:
            events += parser.feed(piece)
    return events


@quickly
@given(st.lists(st.sampled_from([b"data:", b"event:", b"\r", b"\n"]) | st.binary(), max_size=40))
def test_any_bytes_give_the_same_events_however_they_are_cut(pieces):
    assert parsed(pieces) == parsed([b"".join(pieces)])


@quickly
@given(st.one_of([*map(streams_from, EVENTS)]))
def test_no_event_from_a_provider_harms_the_conversation(stream):
    provider, events = stream
    streams = [[*events, *GOOD_ANSWERS[provider]]]

    def answer(request):
        body = b"".join(map(sse, streams.pop() if streams else GOOD_ANSWERS[provider]))
        return httpx2.Response(200, content=body, headers={"content-type": "text/event-stream"})

    async def scenario(sim):
        sim.http.mock(URL, answer)
        tab = await sim.chat(Asker, provider)
        await tab.send("Hello")
        await tab.send("Are you there?")
        assert (tab.error, tab.text) == (None, "Fine.")

    survives(App(Asker), scenario, lambda error: isinstance(error, ModelError))
