import json
import math
import signal
import threading
import time

import pytest
import trio

from agentsrt import App, Settings, open_runtime
from support.probe import Probe
from support.process import Server, write_files

APP = """
import os, re, time, trio
from starlette.responses import Response
from starlette.routing import Route
from agentsrt import Agent, App, Settings, rpc

def wait_for_the_test():
    while not os.path.exists("go on"): time.sleep(0.01)  # waits

class Counter(Agent):
    @rpc
    async def block(self) -> None:
        wait_for_the_test()

    @rpc
    async def block_in_a_nursery(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.block)

    @rpc
    async def hold_the_interpreter(self) -> None:
        for length in range(20, 99):
            if os.path.exists("go on"): return
            re.match("(a+)+$", "a" * length + "b")  # matches
            await trio.sleep(0.1)

    @rpc
    async def keep_busy(self, seconds: float) -> None:
        async def short_step():
            time.sleep(0.002)

        print("busy")
        async with trio.open_nursery() as nursery:
            for _ in range(int(seconds / 0.002)):
                nursery.start_soon(short_step)

async def own_route(request):
    wait_for_the_test()
    return Response()

settings = Settings(warn_blocked_after=float(os.environ["THRESHOLD"]))
app = App(Counter, routes=[Route("/own", own_route)], settings=settings)
"""


def start(folder, threshold):
    write_files(folder, {"app.py": APP})
    return Server(folder, "app.py", "--log-format", "json", env={"THRESHOLD": str(threshold)})


def place_of(mark):
    lines = APP.lstrip("\n").splitlines()
    return next(f"app.py, line {n}" for n, line in enumerate(lines, 1) if line.endswith(mark))


def reports(server, mark=None):
    """A starved machine may hold up any other line too."""
    entries = [json.loads(line) for line in server.output.splitlines() if "loop:blocked" in line]
    return [each for each in entries if mark is None or each["at"].endswith(place_of(mark))]


async def blocked_by(folder, method, mark):
    with start(folder, 0.2) as server:
        async with server.connect() as client:
            await client.start_call(method)
            server.wait_for(place_of(mark))
            if mark == "# waits":
                time.sleep(0.6)
            (folder / "go on").touch()
            await client.reply()
        return reports(server, mark)


async def test_a_handler_that_blocks_is_logged_once_with_its_agent_and_line(tmp_path):
    (report,) = await blocked_by(tmp_path, "block", "# waits")
    assert (report["level"], report["actor"]) == ("warning", "Counter/one")
    assert report["seconds"] >= 0.2 and "run_blocking" in report["fix"]


async def test_so_is_a_task_in_a_nursery_of_the_agents_own(tmp_path):
    (report,) = await blocked_by(tmp_path, "block_in_a_nursery", "# waits")
    assert report["actor"] == "Counter/one"


async def test_so_is_c_code_that_holds_the_interpreter(tmp_path):
    first, *_ = await blocked_by(tmp_path, "hold_the_interpreter", "# matches")
    assert first["actor"] == "Counter/one"


async def test_a_route_of_the_apps_own_is_logged_with_no_agent(tmp_path):
    with start(tmp_path, 0.2) as server:
        async with await trio.open_tcp_stream("127.0.0.1", server.port) as stream:
            await stream.send_all(b"GET /own HTTP/1.1\r\nHost: test\r\n\r\n")
            server.wait_for(place_of("# waits"))
        assert [each["actor"] for each in reports(server, "# waits")] == [None]


@pytest.mark.exhaustive
async def test_idling_many_short_steps_and_a_suspended_process_are_not_blocking(tmp_path):
    with start(tmp_path, 1) as server:
        async with server.connect() as client:
            time.sleep(1.3)
            await client.start_call("keep_busy", 2)
            server.wait_for("busy")
            time.sleep(0.3)
            server.process.send_signal(signal.SIGSTOP)
            time.sleep(1.5)
            server.process.send_signal(signal.SIGCONT)
            await client.reply()
        assert reports(server) == []


def watchers():
    return {each for each in threading.enumerate() if each.name == "agentsrt-stalls"}


async def test_the_thread_ends_with_its_runtime_even_with_an_endless_threshold(tmp_path):
    before, app = watchers(), App(Probe, settings=Settings(warn_blocked_after=math.inf))
    async with open_runtime(app, data=tmp_path):
        (thread,) = watchers() - before
    thread.join(60)
    assert not thread.is_alive()


async def test_a_simulation_has_no_such_thread(sim):
    before = watchers()
    sim.start(App(Probe))
    await sim.settle()
    assert watchers() <= before
