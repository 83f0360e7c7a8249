"""One server process, from its start to its death, and bare sockets to it."""

import json
import re
import signal
from collections import Counter
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

import trio
from trio_websocket import ConnectionClosed, HandshakeError, open_websocket_url

from support.process import Server

APP = Path(__file__).with_name("app.py")
PATIENCE = 300
"""Only a failing test waits this long. An alarm that is killed again and again backs off 80 s."""
POLL_INTERVAL = 0.002
TOKENS_PER_REPLY = 40
MAX_FRAME_BYTES = 32 * 1024 * 1024


async def until(condition, explain):
    with trio.move_on_after(PATIENCE):
        while not condition():
            await trio.sleep(POLL_INTERVAL)
        return
    raise AssertionError(f"Waited in vain for {explain()}")


def marks(folder, file):
    """How often the agents have written each line to an outside file."""
    path = folder / file
    return Counter(path.read_text().split() if path.exists() else [])


class Life(Server):
    def __init__(self, folder, number):
        env = {"LIFE": str(number), "TOKENS_PER_REPLY": str(TOKENS_PER_REPLY)}
        super().__init__(folder, APP, "--data", "data", "--log-level", "warning", env=env)
        self.folder = folder
        self.number = number
        self.is_killed = False
        self._ids = count()

    def new_id(self):
        return f"{self.number}-{next(self._ids)}"

    async def printed(self, text):
        await until(
            lambda: text in self.output or self.process.poll() is not None,
            lambda: f"{text!r} in:\n{self.output}",
        )
        assert text in self.output, f"The server exited:\n{self.output}"

    def strike(self):
        assert self.process.poll() is None, f"The server died by itself:\n{self.output}"
        self.is_killed = True
        self.process.send_signal(signal.SIGKILL)

    def check_log(self):
        """Naming the work that a kill cut off is the one thing to warn of."""
        others = re.sub(r"(?m)^.* work:(suspect|set_aside) .*$", "", self.output)
        assert not re.search(r"(?i)error|warning|traceback", others), self.output

    async def until_killed(self, client, *args):
        try:
            await client(self, *args)
        except* (ConnectionClosed, HandshakeError, OSError):
            if not self.is_killed:
                raise

    @asynccontextmanager
    async def open(self, kind, name, on_frame=None):
        url = f"ws://127.0.0.1:{self.port}/agents/{kind}/{name}"
        async with open_websocket_url(url, max_message_size=MAX_FRAME_BYTES) as socket:
            yield Socket(socket, on_frame)


class Socket:
    """Every frame that arrives is shown to `on_frame`, whose result, if any, is sent back."""

    def __init__(self, socket, on_frame):
        self._socket = socket
        self._on_frame = on_frame

    async def send(self, frame):
        await self._socket.send_message(json.dumps(frame))

    async def receive(self, is_wanted):
        with trio.fail_after(PATIENCE):
            while True:
                frame = json.loads(await self._socket.get_message())
                if self._on_frame and (answer := self._on_frame(frame)):
                    await self.send(answer)
                if is_wanted(frame):
                    return frame

    async def start_call(self, id, method, *args):
        await self.send({"type": "rpc", "id": id, "method": method, "args": args})

    async def reply(self):
        frame = await self.receive(lambda frame: frame["type"] == "rpc")
        assert frame["success"], frame
        return frame

    async def call(self, method, *args):
        await self.start_call(method, method, *args)
        return (await self.reply())["result"]
