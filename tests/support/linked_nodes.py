"""Nodes in one process, joined by real links, with the test deciding who owns what."""

from contextlib import AsyncExitStack, asynccontextmanager

import trio

from agentsrt import open_runtime
from agentsrt.runtime.cluster.handshake import Credentials, Secret
from agentsrt.runtime.cluster.router import open_router
from agentsrt.runtime.errors import ConnectionLostError
from agentsrt.runtime.postgres.placement import Peer
from agentsrt.runtime.server.serve import open_listeners, serve

SECRET = "a secret for the tests only"
PATIENCE = 60


class Directions:
    """One node's idea of where every agent is."""

    def __init__(self, address):
        self.address = self.node_id = address
        self.owner = address
        self.later_owners = []
        """What each fresh look finds."""
        self.successor = None
        self.is_down = False

    def owns(self, actor):
        return self.owner == self.address and not self.is_down

    async def locate(self, actor, *, fresh=False):
        await trio.lowlevel.checkpoint()
        if self.is_down:
            raise ConnectionLostError()
        if fresh and self.later_owners:
            self.owner = self.later_owners.pop(0)
        return None if self.owns(actor) else Peer(self.owner, self.owner, 0, True)

    async def drain(self):
        pass

    async def disown(self, actor):
        pass

    async def give_up_agents(self):
        self.owner = self.successor


class LinkedNode:
    def __init__(self, runtime, router, scope):
        self.runtime = runtime
        self.get = runtime.get
        self.router = router
        self.directions = router.placement
        self.address = router.placement.address
        self.cut_off = scope.cancel
        """Ends its connections as a kill would."""


@asynccontextmanager
async def open_linked_node(app, folder, secret=SECRET, tls=None):
    listeners = await open_listeners("127.0.0.1", 0)
    directions = Directions(f"127.0.0.1:{listeners[0].socket.getsockname()[1]}")
    serving = trio.CancelScope()

    async def run(site, router):
        with serving:
            await serve(site, listeners, trio.Event(), router)

    async with trio.open_nursery() as nursery, open_runtime(app, data=folder) as runtime:
        state, credentials = {"runtime": runtime}, Credentials(Secret(secret), tls)
        async with open_router(runtime._node, directions, credentials, state) as router:
            nursery.start_soon(run, runtime._handler, router)
            yield LinkedNode(runtime, router, serving)
        serving.cancel()


@asynccontextmanager
async def open_linked_nodes(app, folder, count=2):
    """The first forwards everything to the second."""
    with trio.fail_after(PATIENCE):
        async with AsyncExitStack() as stack:
            nodes = [
                await stack.enter_async_context(open_linked_node(app, folder / str(number)))
                for number in range(count)
            ]
            nodes[0].directions.owner = nodes[1].address
            yield nodes


async def until(condition):
    while not condition():
        await trio.sleep(0.005)
