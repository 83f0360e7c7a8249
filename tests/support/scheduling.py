"""A scheduling actor whose callbacks and hooks a test supplies, and a record of what it did."""

from contextlib import asynccontextmanager

import trio

from agentsrt.runtime.instance.endings import Ending
from agentsrt.runtime.instance.mailbox import Event
from agentsrt.runtime.waiting import Reply
from agentsrt.scheduler.actor import SchedulingActor
from agentsrt.testing.virtual.world import START_OF_TIME
from support.machine import settle

RESETS = [
    Ending.ABORT,
    Ending.MEMORY_RESET,
    Ending.STORAGE_FAILURE,
    Ending.CODE_UPDATE,
    Ending.SUPERSEDE,
]


async def nothing(*_):
    await trio.lowlevel.checkpoint()


async def forever(*_):
    await trio.sleep_forever()


class Bench:
    """Set `on_work`, `on_start` and `on_recovered` to async functions that take the actor."""

    def __init__(self, machine):
        self.machine = machine
        self.runs, self.errors, self.events, self.recovered, self.starts = [], [], [], [], []
        self.on_work = self.on_start = self.on_recovered = nothing
        bench = self

        class Worker(SchedulingActor):
            observability = bench

            async def prepare_instance(self):
                bench.starts.append(bench.elapsed)
                await super().prepare_instance()
                await bench.on_start(self)

            async def work(self, payload):
                bench.runs.append((bench.elapsed, payload))
                await bench.on_work(self, payload)

            def note(self, payload):
                bench.runs.append((bench.elapsed, payload))

            async def on_error(self, error):
                bench.errors.append(error)

            async def on_fiber_recovered(self, fiber):
                bench.recovered.append((bench.elapsed, fiber))
                return await bench.on_recovered(self, fiber)

        self.cls = Worker

    def emit(self, event):
        self.events.append(event)

    @property
    def elapsed(self):
        """Whole seconds since the test began."""
        return round(self.machine.world.now() - START_OF_TIME)

    @property
    def times(self):
        return [time for time, _ in self.runs]

    @property
    def payloads(self):
        return [payload for _, payload in self.runs]

    @property
    def event_types(self):
        return [event.type for event in self.events]

    @property
    def instance(self):
        return self.machine.node.live_instance(self.id)

    @asynccontextmanager
    async def running(self, **settings):
        async with self.machine.run(self.cls, **settings) as node:
            self.id = node.id_of(self.cls, "one")
            yield self

    async def call(self, function):
        """Run `function(actor)` as an event of the actor, and give its very result."""

        async def handle(instance):
            result = function(instance.actor)
            return await result if hasattr(result, "__await__") else result

        reply = Reply()
        self.machine.node.wake(self.id).mailbox.post(Event("test", handle, reply))
        return await reply.wait()

    async def end(self, ending=Ending.ABORT):
        await settle()
        assert await self.machine.node.end_instance(self.id, ending)
        await settle()

    async def assert_at_rest(self):
        """No job is left, and nothing wakes the actor any more."""
        assert await self.call(lambda actor: actor.ctx.storage.get_alarm()) is None
        await trio.sleep(11)
        starts = len(self.starts)
        assert self.instance is None
        await trio.sleep(100_000)
        assert len(self.starts) == starts


def raising(error):
    async def fail(*_):
        raise error

    return fail
