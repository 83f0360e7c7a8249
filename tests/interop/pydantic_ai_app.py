"""The conformance fixtures, with a pydantic-ai agent behind `Chat`."""

import os

import conformance_app as fixtures
from openai import AsyncOpenAI
from pydantic_ai import Agent, CallDeferred, RunContext, ToolFailed
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from agentsrt import App
from agentsrt.pydantic_ai import run_agent

sdk = AsyncOpenAI(base_url=os.environ["MODEL_URL"], api_key="none", max_retries=0)
agent = Agent()


@agent.tool_plain
async def add(a: float, b: float):
    """Add two numbers."""
    return {"sum": a + b}


async def park(ctx: RunContext, key: str):
    """Wait at a gate."""
    try:
        return await fixtures.gate(ctx.deps, key, {"key": key})
    except RuntimeError as error:
        raise ToolFailed(str(error)) from error


agent.tool(park)
agent.tool(name="charge", requires_approval=True)(park)


@agent.tool_plain
async def ask(question: str):
    """Ask the user a question."""
    raise CallDeferred


class Chat(fixtures.Chat):
    async def on_chat_message(self, ctx):
        model = OpenAIChatModel(self.name, provider=OpenAIProvider(openai_client=sdk))
        system = ctx.body.get("system", fixtures.SYSTEM_PROMPT)
        return run_agent(ctx, agent, deps=self, model=model, instructions=system)


fixtures.CLASSES["Chat"] = Chat
app = App(*fixtures.CLASSES.values(), routes=fixtures.ROUTES, async_library="asyncio")
