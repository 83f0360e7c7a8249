"""`AGENTSRT_EXAMPLES` and `--sim-seed` raise the number of examples, and vary them."""

import pytest

from agentsrt.testing import Fault
from support.chaos_app import Helper, app
from support.chaos_machines import OVERLAPPING, Chat, SubAgentChat, Work

pytestmark = pytest.mark.exhaustive

MAX_DOUBLINGS = 3


def missed_by(machine, wanted):
    """What a seed draws changes with Hypothesis's version, so a short search is made longer."""
    for doublings in range(MAX_DOUBLINGS + 1):
        longer = type(machine.__name__, (machine,), {"examples": machine.examples << doublings})
        summary = longer.run()
        if not (missed := wanted - {*summary.covered, *summary.faults}):
            break
    return missed


def test_a_chat_keeps_its_promises_whatever_clients_models_and_faults_do():
    wanted = {
        "plain answer",
        "send_mail output-available",
        "send_mail output-error",
        "look_up output-available",
        "ask output-available",
        "parallel answers",
        "charge output-available",
        "charge output-denied",
        "a day's wait",
        "two tabs",
        "recovery",
        *(f"{kind} during a turn" for kind in ("send", "cancel", "clear", "regenerate", "repost")),
        *Fault,
    }
    assert missed_by(Chat, wanted) == set()


@pytest.mark.parametrize("strategy", OVERLAPPING)
def test_overlapping_messages_keep_them_too(strategy):
    wanted = {"send during a turn", "recovery", *([] if strategy == "queue" else ["skipped"])}
    assert missed_by(OVERLAPPING[strategy], wanted) == set()


def test_a_sub_agents_chat_keeps_them_too():
    assert missed_by(SubAgentChat, {"plain answer", "parallel answers", "recovery"}) == set()


def test_acknowledged_schedules_queue_items_and_fibers_are_done():
    work = {"schedule", "queue", "fiber", "sub-agent's schedule"}
    assert missed_by(Work, work | {"kill", "power_loss", "code_update", "storage_error"}) == set()


async def test_a_tab_that_returns_during_a_later_turn_learns_that_recovery_is_over(sim):
    sim.start(app)
    sim.model.reply("First", 10, " answer.").reply("Second", 100, " answer.")
    away, other = await sim.chat(Helper), await sim.chat(Helper)
    await away.send("one", wait=False)
    sim.inject("evict")
    await sim.advance(4)
    await away.disconnect()
    assert away.is_recovering
    await sim.settle()
    await other.send("two", wait=False)
    await away.reconnect()
    assert not away.is_recovering
