"""The one way to observe a running node, after `trio.abc.Instrument`.

Metrics, the console and the log of endings are instruments. An instrument only watches: whatever it
raises is logged, and never reaches the actor. `World.note` is apart from this because a simulation
does more than watch, and may end the instance.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

if TYPE_CHECKING:
    from agentsrt.runtime.identity import ActorId
    from agentsrt.runtime.instance.endings import EndReason

P = ParamSpec("P")


class Instrument:
    """Override what you want to hear of. Each call is synchronous, so keep it short."""

    def instance_started(self, actor: ActorId) -> None: ...

    def instance_ended(self, actor: ActorId, end_reason: EndReason) -> None: ...

    def event_delivered(self, actor: ActorId) -> None: ...

    def commit_synced(self, actor: ActorId, seconds: float) -> None: ...

    def alarm_ran(self, actor: ActorId, has_failed: bool) -> None: ...

    def turn_ended(self, actor: ActorId, status: str) -> None: ...

    def emitted(self, actor: ActorId, type: str, payload: dict[str, Any]) -> None:
        """An agent's `emit`, whatever its `observability` is."""

    def overloaded(self, limit: str) -> None: ...

    def logged(self, level: int, event: str, fields: dict[str, Any]) -> None:
        """Muted or not, and from any thread. Only installed instruments are told."""


_installed: tuple[Instrument, ...] = ()


@contextmanager
def installed(instrument: Instrument) -> Iterator[None]:
    """For every node of this process."""
    global _installed
    _installed = (*_installed, instrument)
    try:
        yield
    finally:
        _installed = tuple(each for each in _installed if each is not instrument)


class Instruments:
    """A node's own instruments, and those that are installed."""

    def __init__(self, *own: Instrument) -> None:
        self._own = own
        self._installed = _installed
        self._overrides: dict[object, list[Callable[..., None]]] = {}
        """By hook. This is on the path of every event, so no empty method is called."""

    def tell(
        self, hook: Callable[Concatenate[Instrument, P], None], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        if self._installed is not _installed:
            self._installed, self._overrides = _installed, {}
        overrides = self._overrides
        if hook not in overrides:
            methods = (getattr(each, hook.__name__) for each in (*self._own, *_installed))
            overrides[hook] = [each for each in methods if each.__func__ is not hook]
        for method in overrides[hook]:
            try:
                method(*args, **kwargs)
            except Exception:
                # Not through our own log, which would tell this instrument again.
                logging.getLogger("agentsrt").exception("instrument:error")
