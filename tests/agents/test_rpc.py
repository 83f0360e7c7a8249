import sys
from datetime import datetime

import msgspec
import pytest
import trio
from hypothesis import given, settings, strategies as st

from agentsrt import Agent, RpcStream, get_current_agent, rpc
from agentsrt.agents.wire import parse_frame
from support.hosting import CallFailed, hosting

URL = "/agents/desk/a"


class Order(msgspec.Struct):
    item: str
    due: datetime


class Base(Agent):
    @rpc
    async def withdrawn(self):
        return "secret"

    @rpc
    def inherited(self):
        return "yes"


class Desk(Base):
    async def on_message(self, connection, message):
        connection.send(f"heard {len(message)}")

    async def on_error(self, error):
        self.broadcast("on_error")

    async def withdrawn(self):
        return "secret"

    @rpc
    async def place_order(self, order: Order, copies: int = 1) -> str:
        return f"{copies} {order.item} by {order.due:%Y}"

    @rpc
    async def echo(self, value, delay: float = 0):
        await trio.sleep(delay)
        return value

    @rpc
    async def misbehave(self, how: str):
        if how == "exit":
            sys.exit(1)
        if how == "base":
            raise BaseException
        if how == "silent":
            raise TimeoutError
        if how == "nursery":
            async with trio.open_nursery():
                raise ValueError("inner")
        return object()

    @rpc(streaming=True)
    async def count(self, stream: RpcStream, ending: str):
        stream.send(1)
        if ending == "raise":
            raise ValueError("dry")
        if ending == "end":
            stream.end("early")
            stream.send(2)
        return "returned"

    @rpc
    async def who(self):
        await trio.sleep(1)
        current = get_current_agent()
        return [current.agent is self, current.connection.id, current.request]

    @rpc
    async def who_else(self):
        return await self.ctx.get(Desk, "b").has_connection()

    async def has_connection(self):
        return get_current_agent().connection is not None


@pytest.fixture
async def client(machine):
    async with hosting(machine, Desk) as host:
        yield await host.client(f"{URL}?_pk=tab")


async def test_arguments_become_their_annotated_types_under_either_spelling(client):
    order = {"item": "pens", "due": "2030-01-02T00:00:00Z"}
    assert await client.call("placeOrder", order) == "1 pens by 2030"
    assert await client.call("place_order", order, 3) == "3 pens by 2030"
    assert await client.call("inherited") == "yes"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], r"place_order\(order, copies\): missing a required argument: 'order'"),
        ([{}, 1, 2], "too many positional arguments"),
        ([{"item": 1}], r"Wrong argument 'order' for place_order: Expected `str`.*\$\.item"),
    ],
)
async def test_wrong_arguments_are_explained(client, args, message):
    with pytest.raises(CallFailed, match=message):
        await client.call("place_order", *args)


@pytest.mark.parametrize(
    "name", ["withdrawn", "destroy", "setState", "sql", "__init__", "__class__", "state"]
)
async def test_only_marked_methods_are_reachable(client, name):
    with pytest.raises(CallFailed, match=f"^Method {name} is not callable$"):
        await client.call(name)


@pytest.mark.parametrize("name", ["missing", "", "ctx.abort", "é"])
async def test_an_unknown_method_is_named(client, name):
    with pytest.raises(CallFailed, match=f"^Method {name} does not exist$"):
        await client.call(name)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("exit", "tried to stop the server"),
        ("base", "^Method misbehave was interrupted$"),
        ("silent", "^TimeoutError$"),
        ("nursery", "^inner$"),
        ("object", "Cannot turn this value into JSON"),
    ],
)
async def test_a_failing_method_is_answered_and_bypasses_on_error(client, how, message):
    with pytest.raises(CallFailed, match=message):
        await client.call("misbehave", how)
    assert await client.call("echo", None) is None
    assert await client.drain() == []


async def test_calls_overlap(client):
    client.start_call("echo", "slow", 5)
    assert await client.call("echo", "quick") == "quick"
    assert await client.drain() == []
    assert "slow" in await client.receive()


@pytest.mark.parametrize(
    ("ending", "last"),
    [
        ("return", {"success": True, "done": True, "result": "returned"}),
        ("end", {"success": True, "done": True, "result": "early"}),
        ("raise", {"success": False, "error": "dry"}),
    ],
)
async def test_a_stream_ends_exactly_once(client, ending, last):
    head = {"type": "rpc", "id": client.start_call("count", ending)}
    first = {"success": True, "done": False, "result": 1}
    assert await client.frames() == [head | first, head | last]


@pytest.mark.parametrize(
    "message",
    [
        "{not json",
        "null",
        b'{"type":"rpc"}',
        '{"type":"rpc","id":1,"method":"echo","args":[]}',
        '{"type":"cf_agent_state"}',
        '{"type":[]}',
        pytest.param("[" * 100_000, id="deep"),
    ],
)
async def test_a_message_outside_the_protocol_goes_to_on_message(client, message):
    client.send(message)
    assert await client.drain() == [f"heard {len(message)}"]


async def test_half_an_emoji_from_javascript_does_not_lose_the_call(client):
    assert await client.call("echo", "cut \ud83d") == "cut \ufffd"


async def test_the_current_connection_follows_a_call_but_not_into_another_agent(client):
    assert await client.call("who") == [True, "tab", None]
    assert await client.call("who_else") is False
    assert get_current_agent().agent is None


def test_a_misused_decorator_explains_itself():
    with pytest.raises(TypeError, match="streaming=True"):

        @rpc
        async def numbers(self):
            yield 1

    with pytest.raises(TypeError, match="needs an RpcStream"):
        rpc(streaming=True)(lambda self: None)


@settings(derandomize=True, database=None)
@given(st.text('{}[]":,\\ud83type0e-'))
def test_any_text_parses_as_a_typed_frame_or_as_none(text):
    frame = parse_frame(text)
    assert frame is None or isinstance(frame["type"], str)
