"""Notices when code in a simulation reaches for the real network, whatever library it uses."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any

from agentsrt.runtime.diagnostics.user_code import innermost_users_line

if TYPE_CHECKING:
    from agentsrt.testing.stage import Stage

_is_reported: ContextVar[bool] = ContextVar("agentsrt.reported_connection", default=False)
_watching: list[RealNetwork] = []


class RealNetwork:
    def __init__(self, stage: Callable[[], Stage]) -> None:
        self._stage = stage
        self._thread: int | None = None
        self.is_blocked = False

    @contextmanager
    def watched(self) -> Iterator[None]:
        _listen()
        self._thread = threading.get_ident()
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)

    @property
    def is_this_threads(self) -> bool:
        return threading.get_ident() == self._thread

    def report(self, what: str) -> None:
        line = innermost_users_line(traceback.extract_stack())
        text = f"no mock answers {what}" + (f", at {line}" if line else "")
        if not self.is_blocked:
            self._stage().notice(f"The real network was used, since {text}. {_CURE}")
        elif self.is_this_threads:
            self._stage().violate(None, _BLOCKED.format(text))
        else:  # Only the simulation's thread may add to its trace.
            self._stage().violations.append(_BLOCKED.format(text))

    @contextmanager
    def reported(self) -> Iterator[None]:
        """For the sockets of a request that has been reported already."""
        token = _is_reported.set(True)
        try:
            yield
        finally:
            _is_reported.reset(token)


_CURE = "Use sim.http.mock(...), or a fake."
_BLOCKED = f"The network is blocked, and {{}}. {_CURE}"


@cache
def _listen() -> None:
    sys.addaudithook(_hear)  # Python has no way to remove one.


def _hear(event: str, args: tuple[Any, ...]) -> None:
    if event == "socket.connect":
        address = args[1]
    elif event == "socket.getaddrinfo" and args[0] is not None:
        address = args[:2]
    else:
        return
    for network in () if _is_reported.get() else _watching[-1:]:
        place = ":".join(map(str, address[:2])) if isinstance(address, tuple) else str(address)
        network.report(f"a connection to {place}")
        if network.is_blocked:
            raise ConnectionRefusedError(f"The simulation blocks the connection to {place}.")
