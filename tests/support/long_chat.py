"""Photos, and a tab that keeps its copy of a history from pages and changes."""

import base64
import json
import random
from contextlib import asynccontextmanager

from agentsrt import App, Message
from agentsrt.agents.chat.browser import frames
from agentsrt.agents.client.mirror import Mirror, Page
from support.chat import PATH, assistant, user
from support.hosting import hosting


def picture(seed, size=60_000):
    return random.Random(seed).randbytes(size)


def data_url(data, kind="image/png"):
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def file(url):
    return {"type": "file", "mediaType": "image/png", "url": url}


def photo(id, url=None):
    return {"id": id, "role": "user", "parts": [file(url or data_url(picture(id)))]}


def exchanges(count, text="Nice."):
    pairs = ((user(f"u{n}"), assistant(f"a{n}", text)) for n in range(count))
    return [Message(**each) for pair in pairs for each in pair]


def plain(messages):
    return json.loads(frames.wire.to_json(messages))


@asynccontextmanager
async def running(chat, **options):
    """`chat.running()`, in an `App` with these options."""
    async with hosting(chat.machine, App(chat.cls, **options)) as chat.host:
        yield await chat.tab()


async def paged_tab(chat, mode="paged"):
    return await chat.tab(f"{PATH}?_chat={mode}")


def held_by(tab):
    """What our clients make of all the frames that the tab has seen."""
    for frame in tab.seen:
        assert frame["type"] != "chat_messages"
        if frame["type"] == "chat_page":
            mirror = Mirror(frames.parsed(frame, Page))
        elif frame["type"] == "chat_changes":
            mirror.apply(frame)
        elif frame["type"] == "message_updated":
            mirror.update(Message(**frame["message"]))
    return plain(mirror.messages)
