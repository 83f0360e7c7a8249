"""Bounds on one client's connections and rate."""

import logging

import pytest
import trio

from agentsrt.runtime.server import clients, serve
from agentsrt.runtime.server.asgi import HandlerAsgi
from agentsrt.runtime.server.clients import Clients
from agentsrt.runtime.server.traffic import Traffic
from agentsrt.runtime.settings import Settings
from support.loopback import TEXT, UPGRADE, Journal, OneActorSite, echo_class, frame, serving

GET = b"GET %s HTTP/1.1\r\nHost: test\r\n%s\r\n"
NEVER_AGAIN = 0.001
"""A rate at which no test lives to see a second turn."""


def request_from(peer, *forwarded_for):
    headers = [(b"x-forwarded-for", each.encode()) for each in forwarded_for]
    return {"client": peer and (peer, 1), "headers": headers}


def table(**settings):
    return Clients(Settings(**settings), lambda limit: None)


def refusal(table, scope):
    visit = table.visit_for(scope)
    try:
        return visit.refusal(scope)
    finally:
        visit.leave()


async def status(server, path=b"/actor", headers=b"", kind=GET):
    return int((await (await server.connect(kind % (path, headers))).head()).split()[1])


@pytest.mark.parametrize(
    ("proxies", "first", "second", "are_one"),
    [
        (None, ["192.0.2.1"], ["192.0.2.2"], False),
        (None, ["192.0.2.1"], ["::ffff:192.0.2.1"], True),
        (None, ["::ffff:192.0.2.1"], ["::ffff:192.0.2.2"], False),
        (None, ["2001:db8:0:1::1"], ["2001:db8:0:1:ffff::2%eth0"], True),
        (None, ["2001:db8:0:1::1"], ["2001:db8:0:2::1"], False),
        (None, [None], ["a unix socket"], True),
        (None, ["10.0.0.1", "192.0.2.1"], ["10.0.0.1", "192.0.2.2"], True),
        (1, ["10.0.0.1", "192.0.2.1"], ["10.0.0.1", "192.0.2.2"], False),
        (1, ["10.0.0.1", "1.1.1.1, 192.0.2.1"], ["10.0.0.2", "2.2.2.2", "192.0.2.1:80"], True),
        (1, ["10.0.0.1", "[2001:db8::1]:80"], ["10.0.0.2", "2001:db8::2"], True),
        (1, ["10.0.0.1", "é"], ["10.0.0.1"], True),
        (2, ["10.0.0.1", "192.0.2.1, 10.0.0.3"], ["10.0.0.1", "192.0.2.2, 10.0.0.3"], False),
        (2, ["10.0.0.1", "192.0.2.1"], ["10.0.0.1", "192.0.2.2"], True),
    ],
)
async def test_who_counts_as_one_client(proxies, first, second, are_one):
    known = table(max_client_connections=1, trusted_proxies=proxies)
    known.visit_for(request_from(*first))
    assert known.visit_for(request_from(*second)).has_place is not are_one


@pytest.mark.parametrize(
    ("proxies", "sender", "warns"),
    [
        (None, ["10.0.0.1", "192.0.2.1"], True),
        (None, [None, "192.0.2.1"], True),
        (None, ["192.0.2.1", "192.0.2.1"], False),
        (None, ["192.0.2.1"], False),
        (0, ["10.0.0.1", "192.0.2.1"], False),
        (1, ["10.0.0.1", "192.0.2.1"], False),
        (2, ["10.0.0.1", "192.0.2.1"], True),
    ],
)
async def test_a_wrong_number_of_proxies_is_warned_of_once(caplog, proxies, sender, warns):
    known = table(max_client_rate=100, trusted_proxies=proxies)
    with caplog.at_level(logging.WARNING, "agentsrt"):
        for _ in range(3):
            assert refusal(known, request_from(*sender)) is None
    assert caplog.text.count("Settings.trusted_proxies") == warns


async def test_a_burst_is_let_through_and_retry_after_is_true(autojump_clock):
    known, scope = table(max_client_rate=0.1, max_client_burst=3), request_from("192.0.2.1")
    for _ in range(2):
        assert [refusal(known, scope) for _ in range(3)] == [None] * 3
        for wait in ("10", "5"):
            refused = refusal(known, scope)
            assert (refused.status_code, refused.headers["retry-after"]) == (429, wait)
            await trio.sleep(5)
        assert refusal(known, scope) is None
        assert refusal(known, scope) is not None
        await trio.sleep(1000)


async def test_a_clients_sockets_share_its_rate(autojump_clock):
    async def talk():
        visit = known.visit_for(request_from("192.0.2.1"))
        for _ in range(30):
            await visit.pace()

    known = table(max_client_rate=5)
    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(talk)
    assert trio.current_time() == pytest.approx((120 - clients.LEAST_BURST) / 5)


async def test_the_table_is_bounded_and_keeps_those_who_are_connected(autojump_clock, monkeypatch):
    monkeypatch.setattr(clients, "MAX_ABSENT_CLIENTS", 10)
    known = table(max_client_rate=1, max_client_connections=1)
    known.visit_for(request_from("10.0.0.1"))
    for number in range(100):
        refusal(known, request_from(f"192.0.2.{number}"))
    assert len(known) == 11
    await trio.sleep(2)
    assert refusal(known, request_from("10.0.0.1")).status_code == 429
    refusal(known, request_from("10.0.0.2"))
    assert len(known) == 2


@pytest.mark.parametrize(
    "settings", [{"trusted_proxies": -1}, {"trusted_proxies": 1.5}, {"max_client_burst": 5}]
)
def test_settings_that_cannot_work_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Settings(**settings)


async def test_connections_of_every_kind_are_bounded_but_probes_are_answered():
    async with serving(max_client_connections=2) as server:
        first, _silent = await server.open_socket(), await server.connect()
        await first.send(frame(TEXT, b"hi"))
        await first.frame()
        assert await status(server, b"/_agentsrt/health") == 200
        for path in (b"/actor", b"/own"):
            for kind in (GET, UPGRADE):
                answer = await (await server.connect(kind % (path, b""))).rest()
                assert answer.startswith(b"HTTP/1.1 429") and b"retry-after: 1\r\n" in answer
        assert server.node.counters.outcomes["overloads", "client_connections"] == 4
        await first.stream.aclose()
        await server.journal.wait_for("close")
        assert await status(server, kind=UPGRADE) == 101
        for each in server.clients:
            each.close()
        while len(server.traffic.clients):
            await trio.sleep(0.005)


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [(serve, "SURPLUS_TIMEOUT", 0.05), (clients, "MAX_WAITING_CONNECTIONS", 0)],
)
async def test_silent_connections_beyond_the_bound_are_not_kept(monkeypatch, module, name, value):
    monkeypatch.setattr(module, name, value)
    async with serving(max_client_connections=1) as server:
        await server.open_socket()
        assert (await (await server.connect()).rest()).startswith(b"HTTP/1.1 429")


async def test_behind_a_proxy_each_client_has_its_own_bound():
    async with serving(max_client_connections=1, trusted_proxies=1) as server:
        for address, expected in [(b"192.0.2.1", 101), (b"192.0.2.2", 101), (b"192.0.2.1", 429)]:
            header = b"X-Forwarded-For: %s\r\n" % address
            assert await status(server, headers=header, kind=UPGRADE) == expected
        for _ in range(3):
            assert await status(server, headers=b"X-Forwarded-For: 192.0.2.3\r\n") == 200


async def test_requests_and_upgrades_count_on_new_and_reused_connections():
    async with serving(max_client_rate=NEVER_AGAIN, max_client_burst=3) as server:
        client = await server.connect(GET % (b"/actor", b"") * 4)
        assert [(await client.head()).split()[1] for _ in range(4)] == [b"200"] * 3 + [b"429"]
        await client.send(UPGRADE % (b"/actor", b""))
        assert b"Slow down.HTTP/1.1 429" in await client.rest()
        assert await status(server, kind=UPGRADE) == await status(server, b"/own") == 429
        assert await status(server, b"/_agentsrt/ready") == 200
        assert server.node.counters.outcomes["overloads", "client_rate"] == 4


async def test_a_socket_that_is_slowed_loses_nothing_and_is_not_taken_for_silent():
    messages = [b"%d" % number for number in range(60)]
    async with serving(max_client_rate=100, max_client_burst=1, ping_interval=0.25) as server:
        client = await server.open_socket()
        await client.send(b"".join(frame(TEXT, each) for each in messages))
        assert [(await client.frame())[1] for _ in messages] == messages
        assert server.node.counters.outcomes["overloads", "client_rate"] > 0


async def test_a_socket_that_waits_for_its_turn_can_still_be_closed():
    async with serving(max_client_rate=NEVER_AGAIN, max_client_burst=2) as server:
        client = await server.open_socket()
        await client.send(frame(TEXT, b"leave") + frame(TEXT, b"note"))
        assert await client.close_code() == 4001
        assert "note" not in server.journal.entries


async def test_through_another_host_sockets_are_slowed_and_refused(machine):
    async def connect(path, *texts, **more):
        unread = [{"type": "websocket.receive", "text": text} for text in texts]
        unread.insert(0, {"type": "websocket.connect"})

        async def receive():
            return unread.pop(0) if unread else await trio.sleep_forever()

        async def send(message):
            told = message.get("text") or message.get("status") or message.get("code")
            sent.extend([(told, round(trio.current_time() - start))] if told else [])

        await app({"type": "websocket", "path": path, "headers": [], **more}, receive, send)

    cls, sent = echo_class(Journal()), []
    settings = {"max_client_connections": 1, "max_client_rate": 0.1, "max_client_burst": 1}
    async with machine.run(cls, **settings) as node, trio.open_nursery() as nursery:
        app = HandlerAsgi(OneActorSite(node, cls), Traffic(node.settings))
        start = trio.current_time()
        await connect("/own", "a")
        await trio.sleep(20)
        nursery.start_soon(connect, "/actor", "b", "c")
        await trio.sleep(70)
        await connect("/actor", extensions={"websocket.http.response": {}})
        await connect("/actor")
        nursery.cancel_scope.cancel()
    assert sent == [("own a", 10), (1000, 10), ("b", 40), ("c", 50), (429, 100), (1013, 100)]
