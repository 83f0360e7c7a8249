"""Requests and sockets reach an actor on another node as they would reach one here."""

import httpx2
import msgspec
import pytest
import trio
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from trio_websocket import ConnectionClosed, ConnectionRejected, open_websocket_url

from agentsrt import Actor, AgentRoute, App, Settings
from agentsrt.runtime.cluster import frames, handshake
from agentsrt.runtime.errors import CopyError
from agentsrt.runtime.requests import make_request
from agentsrt.runtime.web_socket import is_web_socket
from support.linked_nodes import SECRET, open_linked_nodes, until

PIECE = b"x" * 10_000
events = []


class User(msgspec.Struct):
    name: str


class Markup(str):
    """As template engines return."""


class Desk(Actor):
    async def fetch(self, request):
        path = request.url.path.removeprefix("/desk")
        if is_web_socket(request) and path != "/refuse":
            self.ctx.accept_web_socket(request).send("hello")
            return Response(headers={"set-cookie": "seen=1"})
        match path:
            case "/refuse":
                return Response("Not you", 403)
            case "/large":
                return Response(PIECE * 300)
            case "/malformed":
                response = Response()
                response.raw_headers.append(("not", "bytes"))
                return response
            case "/file":
                return FileResponse(request.query_params.get("path", __file__))
            case "/endless" | "/broken":
                return StreamingResponse(self._pieces(path))
        events.append((request.state.user, request.state.runtime))
        seen = [request.method, str(request.url), (await request.body()).decode()]
        return JSONResponse(seen, 201, {"x-desk": request.headers["x-client"]})

    async def _pieces(self, path):
        try:
            while path == "/endless" or not events:
                events.append("piece")
                yield PIECE
            raise RuntimeError("cut short")
        finally:
            events.append("closed")

    async def web_socket_message(self, socket, message):
        if message == "close":
            socket.close(4321, "as asked")
        elif message == "abort":
            self.ctx.abort()
        elif message == "markup":
            socket.send(Markup("<p>"))
        elif message == "flood":
            while socket.is_open:
                socket.send(PIECE * 10)
                await trio.sleep(0.001)
        else:
            socket.send(message)

    async def web_socket_close(self, socket, code, reason, was_clean):
        events.append((code, reason, was_clean))

    async def web_socket_error(self, socket, error):
        events.append(type(error).__name__)


def sign_in(request):
    events.append("signed in")
    request.state.user = User("ada")
    return "one"


settings = Settings(max_outbox_bytes=200_000, max_message_bytes=100_000)
app = App(routes=[AgentRoute("/desk", Desk, sign_in)], settings=settings)


@pytest.fixture
async def nodes(tmp_path):
    events.clear()
    async with open_linked_nodes(app, tmp_path) as nodes:
        yield nodes


@pytest.fixture
async def http(nodes):
    async with httpx2.AsyncClient(base_url=f"http://{nodes[0].address}", timeout=None) as client:
        yield client


def connect(nodes, path="", **options):
    return open_websocket_url(f"ws://{nodes[0].address}/desk{path}", **options)


def request_for(path, **scope):
    return make_request({"type": "http", "method": "GET", "path": path, "headers": [], **scope})


async def close_of(socket):
    with pytest.raises(ConnectionClosed) as caught:
        while True:
            await socket.get_message()
    return caught.value.reason.code, caught.value.reason.reason or ""


async def test_the_entry_node_signs_in_once_and_the_actor_sees_the_whole_request(nodes, http):
    response = await http.put("/desk/a?b=c", content="body", headers={"x-client": "me"})
    assert (response.status_code, response.headers["x-desk"]) == (201, "me")
    assert response.json() == ["PUT", f"http://{nodes[0].address}/desk/a?b=c", "body"]
    assert events == ["signed in", (User("ada"), nodes[1].runtime)]


async def test_state_that_cannot_travel_is_an_error_rather_than_left_out(nodes):
    with pytest.raises(CopyError, match=r"'user' in request\.state"):
        await nodes[0].get(Desk, "one").fetch(request_for("/", state={"user": object()}))


async def test_a_large_body_arrives_whole(nodes):
    response = await nodes[0].get(Desk, "one").fetch(request_for("/large"))
    assert response.body == PIECE * 300


async def test_a_file_is_read_on_the_owner(http):
    response = await http.get("/desk/file")
    assert response.content == await trio.Path(__file__).read_bytes()


async def test_a_streamed_body_waits_for_its_reader_and_stops_when_that_leaves(nodes):
    response = await nodes[0].get(Desk, "one").fetch(request_for("/endless"))
    for _ in range(100):
        assert await anext(response.body_iterator) == PIECE
    await nodes[0].get(Desk, "two").fetch(request_for("/large"))  # The link is not held up.
    assert len(events) < 100 + 2 * frames.WINDOW_BYTES / len(PIECE)
    await response.body_iterator.aclose()
    await until(lambda: "closed" in events)


@pytest.mark.parametrize("stopping", ["entry", "owner"])
async def test_a_stopping_node_lets_a_body_on_its_way_arrive(nodes, tmp_path, stopping):
    entry, owner = nodes
    (tmp_path / "file").write_bytes(PIECE * 300)
    request = request_for("/file", query_string=f"path={tmp_path / 'file'}".encode())
    response = await entry.get(Desk, "one").fetch(request)

    async def stop():
        if stopping == "owner":
            await owner.router.hand_over()
        else:
            await entry.router.finish_forwarding()
            owner.cut_off()  # Its links close next.

    async with trio.open_nursery() as nursery:
        nursery.start_soon(stop)
        await trio.sleep(0.1)  # A slow reader.
        assert b"".join([each async for each in response.body_iterator]) == PIECE * 300


async def test_a_body_that_is_cut_short_does_not_look_complete(nodes):
    response = await nodes[0].get(Desk, "one").fetch(request_for("/broken"))
    assert await anext(response.body_iterator) == PIECE
    with pytest.raises(RuntimeError, match="cut short"):
        await anext(response.body_iterator)


async def test_nor_does_one_whose_owner_dies(nodes, http):
    with pytest.raises(httpx2.TransportError):
        async with http.stream("GET", "/desk/endless") as response:
            async for _ in response.aiter_bytes():
                nodes[1].cut_off()


async def test_text_bytes_and_the_clients_close_code_cross(nodes):
    async with connect(nodes) as socket:
        assert (b"set-cookie", b"seen=1") in socket.handshake_headers
        for message in ("é", b"\x00\xff", ""):
            await socket.send_message(message)
        assert [await socket.get_message() for _ in range(4)] == ["hello", "é", b"\x00\xff", ""]
        await socket.aclose(4000, "bye")
    await until(lambda: (4000, "bye", True) in events)


@pytest.mark.parametrize(("order", "close"), [("close", (4321, "as asked")), ("abort", (1006, ""))])
async def test_the_actors_close_code_crosses(nodes, order, close):
    async with connect(nodes) as socket:
        await socket.send_message(order)
        assert await close_of(socket) == close
    (outbound,) = [each.outcome() for each in nodes[0].router.dialler._attempts.values()]
    await until(lambda: not outbound.link.exchanges)


async def test_text_of_a_subclass_of_str_crosses(nodes):
    async with connect(nodes) as socket:
        await socket.send_message("markup")
        assert [await socket.get_message() for _ in range(2)] == ["hello", "<p>"]


async def test_a_malformed_response_fails_its_own_request_and_no_other(nodes, http):
    async with connect(nodes) as bystander:
        assert (await http.get("/desk/malformed")).status_code == 500
        await bystander.send_message("ping")
        assert [await bystander.get_message() for _ in range(2)] == ["hello", "ping"]


async def test_a_message_that_cannot_be_forwarded_closes_its_own_socket_and_no_other(nodes):
    async with connect(nodes) as socket:
        [doomed] = nodes[1].runtime._node.cells[0].sockets
        async with connect(nodes) as bystander:
            doomed.send("half \ud800")
            assert (await close_of(socket))[0] == 1011
            await bystander.send_message("ping")
            assert [await bystander.get_message() for _ in range(2)] == ["hello", "ping"]


async def test_a_message_over_the_limit_is_reported_to_the_actor(nodes):
    async with connect(nodes) as socket:
        await socket.send_message(PIECE * 11)
        assert (await close_of(socket))[0] == 1009
    await until(lambda: len(events) == 3)
    assert (events[1], events[2][0]) == ("LimitError", 1009)


async def test_a_refused_socket_gets_the_actors_response(nodes):
    with pytest.raises(ConnectionRejected) as caught:
        async with connect(nodes, "/refuse"):
            pass
    assert (caught.value.status_code, caught.value.body) == (403, b"Not you")


async def test_a_socket_outlasts_hibernation(nodes):
    async with connect(nodes) as socket:
        await socket.get_message()
        assert await nodes[1].runtime.end_instance(nodes[1].runtime.id_of(Desk, "one"), "hibernate")
        await socket.send_message("still there")
        assert await socket.get_message() == "still there"


async def test_sockets_close_with_1012_when_their_owner_dies(nodes):
    async with connect(nodes) as socket:
        nodes[1].cut_off()
        assert (await close_of(socket))[0] == 1012


async def test_a_client_that_stops_reading_is_dropped_and_holds_up_nobody(nodes):
    async with connect(nodes) as healthy, connect(nodes, message_queue_size=1) as stalled:
        await healthy.get_message()
        await stalled.send_message("flood")
        while (1006, "", False) not in events:
            await healthy.send_message("ping")
            assert await healthy.get_message() == "ping"
        assert (await close_of(stalled))[0] == 1006


REQUEST, SWITCHING = handshake._REQUEST % handshake._PLAIN, handshake._SWITCHING % handshake._PLAIN


async def test_a_client_that_asks_for_a_link_gets_no_further(nodes, http):
    assert (await http.get(handshake.LINK_PATH)).status_code == 426
    host, port = nodes[1].address.split(":")
    async with await trio.open_tcp_stream(host, int(port)) as stream:
        await stream.send_all(REQUEST + bytes(64))
        heard = b"".join([data async for data in stream])
    assert heard.endswith(bytes(32)) and len(heard) == len(SWITCHING) + 64
    assert not nodes[1].router._inbound


async def test_a_server_without_the_secret_cannot_pass_for_a_node(nursery):
    heard = bytearray()

    async def pretend(stream):
        await stream.send_all(SWITCHING + bytes(32))
        while len(heard) < len(REQUEST) + 64:
            heard.extend(await stream.receive_some())
        await stream.send_all(heard[-32:])  # The dialler's own proof.

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, pretend, listeners)
    with pytest.raises(handshake.MismatchError, match="another cluster secret"):
        address = f"127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        await handshake.dial(address, handshake.Credentials(handshake.Secret(SECRET)))
    assert SECRET.encode() not in heard


async def test_a_node_of_another_protocol_version_is_told_so(nodes, monkeypatch):
    older = handshake._REQUEST.replace(b"%s", b"%s.0")
    monkeypatch.setattr(handshake, "_REQUEST", older)
    with pytest.raises(handshake.MismatchError, match="cannot talk to this one"):
        await handshake.dial(nodes[1].address, handshake.Credentials(handshake.Secret(SECRET)))
