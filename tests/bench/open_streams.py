"""What a request costs beside open streams, and how a burst fares against a rate limit.

The provider is a process of its own on loopback, so that only the client's time is counted.
"""

import statistics
import subprocess
import sys
import time
from collections import deque
from contextlib import AsyncExitStack
from tempfile import TemporaryDirectory

import trio

from agentsrt import Actor, App, OpenAICompatibleModel, Think, open_runtime
from support.provider import STALL, Provider, Refusal, delta, openai_end

REQUESTS, ROUNDS = 300, 5
TURNS, ALLOWED_PER_SECOND = 500, 25


async def provide():
    allowed = deque([0.0], maxlen=ALLOWED_PER_SECOND)

    def respond(received):
        if "stays_open" in received.body:
            return ["first", STALL] if received.body["stays_open"] else ["only"]
        if len(allowed) == ALLOWED_PER_SECOND and allowed[0] > time.monotonic() - 1:
            return Refusal(429)
        allowed.append(time.monotonic())
        return [delta(content="Hi"), *openai_end()]

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    provider = Provider(respond, listeners[0].socket.getsockname()[1])
    print(provider.url, flush=True)
    await trio.serve_listeners(provider.serve, listeners)


class Caller(Actor):
    async def cost(self, url: str, streams: int) -> float:
        async with AsyncExitStack() as stack:
            for _ in range(streams):
                stream = self.ctx.http.stream("POST", url, json={"stays_open": True})
                await stack.enter_async_context(stream)
            began = time.process_time()
            for _ in range(REQUESTS):
                await self.ctx.http.post(url, json={"stays_open": False})
            return (time.process_time() - began) / REQUESTS


async def measure(url):
    class Bot(Think):
        def get_model(self):
            return OpenAICompatibleModel("m", base_url=url)

    async def chat(name):
        statuses.append((await runtime.get(Bot, name).chat("Hello")).status)

    with TemporaryDirectory() as data:
        async with open_runtime(App(Caller, Bot), data=data) as runtime:
            for streams in (90, 900):
                costs = [await runtime.get(Caller, "c").cost(url, streams) for _ in range(ROUNDS)]
                print(f"{streams} open streams: {statistics.median(costs) * 1000:.2f} ms a request")
            statuses, began = [], time.monotonic()
            async with trio.open_nursery() as nursery:
                for number in range(TURNS):
                    nursery.start_soon(chat, str(number))
            took = time.monotonic() - began
            print(f"{statuses.count('completed')} of {TURNS} turns completed in {took:.0f} s")


if __name__ == "__main__":
    if sys.argv[1:] == ["provide"]:
        trio.run(provide)
    with subprocess.Popen([sys.executable, __file__, "provide"], stdout=subprocess.PIPE) as child:
        try:
            trio.run(measure, child.stdout.readline().decode().strip())
        finally:
            child.kill()
