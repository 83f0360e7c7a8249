"""The agent in agent.py, as a durable chat with one instance for each customer."""

import httpx
from agent import PAYMENTS_URL, Customer, support
from starlette.responses import JSONResponse
from starlette.routing import Route

from agentsrt import AIChatAgent, App, ChatContext
from agentsrt.pydantic_ai import run_agent

payments = httpx.AsyncClient(base_url=PAYMENTS_URL)


class Support(AIChatAgent):
    async def on_chat_message(self, ctx: ChatContext):
        return run_agent(ctx, support, deps=Customer(self.name, payments))


# It stands in for a payment provider until PAYMENTS_URL is set.
demo_payments = Route("/demo-payments/refunds", JSONResponse({}), methods=["POST"])

app = App(Support, routes=[demo_payments], async_library="asyncio", trust_clients=False)
