"""A method that is an async generator, read through a stub."""

from collections.abc import AsyncIterator
from datetime import date

import msgspec
import pytest
import trio

from agentsrt import Actor, App, id_of
from agentsrt.runtime import errors
from agentsrt.runtime.calls.streams import MAX_UNREAD_BYTES, MAX_UNREAD_ITEMS
from agentsrt.runtime.instance.endings import Ending
from support.linked_nodes import open_linked_nodes, until
from support.machine import settle
from support.probe import Probe, inside, is_awake, start

log = []


class Day(msgspec.Struct):
    when: date


class Feed(Probe):
    async def days(self, first: Day, count: int) -> AsyncIterator[Day]:
        for number in range(count):
            yield Day(first.when.replace(day=1 + number))

    async def endless(self, size=0, pause=0):
        try:
            while True:
                log.append("made")
                yield bytes(size)
                if pause:
                    await trio.sleep(pause)
        finally:
            log.append("closed")

    async def ending_in(self, ending, count=3):
        for number in range(count):
            yield number
        if ending == "abort":
            self.ctx.abort("on purpose")
        if ending == "function":
            yield print
        raise KeyError("ran dry")

    async def writing(self):
        for number in range(100):
            self.ctx.storage.kv.put("last", number)
            yield number

    async def unconfirmed(self):
        yield "before"
        self.ctx.storage.kv.put("last", 1)
        yield "after"
        self.ctx.abort("on purpose")

    async def asking(self, question):
        yield 1
        yield await question(2)

    async def peers(self) -> AsyncIterator["Feed"]:
        yield self.ctx.get(Feed, "peer")

    async def tidy(self, fails):
        try:
            while True:
                yield 1
        finally:
            await trio.sleep(1)
            log.append("tidied")
            assert not fails

    async def never_tidy(self):
        try:
            yield print
        finally:
            await trio.sleep_forever()

    async def for_a_second(self):
        with trio.move_on_after(1):
            while True:
                yield 1
                await trio.lowlevel.checkpoint()
        yield "late"

    async def read_one_and_wait(self, name):
        async for _ in self.ctx.get(Feed, name).endless(pause=1000):
            log.append("read")
            await trio.sleep_forever()

    async def keep_stream(self, name):
        self.stream = self.ctx.get(Feed, name).endless()


@pytest.fixture(autouse=True)
def empty_log():
    log.clear()


async def outcome_of(stream):
    items = []
    try:
        async for item in stream:
            items.append(item)
    except Exception as error:
        return items, type(error)
    return items, None


@pytest.fixture(params=["on one node", "between nodes"])
def anywhere(request, tmp_path):
    """Runs a scenario with `get`, on the real clock."""

    async def run(scenario):
        async with open_linked_nodes(App(Feed), tmp_path) as nodes:
            await scenario(nodes[request.param == "on one node"].get)
            await until(lambda: not nodes[0].router._lanes)
            links = [*nodes[0].router.dialler._links, *(i._link for i in nodes[1].router._inbound)]
            await until(lambda: not any(link.exchanges for link in links))

    return run


async def test_items_are_typed_and_an_error_comes_after_them(anywhere):
    async def scenario(get):
        days = [each async for each in get(Feed, "a").days(Day(date(2030, 1, 9)), 31)]
        assert days == [Day(date(2030, 1, n)) for n in range(1, 32)]
        assert await outcome_of(get(Feed, "a").days(Day(date.min), 0)) == ([], None)
        assert await outcome_of(get(Feed, "a").days("wrong", 1)) == ([], errors.CopyError)
        assert [id_of(each).name async for each in get(Feed, "a").peers()] == ["peer"]
        for ending, error in [
            ("raise", KeyError),
            ("function", errors.CopyError),
            ("abort", errors.AbortedError),
        ]:
            stream = get(Feed, "a").ending_in(ending, 40)
            assert await outcome_of(stream) == (list(range(40)), error)
            assert await outcome_of(stream) == ([], None)

    await anywhere(scenario)


async def test_callbacks_run_between_the_items(anywhere):
    async def scenario(get):
        async for item in get(Feed, "a").asking(lambda n: log.append("asked") or n * 10):
            log.append(item)
        assert log == [1, "asked", 20]

    await anywhere(scenario)


@pytest.mark.parametrize(("size", "ahead"), [(0, MAX_UNREAD_ITEMS), (MAX_UNREAD_BYTES // 2, 2)])
async def test_a_generator_runs_only_so_far_ahead_of_its_reader(anywhere, size, ahead):
    async def scenario(get):
        stub = get(Feed, "a")
        stream = stub.endless(size)
        for taken in range(3):
            await until(lambda taken=taken: len(log) >= ahead + taken)
            await stub.nap(0.01)
            assert len(log) == ahead + taken
            await anext(stream)
        await stream.aclose()

    await anywhere(scenario)


async def test_a_generator_ends_however_its_reader_stops(anywhere):
    async def closed():
        await until(lambda: "closed" in log)
        log.clear()

    async def scenario(get):
        for pause in (0, 1000):
            async for _ in get(Feed, "a").endless(pause=pause):
                break
            await closed()
            stream = get(Feed, "a").endless(pause=pause)
            await anext(stream)
            await stream.aclose()
            await closed()
            stream = get(Feed, "a").endless(pause=pause)
            with trio.CancelScope() as scope:
                async for _ in stream:
                    scope.cancel()
            await closed()
        await get(Feed, "a").endless(pause=1000).aclose()  # Before it has started.

    await anywhere(scenario)


async def test_a_lost_link_ends_both_sides(tmp_path):
    async with open_linked_nodes(App(Feed), tmp_path) as nodes:
        stream = nodes[0].get(Feed, "a").endless(pause=1000)
        await until(lambda: log)
        await nodes[0].get(Feed, "a").nap(0)
        nodes[1].cut_off()
        assert await outcome_of(stream) == ([b""], errors.ConnectionLostError)
        await until(lambda: "closed" in log)


async def test_a_stream_follows_an_actor_that_has_moved(tmp_path):
    async with open_linked_nodes(App(Feed), tmp_path, 3) as nodes:
        nodes[1].directions.owner = nodes[2].address
        for owner in (nodes[2], nodes[0]):
            nodes[0].directions.owner = nodes[1].address
            nodes[0].directions.later_owners = [owner.address]
            await nodes[0].get(Feed, "b").endless(pause=1000).aclose()
            stream = nodes[0].get(Feed, "a").ending_in("raise", 40)
            assert await outcome_of(stream) == (list(range(40)), KeyError)
            await until(lambda: not nodes[0].router._lanes)


async def test_a_stream_starts_in_its_place_among_a_stubs_calls(machine):
    async with machine.run(Feed) as node:
        stub = node.get(Feed, "a")
        stream = stub.writing()
        assert await stub.read("last") is not None
        await stream.aclose()


@pytest.mark.parametrize("taken", [1, 20, 50])
async def test_an_item_that_was_read_has_its_writes_on_disk(machine, taken):
    async with machine.run(Feed) as node:
        stream = node.get(Feed, "a").writing()
        items = [await anext(stream) for _ in range(taken)]
        machine.lose_power()
        rest, error = await outcome_of(stream)
        assert error is errors.ConnectionLostError
    async with machine.run(Feed) as node:
        assert await node.get(Feed, "a").read("last") >= (items + rest)[-1]


async def test_an_item_whose_write_is_lost_never_arrives(machine):
    async with machine.run(Feed) as node:
        stream = node.get(Feed, "a").unconfirmed()
        assert await outcome_of(stream) == (["before"], errors.AbortedError)


async def test_a_generator_waits_at_the_input_gate(machine):
    async with machine.run(Feed) as node:
        stub = node.get(Feed, "a")
        stream = stub.endless(pause=1)
        await anext(stream)
        began = trio.current_time()
        start(stub, lambda ctx: ctx.block_concurrency_while(lambda: trio.sleep(20)))
        await anext(stream)
        assert trio.current_time() - began >= 20
        await stream.aclose()


async def test_a_stream_keeps_its_actor_awake_and_then_lets_it_sleep(machine):
    async with machine.run(Feed) as node:
        stub = node.get(Feed, "a")
        stream = stub.endless(pause=1000)
        assert [await anext(stream) for _ in range(3)] == [b""] * 3
        await stream.aclose()
        await trio.sleep(11)
        assert not is_awake(stub)


async def test_a_reader_that_takes_nothing_is_given_up_on(machine):
    async with machine.run(Feed, stream_read_timeout=60) as node:
        stream = node.get(Feed, "a").endless()
        for _ in range(3):
            await trio.sleep(59)
            await anext(stream)
        await trio.sleep(61)
        assert log[-1] == "closed"
        assert await outcome_of(stream) == ([b""] * MAX_UNREAD_ITEMS, errors.LimitError)


@pytest.mark.parametrize("ending", [Ending.ABORT, Ending.MEMORY_RESET])
async def test_a_generator_ends_when_its_reader_is_reset(machine, ending):
    async with machine.run(Feed) as node:
        node.get(Feed, "reader").read_one_and_wait("a").close()
        await until(lambda: "read" in log)
        await node.end_instance(node.id_of(Feed, "reader"), ending)
        await settle()
        assert log[-1] == "closed"


async def test_a_generator_ends_when_its_reader_hibernates(machine):
    async with machine.run(Feed) as node:
        await node.get(Feed, "reader").keep_stream("a")
        await trio.sleep(11)
        assert log[-1] == "closed"


@pytest.mark.parametrize("pause", [0, 1])
@pytest.mark.parametrize("ending", [Ending.CODE_UPDATE, Ending.SUPERSEDE, Ending.STORAGE_FAILURE])
async def test_a_reset_reaches_the_reader(machine, ending, pause):
    async with machine.run(Feed) as node:
        stream = node.get(Feed, "a").endless(pause=pause)
        await settle()
        made = len(log)
        await node.end_instance(node.id_of(Feed, "a"), ending)
        items, error = await outcome_of(stream)
        assert len(items) == made
        assert issubclass(error, errors.ResetError)


async def test_a_runtime_stops_with_a_stream_open(machine):
    async with machine.run(Feed) as node:
        stream = node.get(Feed, "a").endless()
        await settle()
    assert await outcome_of(stream) == ([b""] * MAX_UNREAD_ITEMS, errors.ConnectionLostError)
    assert log[-1] == "closed"


@pytest.mark.parametrize("fails", [False, True])
async def test_a_generator_stopped_at_a_yield_can_await_in_its_clean_up(machine, fails, caplog):
    async with machine.run(Feed) as node:
        stream = node.get(Feed, "a").tidy(fails)
        await settle()
        await stream.aclose()
        await trio.sleep(2)
        assert log == ["tidied"]
        assert ("stream:error" in caplog.text) == fails


async def test_a_clean_up_that_hangs_is_cut_short_and_hides_no_error(machine):
    async with machine.run(Feed) as node:
        assert await outcome_of(node.get(Feed, "a").never_tidy()) == ([], errors.CopyError)


async def test_a_generator_may_yield_inside_its_own_timeout(machine):
    async with machine.run(Feed) as node:
        stream = node.get(Feed, "a").for_a_second()
        await trio.sleep(2)
        assert await outcome_of(stream) == ([1] * MAX_UNREAD_ITEMS + ["late"], None)


async def test_a_facet_streams_to_its_parent(machine):
    async with machine.run(Feed) as node:
        read = await inside(
            node.get(Feed, "a"), lambda ctx: outcome_of(ctx.facets.get(Feed, "b").ending_in(""))
        )
        assert read == ([0, 1, 2], KeyError)


async def test_one_task_reads_at_a_time_and_another_can_close_it(machine):
    async with machine.run(Feed) as node, trio.open_nursery() as nursery:
        stream = node.get(Feed, "a").endless(pause=1000)
        nursery.start_soon(outcome_of, stream)
        await settle()
        with pytest.raises(RuntimeError, match="already reading"):
            await anext(stream)
        await stream.aclose()


async def test_a_method_that_became_a_stream_fails_clearly(machine):
    class Earlier(Actor):
        stored_name = "Feed"

        async def endless(self): ...

    async with machine.run(Feed) as node:
        with pytest.raises(errors.UnknownMethodError, match="a stream in one version"):
            await node.get(Earlier, "a").endless()
