"""Serves client_app.py, and works its page."""

import json
import secrets
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

from playwright.sync_api import expect

from support.client_app import PAUSE
from support.process import Server

APP = Path(__file__).with_name("client_app.py")
# A server that does not know the parameter acts as if it were not there.
OLDER_SERVER = """window.WebSocket = class extends WebSocket {
  constructor(url) { super(String(url).replace(/&_chat=\\w+/, "")); }
}"""


class Site:
    def __init__(self, folder, app=APP):
        self.folder = folder
        self._app = app
        self.server = Server(folder, app)
        self.port = self.server.port
        self.url = f"http://127.0.0.1:{self.port}"

    def kill(self):
        self.server.__exit__()
        self.server = None

    def restart(self):
        self.server = Server(self.folder, self._app, "--port", self.port)
        assert self.server.port == self.port

    def open_gate(self, number=1):
        (self.folder / f"gate-{number}").touch()


class Room:
    """One conversation."""

    def __init__(self, site, tabs, agent):
        self.path = f"/agents/{agent}/{secrets.token_hex(4)}"
        self._site = site
        self._tabs = tabs

    def url(self, **query):
        return f"{self._site.url}/?{urlencode({'agent': self.path, **query})}"

    def open(self, context=None, **query):
        page = self._tabs.open(self.url(**query), context)
        expect(page.locator(".chat")).to_have_attribute("data-history", "loaded")
        return page

    def play(self, chunks, view_options="{}"):
        """A tab in which the plain agent has been asked to reply with these chunks."""
        page = self._tabs.open(self._site.url)
        begin = f"([url, chunks]) => start(url, {{body: {{chunks}}}}, {view_options})"
        page.evaluate(begin, [self.path, chunks])
        send(page, "Go on")
        return page

    def stored(self):
        with urlopen(f"{self._site.url}{self.path}/get-messages") as response:
            return json.load(response)

    def stored_texts(self):
        return [
            "".join(p["text"] for p in m["parts"] if p["type"] == "text") for m in self.stored()
        ]


def send(page, text):
    box = page.get_by_role("textbox", name="Message")
    box.fill(text)
    box.press("Enter")


def call(page, **calls):
    send(page, f"call {json.dumps(calls)}")


def prose(kind, *deltas):
    """The chunks of a text or reasoning part."""
    middle = [
        each if each == PAUSE else {"type": f"{kind}-delta", "id": kind, "delta": each}
        for each in deltas
    ]
    return [{"type": f"{kind}-start", "id": kind}, *middle, {"type": f"{kind}-end", "id": kind}]


def replies(page):
    return page.locator('.message[data-role="assistant"] > .markdown')


def expect_status(page, status):
    expect(page.locator(".chat")).to_have_attribute("data-status", status)


def expect_settled(page, texts):
    expect(replies(page)).to_have_text(texts)
    expect_status(page, "idle")
    expect(replies(page)).to_have_text(texts)
