"""`ctx.abort`, and what is left after it."""

from starlette.responses import Response

from agentsrt import Actor
from interop.twin.kit import attempt, case, client, inside, notes, seeded


class Fragile(Actor):
    def __init__(self, ctx):
        super().__init__(ctx)
        notes(ctx).append("constructed")

    async def put(self, value):
        self.ctx.storage.kv.put("key", value)

    async def get(self):
        return self.ctx.storage.kv.get("key")

    async def abort(self):
        self.ctx.abort("on purpose")

    async def fetch(self, request):
        self.ctx.accept_web_socket(request)
        return Response()

    async def web_socket_message(self, socket, message):
        await self.put(message)
        socket.send("stored")


@seeded(lambda random: random.randrange(1000), seeds=2)
@case
async def confirmed_writes_survive(t):
    await t.get(Fragile).put(t.input)
    aborted = await attempt(lambda: t.get(Fragile).abort(), "on purpose")
    return [aborted, await t.get(Fragile).get(), t.notes(Fragile)]


@client
async def a_write_that_a_socket_confirmed_survives(c):
    async with c.connect(Fragile) as socket:
        await socket.send_message("kept")
        return [await socket.get_message(), await c.call(Fragile, "get"), await c.notes(Fragile)]


@inside
async def a_new_actor_has_no_alarm(ctx, t):
    return [ctx.storage.get_alarm()]
