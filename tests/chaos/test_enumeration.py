import pytest

from agentsrt.testing import Fault, explore
from support.chaos_app import app
from support.scenarios import SCENARIOS

pytestmark = pytest.mark.exhaustive


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_fault_at_every_boundary_is_survived(name):
    result = explore(app, SCENARIOS[name])
    everywhere = len(Fault) - 2  # The model's two faults apply only at its own steps.
    assert result.runs >= len(result.boundaries) * everywhere > 0
