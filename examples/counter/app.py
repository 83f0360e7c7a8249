"""A counter that every open tab shares. Kill the server at any moment: it loses nothing."""

from pathlib import Path

import msgspec
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from agentsrt import Agent, App, rpc


class Count(msgspec.Struct):
    count: int = 0


class Counter(Agent[Count]):
    initial_state = Count()

    @rpc
    async def increment(self, by: int = 1) -> int:
        self.set_state(Count(self.state.count + by))
        return self.state.count

    @rpc
    async def increment_later(self, seconds: float) -> None:
        self.schedule(seconds, self.increment, 1)

    async def on_request(self, request: Request) -> Response:
        if request.method == "POST":
            await self.increment()
        return JSONResponse({"count": self.state.count})


async def page(request: Request) -> Response:
    return FileResponse(Path(__file__).with_name("index.html"))


app = App(Counter, routes=[Route("/", page)], trust_clients=False)
