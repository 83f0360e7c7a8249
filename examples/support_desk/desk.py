"""One agent for each order's ticket. A refund that it has accepted is paid exactly once."""

import os
from typing import Literal

import httpx
from orders import Order, Session
from pydantic import BaseModel, Field

from agentsrt import Agent, App, rpc

PAYMENTS_URL = os.environ.get("PAYMENTS_URL", "http://127.0.0.1:8000/demo-payments")

payments = httpx.AsyncClient(base_url=PAYMENTS_URL)


class Complaint(BaseModel):
    reason: str = Field(min_length=3, max_length=500)


class Refund(BaseModel):
    order: int
    cents: int


class Status(BaseModel):
    stage: Literal["new", "accepted", "paid"] = "new"
    complaint: Complaint | None = None


class Ticket(Agent[Status]):
    initial_state = Status()

    @rpc
    async def complain(self, complaint: Complaint) -> Status:
        async with Session() as session:
            order = await session.get(Order, int(self.name))
        if order is None:
            raise LookupError(f"There is no order {self.name}.")
        if self.state.stage == "new":  # With no await between them, these two commit together.
            self.set_state(Status(stage="accepted", complaint=complaint))
            self.queue(self.pay, Refund(order=order.id, cents=order.cents))
        return self.state

    async def status(self) -> Status:
        return self.state

    async def pay(self, refund: Refund) -> None:
        """A job runs at least once, so each of its effects must be safe to repeat."""
        await self.ctx.storage.sync()  # Pay only for a complaint that is on disk.
        headers = {"Idempotency-Key": f"refund-{refund.order}"}
        response = await payments.post("/refunds", json=refund.model_dump(), headers=headers)
        response.raise_for_status()
        async with Session.begin() as session:
            (await session.get_one(Order, refund.order)).refunded = True
        self.set_state(self.state.model_copy(update={"stage": "paid"}))


app = App(Ticket, async_library="asyncio", trust_clients=False)
