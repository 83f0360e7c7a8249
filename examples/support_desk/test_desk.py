"""The desk is crashed at every step, with its real database and its real httpx client."""

from tempfile import mkdtemp

from desk import PAYMENTS_URL, Complaint, Ticket, app
from orders import Order, Session, create_sample_orders
from sqlalchemy import NullPool
from sqlalchemy.ext.asyncio import create_async_engine

from agentsrt.testing import crash_everywhere


@crash_everywhere(app, block_network=True)
async def test_an_accepted_refund_is_paid_exactly_once(sim, tmp_path):
    # The simulation does not roll this database back, so each run gets a new one.
    url = f"sqlite+aiosqlite:///{mkdtemp(dir=tmp_path)}/orders.db"
    Session.configure(bind=create_async_engine(url, poolclass=NullPool))
    await create_sample_orders(count=1)
    keys = set()

    def provider(request):
        key = request.headers.get("Idempotency-Key")
        if key is None or key not in keys:
            keys.add(key)
            sim.effects.record("refund")
        return {}

    sim.http.mock(PAYMENTS_URL, provider)

    @sim.check
    async def money_ticket_and_order_agree():
        stage = (await sim.get(Ticket, "1").status()).stage
        async with Session() as session:
            refunded = (await session.get_one(Order, 1)).refunded
        refunds = sim.effects.count("refund")
        assert (stage, refunded, refunds) in [("new", False, 0), ("paid", True, 1)], (
            f"{refunds} refunds for a ticket that is {stage}"
        )

    assert (await sim.get(Ticket, "1").complain(Complaint(reason="Broken"))).stage == "accepted"
