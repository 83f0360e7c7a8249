"""One large thing against a tenth of it, by the server's processor time and peak memory."""

import json
import os
import time
from contextlib import ExitStack
from functools import partial
from tempfile import mkdtemp
from urllib.request import ProxyHandler, build_opener

from kit import Result, Server, message
from loops_app import LOOPS, SET_UPS

ABOUT_TEN = 12
ROUNDS = 3
TURNS = 50
LEAST_MIB = 1
"""Smaller growth cannot be told from the allocator's own steps."""


def chat(folder, size=10_000):
    def build_by_turns(server, name, count):
        assert _get(server, f"chat/{name}?turns={count // 2}") == count

    def post_and_go_on(agent):
        def work(server, name, count):
            history = [
                message(("user", "assistant")[n % 2], f"words {n} " * 10) for n in range(count)
            ]
            with server.tab(f"{agent}/{name}") as tab:
                tab.turn(10, history)
                history = _get(server, f"{agent}/{name}/get-messages")
                assert len(history) == count + 2
                tab.turn(10, history)

        return work

    yield from _compare(folder, "A chat of {} messages, turn by turn", size, build_by_turns, 1)
    for agent, cls in [("chat", "AIChatAgent"), ("thinker", "Think")]:
        yield from _compare(folder, f"{{}} messages posted to {cls}", size, post_and_go_on(agent))


def compacted(folder, size=20_000):
    """One turn from a tab of our own client's, on an agent that is awake and on one that is not."""

    def cost(app, pause, count):
        with Server(mkdtemp(dir=folder), app) as server:
            with server.tab("veteran/measured?_chat=paged") as tab:
                assert tab.call("grow", count) < 100
                rounds = []
                for _ in range(ROUNDS):
                    before = server.cpu_seconds()
                    for _ in range(TURNS):
                        time.sleep(pause)
                        tab.turn(10)
                    rounds.append((server.cpu_seconds() - before) / TURNS)
            server.check_quiet()
        return min(rounds) * 1000

    for state, app, pause in [
        ("awake", "chat_app.py", 0),
        ("hibernated", "chat_app.py:sleepy", 0.25),
    ]:
        small, large = cost(app, pause, size // 10), cost(app, pause, size)
        title = f"A turn after {size:,} compacted messages, {state}"
        yield Result(title, large / small, "x a tenth", 2, f"{large:.1f} ms against {small:.1f} ms")


def reply(folder, size=100_000):
    def stream(server, name, count):
        with server.tab(f"thinker/{name}") as tab:
            tab.turn(count)

    yield from _compare(folder, "A reply of {} chunks", size, stream)


def workspace(folder, size=10_000):
    def use_files(server, name, count):
        with server.tab(f"thinker/{name}") as tab:
            assert tab.call("use_files", count) == count

    yield from _compare(folder, "A workspace of {} files", size, use_files)


def loops(folder, size=3000):
    """Each public operation, many times over in one agent. LOOPS=a,b chooses among them."""

    def in_agent(loop):
        def work(server, name, count):
            with server.tab(f"looper/{name}") as tab:
                tab.call("loop", loop, count)

        return work

    def posting(make):
        def work(server, name, count):
            with server.tab(f"looper/{name}") as tab:
                for kind in ("known", "unknown"):
                    tab.turn(1, [make(f"{kind} {n}") for n in range(count)])

        return work

    def connections(server, name, count):
        with ExitStack() as stack:
            for _ in range(count):
                tab = stack.enter_context(server.tab(f"looper/{name}"))
                tab.call("find_me")

    chosen = os.environ.get("LOOPS", "").split(",")
    for name, work in {
        "unknown_replies": posting(lambda text: message("assistant", text)),
        "unknown_calls": posting(_reply_with_call),
        "connections": connections,
        **{name: in_agent(name) for name in LOOPS},
    }.items():
        if name in chosen or not any(chosen):
            title = f"{{}} {name.replace('_', ' ')}"
            set_up = in_agent(SET_UPS[name]) if name in SET_UPS else None
            yield next(_compare(folder, title, size, work, app="loops_app.py", set_up=set_up))


def _reply_with_call(text):
    call = {"type": "tool-look", "toolCallId": "call_0", "state": "input-available"}
    return message("assistant", "") | {"parts": [call | {"input": {"at": text}}]}


def _compare(folder, title, size, work, rounds=ROUNDS, app="chat_app.py", set_up=None):
    """The least of a few rounds, since noise only ever adds."""
    cost = partial(_cost, folder, app, set_up, work)
    small, large = (
        list(map(min, zip(*(cost(n) for _ in range(rounds)), strict=True)))
        for n in (size // 10, size)
    )
    title = title.format(f"{size:,}")
    detail = f"{large[0]:.2f} s against {small[0]:.2f} s"
    yield Result(f"{title}: time", large[0] / small[0], "x a tenth", ABOUT_TEN, detail)
    detail = f"{large[1]:.1f} MiB against {small[1]:.1f} MiB"
    ratio = large[1] / max(small[1], LEAST_MIB)
    yield Result(f"{title}: memory", ratio, "x a tenth", ABOUT_TEN, detail)


def _cost(folder, app, set_up, work, count):
    with Server(mkdtemp(dir=folder), app) as server:
        work(server, "warm-up", 10)
        if set_up is not None:
            set_up(server, "measured", count)
        server.forget_peak()
        seconds, memory = server.cpu_seconds(), server.memory()
        work(server, "measured", count)
        server.check_quiet()
        return server.cpu_seconds() - seconds, server.memory("VmHWM") - memory


def _get(server, path):
    url = f"http://127.0.0.1:{server.port}/agents/{path}"
    with build_opener(ProxyHandler({})).open(url) as response:
        return json.load(response)
