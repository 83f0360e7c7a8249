from contextlib import suppress

import httpx2
import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

from agentsrt import (
    Agent,
    AgentRoute,
    AIChatAgent,
    App,
    Message,
    OverloadedError,
    ResetError,
    Settings,
)
from agentsrt.console.guard import Guard
from agentsrt.operations.exposition import gauge
from agentsrt.operations.router import OperationsRouter
from agentsrt.runtime.diagnostics.counters import Histogram
from agentsrt.runtime.diagnostics.instrument import Instrument, installed
from agentsrt.runtime.server.asgi import HandlerAsgi
from support.hosting import hosting
from support.machine import Machine, settle

TOKEN = "a-token-of-enough-length"
ELSEWHERE = ("192.0.2.1", 1234)


class Worker(Agent):
    stored_name = 'Odd"\\Name'

    async def write(self) -> None:
        self.ctx.storage.kv.put("written", True)

    async def wait(self) -> None:
        await trio.sleep(5)

    async def plan(self) -> None:
        self.schedule(1, self.write)

    async def give_up(self) -> None:
        self.ctx.abort()


class Talker(AIChatAgent):
    async def on_chat_message(self, ctx):
        if self.last_user_message().text == "fail":
            raise ValueError("no")
        yield "Hello."


def client_of(host, *, stop=None, token="", peer=("127.0.0.1", 1234), checks=(), collectors=()):
    stop = trio.Event() if stop is None else stop
    site = OperationsRouter(host._handler, host._node, Guard(token), stop)
    site.ready_checks += checks
    site.collectors += collectors
    transport = httpx2.ASGITransport(HandlerAsgi(site), client=peer)
    return httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1/_agentsrt/")


def parsed(text):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def scrape(host):
    return parsed((await client_of(host).get("metrics")).text)


async def test_health_and_readiness_are_open_to_anyone_and_tell_nothing():
    async with hosting(Machine(), Talker) as host:
        balancer = client_of(host, token=TOKEN, peer=ELSEWHERE)
        for path in ("health", "ready"):
            response = await balancer.get(path)
            assert (response.status_code, response.text) == (200, "ok\n")
            assert (await balancer.options(path)).status_code == 200
            assert (await balancer.post(path)).status_code == 405


@pytest.mark.parametrize("cause", ["signal", "node", "check"])
async def test_a_node_that_cannot_serve_is_healthy_but_not_ready(cause):
    async with hosting(Machine(), Talker) as host:
        stop, lease = trio.Event(), ["held"]
        client = client_of(host, stop=stop, checks=[lambda: bool(lease)])
        assert (await client.get("ready")).status_code == 200
        {
            "signal": stop.set,
            "node": host._node.stop,
            "check": lease.clear,
        }[cause]()
        assert (await client.get("ready")).status_code == 503
        assert (await client.get("health")).status_code == 200
        assert parsed((await client.get("metrics")).text)["agentsrt_ready",] == 0


async def test_a_collector_adds_its_metrics():
    async with hosting(Machine(), Talker) as host:
        client = client_of(host, collectors=[lambda: [gauge("peers", "Other nodes.", 2)]])
        assert parsed((await client.get("metrics")).text)["peers",] == 2


async def test_a_route_that_takes_every_path_does_not_hide_them():
    async with hosting(Machine(), App(routes=[AgentRoute("/", Talker, "one")])) as host:
        assert (await client_of(host).get("health")).text == "ok\n"
        assert (await client_of(host).get("other/get-messages")).json() == []


async def test_metrics_are_guarded_like_the_console():
    async with hosting(Machine(), Talker) as host:

        async def status(headers=None, **options):
            return (await client_of(host, **options).get("metrics", headers=headers)).status_code

        assert await status() == 200
        assert await status({"x-forwarded-for": ELSEWHERE[0]}) == 403
        assert await status(peer=ELSEWHERE) == 403
        assert await status({"authorization": "Bearer no"}, peer=ELSEWHERE, token=TOKEN) == 401
        assert (
            await status({"authorization": f"Bearer {TOKEN}"}, peer=ELSEWHERE, token=TOKEN) == 200
        )


async def test_gauges_follow_what_is_in_memory(autojump_clock):
    async with hosting(Machine(), Worker, Talker) as host, trio.open_nursery() as nursery:
        await host.client("/agents/talker/private-name")
        nursery.start_soon(host.get(Worker, "a").wait)
        await settle()
        now = await scrape(host)
        assert now["agentsrt_awake", "Talker"] == now["agentsrt_sockets", "Talker"] == 1
        assert now["agentsrt_pending_events", Worker.stored_name] == 1
        await trio.sleep(60)
        later = await scrape(host)
        assert (later["agentsrt_awake", "Talker"], later["agentsrt_sockets", "Talker"]) == (0, 1)
        assert later["agentsrt_endings_total", "hibernate"] == later["agentsrt_starts_total",] == 2
        assert "private-name" not in str(later)


async def test_counters_count_and_the_set_of_series_never_grows(autojump_clock):
    async with hosting(Machine(), App(Worker, Talker)) as host:
        at_first = await scrape(host)
        await host.get(Worker, "a").write()
        await host.get(Worker, "a").wait()
        now = await scrape(host)
        assert (now["agentsrt_events_total",], now["agentsrt_commits_total",]) == (2, 1)
        assert (
            now["agentsrt_sync_seconds_count",] == now["agentsrt_sync_seconds_bucket", "+Inf"] == 1
        )

        await host.get(Worker, "a").plan()
        await trio.sleep(2)
        assert (await scrape(host))["agentsrt_alarms_total", "completed"] == 1
        with suppress(ResetError):
            await host.get(Worker, "a").give_up()
        for text in ("hi", "hi", "fail"):
            await host.get(Talker, "t").save_messages([Message.user(text)])
        now = await scrape(host)
        assert now["agentsrt_endings_total", "abort"] == 1
        assert [now["agentsrt_turns_total", each] for each in ("completed", "error")] == [2, 1]
        assert now.keys() == at_first.keys()


@pytest.mark.parametrize("ending", ["evict", "memory_reset", "storage_failure", "supersede"])
async def test_an_ending_is_counted_under_its_name(ending, autojump_clock):
    async with hosting(Machine(), Worker) as host:
        await host.get(Worker, "a").write()
        await host.end(Worker, "a", ending)
        ended = {key: n for key, n in (await scrape(host)).items() if "endings" in key[0] and n}
        assert ended == {("agentsrt_endings_total", ending): 1}


async def test_refusals_are_counted_by_the_limit_that_was_met(autojump_clock):
    app = App(Worker, settings=Settings(max_pending_events=1, max_awake=1, wake_timeout=1))
    async with hosting(Machine(), app) as host, trio.open_nursery() as nursery:
        nursery.start_soon(host.get(Worker, "a").wait)
        await settle()
        for name in "ab":
            with pytest.raises(OverloadedError):
                await host.get(Worker, name).write()
        now = await scrape(host)
        assert [now["agentsrt_overloads_total", each] for each in ("events", "awake")] == [1, 1]


def test_a_value_on_a_bound_falls_in_that_bucket():
    histogram = Histogram((1, 2))
    for value in (1, 1.5, 2, 3):
        histogram.add(value)
    assert (histogram.counts, histogram.total) == ([1, 2, 1], 7.5)


async def test_an_instrument_hears_of_events_and_cannot_harm_them(sim):
    heard = []

    class Clumsy(Instrument):
        def emitted(self, actor, type, payload):
            heard.append((str(actor), type))
            raise ValueError

    class Quiet(Agent):
        async def change(self) -> int:
            self.set_state(1)
            return self.state

    sim.start(App(Quiet))
    with installed(Clumsy()):
        assert await sim.get(Quiet, "q").change() == 1
    assert heard == [("Quiet/q", "state:update")]
