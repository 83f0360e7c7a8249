import base64
import json

import pytest
import trio
from hypothesis import given, settings, strategies as st

from agentsrt import (
    AIChatAgent,
    AnthropicModel,
    App,
    Message,
    OpenAICompatibleModel,
    OpenAIResponsesModel,
)
from agentsrt.agents.models.attachments import Media, attach
from agentsrt.models import File, Reasoning, Text, ToolCall
from support.provider import anthropic_end, block, delta, exchange, fragment, openai_end, text_block
from support.vendors.streams import completed, function_call, item

CSV = "name;price\r\nCrème brûlée;4,50 €\r\n"


def in_utf16_pieces(text, size):
    units = text.encode("utf-16-le")
    cuts = range(0, len(units), 2 * size)
    return [units[at : at + 2 * size].decode("utf-16-le", "surrogatepass") for at in cuts]


def chat_events(pieces, arguments):
    details = [[{"type": "reasoning.text", "text": each, "index": 0}] for each in pieces]
    return [
        *(delta(reasoning_details=each) for each in details),
        *(delta(content=each) for each in pieces),
        fragment("f", "", id="a", index=0),
        *(fragment(None, each, index=0) for each in arguments),
        openai_end()[0],
    ]


def messages_events(pieces, arguments):
    use = {"type": "tool_use", "id": "a", "name": "f"}
    return [
        *block(0, {"type": "thinking"}, *({"thinking": each} for each in pieces)),
        *text_block(*pieces, index=1),
        *block(2, use, *({"partial_json": each} for each in arguments)),
        *anthropic_end(),
    ]


def responses_events(pieces, arguments):
    def streamed(index, whole, kind, texts):
        return item(index, whole, *((f"{kind}.delta", {"delta": each}) for each in texts))

    return [
        *streamed(0, {"type": "reasoning"}, "reasoning_text", pieces),
        *streamed(1, {"type": "message"}, "output_text", pieces),
        *streamed(2, function_call("a", "f", ""), "function_call_arguments", arguments),
        completed(),
    ]


@pytest.mark.parametrize(
    ("adapter", "events_of"),
    [
        (OpenAICompatibleModel, chat_events),
        (AnthropicModel, messages_events),
        (OpenAIResponsesModel, responses_events),
    ],
)
@settings(derandomize=True, deadline=None, max_examples=10)
@given(text=st.text('a😀é𝄞"\\', min_size=1, max_size=8), size=st.integers(1, 3))
def test_text_reasoning_and_arguments_are_whole_however_they_are_split(
    adapter, events_of, text, size
):
    arguments = json.dumps({"say": text}, ensure_ascii=False)
    reply = events_of(in_utf16_pieces(text, size), in_utf16_pieces(arguments, size))
    events, _ = trio.run(
        exchange, lambda url: adapter("m", base_url=url), [*map(json.dumps, reply)]
    )
    for kind in (Text, Reasoning):
        assert "".join(each.text for each in events if isinstance(each, kind)) == text
    assert [each.arguments for each in events if isinstance(each, ToolCall)] == [arguments]
    assert "\ufffd" not in repr(events)


HALVES = ["a\ud83d", "\ude00b\ud83d"]


class Yielding(AIChatAgent):
    async def on_chat_message(self, ctx):
        for each in HALVES:
            yield each if self.name == "text" else {"type": "text-delta", "id": "1", "delta": each}

    async def ask(self) -> str:
        return (await self.save_messages([Message.user("Go")])).message.text


@pytest.mark.parametrize("name", ["text", "chunks"])
async def test_what_an_app_yields_in_halves_is_joined_too(sim, name):
    sim.start(App(Yielding))
    assert await sim.get(Yielding, name).ask() == "a😀b\ufffd"


@pytest.mark.parametrize("media_type", ["text/csv", "application/vnd.ms-excel", ""])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_an_attached_text_file_reads_the_same_however_it_was_saved(encoding, media_type):
    url = f"data:{media_type};base64,{base64.b64encode(CSV.encode(encoding)).decode()}"
    assert attach(File(url, media_type, "menu.csv"), Media()).text.partition("\n")[2] == CSV


def test_a_real_spreadsheet_is_not_taken_for_text():
    url = (
        "data:;base64," + base64.b64encode(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(99)).decode()
    )
    assert "cannot open" in attach(File(url, "application/vnd.ms-excel"), Media()).text
