"""What `Settings.strict_actors` brings into line."""

import trio

from agentsrt import Actor, Settings
from interop.twin.cases._failures import failure
from interop.twin.kit import attempt, case, notes

SETTINGS = Settings(strict_actors=True)
FAR = 4_102_444_800


class Deaf(Actor):
    async def arm(self):
        storage = self.ctx.storage
        return [await attempt(lambda: storage.set_alarm(FAR) or "set"), storage.get_alarm()]


class Stumbler(Actor):
    def __init__(self, ctx):
        super().__init__(ctx)
        notes(ctx).append("constructed")

    async def prepare_instance(self):
        await trio.sleep(0.3)
        if len(notes(self.ctx)) == 1:
            self.ctx.storage.kv.put("key", 1)
            raise ValueError("on purpose")

    async def read(self):
        return self.ctx.storage.kv.get("key")


@case
async def setting_an_alarm_with_no_handler_is_refused(t):
    return await t.get(Deaf).arm()


@case
async def a_start_up_that_raises_resets(t):
    stub = t.get(Stumbler)
    first = [await failure(call) for call in (stub.read(), stub.read())]
    return [first, await failure(stub.read()), await t.get(Stumbler).read(), t.notes(Stumbler)]
