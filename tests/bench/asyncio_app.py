"""The benchmark's fixtures, as an asyncio app."""

import asyncio

import bench_app

from agentsrt import App


class Chat(bench_app.Chat):
    sleep = staticmethod(asyncio.sleep)


app = App(bench_app.Counter, Chat, async_library="asyncio")
