import asyncio

import pytest
import trio
import uvloop

from agentsrt import App, open_runtime
from agentsrt.runtime.aio.crossing import call_app, written_for
from agentsrt.testing import simulate

PATIENCE = 20


def in_the_simulator(app, scenario, data):
    simulate(app, scenario, block_network=True)


def under_trio(app, scenario, data):
    """As under `agentsrt serve`."""

    async def main():
        async with open_runtime(app, data=data) as runtime:
            with trio.fail_after(PATIENCE), written_for("asyncio"):
                await call_app(scenario, runtime)

    trio.run(main)


def in_an_asyncio_program(app, scenario, data, run=asyncio.run):
    async def main():
        async with asyncio.timeout(PATIENCE), open_runtime(app, data=data) as runtime:
            await scenario(runtime)

    run(main())


def on_uvloop(app, scenario, data):
    in_an_asyncio_program(app, scenario, data, uvloop.run)


@pytest.fixture(params=[in_the_simulator, under_trio, in_an_asyncio_program, on_uvloop])
def play(request, tmp_path):
    """Runs an asyncio scenario, which takes something with `get`, wherever an app can live."""

    def play(*classes, **options):
        app = App(*classes, async_library="asyncio", **options)
        return lambda scenario: request.param(app, scenario, tmp_path)

    return play
