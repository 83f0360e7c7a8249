"""`agentsrt serve` as a real process, and a minimal client to talk to it."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path
from textwrap import dedent

import trio
from trio_websocket import open_websocket_url

PATIENCE = 60
"""Only a failing test waits this long."""
POLL_INTERVAL = 0.02
AGENTSRT = Path(sys.executable).with_name("agentsrt")

COUNTER_APP = """
from agentsrt import Agent, App, rpc

class Counter(Agent[dict[str, int]]):
    initial_state = {"count": 0}

    @rpc
    async def increment(self) -> int:
        self.set_state({"count": self.state["count"] + 1})
        return self.state["count"]

app = App(Counter)
"""


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text).lstrip("\n"))


def wait_until(condition, explain=lambda: ""):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited in vain. {explain()}"
        time.sleep(POLL_INTERVAL)
    return result


class Server:
    """Runs on a free loopback port. `output` is its stdout and stderr together."""

    def __init__(self, folder, *arguments, env=None, program=(AGENTSRT,)):
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed in __exit__)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        self.process = subprocess.Popen(
            [*program, "serve", "--port", "0", *map(str, arguments)],
            cwd=folder,
            env=inherited | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self._log.close()

    @property
    def output(self):
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    @property
    def port(self):
        """Waits until the server is ready."""
        return int(self.wait_for(r"Serving on http://(?:\[[^]]+]|[^\s:]+):(\d+)\b"))

    def wait_for(self, pattern, times=1):
        def found():
            has_exited = self.process.poll() is not None
            matches = re.findall(pattern, self.output)[times - 1 :]
            assert matches or not has_exited, f"It exited before {pattern!r}:\n{self.output}"
            return matches

        return wait_until(found, lambda: f"No {pattern!r} in:\n{self.output}")[0]

    def wait(self):
        return self.process.wait(PATIENCE)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.wait()

    def kill(self):
        self.stop(signal.SIGKILL)

    @asynccontextmanager
    async def connect(self, path="/agents/counter/one"):
        with trio.fail_after(PATIENCE):
            async with open_websocket_url(f"ws://127.0.0.1:{self.port}{path}") as socket:
                yield Client(socket)

    async def call(self, method, *args, path="/agents/counter/one"):
        async with self.connect(path) as client:
            return await client.call(method, *args)


class Client:
    def __init__(self, socket):
        self.socket = socket

    async def start_call(self, method, *args):
        frame = {"type": "rpc", "id": method, "method": method, "args": args}
        await self.socket.send_message(json.dumps(frame))

    async def reply(self):
        while (frame := json.loads(await self.socket.get_message()))["type"] != "rpc":
            pass
        assert frame["success"], frame
        return frame.get("result")

    async def call(self, method, *args):
        await self.start_call(method, *args)
        return await self.reply()
