import pytest

from support.probe import Probe, inside


@pytest.fixture
def run(machine):
    """Runs a script in one actor, in a new runtime each time."""

    async def run_script(script, **settings):
        async with machine.run(Probe, **settings) as node:
            return await inside(node.get(Probe, "a"), script)

    return run_script
