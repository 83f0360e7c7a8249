"""An actor's GETs bypass Hypercorn. A client must not be able to tell."""

from contextvars import ContextVar

import h11
import pytest
import trio
from starlette.responses import FileResponse, Response, StreamingResponse

from agentsrt.runtime.actor import Actor
from support.loopback import TEXT, UPGRADE, OneActorSite, frame, serving

GET = b"GET %s HTTP/1.1\r\nHost: test\r\n%s\r\n"
POST = b"POST /actor HTTP/1.1\r\nHost: test\r\nContent-Length: 4\r\n\r\nbody"
CLOSE = b"Connection: close\r\n"

ANSWERS = {
    "text": lambda: Response("text", headers={"x-spaced": " value "}),
    "long": lambda: Response(b"x" * 3_000_000),
    "file": lambda: FileResponse(__file__),
    "no-content": lambda: Response("unwanted", 204),
    "not-modified": lambda: Response("unwanted", 304),
    "two-headers-in-one": lambda: Response(headers={"x": "1\r\nset-cookie: a=b"}),
}


def answering(journal):
    class Answers(Actor):
        async def fetch(self, request):
            return ANSWERS[request.query_params["with"]]()

    return Answers


def read_response(data):
    reader = h11.Connection(h11.CLIENT)
    reader.send(h11.Request(method="GET", target="/", headers=[("host", "test")]))
    reader.receive_data(data)
    head, body = reader.next_event(), b""
    while isinstance(event := reader.next_event(), h11.Data):
        body += event.data
    assert isinstance(event, h11.EndOfMessage) and reader.trailing_data[0] == b""
    headers = dict(head.headers)
    assert headers.pop(b"date").endswith(b" GMT")
    return head.status_code, headers, body


@pytest.mark.parametrize("answer", ANSWERS)
async def test_the_response_is_the_one_that_hypercorn_gives(answer):
    responses = []
    async with serving(answering) as server:
        for through_hypercorn in (b"", b"Content-Length: 0\r\n"):
            target = f"/actor?with={answer}".encode()
            client = await server.connect(GET % (target, CLOSE + through_hypercorn))
            responses.append(read_response(await client.rest()))
    assert responses[0] == responses[1]


async def test_requests_that_are_sent_together_are_answered_in_order():
    refused = GET % (b"/actor/refuse", b"")
    async with serving() as server:
        client = await server.connect(refused * 2 + POST + GET % (b"/elsewhere", CLOSE))
        responses = (await client.rest()).split(b"HTTP/1.1 ")[1:]
    bodies = [each.partition(b"\r\n\r\n")[2] for each in responses]
    assert bodies == [b"not you", b"not you", b"body", b"own"]


async def test_what_one_request_sets_in_its_context_does_not_reach_the_next(monkeypatch):
    user, seen = ContextVar("user", default=None), []

    def is_for_actor(site, scope):
        async def fetch(request):
            seen.append(user.get())
            user.set("ada")
            return Response()

        site.fetch = fetch
        return True

    monkeypatch.setattr(OneActorSite, "is_for_actor", is_for_actor)
    async with serving() as server:
        client = await server.connect(GET % (b"/", b"") * 2 + POST + GET % (b"/", CLOSE))
        await client.rest()
    assert seen == [None] * 4


async def test_a_streams_head_does_not_wait_for_its_first_chunk():
    async def late():
        await trio.sleep_forever()
        yield b"late"

    def waiting(journal):
        class Waiting(Actor):
            async def fetch(self, request):
                return StreamingResponse(late(), headers={"content-length": "4"})

        return Waiting

    async with serving(waiting) as server:
        client = await server.connect(GET % (b"/actor", b""))
        assert (await client.head()).startswith(b"HTTP/1.1 200")


async def test_a_connection_that_has_made_a_get_can_become_a_socket():
    async with serving() as server:
        client = await server.connect(GET % (b"/actor", b""))
        assert (await client.head()).startswith(b"HTTP/1.1 200")
        await client.send(UPGRADE % (b"/actor", b"") + frame(TEXT, b"hi"))
        assert (await client.head()).startswith(b"HTTP/1.1 101")
        assert await client.frame() == (TEXT, b"hi")


async def test_a_bad_request_after_a_get_is_refused():
    async with serving() as server:
        client = await server.connect(GET % (b"/actor", b"") + b"\x16\x03 not http\r\n\r\n")
        assert (await client.head()).startswith(b"HTTP/1.1 200")
        assert (await client.rest()).startswith(b"HTTP/1.1 400")
