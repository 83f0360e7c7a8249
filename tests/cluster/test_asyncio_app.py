"""An asyncio app with pydantic models, on several nodes."""

APP = """
import asyncio, os
from pydantic import BaseModel
from agentsrt import Agent, App, rpc

class Visit(BaseModel):
    node: str
    count: int = 0

class Place(Agent[Visit]):
    initial_state = Visit(node="")

    async def visit(self, guest: Visit) -> Visit:
        await asyncio.sleep(0.001)
        self.set_state(Visit(node=os.environ["NODE"], count=self.state.count + guest.count))
        return self.state

    @rpc
    async def tour(self) -> list[Visit]:
        stubs = [self.ctx.get(Place, f"place-{number}") for number in range(30)]
        return await asyncio.gather(*(each.visit(Visit(node="", count=1)) for each in stubs))

app = App(Place, async_library="asyncio")
"""


async def test_its_calls_cross_nodes_and_its_state_outlives_one(cluster):
    (cluster.folder / "app.py").write_text(APP)
    first, second = cluster.start("a", "b")
    visits = await first.call("tour", path="/agents/place/guide")
    assert {(each["node"], each["count"]) for each in visits} == {("a", 1), ("b", 1)}
    assert first.stop() == 0
    visits = await second.call("tour", path="/agents/place/guide")
    assert {(each["node"], each["count"]) for each in visits} == {("b", 2)}
