"""Sets up a process that is a server and nothing else. Nearly all of its start is imports."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

COLLECTOR_THRESHOLDS = (20_000, 0, 20)
"""A collection stops every stream. So young ones stay small, and full ones, which walk every awake
agent, come only after some 800,000 objects have been kept."""
LOOKASIDE = (1200, 10)
"""The size and number of the slots that each SQLite connection sets aside. It would take 40."""


@contextmanager
def importing_for_good() -> Iterator[None]:
    """What the block loads is never garbage, so the collector skips it, now and from then on."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*COLLECTOR_THRESHOLDS)
        gc.enable()


def tune_sqlite() -> None:
    """For many small connections. SQLite takes these options only while nobody is using it."""
    if "apsw" in sys.modules:
        return
    import apsw

    apsw.shutdown()
    apsw.config(apsw.SQLITE_CONFIG_LOOKASIDE, *LOOKASIDE)
    apsw.config(apsw.SQLITE_CONFIG_MEMSTATUS, False)  # It takes a global lock for each allocation.
    apsw.initialize()


def when_imported(package: str, action: Callable[[], None]) -> None:
    """Sets a library up before its first use, without loading it for an app that has none."""
    if package in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _ImportWatch(package, action))


class _ImportWatch:
    def __init__(self, package: str, action: Callable[[], None]) -> None:
        self._package = package
        self._action = action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self._package else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                self._action()

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec
