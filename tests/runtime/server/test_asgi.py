"""What only other ASGI hosts do: report close codes, lack extensions, block in `send`."""

import math
from contextlib import asynccontextmanager

import trio

from agentsrt.runtime.server.asgi import HandlerAsgi
from support.loopback import Journal, OneActorSite, echo_class

CONNECT = {"type": "websocket.connect"}


@asynccontextmanager
async def hosted(machine):
    journal = Journal()
    cls = echo_class(journal)
    async with machine.run(cls, slow_reader_timeout=1) as node:
        yield HandlerAsgi(OneActorSite(node, cls)), journal


async def exchange(app, kind, path, *events, capacity=math.inf):
    sent, unread = [], list(events)

    async def receive():
        return unread.pop(0) if unread else await trio.sleep_forever()

    async def send(message):
        if len(sent) >= capacity:
            await trio.sleep_forever()
        sent.append(message)

    with trio.fail_after(60):
        await app({"type": kind, "path": path, "headers": []}, receive, send)
    return [message["type"] for message in sent]


async def test_lifespan_is_answered(machine):
    async with hosted(machine) as (app, _):
        events = [{"type": "lifespan.startup"}, {"type": "lifespan.shutdown"}]
        sent = await exchange(app, "lifespan", "", *events)
    assert sent == ["lifespan.startup.complete", "lifespan.shutdown.complete"]


async def test_the_hosts_close_code_reaches_the_actor(machine):
    async with hosted(machine) as (app, journal):
        closing = {"type": "websocket.disconnect", "code": 4007, "reason": "done"}
        assert await exchange(app, "websocket", "/actor", CONNECT, closing) == ["websocket.accept"]
        assert await journal.wait_for("close") == (4007, "done", True)


async def test_a_host_that_cannot_send_a_refusals_body_just_refuses(machine):
    async with hosted(machine) as (app, _):
        assert await exchange(app, "websocket", "/actor/refuse", CONNECT) == ["websocket.close"]


async def test_a_socket_whose_host_takes_no_more_is_dropped(machine):
    async with hosted(machine) as (app, journal):
        message = {"type": "websocket.receive", "text": "hi"}
        await exchange(app, "websocket", "/actor", CONNECT, message, capacity=1)
        assert await journal.wait_for("close") == (1006, "", False)


async def test_half_a_request_never_reaches_the_actor(machine):
    async with hosted(machine) as (app, journal):
        half = {"type": "http.request", "body": b"half", "more_body": True}
        assert await exchange(app, "http", "/actor", half, {"type": "http.disconnect"}) == []
        assert journal.entries == {}
