"""Streams, passed stubs and unique ids in a simulation."""

from collections.abc import AsyncIterator

import pytest

from agentsrt import Actor, App, PlatformError, id_of, new_unique_id
from agentsrt.testing import crash_everywhere, simulate


class Journal(Actor):
    async def write(self, count: int) -> AsyncIterator[int]:
        for number in range(1, count + 1):
            self.ctx.storage.kv.put("written", number)
            yield number

    async def written(self) -> int:
        return self.ctx.storage.kv.get("written", 0)

    async def relay(self, source: "Journal", count: int) -> AsyncIterator[int]:
        async for number in source.write(count):
            yield number

    async def open_another(self) -> "Journal":
        return self.ctx.get(Journal, new_unique_id(Journal))


app = App(Journal)


async def retried(method):
    while True:
        try:
            return await method()
        except PlatformError:
            continue


@pytest.mark.exhaustive
@crash_everywhere(app)
async def test_a_stream_is_whole_or_fails_and_never_runs_ahead_of_the_disk(sim):
    front, read = sim.get(Journal, "front"), []
    source = await retried(front.open_another)
    try:
        async for number in front.relay(source, 3):
            read.append(number)
    except PlatformError:
        assert read == [1, 2, 3][: len(read)]
    else:
        assert read == [1, 2, 3]
    assert await retried(source.written) >= len(read)


def test_unique_ids_repeat_with_the_seed():
    made = []

    async def scenario(sim):
        made.append((new_unique_id(Journal), id_of(await sim.get(Journal, "a").open_another())))

    for seed in (1, 1, 2):
        simulate(app, scenario, seed=seed)
    assert made[0] == made[1]
    assert len({*made[0], *made[2]}) == 4
