"""What stalled clients cost a real server in memory, and what a message costs it in CPU time.

    PYTHONPATH=tests python tests/bench/buffered_memory.py [SCENARIO ...]

Needs Linux. Each scenario gets a new `agentsrt serve` on default settings.
"""

import json
import socket
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import trio

from support.loopback import BINARY, TEXT, UPGRADE, RawClient, frame
from support.process import Server, write_files

MIB = 2**20
CLIENTS = 40
STATE_BYTES = 8_000_000
UNFINISHED_BYTES = 31 * MIB
TIME_LIMIT = 300
ROOM = "/agents/room/one"
OPEN_ROOM = UPGRADE % (ROOM.encode(), b"")
BEGIN_FRAME = OPEN_ROOM + frame(BINARY, size=UNFINISHED_BYTES + 1)
APP = """
from starlette.responses import Response

from agentsrt import Agent, App, rpc

class Room(Agent):
    @rpc
    async def fill(self, size: int):
        self.set_state({"text": "x" * size})

    @rpc
    async def echo(self, value):
        return value

    @rpc
    async def shout(self, times: int):
        for number in range(times):
            self.broadcast('{"type":"noise","number":%d}' % number)

    async def on_request(self, request):
        return Response(self.state["text"] if self.state else "")

app = App(Room)
"""


class Bench:
    def __init__(self, server, stack):
        self.server, self._stack = server, stack

    async def connect(self, head):
        sock = self._stack.enter_context(trio.socket.socket())
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32_768)
        await sock.connect(("127.0.0.1", self.server.port))
        client = RawClient(trio.SocketStream(sock))
        await client.send(head)
        return client

    async def open_room(self):
        client = await self.connect(OPEN_ROOM)
        await client.head()
        await call(client, "echo", 0)
        return client

    async def memory(self):
        await self.server.call("echo", 1, path="/agents/room/bystander")
        lines = Path(f"/proc/{self.server.process.pid}/status").read_text().splitlines()
        status = dict(line.split(":", 1) for line in lines)
        now, peak = (int(status[name].split()[0]) // 1024 for name in ("VmRSS", "VmHWM"))
        return f"{now} MiB resident, {peak} MiB at the peak"

    def cpu_seconds(self):
        return int(Path(f"/proc/{self.server.process.pid}/schedstat").read_text().split()[0]) / 1e9


async def call(client, method, *args):
    text = json.dumps({"type": "rpc", "id": "1", "method": method, "args": args})
    await client.send(frame(TEXT, text.encode()))
    while not (await client.frame())[1].startswith(b'{"type":"rpc"'):
        pass


async def one_reader(bench):
    await call(await bench.open_room(), "fill", STATE_BYTES)
    return await bench.memory()


async def stalled_readers(bench, head=OPEN_ROOM):
    await call(await bench.open_room(), "fill", STATE_BYTES)
    for _ in range(CLIENTS):
        await (await bench.connect(head)).head()
    return await bench.memory()


async def stalled_downloads(bench):
    return await stalled_readers(bench, b"GET %s HTTP/1.1\r\nHost: a\r\n\r\n" % ROOM.encode())


async def unfinished_frames(bench, head=BEGIN_FRAME):
    for _ in range(CLIENTS):
        with suppress(trio.BrokenResourceError):
            await (await bench.connect(head)).send(b"x" * UNFINISHED_BYTES)
    return await bench.memory()


async def unfinished_bodies(bench):
    head = b"POST %s HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n"
    return await unfinished_frames(bench, head % (ROOM.encode(), UNFINISHED_BYTES + 1))


async def least_cpu(bench, work, count):
    """The best of many short rounds, which other load on the machine disturbs least."""
    rounds = []
    for _ in range(20):
        before = bench.cpu_seconds()
        await work()
        rounds.append(bench.cpu_seconds() - before)
    return f"{min(rounds) / count * 1e6:.2f} µs of CPU time each"


async def calls(bench):
    async def work():
        for number in range(500):
            await call(client, "echo", number)

    client = await bench.open_room()
    return await least_cpu(bench, work, 500)


async def broadcast_frames(bench):
    async def work():
        for _ in range(10):
            await call(clients[0], "shout", 20)
        for client in clients[1:]:
            await call(client, "echo", 0)

    clients = [await bench.open_room() for _ in range(100)]
    return await least_cpu(bench, work, 10 * 20 * 100)


async def requests(bench):
    async def work():
        for _ in range(40):
            await client.send(b"GET %s HTTP/1.1\r\nHost: a\r\n\r\n" % ROOM.encode())
            await client.head()

    client = await bench.connect(b"")
    return await least_cpu(bench, work, 40)


SCENARIOS = [
    *(one_reader, stalled_readers, stalled_downloads, unfinished_frames, unfinished_bodies),
    *(calls, broadcast_frames, requests),
]


async def main(wanted):
    for scenario in SCENARIOS:
        if wanted and scenario.__name__ not in wanted:
            continue
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            write_files(Path(folder), {"app.py": APP})
            server = stack.enter_context(Server(folder, "app.py"))
            with trio.fail_after(TIME_LIMIT):
                print(f"{scenario.__name__:18}", await scenario(Bench(server, stack)), flush=True)


if __name__ == "__main__":
    trio.run(main, sys.argv[1:])
