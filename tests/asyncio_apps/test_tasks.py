"""An app's asyncio code behaves as asyncio code does, and the runtime's promises hold for it."""

import asyncio
import contextvars
import gc
import weakref

import anyio
import pytest
import sniffio
import trio

from agentsrt import (
    AbortedError,
    Actor,
    Agent,
    App,
    LimitError,
    Settings,
    TransactionError,
    run_asyncio,
    run_blocking,
)
from agentsrt.testing import SimFailure, crash_everywhere, simulate

TICK = 0.001
user = contextvars.ContextVar("user", default="nobody")


def actor(**methods):
    return type("Box", (Actor,), methods)


class Echo(Actor):
    async def echo(self, value):
        await asyncio.sleep(0)
        return value

    async def hang(self):
        await asyncio.Event().wait()


def test_code_runs_as_an_asyncio_task_and_uses_stubs_with_the_usual_tools(play):
    async def work(self):
        assert sniffio.current_async_library() == "asyncio"
        assert isinstance(asyncio.current_task(), asyncio.Task)
        echo = self.ctx.get(Echo, "e")
        gathered = await asyncio.gather(echo.echo(1), echo.echo(2), self.ctx.storage.sync())
        async with asyncio.TaskGroup() as group:
            task = group.create_task(echo.echo(3))
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(TICK):
                await echo.hang()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(echo.hang(), TICK)
        with anyio.move_on_after(TICK) as scope:
            await echo.hang()
        assert scope.cancelled_caught
        assert asyncio.current_task().cancelling() == 0
        return [*gathered, task.result(), await echo.echo(4)]

    box = actor(work=work)

    @play(box, Echo, settings=Settings(shutdown_timeout=0.01))
    async def scenario(host):
        assert await host.get(box, "b").work() == [1, 2, None, 3, 4]
        if hasattr(host, "inject"):
            host.inject("abort")


def test_threads_and_the_released_helpers_still_work(play):
    async def seven():
        await asyncio.sleep(TICK)
        return 7

    async def work(self):
        return [
            await asyncio.to_thread(int, "5"),
            await run_blocking(int, "6"),
            await run_asyncio(seven),
        ]

    box = actor(work=work)

    @play(box)
    async def scenario(host):
        assert await host.get(box, "b").work() == [5, 6, 7]


def test_tasks_start_and_wake_in_the_order_that_asyncio_promises(play):
    async def work(self):
        order, go = [], asyncio.Event()

        async def child(number):
            order.append(number)
            await go.wait()
            order.append(number)

        tasks = [asyncio.create_task(child(number)) for number in range(20)]
        order.append("parent")
        await asyncio.sleep(0)
        order.append("parent")
        go.set()
        await asyncio.gather(*tasks)
        return order

    box = actor(work=work)

    @play(box)
    async def scenario(host):
        assert await host.get(box, "b").work() == ["parent", *range(20)] * 2


def test_a_task_inherits_context_and_an_event_does_not(play):
    async def read():
        return user.get()

    async def work(self):
        before = user.get()
        user.set("ann")
        return [before, await asyncio.create_task(read())]

    box = actor(work=work)

    @play(box)
    async def scenario(host):
        user.set("the caller")
        assert await host.get(box, "b").work() == ["nobody", "ann"]


def test_a_failing_task_cancels_its_group(play):
    async def fail():
        raise ValueError("no")

    async def work(self):
        with pytest.raises(ExceptionGroup) as raised:
            async with asyncio.TaskGroup() as group:
                waiting = group.create_task(asyncio.sleep(3600))
                group.create_task(fail())
                await asyncio.sleep(3600)
        never_ran = asyncio.create_task(fail())
        never_ran.cancel()
        await asyncio.wait([never_ran])
        return [str(raised.value.exceptions[0]), waiting.cancelled(), never_ran.cancelled()]

    box = actor(work=work)

    @play(box)
    async def scenario(host):
        assert await host.get(box, "b").work() == ["no", True, True]


def test_the_input_gate_holds_tasks_that_were_started_earlier(play):
    async def work(self):
        order, go = [], asyncio.Event()

        async def note(text):
            await go.wait()
            order.append(text)

        async def alone():
            go.set()
            await asyncio.create_task(note("started inside"))
            await asyncio.sleep(5 * TICK)
            order.append("the block's end")

        earlier = asyncio.create_task(note("started earlier"))
        await self.ctx.block_concurrency_while(alone)
        await earlier
        return order

    box = actor(work=work)

    @play(box)
    async def scenario(host):
        order = await host.get(box, "b").work()
        assert order == ["started inside", "the block's end", "started earlier"]


def test_an_await_inside_a_transaction_undoes_it_in_a_task_too(play):
    async def split(self):
        with self.ctx.storage.transaction():
            self.ctx.storage.kv.put("half", 1)
            await asyncio.sleep(0)

    async def work(self):
        for attempt in (split(self), asyncio.create_task(split(self))):
            with pytest.raises(TransactionError):
                await attempt
        return self.ctx.storage.kv.get("half")

    box = actor(work=work)

    @play(box)
    async def scenario(host):
        assert await host.get(box, "b").work() is None


def test_a_reset_cancels_every_task_once_and_lets_it_clean_up(play):
    seen, done = [], []

    async def waiter(self, name):
        try:
            await asyncio.sleep(3600)
        except asyncio.CancelledError:
            await asyncio.sleep(TICK)  # As a pool does when it takes a connection back.
            with pytest.raises(AbortedError):
                self.ctx.storage.kv.put("late", name)
            seen.append(name)
            if len(seen) == 2:
                done[0].set()
            raise

    async def wait(self):
        self.task = asyncio.create_task(waiter(self, "task"))
        await waiter(self, "method")

    async def stop(self):
        await asyncio.sleep(TICK)
        self.ctx.abort()

    box = actor(wait=wait, stop=stop)

    @play(box)
    async def scenario(host):
        done.append(asyncio.Event())
        stub = host.get(box, "b")
        results = await asyncio.gather(stub.wait(), stub.stop(), return_exceptions=True)
        assert [type(each) for each in results] == [AbortedError] * 2
        await done[0].wait()
        assert sorted(seen) == ["method", "task"]


def test_a_shielded_task_may_finish_after_a_reset_and_holds_no_new_instance_up(play):
    events = []

    async def give_back():
        await asyncio.wait_for(events[0].wait(), 4)
        events[1].set()

    async def work(self):
        closing = asyncio.shield(give_back())
        await asyncio.sleep(TICK)
        with pytest.raises(AbortedError):
            self.ctx.abort()
        await closing

    box = actor(work=work, echo=Echo.echo)

    @play(box)
    async def scenario(host):
        events[:] = asyncio.Event(), asyncio.Event()
        with pytest.raises(AbortedError):
            await host.get(box, "b").work()
        assert await host.get(box, "b").echo(1) == 1
        events[0].set()
        await events[1].wait()


def test_a_task_from_an_undone_transaction_never_begins(play):
    async def work(self):
        with pytest.raises(ZeroDivisionError), self.ctx.storage.transaction():
            task = asyncio.create_task(self.ctx.storage.sync())
            raise ZeroDivisionError
        await asyncio.wait([task])
        return task.cancelled()

    box = actor(work=work)

    @play(box)
    async def scenario(host):
        assert await host.get(box, "b").work()


def test_a_task_that_exits_stops_neither_the_loop_nor_other_agents(play):
    async def leave():
        raise SystemExit(1)

    async def work(self):
        await asyncio.create_task(leave())

    box = actor(work=work)

    @play(box, Echo)
    async def scenario(host):
        with pytest.raises(RuntimeError, match="SystemExit"):
            await host.get(box, "b").work()
        assert await host.get(Echo, "e").echo(1) == 1


def test_a_busy_task_does_not_starve_other_agents(play):
    async def spin(self):
        other = asyncio.create_task(self.ctx.get(Echo, "e").echo("through"))
        while not other.done():
            await asyncio.sleep(0)
        return other.result()

    box = actor(spin=spin)

    @play(box, Echo)
    async def scenario(host):
        assert await host.get(box, "b").spin() == "through"


def test_callbacks_run_as_their_callers_code(play):
    async def walk(self, report):
        return [await report(number) for number in range(3)]

    box = actor(walk=walk)

    @play(box)
    async def scenario(host):
        async def double(number):
            await asyncio.sleep(TICK)
            return number * 2

        assert await host.get(box, "b").walk(double) == [0, 2, 4]


def test_awaiting_trio_in_an_asyncio_app_names_the_setting(play):
    async def sleep(self):
        await trio.sleep(1)

    async def wait(self):
        await trio.Event().wait()

    async def nursery(self):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep, 0)

    async def scope(self):
        with trio.move_on_after(TICK):
            await asyncio.sleep(1)

    box = actor(sleep=sleep, wait=wait, nursery=nursery, scope=scope)

    @play(box, Echo)
    async def scenario(host):
        for method in ("sleep", "wait", "nursery", "scope"):
            with pytest.raises(RuntimeError, match='async_library="trio"'):
                await getattr(host.get(box, method), method)()
        assert await host.get(Echo, "e").echo(1) == 1


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: asyncio.sleep(1),
        lambda: asyncio.sleep(0),
        lambda: asyncio.gather(asyncio.sleep(1)),
        lambda: asyncio.create_task(asyncio.sleep(1)),
        lambda: asyncio.timeout(1).__aenter__(),
        lambda: asyncio.to_thread(int),
        lambda: asyncio.Event().wait(),
    ],
)
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_asyncio_in_a_trio_app_names_the_setting(sim, mistake):
    async def work(self):
        await mistake()

    box = actor(work=work)
    sim.start(App(box))
    with pytest.raises(Exception, match='async_library="asyncio"'):
        await sim.get(box, "b").work()


def test_a_library_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="""must be "trio" or "asyncio", not 'curio'"""):
        App(Echo, async_library="curio")


class Bank(Agent):
    async def move(self):
        async def one(key):
            await asyncio.sleep(1)
            self.ctx.storage.kv.put(f"{key} out", 1)
            self.ctx.storage.kv.put(f"{key} in", 1)

        await asyncio.gather(one("a"), one("b"))

    async def move_in_halves(self):
        self.ctx.storage.kv.put("a out", 1)
        await asyncio.sleep(1)
        self.ctx.storage.kv.put("a in", 1)

    async def is_balanced(self):
        kv = self.ctx.storage.kv
        return all(kv.get(f"{key} out") == kv.get(f"{key} in") for key in "ab")

    async def start_sleepers(self, count: int, seconds: float):
        self.tasks = [asyncio.create_task(asyncio.sleep(seconds)) for _ in range(count)]

    async def refuse_to_stop(self):
        async def stubborn():
            try:
                await asyncio.sleep(3600)
            finally:
                try:
                    await asyncio.sleep(3600)
                finally:
                    stopped_at.append(asyncio.get_running_loop().time() - began)

        began = asyncio.get_running_loop().time()
        self.task = asyncio.create_task(stubborn())


bank = App(Bank, async_library="asyncio", settings=Settings(max_background_tasks=10))
stopped_at = []


def moving(method):
    @crash_everywhere(bank)
    async def scenario(sim):
        @sim.check
        async def balanced():
            assert await sim.get(Bank, "b").is_balanced()

        await getattr(sim.get(Bank, "b"), method)()

    return scenario


def test_writes_between_two_awaits_commit_together():
    moving("move")()
    with pytest.raises(SimFailure):
        moving("move_in_halves")()


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_task_keeps_its_agent_awake_and_counts_towards_the_limit(sim):
    sim.start(bank)
    await sim.get(Bank, "b").start_sleepers(1, 60)
    await asyncio.sleep(50)
    assert sim.why_awake(Bank, "b") != []
    await asyncio.sleep(3600)
    assert not sim.is_awake(Bank, "b")
    with pytest.raises(LimitError, match="max_background_tasks"):
        await sim.get(Bank, "b").start_sleepers(11, 1)


def test_clean_up_that_takes_too_long_is_cancelled_again():
    async def scenario(sim):
        await sim.get(Bank, "b").refuse_to_stop()
        await sim.advance(1)
        sim.inject("abort")
        await sim.advance(60)

    stopped_at.clear()
    simulate(bank, scenario)
    assert stopped_at == [pytest.approx(6, abs=0.01)]


@pytest.mark.parametrize("waits", [False, True])
def test_a_finished_call_is_freed_without_the_garbage_collector(play, waits):
    tasks = weakref.WeakSet()

    async def work(self):
        tasks.add(asyncio.current_task())
        if waits:
            await asyncio.sleep(TICK)

    box = actor(work=work)

    @play(box)
    async def _(runtime):
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            await runtime.get(box, "b").work()
            await asyncio.sleep(TICK)
            assert not tasks
        finally:
            if was_enabled:
                gc.enable()
