"""The rules for a request's head, on a new connection and on one that has served a request."""

import pytest
import trio

from agentsrt.runtime.server.parser import MAX_EMPTY_LINES, RequestParser
from support.loopback import TEXT, UPGRADE, RawClient, frame, serving
from support.process import COUNTER_APP, PATIENCE, Server, write_files

GET = b"GET %s HTTP/1.1\r\nHost: test\r\n\r\n"
KEY = b"dGhlIHNhbXBsZSBub25jZQ=="
BOTH_LENGTHS = b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n"
everywhere = pytest.mark.parametrize("path", [b"/actor", b"/own"])


@pytest.fixture(params=["first request", "later request"])
def connect(request):
    async def connect(server, data):
        client = await server.connect()
        if request.param == "later request":
            await client.send(GET % b"/actor")
            await client.head()
            server.journal.entries.clear()
        await client.send(data)
        return client

    return connect


@everywhere
@pytest.mark.parametrize(
    "head",
    [b"POST %s HTTP/1.1\r\nHost: a\r\n%s\r\n", b"HEAD %s HTTP/1.1\r\nHost: a\r\n%s\r\n", UPGRADE],
    ids=["post", "head", "upgrade"],
)
async def test_a_request_with_two_lengths_ends_the_connection(connect, path, head):
    async with serving() as server:
        client = await connect(server, head % (path, BOTH_LENGTHS) + b"0\r\n\r\n" + GET % b"/actor")
        answer = await client.rest()
        assert answer.startswith(b"HTTP/1.1 400") and answer.count(b"HTTP/1.1") == 1
        assert answer.endswith(b"\r\n\r\n" if head.startswith(b"HEAD") else b"not both.\n")
        assert server.journal.entries == {}


@pytest.mark.parametrize("origin", [b"http://test", b"HTTPS://other:8", b"http://[::1]:80"])
async def test_a_whole_url_is_routed_by_its_path(connect, origin):
    async with serving() as server:
        client = await connect(server, GET % (origin + b"/actor/a%2Fb?to=http://c/"))
        assert (await client.head()).startswith(b"HTTP/1.1 200")
        assert server.journal.entries["target"] == (b"/actor/a%2Fb", b"to=http://c/")
        client = await connect(server, UPGRADE % (origin + b"/actor", b""))
        assert (await client.head()).startswith(b"HTTP/1.1 101")
        await client.send(frame(TEXT, b"hi"))
        assert await client.frame() == (TEXT, b"hi")


@pytest.mark.parametrize(
    ("target", "path", "host"),
    [(b"http://a:1", b"/", b"a:1"), (b"http://a?q", b"/?q", b"a"), (b"//a/b", b"//a/b", b"test")],
)
def test_a_whole_url_names_the_host(target, path, host):
    parser = RequestParser()
    parser.receive_data(GET % target)
    request = parser.next_event()
    assert request.target == path
    assert [value for name, value in request.headers if name == b"host"] == [host]


@pytest.mark.parametrize("origin", [b"http://", b"http://a@test", b"ftp://test", b"http://a\\b"])
async def test_a_url_with_no_plain_host_is_refused(connect, origin):
    async with serving() as server:
        client = await connect(server, GET % (origin + b"/actor"))
        assert (await client.rest()).startswith(b"HTTP/1.1 400")


@everywhere
async def test_empty_lines_before_a_request_are_ignored_up_to_a_bound(connect, path):
    async with serving() as server:
        for request, status in [(GET % path, b"200"), (UPGRADE % (path, b""), b"101")]:
            client = await connect(server, b"\r\n" * MAX_EMPTY_LINES + request)
            assert (await client.head()).split()[1] == status
        await client.send(frame(TEXT, b"hi"))
        assert (await client.frame())[1].endswith(b"hi")
        client = await connect(server, b"\r\n" * (MAX_EMPTY_LINES + 1) + GET % path)
        assert (await client.rest()).startswith(b"HTTP/1.1 400")


def test_an_empty_line_may_come_in_halves():
    parser = RequestParser()
    for byte in b"\r\n" + GET % b"/":
        parser.receive_data(bytes([byte]))
        event = parser.next_event()
    assert event.target == b"/"


async def test_an_empty_line_after_a_body_does_not_spoil_the_next_request():
    post = b"POST /actor HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\nhi\r\n"
    async with serving() as server:
        client = await server.connect(post * 2 * MAX_EMPTY_LINES)
        for _ in range(2 * MAX_EMPTY_LINES):
            assert (await client.head()).startswith(b"HTTP/1.1 200")
            assert await client.take(2) == b"hi"


@everywhere
@pytest.mark.parametrize(
    "key",
    [b"", b"c2hvcnQ=", KEY[:-2], b"A" * 24, b"!" + KEY[1:], KEY + b"\r\nSec-WebSocket-Key: a"],
)
async def test_a_key_must_be_sixteen_bytes_in_base64(connect, path, key):
    async with serving() as server:
        answer = await (await connect(server, UPGRADE.replace(KEY, key) % (path, b""))).rest()
        assert answer.startswith(b"HTTP/1.1 400") and b"16 random bytes" in answer


@everywhere
@pytest.mark.parametrize("version", [b"Sec-WebSocket-Version: 8", b"No-Version: 13"])
async def test_a_refused_version_is_told_the_right_one(connect, path, version):
    request = UPGRADE.replace(b"Sec-WebSocket-Version: 13", version) % (path, b"")
    async with serving() as server:
        answer = await (await connect(server, request)).rest()
        assert answer.startswith(b"HTTP/1.1 400") and b"\r\nsec-websocket-version: 13\r\n" in answer


async def test_a_whole_url_gets_past_neither_the_origin_check_nor_the_consoles(tmp_path):
    async def status(target, host, more=""):
        with trio.fail_after(PATIENCE):
            async with await trio.open_tcp_stream("127.0.0.1", server.port) as stream:
                client = RawClient(stream)
                await client.send(
                    f"\r\nGET {target} HTTP/1.1\r\nHost: {host}\r\n{more}\r\n".encode()
                )
                return int((await client.head()).split()[1])

    write_files(tmp_path, {"app.py": COUNTER_APP})
    with Server(tmp_path, "app.py") as server:
        assert await status("http://localhost/_agentsrt/metrics", "localhost") == 200
        assert await status("http://localhost/_agentsrt/metrics", "example.com") == 403
        assert await status("http://example.com/_agentsrt/metrics", "localhost") == 403
        page = "Origin: http://192.0.2.1\r\n"
        assert await status("http://192.0.2.1/nothing", "192.0.2.2", page) == 404
        assert await status("http://192.0.2.2/nothing", "192.0.2.1", page) == 403
