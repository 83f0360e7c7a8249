import pytest
from shop import CHARGES, Checkout, FixedCheckout, app

from agentsrt.testing import crash_everywhere


@pytest.mark.parametrize("checkout", [Checkout, FixedCheckout], ids=["buggy", "fixed"])
@crash_everywhere(app, block_network=True)
async def test_charges_once(sim, checkout):
    keys_seen = set()

    def bank(request):
        key = request.headers["Idempotency-Key"]
        if key not in keys_seen:
            keys_seen.add(key)
            sim.effects.record("charge", "$49.00")

    sim.http.mock(CHARGES, bank)
    ada = await sim.connect(checkout, "ada")

    @sim.check  # Runs even if a fault makes the call below raise.
    def the_bank_agrees_with_the_shop():
        charges, paid = sim.effects.count("charge"), list(ada.state.values()).count("paid")
        assert paid == len(ada.state), "an order was left unpaid"
        assert charges == paid, f"{charges} charges for {paid} paid order"

    await ada.call("place", {"id": "order-1", "cents": 4900})
    await sim.settle()
    assert ada.state == {"order-1": "paid"}
