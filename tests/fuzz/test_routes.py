"""Bytes go through a socket to the real server, since h11 and Hypercorn parse them first."""

from contextlib import suppress

import pytest
import trio
from hypothesis import example, given, strategies as st

from agentsrt import AgentRoute, App
from agentsrt.agents.hosting import Runtime
from agentsrt.channels import Gateway
from agentsrt.runtime.server.serve import serve
from support import web_channel
from support.chaos_app import Counter, Helper, Home
from support.fuzzing import quickly, raising_logged_errors, spliced
from support.loopback import BINARY, CLOSE, PATIENCE, PING, TEXT, UPGRADE, frame
from support.machine import Machine

pytestmark = pytest.mark.exhaustive

app = App(
    Counter,
    Helper,
    Home,
    routes=[
        AgentRoute("/mine", Home, name=lambda request: request.query_params.get("as", "ann")),
        Gateway(web_channel.Chatter, participant=web_channel.named_in_query),
    ],
)

ROOTS = [b"/agents/counter/", b"/agents/helper/", b"/agents/home/", b"/mine/", b"/channels/", b"/"]
SEGMENTS = [b"one", b"sub/helper/two", b"sub", b"home", b"get-messages", b"callback", b"hook"]
ODDITIES = [b"", b"..", b"%", b"%00", b"%ff", b"%ed%a0%80", b"%2F", b"%0d%0a", b"*", b"x" * 1100]
QUERY_KEYS = [b"as", b"_pk", b"state", b"code", b"conversation", b"__agents_transport"]
UPGRADE_HEADERS = [
    b"Upgrade: websocket",
    b"Connection: Upgrade",
    b"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==",
    b"Sec-WebSocket-Version: 13",
]
HEADERS = [
    b"Origin: http://localhost",
    b"Origin: http://[",
    b"Origin: null",
    b"Access-Control-Request-Method: POST",
    b"Access-Control-Request-Headers: \xff",
    b"Cookie: a=\xff; =;",
    b"Content-Length: 2",
    b"Transfer-Encoding: chunked",
    b"Expect: 100-continue",
    b"Upgrade: h2c\r\nConnection: Upgrade, HTTP2-Settings\r\nHTTP2-Settings: AAMAAABk",
    b"Sec-WebSocket-Protocol: a, \xff",
    b"Sec-WebSocket-Extensions: permessage-deflate; \xff",
    b"Webhook-Id: 1\r\nWebhook-Timestamp: 1e999\r\nWebhook-Signature: v1,\xff",
]
HOSTS = [b"localhost", b"localhost:80", b"[", b"localhost:x", b"a/b?", b"\xff", b""]
BODIES = [
    b"{}",
    b"2\r\n{}\r\n0\r\n\r\n",
    frame(TEXT, b"{}"),
    frame(BINARY),
    frame(PING),
    frame(CLOSE),
]


@st.composite
def requests(draw):
    def some(choices, most):
        return draw(st.lists(st.sampled_from(choices), max_size=most))

    method = draw(st.sampled_from([b"GET", b"GET", b"POST", b"HEAD", b"OPTIONS", b"CONNECT"]))
    path = draw(st.sampled_from(ROOTS)) + b"/".join(some(SEGMENTS + ODDITIES, 4))
    query = b"&".join(key + b"=" + b"".join(some(ODDITIES, 2)) for key in some(QUERY_KEYS, 2))
    headers = [b"Host: " + draw(st.sampled_from(HOSTS)), *some(HEADERS, 3)]
    headers += UPGRADE_HEADERS if draw(st.booleans()) else []
    head = b"%s %s?%s HTTP/1.1\r\n%s\r\n\r\n" % (method, path, query, b"\r\n".join(headers))
    return head + b"".join(some(BODIES, 2))


async def exchange(port, data):
    """All that the server says to a client that sends this and no more."""
    answer = b""
    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        with suppress(trio.BrokenResourceError):
            await stream.send_all(data)
            with trio.move_on_after(0.05):  # One that hangs up at once gets no answer.
                answer += await stream.receive_some()
            await stream.send_eof()
            async for more in stream:
                answer += more
    return answer


def is_a_refused_frame(error):
    """An agent's `on_error` hears of these, and by default logs them."""
    return str(error).startswith(("The peer sent a malformed", "A WebSocket message may"))


@quickly
@given(st.lists(spliced(requests(), st.binary(max_size=3)), min_size=1, max_size=2))
@example([UPGRADE % (b"/nowhere", b""), b"too early"])
@example([UPGRADE % (b"/nowhere", b"Sec-WebSocket-Protocol: \xff\r\n")])
def test_no_request_gets_a_500_or_keeps_its_connection(sent):
    async def main():
        listeners, stop = await trio.open_tcp_listeners(0, host="127.0.0.1"), trio.Event()
        port = listeners[0].socket.getsockname()[1]
        with trio.fail_after(PATIENCE):
            async with Machine().run(*app.classes) as node, trio.open_nursery() as nursery:
                nursery.start_soon(serve, Runtime(app, node)._handler, listeners, stop)
                assert b"HTTP/1.1 500" not in await exchange(port, b"".join(sent))
                assert await node.get(Counter, "one").increment() == 1
                stop.set()

    with raising_logged_errors(is_a_refused_frame):
        trio.run(main)
