import itertools
import os
import re
import shlex
import subprocess
import sys

import pytest
import trio
from hypothesis import strategies as st

from agentsrt import Agent, App
from agentsrt.testing import NeverSettled, NoBoundary, NotDeterministic, SimFailure
from agentsrt.testing.machine import ChatMachine, Machine, action, invariant
from agentsrt.testing.options import options
from agentsrt.testing.strategies import client_actions, faults
from support.chaos_app import Counter, Helper, app

FORGETFUL = """
from hypothesis import strategies as st

from agentsrt import Agent, App
from agentsrt.testing.machine import Machine, action, invariant

class Jar(Agent[int]):
    initial_state = 0
    coins = 0

    async def add(self, coins):
        self.coins += coins
        self.set_state(self.coins)

    async def count(self):
        return self.state

class Saving(Machine):
    app = App(Jar)
    added = 0

    @action(coins=st.integers(1, 9))
    async def add(self, coins):
        await self.sim.get(Jar, "j").add(coins)
        self.added += coins

    @invariant
    async def nothing_is_lost(self):
        assert await self.sim.get(Jar, "j").count() >= self.added

test_saving = Saving.as_test()
"""


@pytest.fixture(autouse=True)
def nothing_is_overridden(monkeypatch):
    monkeypatch.delenv("AGENTSRT_EXAMPLES", raising=False)
    monkeypatch.setattr(options, "seed", None)


class Counting(Machine):
    app = app
    examples = 10
    max_actions = 4

    @action()
    async def increment(self):
        client = await self.sim.connect(Counter)
        self.cover(f"counted to {await client.call('increment')}")


def failure_of(machine, kind=SimFailure):
    with pytest.raises(kind) as raised:
        machine.run()
    return str(raised.value)


def steps_in(message):
    return message.partition("Steps:")[2].partition("Faults:")[0].strip().splitlines()


def test_a_sound_app_passes_though_faults_cut_actions_short_or_never_strike():
    class Battered(Counting):
        examples = 40
        faults = faults(["kill", "abort"], on=["receive", "tool started"])

    summary = Battered.run()
    assert summary.examples == 40
    assert set(summary.faults) == {"kill", "abort"}
    assert summary.covered["counted to 1"] >= summary.covered["counted to 2"] > 0


def test_the_seed_and_the_number_of_examples_can_be_set_from_outside(monkeypatch):
    first = Counting.run(seed=1)
    assert Counting.run(seed=1) == first != Counting.run(seed=2)
    monkeypatch.setattr(options, "seed", 1)
    assert Counting.run(seed=2) == first
    monkeypatch.setenv("AGENTSRT_EXAMPLES", "3")
    assert Counting.run().examples == 3
    monkeypatch.setenv("AGENTSRT_EXAMPLES", "many")
    assert "must be a whole number" in failure_of(Counting, ValueError)


@pytest.mark.exhaustive
def test_a_failure_is_shrunk_and_its_command_replays_it_until_it_is_fixed(tmp_path):
    def run(command):
        variable, *arguments = shlex.split(command)
        name, _, value = variable.partition("=")
        program = [sys.executable, "-m", *arguments, "--tb=short", "-p", "no:cacheprovider"]
        environment = os.environ | {name: value}
        done = subprocess.run(
            program, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=110
        )
        lines = [line.lstrip("E").strip() for line in done.stdout.splitlines()]
        return done.returncode, re.findall(r"Steps:.*?Replay: [^\n]*", "\n".join(lines), re.S)[:1]

    file = tmp_path / "test_jar.py"
    file.write_text(FORGETFUL)
    code, (report,) = run("AGENTSRT_EXAMPLES=100 pytest --sim-seed=3")
    first, fault, last = steps_in(report)
    assert code == 1
    assert (first, last) == ("1. add(coins=1)", "3. add(coins=1)")
    assert fault.startswith("2. AimedFault(")
    assert "\n>>" in report, "the timeline marks the fault"
    command = report.partition("Replay: ")[2]
    assert command.endswith(" pytest test_jar.py::test_saving --sim-seed=3")
    assert run(command) == (1, [report])
    file.write_text(FORGETFUL.replace("set_state(self.coins)", "set_state(self.state + coins)"))
    assert run(command) == (0, [])


def test_an_error_that_no_fault_explains_is_not_forgiven():
    class Misspelt(Counting):
        @action()
        async def increment(self):
            await (await self.sim.connect(Counter)).call("incremnet")

    assert steps_in(failure_of(Misspelt)) == ["1. increment()"]


def test_invariants_are_inherited():
    class Strict(Counting):
        @invariant
        async def never_holds(self):
            raise AssertionError("broken")

    class Child(Strict):
        pass

    assert "AssertionError: broken\n\nSteps: none" in failure_of(Child)


def test_actions_that_reach_no_boundary_are_reported():
    class Idle(Counting):
        faults = None

        async def setup(self):
            await self.sim.connect(Counter)

        @action()
        async def increment(self):
            await trio.lowlevel.checkpoint()

    assert "nothing was tested" in failure_of(Idle, NoBoundary)


def test_an_example_that_never_settles_is_reported():
    class Restless(Agent):
        async def begin(self):
            await self.start_fiber("for ever", lambda fiber: trio.sleep_forever())

    class Endless(Machine):
        app = App(Restless)
        faults = None
        max_actions = 2

        @action()
        async def begin(self):
            await self.sim.get(Restless, "r").begin()

    assert steps_in(failure_of(Endless, NeverSettled)) == ["1. begin()"]


@pytest.mark.parametrize("in_setup", [True, False])
def test_an_example_that_is_not_deterministic_is_reported(in_setup):
    numbers = itertools.count()

    class Drifting(Counting):
        async def setup(self):
            if in_setup:
                self.sim.effects.record("number", next(numbers))

        @action()
        async def drift(self):
            self.sim.effects.record("number", next(numbers))

    assert "differ at step" in failure_of(Drifting, NotDeterministic)


def test_an_action_may_change_its_arguments():
    class Mutating(Counting):
        @action(words=st.lists(st.just("a")))
        async def append(self, words):
            words.append("b")
            assert words.count("b") == 1

    assert Mutating.run().examples == 10


def test_the_chat_machine_finds_the_one_reply_that_breaks_a_rule():
    class Mailing(ChatMachine):
        app = app
        agent = Helper
        faults = None
        max_actions = 3
        client_actions = client_actions(["send"])
        tools = {"send_mail": st.just({"to": "ann"})}

        @invariant
        async def no_mail_is_sent(self):
            assert self.sim.effects.count("mail") == 0

    (step,) = steps_in(failure_of(Mailing))
    assert step.startswith("1. perform(act=ClientAction('send', text='a'), replies=[[ToolCall(")


def test_a_machine_that_is_written_wrongly_is_explained():
    async def takes_a_size(self, size): ...

    assert "needs an app" in failure_of(Machine, TypeError)
    assert "has no action" in failure_of(type("Empty", (Machine,), {"app": app}), TypeError)
    assert "needs an agent" in failure_of(type("Nobody", (ChatMachine,), {"app": app}), TypeError)
    with pytest.raises(TypeError, match=r"write @action\(\)"):
        action(takes_a_size)
    with pytest.raises(TypeError, match="must be an `async def`"):
        invariant(lambda self: None)
    with pytest.raises(TypeError, match="one parameter for each strategy"):
        action()(takes_a_size)
    with pytest.raises(TypeError, match="must be a strategy"):
        action(size=3)
