import signal
import time

import pytest
import trio
from trio_websocket import ConnectionClosed

from support.process import COUNTER_APP, write_files

STUBBORN_APP = """
import re, time, trio
from agentsrt import Agent, App, Settings, rpc

class Counter(Agent):
    @rpc
    async def finish_slowly(self) -> str:
        print("started")
        await trio.sleep(0.5)
        return "finished"

    @rpc
    async def block(self) -> None:
        print("started"); time.sleep(600)

    @rpc
    async def hold_the_interpreter(self) -> None:
        print("started"); re.match("(a+)+$", "a" * 99 + "b")

    @rpc
    async def shield(self) -> None:
        print("started")
        with trio.CancelScope(shield=True):
            await trio.sleep_forever()

app = App(Counter, settings=Settings(shutdown_timeout=TIMEOUT))
"""
RINGING_APP = "import os, trio" + COUNTER_APP.replace(
    "app = ",
    """
    @rpc
    async def plan(self) -> None:
        self.schedule(1, "ring")

    async def ring(self, payload: object = None) -> None:
        if "DOOMED" in os.environ:  # However late the kill comes, the job is left unfinished.
            await trio.sleep_forever()
        print("rang at", await self.increment())

app = """,
)


def stubborn(shutdown_timeout):
    return {"app.py": STUBBORN_APP.replace("TIMEOUT", str(shutdown_timeout))}


async def set_going(server, method):
    async with server.connect() as client:
        await client.start_call(method)
        server.wait_for("started")
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionClosed):
            await client.reply()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_lets_calls_finish_then_closes_sockets_and_exits_cleanly(serve, number):
    server = serve("app.py", files=stubborn(30))
    async with server.connect() as client:
        await client.start_call("finish_slowly")
        server.wait_for("started")
        server.process.send_signal(number)
        assert await client.reply() == "finished"
        with pytest.raises(ConnectionClosed) as closed:
            await client.reply()
    assert closed.value.reason.code == 1012
    assert server.wait() == 0
    assert server.output.endswith("Stopped.\n")


@pytest.mark.exhaustive
async def test_code_that_will_not_stop_is_ended_at_the_deadline(serve, tmp_path):
    methods = ["block", "shield", "hold_the_interpreter"]
    write_files(tmp_path, stubborn(0.1))
    blocked, shielded, held = servers = [serve("app.py", "--data", name) for name in methods]
    async with trio.open_nursery() as side_by_side:
        for server, method in zip(servers, methods, strict=True):
            side_by_side.start_soon(set_going, server, method)
    assert (blocked.wait(), shielded.wait(), held.wait()) == (1, 1, -signal.SIGALRM)
    assert "did not stop within 5.1 seconds" in blocked.output
    assert "app.py, line 13" in blocked.output
    assert "shields itself" in shielded.output


async def test_a_second_signal_exits_at_once(serve):
    server = serve("app.py", files=stubborn(600))
    async with server.connect() as client:
        await client.start_call("block")
        server.wait_for("started")
        server.process.send_signal(signal.SIGINT)
        assert server.stop(signal.SIGTERM) in (128 + signal.SIGINT, 128 + signal.SIGTERM)
    assert "second signal" in server.output


async def test_after_a_kill_state_is_kept_and_an_overdue_schedule_fires_with_no_client(serve):
    first = serve("app.py", files={"app.py": RINGING_APP}, env={"DOOMED": "1"})
    async with first.connect() as client:
        assert [await client.call("increment") for _ in range(3)] == [1, 2, 3]
        await client.call("plan")
        first.kill()
    time.sleep(1)
    assert serve("app.py").wait_for(r"rang at (\d+)") == "4"
