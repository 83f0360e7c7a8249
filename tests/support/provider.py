"""A model provider on a loopback port that answers from a script, and events for it to send."""

import base64
import json
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field

import h11
import trio

from agentsrt.agents.models.interface import ModelMessage, ModelRequest, Text

PATIENCE = 20
PNG = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n-pixels").decode()
PDF = "data:application/pdf;base64," + base64.b64encode(b"%PDF-1.7 pages").decode()
STALL, CUT = object(), object()
"""Steps of a reply: say no more until the client hangs up, and drop the connection."""


def user(*parts):
    return ModelMessage("user", [Text(p) if isinstance(p, str) else p for p in parts])


def assistant(*parts):
    return ModelMessage("assistant", user(*parts).content)


HELLO = ModelRequest(messages=[user("Hello")])


async def collect(model, request=HELLO, into=None):
    events = [] if into is None else into
    async with aclosing(model.stream(request)) as stream:
        async for event in stream:
            events.append(event)
    return events


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, Text))


def sse(data):
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return f"data: {text}\n\n".encode()


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": None}]}


def fragment(name=None, arguments=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def openai_end(reason="stop"):
    return [{"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}, "[DONE]"]


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": each} for each in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def text_block(*texts, index=0):
    deltas = [{"type": "text_delta", "text": text} for text in texts]
    return block(index, {"type": "text", "text": ""}, *deltas)


def anthropic_end(reason="end_turn", **fields):
    stop = {"type": "message_delta", "delta": {"stop_reason": reason}, **fields}
    return [stop, {"type": "message_stop"}]


@dataclass
class Refusal:
    status: int
    body: object = "No."
    headers: dict = field(default_factory=dict)


@dataclass
class Received:
    target: str
    headers: dict
    body: dict
    port: int
    hung_up: trio.Event = field(default_factory=trio.Event)


class Provider:
    """A reply is a `Refusal`, or a list of events and pauses in seconds."""

    def __init__(self, respond, port):
        self.url = f"http://127.0.0.1:{port}/v1"
        self.requests = []
        self._respond = respond

    async def serve(self, stream):
        connection = h11.Connection(h11.SERVER)
        with suppress(trio.BrokenResourceError):
            while received := await self._receive(stream, connection):
                self.requests.append(received)
                if not await self._answer(stream, connection, self._respond(received), received):
                    return
                connection.start_next_cycle()

    async def _receive(self, stream, connection):
        head, body = None, b""
        while not isinstance(event := connection.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                connection.receive_data(await stream.receive_some())
            elif isinstance(event, h11.Request):
                head = event
            elif isinstance(event, h11.Data):
                body += event.data
            else:
                return None
        headers = {name.decode(): value.decode() for name, value in head.headers}
        port = stream.socket.getpeername()[1]
        return Received(head.target.decode(), headers, json.loads(body), port)

    async def _answer(self, stream, connection, reply, received):
        status, headers, steps = 200, {"content-type": "text/event-stream"}, reply
        if isinstance(reply, Refusal):
            body = reply.body if isinstance(reply.body, str) else json.dumps(reply.body)
            status, steps = reply.status, [body.encode()]
            headers = {"content-type": "application/json"} | reply.headers
        head = h11.Response(status_code=status, headers=list(headers.items()))
        unsent = connection.send(head)
        for step in steps:
            if isinstance(step, float):
                await trio.sleep(step)
                continue
            if step is STALL:
                with suppress(trio.BrokenResourceError):
                    await stream.receive_some()
                received.hung_up.set()
            if step is STALL or step is CUT:
                return False
            data = h11.Data(step if isinstance(step, bytes) else sse(step))
            await stream.send_all(unsent + connection.send(data))
            unsent = b""
        await stream.send_all(unsent + connection.send(h11.EndOfMessage()))
        return True


@asynccontextmanager
async def providing(*replies, respond=None):
    """Gives the replies in turn, or else whatever `respond` makes of each request."""
    left = list(replies)
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    provider = Provider(respond or (lambda _: left.pop(0)), listeners[0].socket.getsockname()[1])
    async with trio.open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, provider.serve, listeners)
        with trio.fail_after(PATIENCE):
            yield provider
        nursery.cancel_scope.cancel()


async def exchange(make_model, reply, request=HELLO):
    """The events that one reply becomes, and the body that asked for it."""
    async with providing(reply) as provider:
        events = await collect(make_model(provider.url), request)
    return events, provider.requests[0].body
