"""An ordinary pydantic-ai agent. It imports nothing of agentsrt's."""

import asyncio
import os
from dataclasses import dataclass

import httpx
from pydantic_ai import Agent, RunContext, ToolFailed

PAYMENTS_URL = os.environ.get("PAYMENTS_URL", "http://127.0.0.1:8787/demo-payments")
ATTEMPTS = 3


@dataclass
class Customer:
    name: str
    payments: httpx.AsyncClient


# pydantic-ai's model "test" needs no key. It calls each tool with made-up arguments.
support = Agent(os.environ.get("MODEL", "test"), deps_type=Customer, defer_model_check=True)


@support.instructions
def instructions(ctx: RunContext[Customer]) -> str:
    return f"You help {ctx.deps.name} with their orders. Be brief."


# The key makes it safe to run again after a crash, and the metadata says so.
@support.tool(requires_approval=True, metadata={"idempotent": True})
async def refund(ctx: RunContext[Customer], order: int) -> str:
    """Pay an order's price back to the customer."""
    headers = {"Idempotency-Key": f"refund-{order}"}
    for attempt in range(ATTEMPTS):
        try:
            response = await ctx.deps.payments.post(
                "/refunds", json={"order": order}, headers=headers
            )
            response.raise_for_status()
            return f"Order {order} is refunded."
        except httpx.HTTPError:
            await asyncio.sleep(2**attempt)
    raise ToolFailed("The payment provider does not answer, so the refund may not have been paid.")
