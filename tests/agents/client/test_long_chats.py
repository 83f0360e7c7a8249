"""The Python client with a history that no frame could carry."""

import json
from contextlib import asynccontextmanager

import httpx2
import pytest
from starlette.responses import JSONResponse

from agentsrt import (
    AIChatAgent,
    ChatError,
    LimitError,
    Message,
    ScriptedModel,
    Settings,
    connect,
    fetch_messages,
    open_chat,
    tool,
)
from agentsrt.agents.chat.browser import protocol
from agentsrt.agents.chat.browser.feed import Feed
from agentsrt.agents.client import history
from agentsrt.agents.client.mirror import Mirror, Page
from support.long_chat import exchanges, photo, picture, plain
from support.served import served

LIMIT = 200_000
EARLIER = [*(Message(**photo(f"p{n}")) for n in range(3)), *exchanges(40)]


@asynccontextmanager
async def long_chat(*replies, earlier=EARLIER):
    model = ScriptedModel(*replies)

    class Bot(AIChatAgent):
        async def on_start(self):
            self.persist_messages(earlier)

        def on_chat_message(self, ctx):
            return ctx.generate(model)

        @tool(client=True)
        async def ask(self) -> str:
            """Ask the user."""

    async with served(Bot, settings=Settings(max_message_bytes=LIMIT)) as net:
        net.bot = net.url("bot/one")
        yield net


@pytest.fixture
def older_server(monkeypatch):
    """One that knows neither pages nor changes."""

    def everything(request, transcript, shown):
        return JSONResponse([json.loads(transcript.json_of(each)) for each in transcript.ids()])

    monkeypatch.setattr(Feed, "start", lambda *_: None)
    monkeypatch.setattr(protocol, "history", everything)


async def test_a_chat_holds_the_whole_history_with_its_media_unless_it_asks_for_less():
    async with long_chat("Hello.", "Again.") as net, open_chat(net.bot) as chat:
        assert (chat.messages, chat.has_older) == (EARLIER, False)
        assert (await chat.send(Message(**photo("new")))).text == "Hello."
        net.cut()
        assert (await chat.regenerate()).text == "Again."
        assert chat.messages[:-1] == [*EARLIER, Message(**photo("new"))]
        assert chat.messages == await fetch_messages(net.bot)


async def test_a_paged_chat_loads_older_messages_when_asked_and_gets_links():
    async with long_chat("Hello.") as net, open_chat(net.bot, history="paged") as chat:
        assert (chat.messages, chat.has_older) == (EARLIER[-50:], True)
        reply = chat.send("Hi")
        assert await chat.load_older(30) == EARLIER[3:33]
        await reply
        assert len(await chat.load_older()) == 3
        assert (await chat.load_older(), chat.has_older) == ([], False)
        assert chat.messages[3:] == (await fetch_messages(net.bot))[3:]
        async with httpx2.AsyncClient(verify=False, trust_env=False) as http:
            assert (await http.get(chat.messages[0].parts[0]["url"])).content == picture("p0")


async def test_a_chat_on_a_shared_connection_posts_only_what_is_new_each_time_it_is_opened():
    async with long_chat("One.", "Two.") as net, connect(net.bot) as client:
        for expected in ("One.", "Two."):
            async with open_chat(client) as chat:
                assert (await chat.send("Hi")).text == expected
                assert chat.messages[: len(EARLIER)] == EARLIER
        assert net.sockets == 1


async def test_a_history_loads_although_no_one_response_may_hold_it(monkeypatch):
    monkeypatch.setattr(history, "MAX_HISTORY_BYTES", 1_200_000)
    earlier = exchanges(4, "x" * 400_000)
    async with long_chat(earlier=earlier) as net:
        assert await fetch_messages(net.bot) == earlier


async def test_a_whole_history_that_lacks_a_page_stays_failed_until_it_has_it(monkeypatch):
    async with long_chat("One.", "Two.") as net:
        monkeypatch.setattr(protocol, "history", lambda *_: JSONResponse("", 503))
        async with open_chat(net.bot) as chat:
            assert (await chat.send("Hi")).text == "One."
            assert (chat.history_status, chat.has_older) == ("failed", True)
            assert [each.text for each in chat.messages[-2:]] == ["Hi", "One."]
            monkeypatch.undo()
            assert (await chat.send("Hi")).text == "Two."
            assert (chat.history_status, chat.messages[:-4]) == ("loaded", EARLIER)


async def test_a_message_that_is_too_large_fails_alone():
    async with long_chat("Hello.", earlier=[]) as net, open_chat(net.bot) as chat:
        large, small = chat.send("é" * (LIMIT // 2)), chat.send("Hi")
        with pytest.raises(ChatError, match=f"accepts {LIMIT} at most"):
            await large
        assert (await small).text == "Hello."
        assert ([each.text for each in chat.messages], net.sockets) == (["Hi", "Hello."], 1)


async def test_a_tool_result_that_is_too_large_leaves_the_call_open():
    asks = ScriptedModel.call("ask", {})
    async with long_chat(asks, "Thanks.", earlier=[]) as net, open_chat(net.bot) as chat:
        await chat.send("Hi")
        (call,) = chat.pending_calls
        with pytest.raises(LimitError, match="result takes"):
            chat.answer_tool(call.id, "x" * LIMIT)
        assert (await chat.answer_tool(call.id, "x")).text == "Thanks."


@pytest.mark.parametrize("mode", ["whole", "paged"])
async def test_an_older_server_is_posted_everything_and_may_refuse_a_frame(older_server, mode):
    server = long_chat("Hello.", earlier=exchanges(40))
    async with server as net, open_chat(net.bot, history=mode) as chat:
        assert (chat.messages, chat.has_older) == (exchanges(40), False)
        with pytest.raises(ChatError, match=f"too large.*{LIMIT} bytes"):
            await chat.send("x" * LIMIT)
        assert (await chat.send("Hi")).text == "Hello."
        assert chat.messages == await fetch_messages(net.bot)


def test_a_page_that_was_fetched_before_an_older_message_changed_does_not_fit():
    mirror = Mirror(Page(exchanges(2)[2:], more=True))
    edge, (older, _, newest) = mirror.edge, plain(exchanges(2)[1:])
    mirror.apply({"removed": [], "put": [{"message": newest, "before": None}]})
    assert mirror.edge == edge
    mirror.apply({"removed": [], "put": [{"message": older | {"id": "u0"}, "before": "a0"}]})
    assert mirror.edge != edge
