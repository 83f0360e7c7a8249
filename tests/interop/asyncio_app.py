"""The conformance fixtures as an asyncio app, which waits at its gates as such an app would."""

import asyncio
import os

import conformance_app as fixtures
import httpx

from agentsrt import App

http = httpx.AsyncClient(timeout=None, trust_env=False, limits=httpx.Limits())


async def gate(agent, key, body):
    await agent.ctx.storage.sync()
    async with asyncio.TaskGroup() as group:
        posted = group.create_task(http.post(f"{os.environ['MODEL_URL']}/gate/{key}", json=body))
    if (response := posted.result()).status_code != 200:
        raise RuntimeError(response.text)
    return response.json()


fixtures.gate = gate
app = App(*fixtures.CLASSES.values(), routes=fixtures.ROUTES, async_library="asyncio")
