"""A deadly job, a deploy and a clock that is set back, on a real server."""

import signal
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest

from agentsrt.cli.serving import CLOSING_TIMEOUT
from support.process import Server, wait_until

pytestmark = pytest.mark.exhaustive

APP = Path(__file__).with_name("left_running_app.py")
TURNS = 20
WORKER = "/agents/worker/one"


def lines(path):
    return path.read_text().split() if path.exists() else []


def serve(folder, **env):
    return Server(folder, APP, "--data", "data", env=env)


async def start_turns(server, text):
    for number in range(TURNS):
        await server.call("say", text, path=f"/agents/talker/{number}")


def wait_for_answers(folder, server):
    (folder / "answer").touch()
    wait_until(lambda: len(lines(folder / "answered")) == TURNS, lambda: server.output)
    assert sorted(lines(folder / "answered")) == sorted(f"{each}:0" for each in range(TURNS))


async def test_a_job_that_kills_the_process_is_named_and_fails_no_turn(tmp_path):
    with ExitStack() as lives:
        server = lives.enter_context(serve(tmp_path))
        await start_turns(server, "hello")
        await server.call("add", "work", "innocent", path="/agents/worker/other")
        await server.call("add", "crash", "deadly", path=WORKER)
        for death in range(3):
            assert server.wait() == 9
            server = lives.enter_context(serve(tmp_path))
            if death == 0:
                server.wait_for(r"work:suspect.*Worker/one.*crash")
            if death == 1:
                (tmp_path / "finish").touch()  # Or its trial might come first, and take 30 s.
        server.wait_for(r"work:set_aside.*Worker/one.*crash")
        wait_for_answers(tmp_path, server)
        wait_until(lambda: "innocent" in lines(tmp_path / "finished"))
        assert server.output.count("work:set_aside") == 1

        (tmp_path / "mended").touch()
        url = f"http://127.0.0.1:{server.port}/_agentsrt/api/retry"
        assert httpx2.post(url, json={"path": "Worker/one"}).json() == {"retried": 1}
        wait_until(lambda: "deadly" in lines(tmp_path / "finished"), lambda: server.output)


@pytest.mark.parametrize("library", ["trio", "asyncio"])
async def test_sigterm_lets_running_work_finish_and_starts_no_more(tmp_path, library):
    first = {"job-1", "step-1", *(f"tool-{each}-1" for each in range(TURNS))}
    second = {name[:-1] + "2" for name in first}
    with serve(tmp_path, LIBRARY=library) as server:
        await start_turns(server, "tools")
        await server.call("add", "work", "job-1", path=WORKER)
        await server.call("add", "work", "job-2", path=WORKER)
        await server.call("begin_flow", path=WORKER)
        wait_until(lambda: set(lines(tmp_path / "started")) == first)
        port = server.port
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_listening(port))
        (tmp_path / "finish").touch()
        assert server.wait() == 0
    assert set(lines(tmp_path / "started")) == set(lines(tmp_path / "finished")) == first

    with serve(tmp_path, LIBRARY=library) as server:
        wait_for_answers(tmp_path, server)
        wait_until(lambda: set(lines(tmp_path / "finished")) == first | second)
        assert "work:suspect" not in server.output
    assert sorted(lines(tmp_path / "started")) == sorted(first | second)


def is_listening(port):
    try:
        return httpx2.get(f"http://127.0.0.1:{port}/_agentsrt/health").is_success
    except httpx2.TransportError:
        return False


async def test_cut_work_runs_in_order_after_a_restart_with_the_clock_an_hour_back(tmp_path):
    with serve(tmp_path) as server:
        await start_turns(server, "hello")
        for name in "abc":
            await server.call("add", "work", name, path=WORKER)
        wait_until(lambda: len(lines(tmp_path / "asked")) == TURNS)
    with serve(tmp_path, CLOCK_BACK="3600") as server:
        wait_for_answers(tmp_path, server)
        await server.call("add", "work", "d", path=WORKER)
        (tmp_path / "finish").touch()
        wait_until(lambda: len(lines(tmp_path / "finished")) == 4)
    assert lines(tmp_path / "finished") == list("abcd")


async def test_a_stop_that_is_still_putting_files_away_is_not_cut_short(tmp_path):
    with serve(tmp_path, SLOW_DISK=str((CLOSING_TIMEOUT + 3) / TURNS)) as server:
        await start_turns(server, "hello")
        assert server.stop() == 0, server.output
    assert len(list(tmp_path.rglob("actors/*.db"))) == TURNS
    assert list(tmp_path.rglob("*-wal")) == []
