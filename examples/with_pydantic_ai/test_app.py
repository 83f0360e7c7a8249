"""The chat is crashed at every step, with a scripted model in the place of the agent's own."""

from agent import PAYMENTS_URL
from app import Support, app

from agentsrt.testing import crash_everywhere

# Leave `faults` out to try them all, which takes about three times as long.
FAULTS = ["abort", "power_loss", "request_lost", "answer_lost"]


@crash_everywhere(app, faults=FAULTS, block_network=True)
async def test_an_approved_refund_is_paid_exactly_once(sim):
    keys = set()

    def provider(request):
        key = request.headers.get("Idempotency-Key")
        if key is None or key not in keys:
            keys.add(key)
            sim.effects.record("refund")
        return {}

    sim.http.mock(PAYMENTS_URL, provider)
    sim.model.reply(sim.model.call("refund", {"order": 7})).reply("Done.")
    tab = await sim.chat(Support, "ann")

    await tab.send("Please refund order 7.")
    assert sim.effects.count("refund") == 0
    await tab.approve()
    refunds = sim.effects.count("refund")
    results = [call.output for message in tab.messages for call in message.tool_calls]
    assert refunds <= 1, f"{refunds} refunds for one order"
    if not sim.faults_struck or any(results):
        assert (refunds, results, tab.text) == (1, ["Order 7 is refunded."], "Done.")
