import signal
from inspect import iscoroutinefunction

import pytest
import trio
import trio.testing

from support.machine import Machine


def pytest_configure():
    """A run in the background ignores Ctrl-C, and would pass that on to every process it starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def run_on_virtual_clock(test, *, clock, instruments):
    clock = clock or trio.testing.MockClock(autojump_threshold=0)
    return trio.run(test, clock=clock, instruments=instruments)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """pytest-trio uses a clock only if the test itself asks for it, not if its fixture does."""
    for item in items:
        if "machine" in item.fixturenames and iscoroutinefunction(item.obj):
            item.own_markers[:] = [each for each in item.own_markers if each.name != "trio"]
            item.add_marker(pytest.mark.trio(run=run_on_virtual_clock))


@pytest.fixture
async def machine():
    assert isinstance(trio.lowlevel.current_clock(), trio.testing.MockClock)
    return Machine()
