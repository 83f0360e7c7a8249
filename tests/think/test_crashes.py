import pytest

from agentsrt.testing import explore
from support.think_app import THINK_SCENARIOS, app

pytestmark = pytest.mark.exhaustive


@pytest.mark.parametrize("name", THINK_SCENARIOS)
def test_every_fault_at_every_boundary_is_survived(name):
    assert explore(app, THINK_SCENARIOS[name]).runs > 0
