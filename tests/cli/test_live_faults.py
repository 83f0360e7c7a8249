import json
import re
from contextlib import contextmanager
from itertools import pairwise

import pytest
import trio
from trio_websocket import ConnectionClosed

from agentsrt import Agent
from agentsrt.cli import main
from agentsrt.cli.live_faults import FAULTS, LONGEST_PAUSE, SHORTEST_PAUSE, inject_faults
from agentsrt.cli.serve import serve as serve_command
from agentsrt.runtime.diagnostics import logs
from support.hosting import hosting
from support.process import COUNTER_APP

EARLY_DROP = 198
"""A seed whose first fault is a dropped connection, soon after the start."""
TELLS_ITS_IMPORTS = """
import atexit, sys
atexit.register(lambda: print("imported", {"pytest", "hypothesis"} & set(sys.modules)))
"""


class Target(Agent):
    async def ping(self):
        return "pong"


@contextmanager
def chaos_log():
    entries, start = [], trio.current_time()

    def keep(level, event, fields):
        if event.startswith("chaos:"):
            entries.append((round(trio.current_time() - start, 3), event, fields["fault"]))

    logs.diverted.to = keep
    try:
        yield entries
    finally:
        logs.diverted.to = None


async def faults_of(machine, seed):
    """What strikes in ten minutes, while a client keeps coming back."""
    async with hosting(machine, Target) as host, trio.open_nursery() as nursery:
        with chaos_log() as entries:
            nursery.start_soon(inject_faults, host, seed)
            for _ in range(600):
                await host.connect("/agents/target/one")
                await trio.sleep(0.99)
            nursery.cancel_scope.cancel()
    return entries


async def test_a_seed_decides_faults_of_every_kind_at_bounded_pauses(machine):
    entries = await faults_of(machine, 1)
    assert {fault for *_, fault in entries} == set(FAULTS)
    pauses = [later[0] - earlier[0] for earlier, later in pairwise(entries)]
    assert SHORTEST_PAUSE <= min(pauses) < max(pauses) <= LONGEST_PAUSE
    assert await faults_of(machine, 1) == entries
    assert await faults_of(machine, 2) != entries


async def test_a_fault_ends_an_instance_and_wakes_nobody(machine):
    async with hosting(machine, Target) as host, trio.open_nursery() as nursery:
        with chaos_log() as entries:
            nursery.start_soon(inject_faults, host, 1)
            while not entries:
                await host.get(Target, "one").ping()
                await trio.sleep(0.5)
            assert not host.is_awake(Target, "one")
            await trio.sleep(LONGEST_PAUSE * 20)
            assert len(entries) == 1
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize(
    ("arguments", "seed"),
    [
        ("app.py", "None"),
        ("--chaos app.py", r"\d+"),
        ("app.py --chaos", r"\d+"),
        ("--chaos --port 1 app.py", r"\d+"),
        ("--chaos=0 app.py", "0"),
        ("--chaos 7 app.py", "7"),
    ],
)
def test_the_seed_is_optional_and_never_the_app(arguments, seed):
    given = serve_command.make_context("serve", arguments.split(), **main.context_settings).params
    assert given["app"] == "app.py"
    assert re.fullmatch(seed, str(given["chaos"]))


async def test_a_live_server_warns_then_drops_a_socket_and_serves_on(serve):
    files = {"app.py": COUNTER_APP + TELLS_ITS_IMPORTS}
    server = serve(f"--chaos={EARLY_DROP}", "app.py", files=files)
    async with server.connect() as client:
        with pytest.raises(ConnectionClosed):
            await client.reply()
    server.wait_for(r"warning chaos:fault fault=\w+ agent=Counter/one")
    assert await server.call("increment") == 1
    assert server.stop() == 0
    assert server.output.startswith(f"Warning: Chaos is on, with seed {EARLY_DROP}.")
    assert "imported set()" in server.output


def test_a_program_can_read_the_seed(serve):
    server = serve("--log-format=json", "--chaos", "app.py", files={"app.py": COUNTER_APP})
    entry = json.loads(server.wait_for(r'.*"chaos:on".*\n'))
    assert f"--chaos={entry['seed']:d}" in entry["message"]
