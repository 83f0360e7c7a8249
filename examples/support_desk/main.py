"""The FastAPI site. Its routes and the agents share one event loop, and so one pool."""

from contextlib import asynccontextmanager

import desk
from desk import Complaint, Refund, Status, Ticket
from fastapi import FastAPI, HTTPException
from orders import Order, Session, create_sample_orders, engine

from agentsrt import asgi_app

agents = asgi_app(desk.app, console=True)


@asynccontextmanager
async def lifespan(site: FastAPI):
    await create_sample_orders()
    async with desk.payments, agents.lifespan():
        yield
    await engine.dispose()


site = FastAPI(lifespan=lifespan)
site.mount("/desk", agents)


@site.post("/orders/{number}/complaints")
async def complain(number: int, complaint: Complaint) -> Status:
    try:
        return await agents.get(Ticket, str(number)).complain(complaint)
    except LookupError as error:
        raise HTTPException(404, str(error)) from None


@site.get("/orders/{number}")
async def show(number: int) -> dict[str, object]:
    async with Session() as session:
        order = await session.get(Order, number)
    if order is None:
        raise HTTPException(404, f"There is no order {number}.")
    return {"refunded": order.refunded, "ticket": await agents.get(Ticket, str(number)).status()}


@site.post("/demo-payments/refunds")
async def pretend_to_pay(refund: Refund) -> Refund:
    """It stands in for a payment provider until PAYMENTS_URL is set."""
    return refund
