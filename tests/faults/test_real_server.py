"""Faults against `agentsrt serve` in a process of its own, on default settings."""

import json
import socket
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx2
import pytest
import trio
from trio_websocket import ConnectionClosed

from agentsrt import Settings
from agentsrt.runtime.identity import ActorId
from support.loopback import CLOSE, TEXT, UPGRADE, RawClient, frame
from support.process import PATIENCE, Server

APP = Path(__file__).with_name("app.py")
ROOM, OTHER_ROOM = "/agents/room/one", "/agents/room/two"
OPEN_ROOM = UPGRADE % (ROOM.encode(), b"")
MIB = 2**20
OVERLOADED = "Durable Object is overloaded. Too many requests queued."


def serve(folder):
    return Server(folder, APP, "--data", folder / "data")


@pytest.fixture
def server(tmp_path):
    with serve(tmp_path) as running:
        yield running


async def get(server, path):
    async with httpx2.AsyncClient(timeout=PATIENCE, trust_env=False) as client:
        return await client.get(f"http://127.0.0.1:{server.port}{path}")


async def peak_memory(server):
    return (await get(server, "/peak-memory")).json()


@asynccontextmanager
async def raw(server, head=OPEN_ROOM):
    """A client that reads only when told to."""
    with trio.fail_after(PATIENCE), trio.socket.socket() as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32_768)
        await sock.connect(("127.0.0.1", server.port))
        client = RawClient(trio.SocketStream(sock))
        await client.send(head)
        yield client


async def close_frame(client):
    while (received := await client.frame())[0] != CLOSE:
        pass
    return int.from_bytes(received[1][:2]), received[1][2:].decode()


def call(method, *args):
    text = json.dumps({"type": "rpc", "id": "1", "method": method, "args": args})
    return frame(TEXT, text.encode())


async def test_a_tab_that_stops_reading_is_dropped_while_another_gets_everything(server):
    async with raw(server) as stalled, server.connect(ROOM) as tab:
        await stalled.head()
        assert await tab.call("listeners") == 2
        for _ in range(4 * Settings.max_outbox_bytes // MIB):
            await tab.call("shout", MIB // 2)
        assert await tab.call("listeners") == 1


async def test_a_tab_that_stops_reading_does_not_hold_up_a_clean_stop(server):
    async with raw(server) as stalled, server.connect(ROOM) as tab:
        await stalled.head()
        for _ in range(Settings.max_outbox_bytes // MIB):
            await tab.call("shout", MIB // 2)
        assert await tab.call("listeners") == 2
        assert await trio.to_thread.run_sync(server.stop) == 0
    assert server.output.rstrip().endswith("Stopped.")


@pytest.mark.parametrize(
    ("count", "size"),
    [(Settings.max_pending_events + 1, 0), (Settings.max_pending_bytes // (8 * MIB), 8 * MIB)],
    ids=["many calls", "large calls"],
)
@pytest.mark.exhaustive
async def test_a_flood_is_told_of_the_overload_and_other_agents_answer(server, count, size):
    async with raw(server) as flooder, server.connect(OTHER_ROOM) as bystander:
        await flooder.head()
        message = call("hang", "x" * size)
        for sent in range(count):
            await flooder.send(message)
            if sent % 2000 == 0:
                assert await bystander.call("echo", sent) == sent
        assert await close_frame(flooder) == (1013, OVERLOADED)
        assert await bystander.call("echo", "still here") == "still here"
        async with httpx2.AsyncClient(timeout=PATIENCE, trust_env=False) as client:
            url = f"http://127.0.0.1:{server.port}{ROOM}"
            response = await client.post(url, content=b"x" * size)
        assert (response.status_code, response.text) == (503, OVERLOADED)


async def test_a_full_disk_acknowledges_nothing_and_service_resumes(server, tmp_path):
    async def note(number):
        with suppress(ConnectionClosed):
            await server.call("note", number, path=ROOM)
            return [number]
        return []

    acknowledged = await note(0)
    await get(server, "/limit-files?to=200000")
    for number in range(1, 20):
        acknowledged += await note(number)
    assert 1 < len(acknowledged) < 15
    await get(server, "/limit-files?to=0")  # Now the log cannot be written either.
    assert await note(20) == []
    await get(server, "/limit-files")
    assert await note(21) == [21]
    server.kill()
    with serve(tmp_path) as restarted:
        assert await restarted.call("notes", path=ROOM) == [*acknowledged, 21]


async def test_a_corrupt_file_fails_only_its_agent_is_named_and_is_left_alone(server, tmp_path):
    for room in (ROOM, OTHER_ROOM):
        await server.call("note", 1, path=room)
    assert server.stop() == 0
    file = tmp_path / "data" / "actors" / f"{ActorId('Room', 'one').hex}.db"
    log = file.with_suffix(".db-wal")
    for each in (file, log):
        each.write_bytes(b"junk" * 4096)
    with serve(tmp_path) as restarted:
        assert (await get(restarted, ROOM)).status_code == 500
        with pytest.raises(ConnectionClosed):
            await restarted.call("note", 2, path=ROOM)
        assert await restarted.call("notes", path=OTHER_ROOM) == [1]
        assert restarted.stop() == 0
        assert f"{file} is damaged" in restarted.output
    assert file.read_bytes() == log.read_bytes() == b"junk" * 4096


async def test_what_is_too_large_is_refused_before_it_has_arrived(server):
    post = b"POST %s HTTP/1.1\r\nHost: test\r\n" % ROOM.encode()
    async with raw(server) as client:
        await client.head()
        await client.send(frame(TEXT, size=Settings.max_message_bytes + 1))
        assert (await close_frame(client))[0] == 1009
    for head, status in [
        (post + b"Content-Length: %d\r\n\r\n" % (Settings.max_message_bytes + 1), b"413"),
        (post + b"Cookie: " + b"x" * 200_000, b"431"),
        (b"GET /agents/room/%s HTTP/1.1\r\nHost: test\r\n\r\n" % (b"x" * 1025), b"400"),
    ]:
        async with raw(server, head) as client:
            assert (await client.head()).split()[1] == status


@pytest.mark.parametrize(
    ("head", "piece"),
    [
        (OPEN_ROOM + frame(TEXT, final=False), frame(0, b"x" * MIB, False)),
        (
            b"POST %s HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n" % ROOM.encode(),
            b"%x\r\n%s\r\n" % (MIB, b"x" * MIB),
        ),
    ],
    ids=["message", "body"],
)
async def test_input_without_end_takes_bounded_memory(server, head, piece):
    await get(server, ROOM)
    before = await peak_memory(server)
    async with raw(server, head) as client:
        with suppress(trio.BrokenResourceError):
            for _ in range(10 * Settings.max_message_bytes // MIB):
                await client.send(piece)
    assert await peak_memory(server) - before < 3 * Settings.max_message_bytes


@pytest.mark.parametrize("depth", [300, 100_000])
async def test_nesting_past_the_limit_changes_nothing_and_leaves_the_socket_open(server, depth):
    deep = "[" * depth + "]" * depth
    message = {"id": "u", "role": "user", "parts": [], "metadata": "DEEP"}
    body = json.dumps({"messages": [message]}).replace('"DEEP"', deep)
    frames = [
        {"type": "cf_agent_state", "state": {"deep": "DEEP"}},
        {"type": "cf_agent_chat_messages", "messages": [message]},
        {"type": "cf_agent_use_chat_request", "id": "r", "init": {"body": body}},
    ]
    async with server.connect(ROOM) as tab:
        for each in frames:
            await tab.socket.send_message(json.dumps(each).replace('"DEEP"', deep))
        assert await tab.call("echo", "still here") == "still here"
    assert (await get(server, ROOM + "/get-messages")).json() == []
    async with server.connect(ROOM) as tab:
        greeting = [json.loads(await tab.socket.get_message()) for _ in range(2)]
    assert greeting[1] == {"type": "cf_agent_state", "state": {}}
