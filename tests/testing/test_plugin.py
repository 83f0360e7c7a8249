"""The plugin as a user meets it: in a project of their own, with no configuration."""

import shlex
import subprocess
import sys
import textwrap

import pytest

TEST_FILE = """
import pytest
import trio
from agentsrt import Agent, App
from agentsrt.testing import crash_everywhere, current_sim

class Shop(Agent):
    async def order(self):
        self.queue(self.ship)

    async def ship(self):
        current_sim().effects.record("parcel")

app = App(Shop)

@pytest.fixture
async def started(sim):
    sim.start(app)
    yield sim

async def test_fixture(started):
    await started.advance(86_400)
    print("seed", started.seed)

@pytest.mark.trio
async def test_plain_trio(autojump_clock):
    await trio.sleep(100)

async def test_failing_fixture(sim):
    sim.start(app)
    sim.inject("abort", on="effect")
    await sim.get(Shop, "s").order()
    await sim.settle()
    assert sim.effects.count("parcel") == 1

@pytest.mark.parametrize("name", ["two words"])
@crash_everywhere(app)
async def test_everywhere(sim, name):
    await sim.get(Shop, name).order()
    await sim.settle()
    assert sim.effects.count("parcel") == 1
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "test_shop.py").write_text(textwrap.dedent(TEST_FILE))

    def run(*args):
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *args]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


@pytest.mark.parametrize("trio_mode", ["true", "false"])
def test_the_fixture_works_beside_pytest_trio_and_takes_the_seed(run, trio_mode):
    chosen = "test_fixture or test_plain_trio"
    result = run("-s", "-k", chosen, "--sim-seed=42", "-o", f"trio_mode={trio_mode}")
    assert (result.returncode, "2 passed" in result.stdout) == (0, True), result.stdout
    assert "seed 42" in result.stdout


@pytest.mark.parametrize("test", ["test_everywhere", "test_failing_fixture"])
@pytest.mark.exhaustive
def test_the_printed_command_replays_the_failure(run, test):
    def report(result):
        failure = result.stdout.partition("errors.SimFailure: ")[2]
        return failure.partition("Replay: ")[0].splitlines()

    first = run("-k", test, "--sim-seed=3")
    command = shlex.split(first.stdout.rpartition("Replay: ")[2].splitlines()[0])
    again = run(*command[1:])
    assert (first.returncode, again.returncode, "1 failed" in again.stdout) == (1, 1, True)
    assert report(again) == report(first)
    assert any("assert 2 == 1" in line for line in report(first))
    assert any(">>" in line and "fault" in line for line in report(first))


@pytest.mark.exhaustive
def test_runs_that_a_fault_cut_short_are_counted(run):
    assert "runs with faults. In " in run("-k", "test_everywhere").stdout


def test_ctrl_c_stops_the_whole_session(run, tmp_path):
    (tmp_path / "test_stop.py").write_text(
        "import os, signal, test_shop\n"
        "async def test_one(sim):\n"
        "    sim.start(test_shop.app)\n"
        "    os.kill(os.getpid(), signal.SIGINT)\n"
        "    await sim.advance(1)\n"
        "def test_two(): raise SystemError\n"
    )
    result = run("test_stop.py")
    assert (result.returncode, "SystemError" in result.stdout) == (2, False), result.stdout


def test_a_bad_plan_is_a_usage_error(run):
    result = run("--sim-replay=0:explode@1")
    assert (result.returncode, "Choose from" in result.stderr) == (4, True)


ASYNCIO_FILE = """
import asyncio, anyio, pytest
from agentsrt import Agent, App
from agentsrt.testing import crash_everywhere

class Clock(Agent):
    async def nap(self):
        await asyncio.sleep(86_400 / 1000)
        return "rested"

app = App(Clock, async_library="asyncio")

async def rest(sim):
    assert "rested" in await asyncio.gather(sim.get(Clock, "c").nap(), asyncio.sleep(86_400))

async def test_unmarked(sim):
    sim.start(app)
    await rest(sim)

@pytest.mark.{mark}
async def test_marked(sim):
    sim.start(app)
    await rest(sim)

@pytest.mark.{mark}
async def test_without_a_simulation():
    await asyncio.sleep(0)

@pytest.mark.{mark}
@crash_everywhere(app, faults=["abort"])
async def test_everywhere(sim):
    await rest(sim)

@pytest.fixture
def anyio_backend():
    return "asyncio"
"""


@pytest.mark.parametrize(
    ("mark", "options"),
    [
        ("asyncio", "-o asyncio_mode=strict"),
        ("asyncio", "-o asyncio_mode=auto -p no:trio"),
        ("asyncio", "-o asyncio_mode=auto"),
        ("anyio", "-p no:asyncio -p no:trio"),
        ("anyio", "-p no:asyncio -o anyio_mode=auto"),
    ],
)
def test_asyncio_scenarios_run_beside_other_plugins(run, tmp_path, mark, options):
    (tmp_path / "test_clock.py").write_text(ASYNCIO_FILE.format(mark=mark))
    result = run("test_clock.py", *options.split())
    assert (result.returncode, "4 passed" in result.stdout) == (0, True), result.stdout
