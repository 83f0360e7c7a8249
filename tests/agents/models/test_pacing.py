"""A provider's limits, on the virtual clock."""

import httpx2
import pytest
import trio

from agentsrt import Actor, ModelError, OpenAICompatibleModel, generate
from agentsrt.agents.models.retries import MAX_RATE_LIMIT_WAIT
from support.hosting import hosting
from support.machine import Machine
from support.provider import delta, openai_end, sse

ANSWER = b"".join(map(sse, [delta(content="Hi"), *openai_end()]))


class Asker(Actor):
    async def ask(self, options: dict):
        llm = OpenAICompatibleModel("m", base_url="https://llm.test/v1", **options)
        try:
            return (await generate(llm, "Hello")).text
        except ModelError as error:
            return f"{error.kind}: {error}"


async def ask_at_once(count, respond, **options):
    machine, outcomes = Machine(), []
    machine.world.open_network = lambda: httpx2.MockTransport(respond)

    async def ask(host, name):
        outcomes.append(await host.get(Asker, name).ask(options))

    async with hosting(machine, Asker) as host, trio.open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(ask, host, str(number))
    return outcomes


class Limit:
    """Allows so many requests in any one second."""

    def __init__(self, per_second, headers=None):
        self._per_second, self._headers = per_second, headers
        self.allowed, self.refused = [], 0

    async def __call__(self, request):
        now = trio.current_time()
        if sum(each > now - 1 for each in self.allowed) >= self._per_second:
            self.refused += 1
            return httpx2.Response(429, text="Slow down.", headers=self._headers)
        self.allowed.append(now)
        await trio.sleep(0.2)
        return httpx2.Response(200, content=ANSWER)


@pytest.mark.parametrize("headers", [None, {"retry-after": "1"}])
@pytest.mark.parametrize(("count", "per_second"), [(500, 25), (50, 1)])
async def test_no_request_of_a_burst_fails_for_a_rate_limit(
    count, per_second, headers, autojump_clock
):
    limit = Limit(per_second, headers)
    assert await ask_at_once(count, limit) == ["Hi"] * count
    assert limit.refused < 2 * count


async def test_a_rate_limit_that_never_lifts_is_given_up_on_in_time(autojump_clock):
    outcomes = await ask_at_once(30, Limit(0))
    assert all(each.startswith("rate_limit") for each in outcomes)
    assert MAX_RATE_LIMIT_WAIT / 2 < trio.current_time() < MAX_RATE_LIMIT_WAIT + 1


@pytest.mark.parametrize("max_retries", [0, 3])
async def test_an_explicit_count_of_retries_holds(max_retries, autojump_clock):
    limit = Limit(0)
    await ask_at_once(1, limit, max_retries=max_retries)
    assert limit.refused == max_retries + 1


@pytest.mark.parametrize(
    ("status", "advice", "attempts"), [(400, "true", 3), (503, "false", 1), (429, "false", 1)]
)
async def test_the_providers_advice_on_retrying_beats_the_status(
    status, advice, attempts, autojump_clock
):
    seen = []

    def respond(request):
        seen.append(request)
        return httpx2.Response(status, text="No.", headers={"x-should-retry": advice})

    await ask_at_once(1, respond)
    assert len(seen) == attempts


@pytest.mark.parametrize(
    ("filler", "outcome"),
    [
        (b": keep-alive\n\n", "silent for 10 s"),
        (b'event: ping\ndata: {"type": "ping"}\n\n', "silent for 10 s"),
        (b"data:\n\n", "silent for 10 s"),
        (sse(delta(content="")), "Hi"),
    ],
)
async def test_only_events_hold_off_the_timeout(filler, outcome, autojump_clock):
    async def slowly():
        for _ in range(30):
            yield filler
            await trio.sleep(1)
        yield ANSWER

    [got] = await ask_at_once(
        1, lambda _: httpx2.Response(200, content=slowly()), timeout=10, max_retries=0
    )
    assert outcome in got
