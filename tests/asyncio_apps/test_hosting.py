"""The runtime as a guest in an asyncio program, and our awaitables as its code uses them."""

import asyncio
import inspect
import logging
import re
import threading
from contextlib import asynccontextmanager, closing
from importlib import import_module

import httpx
import pytest
import trio
import uvicorn
import uvloop
from fastapi import FastAPI
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sse_starlette import EventSourceResponse
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Route

import agentsrt
from agentsrt import (
    Agent,
    AIChatAgent,
    App,
    DataFolderError,
    RpcError,
    RpcStream,
    RuntimeThread,
    ScriptedModel,
    asgi_app,
    connect,
    generate,
    open_chat,
    open_runtime,
    rpc,
    tool,
)
from agentsrt.runtime.aio.crossing import call_app

PATIENCE = 20


class Box(Agent[int]):
    initial_state = 0

    @rpc
    async def add(self) -> int:
        await asyncio.sleep(0)
        self.set_state(self.state + 1)
        return self.state

    @rpc
    async def fail(self):
        raise KeyError("oops")

    @rpc
    async def hang(self):
        await asyncio.Event().wait()

    @rpc(streaming=True)
    async def count(self, stream: RpcStream):
        for number in range(3):
            await asyncio.sleep(0)
            stream.send(number)

    async def where(self):
        return [id(asyncio.get_running_loop()), threading.get_ident()]

    async def relay(self, url: str):
        async with asyncio.timeout(PATIENCE), self.ctx.http.stream("GET", url) as response:
            return "".join([text async for text in response.aiter_text()])

    async def on_request(self, request):
        async def words():
            for word in ("one ", (await request.body()).decode()):
                await asyncio.sleep(0)
                yield word

        return (EventSourceResponse if "sse" in request.query_params else StreamingResponse)(
            words()
        )


class SlowModel:
    async def stream(self, request):
        has_result = request.messages[-1].role == "tool"
        script = ScriptedModel().reply("Done." if has_result else ScriptedModel.call("nap", {}))
        async for event in script.stream(request):
            await asyncio.sleep(0)
            yield event


class Bot(AIChatAgent):
    async def on_chat_message(self, ctx):
        async for chunk in ctx.generate(SlowModel()):
            await asyncio.sleep(0)
            yield chunk

    @tool(needs_approval=lambda input: asyncio.sleep(0, False))
    async def nap(self) -> str:
        return await asyncio.to_thread(str, "rested")


async def own_route(request):
    await asyncio.sleep(0)
    return PlainTextResponse(str(await request.state.runtime.get(Box, "route").add()))


app = App(
    Box,
    Bot,
    routes=[Route("/add", own_route)],
    async_library="asyncio",
    settings=agentsrt.Settings(shutdown_timeout=0.01),
)


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return lambda main: request.param(asyncio.wait_for(main(), PATIENCE))


@asynccontextmanager
async def mounted(data, **options):
    agents = asgi_app(app, data=data, **options)
    site = FastAPI(lifespan=agents.lifespan)
    site.mount("/ai", agents)
    server = uvicorn.Server(uvicorn.Config(site, "127.0.0.1", 0, log_config=None, ws="wsproto"))
    serving = asyncio.create_task(server.serve())
    while not (server.started or serving.done()):
        await asyncio.sleep(0.01)
    url = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/ai"
    try:
        async with httpx.AsyncClient(base_url=url, trust_env=False) as client:
            yield agents, url, client
    finally:
        server.should_exit = True
        await serving


def test_agents_run_on_the_hosts_own_loop_and_leave_nothing_behind(run, tmp_path):
    @run
    async def main():
        loop, tasks = asyncio.get_running_loop(), asyncio.all_tasks()
        for count in (1, 2):
            async with open_runtime(app, data=tmp_path) as runtime:
                box = runtime.get(Box, "b")
                assert await box.where() == [id(loop), threading.get_ident()]
                assert await box.add() == count
                with pytest.raises(DataFolderError):
                    async with open_runtime(app, data=tmp_path):
                        pass
        await asyncio.sleep(0)
        assert (asyncio.all_tasks(), loop.get_task_factory()) == (tasks, None)
        assert not trio.lowlevel.in_trio_run()


def test_a_host_that_is_cancelled_closes_the_runtime(run, tmp_path):
    @run
    async def main():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit, open_runtime(app, data=tmp_path) as runtime:
                await runtime.get(Box, "b").add()
                limit.reschedule(0)
                await runtime.get(Box, "b").hang()
        async with open_runtime(app, data=tmp_path) as runtime:
            assert await runtime.get(Box, "b").add() == 2


def test_a_trio_app_can_be_a_guest_too(run, tmp_path):
    class Napper(Agent):
        async def nap(self):
            await trio.sleep(0.001)
            return "rested"

        async def misuse(self):
            for mistake in (asyncio.timeout(1), asyncio.TaskGroup()):
                with pytest.raises(RuntimeError, match='async_library="asyncio"'):
                    await call_app(mistake.__aenter__)
            with closing(asyncio.sleep(0)) as work:
                asyncio.create_task(work).cancel()

    @run
    async def main():
        async with open_runtime(App(Napper), data=tmp_path) as runtime:
            assert await runtime.get(Napper, "n").nap() == "rested"
            with pytest.raises(RuntimeError, match='async_library="asyncio"'):
                await runtime.get(Napper, "n").misuse()


def test_a_runtime_may_be_made_before_trio_begins(tmp_path):
    async def main(opening):
        async with opening as runtime:
            return await runtime.get(Box, "b").add()

    assert trio.run(main, open_runtime(app, data=tmp_path)) == 1


def test_work_that_an_exiting_program_cancels_is_recovered_and_not_failed(run, tmp_path):
    class Worker(Agent):
        async def start(self):
            await self.start_fiber("work", lambda fiber: asyncio.sleep(3600))

        async def on_fiber_recovered(self, fiber):
            recovered.append(fiber.name)

        async def ping(self):
            pass

    async def serve():
        async with open_runtime(workers, data=tmp_path) as runtime:
            await runtime.get(Worker, "w").start()
            started.set()
            await asyncio.sleep(3600)

    recovered, started = [], asyncio.Event()
    workers = App(Worker, async_library="asyncio")

    @run
    async def leave_it_running():
        recovered.append(asyncio.create_task(serve()))
        await started.wait()

    with RuntimeThread(workers, data=tmp_path) as handle:
        handle.call(handle.get(Worker, "w").ping)
    assert recovered[1:] == ["work"]


def test_a_task_that_an_eviction_cuts_off_is_named_in_the_log(run, tmp_path, caplog):
    class Starter(Agent):
        async def start(self):
            self.task = asyncio.create_task(asyncio.sleep(3600), name="batcher")

    @run
    async def main():
        async with open_runtime(App(Starter, async_library="asyncio"), data=tmp_path) as runtime:
            await runtime.get(Starter, "s").start()
            await runtime.end_instance(runtime.id_of(Starter, "s"), agentsrt.Ending.EVICT)

    assert "task:evicted actor='Starter/s' task='batcher'" in caplog.text


def test_a_stub_call_from_another_thread_is_passed_to_the_loop_or_refused(run, tmp_path):
    @run
    async def main():
        loop = asyncio.get_running_loop()
        async with open_runtime(app, data=tmp_path) as runtime:
            box = runtime.get(Box, "b")
            assert await box.add() == 1
            with pytest.raises(RuntimeError, match="add was not called"):
                await asyncio.to_thread(lambda: asyncio.run(box.add()))
            passed = await asyncio.to_thread(
                lambda: asyncio.run_coroutine_threadsafe(box.add(), loop)
            )
            assert (await asyncio.wrap_future(passed), await box.add()) == (2, 3)


def test_resets_leak_no_connection_of_a_shared_pool(run, tmp_path):
    engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/shop.db", pool_size=1)

    class Reader(Agent):
        async def read(self):
            async with AsyncSession(engine) as session:
                await session.execute(text("SELECT 1"))
                asyncio.get_running_loop().call_soon(self.abort_quietly)

        def abort_quietly(self):
            with pytest.raises(agentsrt.AbortedError):
                self.ctx.abort()

    @run
    async def main():
        async with open_runtime(App(Reader, async_library="asyncio"), data=tmp_path) as runtime:
            with pytest.raises(agentsrt.AbortedError):
                await runtime.get(Reader, "r").read()
        assert engine.pool.checkedout() == 0
        await engine.dispose()


def test_a_runtime_thread_runs_an_asyncio_app(tmp_path):
    with RuntimeThread(app, data=tmp_path) as handle:
        assert handle.call(handle.get(Box, "b").add) == 1


def test_a_model_can_be_asked_with_no_runtime_at_all(run):
    @run
    async def main():
        assert (await generate(ScriptedModel().reply(0.001, "Hi."), "Hello.")).text == "Hi."


def test_mounted_it_serves_requests_routes_health_and_metrics(run, tmp_path):
    @run
    async def main():
        async with mounted(tmp_path) as (agents, url, client):
            assert (await client.post("/agents/box/b", content="two")).text == "one two"
            events = await client.post("/agents/box/b?sse", content="two")
            assert events.text.split() == ["data:", "one", "data:", "two"]
            assert (await client.get("/add")).text == "1"
            assert await agents.get(Box, "b").relay(f"{url}/_agentsrt/health") == "ok\n"
            assert "agentsrt_starts_total 2" in (await client.get("/_agentsrt/metrics")).text
            assert (await client.get("/_agentsrt/")).status_code == 404


def test_the_console_is_there_if_asked_for_and_only_for_this_machine(run, tmp_path):
    @run
    async def main():
        async with mounted(tmp_path, console=True) as (_, url, client):
            page = await client.get("/_agentsrt", follow_redirects=True)
            assert (page.status_code, page.url) == (200, f"{url}/_agentsrt/")
            proxied = await client.get("/_agentsrt/", headers={"x-forwarded-for": "192.0.2.1"})
            assert proxied.status_code == 403


def test_the_client_works_from_asyncio_and_tracebacks_reach_the_hosts_log(run, tmp_path, caplog):
    @run
    async def main():
        async with mounted(tmp_path) as (_, url, _), connect(f"{url}/agents/box/b") as box:
            assert sorted(await asyncio.gather(box.call("add"), box.call("add"))) == [1, 2]
            assert (box.state, [each async for each in box.stream("count")]) == (2, [0, 1, 2])
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(box.call("hang"), 0.01)
            with pytest.raises(RpcError, match="oops"):
                await box.call("fail")
            async with open_chat(f"{url}/agents/bot/b") as chat:
                assert "".join([text async for text in chat.send("Rest.")]) == "Done."
                reply = await chat.send("Again.")
                assert reply.messages[0].tool_calls[0].output == "rested"

    [logged] = [each for each in caplog.records if each.levelno >= logging.ERROR]
    assert (logged.name, logged.exc_info[0]) == ("agentsrt", KeyError)


def public_coroutines():
    for suffix in ("", ".channels", ".pydantic_ai", ".testing", ".think"):
        module = import_module(f"agentsrt{suffix}")
        for owner in (getattr(module, name) for name in module.__all__):
            members = inspect.getmembers_static(owner) if inspect.isclass(owner) else [("f", owner)]
            for name, member in members:
                if name[0] != "_" and inspect.iscoroutinefunction(member):
                    yield member


def test_every_public_coroutine_that_waits_by_itself_can_be_awaited_from_asyncio():
    def may_wait_in_trio(function):
        source = inspect.getsource(function)
        is_marked = function.__code__.co_name == "either" or "await_trio(" in source
        return not is_marked and re.search(r"\btrio\.|await [\w.]+\.wait\w*\(\)", source)

    found = set(public_coroutines())
    assert len(found) > 100
    assert sorted(each.__qualname__ for each in found if may_wait_in_trio(each)) == []
