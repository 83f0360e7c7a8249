"""The pytest plugin: the `sim` fixture, and options for seeds and replays."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator
from functools import partial, wraps
from typing import Any

import pytest
import trio

from agentsrt.agents.app import App, library_of
from agentsrt.runtime.aio.app_task import AppTask
from agentsrt.runtime.aio.crossing import AsyncLibrary, app_library
from agentsrt.testing import report
from agentsrt.testing.api import plan_for, raise_if_failed
from agentsrt.testing.explorer import Exploration
from agentsrt.testing.faults import Plan
from agentsrt.testing.options import Listener, options
from agentsrt.testing.runner import run_once
from agentsrt.testing.sim import Sim

Test = Callable[..., Coroutine[Any, Any, object]]


class _Tally(Listener):
    runs = 0
    cut_short = 0

    def __init__(self) -> None:
        self.of_this_test: dict[str, None] = {}

    def noticed(self, text: str) -> None:
        self.of_this_test[text] = None

    def finished(self, exploration: Exploration) -> None:
        self.runs += exploration.runs
        self.cut_short += list(exploration.verdicts.values()).count("cut short")


_NOTICES = "agentsrt_notices"
_SIM = pytest.StashKey[Sim]()
_TALLY = pytest.StashKey[_Tally]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("agentsrt")
    group.addoption("--sim-seed", type=int, metavar="N", help="Seed for every simulation.")
    group.addoption(
        "--sim-replay", metavar="PLAN", help="Run only this plan, as printed by a failure."
    )


def pytest_configure(config: pytest.Config) -> None:
    before = (options.seed, options.replay, options.listener, report.root_folder)

    def restore() -> None:
        options.seed, options.replay, options.listener, report.root_folder = before

    config.add_cleanup(restore)
    seed, replay = config.getoption("sim_seed"), config.getoption("sim_replay")
    if seed is not None and seed < 0:
        raise pytest.UsageError(f"--sim-seed must be 0 or more, not {seed}.")
    try:
        options.seed, options.replay = seed, None if replay is None else Plan.parse(replay)
    except ValueError as error:
        raise pytest.UsageError(f"--sim-replay: {error}") from None
    report.root_folder = config.rootpath
    if type(options.listener) is Listener:  # Otherwise `agentsrt chaos` has its own.
        options.listener = config.stash[_TALLY] = _Tally()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, object, object]:
    """A report's attributes reach the summary even from pytest-xdist's workers."""
    made = yield
    if (tally := item.config.stash.get(_TALLY, None)) is not None and tally.of_this_test:
        setattr(made, _NOTICES, list(tally.of_this_test))
        tally.of_this_test.clear()
    return made


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    for reports in terminalreporter.stats.values():
        for each in reports:
            for text in getattr(each, _NOTICES, ()):
                terminalreporter.line(f"agentsrt: {each.nodeid}: {text}", yellow=True)
    tally = config.stash.get(_TALLY, None)
    if tally is not None and tally.runs:
        terminalreporter.line(
            f"agentsrt: {tally.runs} runs with faults. In {tally.cut_short}, a fault raised in the "
            "scenario, so only the invariants and sim.check judged the rest."
        )


@pytest.fixture
def sim(request: pytest.FixtureRequest) -> Sim:
    """A simulation for one `async def` test. Call `sim.start(app)` first."""
    if not inspect.iscoroutinefunction(request.function):
        pytest.fail("The sim fixture needs an `async def` test. In others, call simulate().", False)
    made = request.node.stash[_SIM] = Sim(plan_for(0).seed)
    return made


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        is_async = inspect.iscoroutinefunction(getattr(item, "obj", None))
        if not (isinstance(item, pytest.Function) and is_async and "sim" in item.fixturenames):
            continue
        if (library := _chosen_library(item)) is None:
            item.obj = _following_the_app(item, item.obj)
        if library is None and item.config.pluginmanager.has_plugin("trio"):
            # pytest-trio, which runs any async fixtures, takes its loop from the first such mark.
            item.add_marker(pytest.mark.trio(run=partial(_run_test, item)), append=False)
        else:  # pytest-asyncio and anyio would run it on a loop of their own.
            vars(item)["runtest"] = partial(_run_directly, item, item.obj, library)


def _chosen_library(item: pytest.Function) -> AsyncLibrary | None:
    if "anyio_backend" not in item.fixturenames:
        return "asyncio" if item.get_closest_marker("asyncio") else None
    backend = getattr(getattr(item, "callspec", None), "params", {}).get("anyio_backend")
    return "trio" if "trio" in str(backend) else "asyncio"


def _following_the_app(item: pytest.Item, test: Test) -> Test:
    """The test is trio code, until it starts an asyncio app."""

    @wraps(test)
    async def follow(*args: Any, **kwargs: Any) -> object:
        __tracebackhide__ = True
        if _SIM not in item.stash:
            return await test(*args, **kwargs)
        own_task = trio.lowlevel.current_task()

        def switch(app: App) -> None:
            if library_of(app) == "asyncio" and trio.lowlevel.current_task() is own_task:
                app_library.set("asyncio")
                task.become_asyncio()

        item.stash[_SIM]._follow_app = switch
        with AppTask(is_deferred=True) as task:
            return await task.run(test(*args, **kwargs))

    return follow


def _run_directly(item: pytest.Function, test: Test, library: AsyncLibrary | None) -> None:
    __tracebackhide__ = True
    if _SIM not in item.stash:  # The project has a fixture of its own by that name.
        type(item).runtest(item)
        return
    given = {name: item.funcargs[name] for name in item._fixtureinfo.argnames}
    sim = item.stash[_SIM]
    raise_if_failed(run_once(lambda _: test(**given), None, plan_for(0), sim, library))


def _run_test(item: pytest.Item, test: Callable[[], Awaitable[object]], **how: Any) -> None:
    __tracebackhide__ = True
    if _SIM not in item.stash:  # The project has a fixture of its own by that name.
        trio.run(test, **how)
        return
    raise_if_failed(run_once(lambda _: test(), None, plan_for(0), item.stash[_SIM]))
