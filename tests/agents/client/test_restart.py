from contextlib import AsyncExitStack

import pytest
import trio

from agentsrt.agents.client.chat import open_chat
from agentsrt.agents.client.history import fetch_messages
from support.process import PATIENCE, Server, write_files
from support.served import relaying

APP = """
import os, trio
from agentsrt import App
from agentsrt.agents.chat.agent import AIChatAgent

class Bot(AIChatAgent):
    async def on_chat_message(self, ctx):
        if words := os.environ["WORDS"]:
            yield words
        if words != "end":
            await trio.sleep_forever()

app = App(Bot)
"""


@pytest.mark.parametrize("lives", [["one ", "end"], ["", "end"], ["one ", "two ", "end"]])
@pytest.mark.exhaustive
async def test_a_reply_follows_its_turn_through_sigkill(tmp_path, lives):
    write_files(tmp_path, {"app.py": APP})

    told = []

    async def listen(reply):
        async for piece in reply:
            told.append(piece)

    async with AsyncExitStack() as stack:
        net = await stack.enter_async_context(relaying(None, PATIENCE))
        url = net.url("bot/one")

        def start(words):
            server = stack.enter_context(Server(tmp_path, "app.py", env={"WORDS": words}))
            net.target_port = server.port
            return server

        server = start(lives[0])
        async with open_chat(url) as chat, trio.open_nursery() as nursery:
            nursery.start_soon(listen, reply := chat.send("Hi"))
            for life in range(1, len(lives)):
                while not await fetch_messages(url) or "".join(told) != "".join(lives[:life]):
                    await trio.sleep(0.01)
                server.kill()
                server = start(lives[life])
            outcome = await reply
            assert (outcome.status, outcome.text) == ("completed", "".join(lives))
            assert (chat.status, chat.is_recovering) == ("idle", False)
            assert chat.messages == await fetch_messages(url)
    assert "".join(told) == "".join(lives)
