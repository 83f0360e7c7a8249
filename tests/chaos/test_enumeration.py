import pytest

from agentsrt.testing import Fault, explore
from support.chaos_app import app, asyncio_app
from support.scenarios import SCENARIOS

pytestmark = pytest.mark.exhaustive


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_fault_at_every_boundary_is_survived(name):
    result = explore(app, SCENARIOS[name])
    everywhere = sum(fault.applies_at("commit") for fault in Fault)
    assert result.runs >= len(result.boundaries) * everywhere > 0


@pytest.mark.parametrize("name", SCENARIOS)
def test_an_asyncio_app_survives_a_reset_and_a_power_cut_at_every_boundary(name):
    result = explore(asyncio_app, SCENARIOS[name], faults=["abort", "power_loss"])
    assert result.runs >= len(result.boundaries) * 2 > 0
