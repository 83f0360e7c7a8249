"""Answers three paths under /_agentsrt/, and passes every other request on."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import trio
from starlette.responses import PlainTextResponse, Response

from agentsrt.agents.paths import mounted_path
from agentsrt.console.guard import PREFIX, Guard
from agentsrt.runtime.backend.local import LocalBackend
from agentsrt.runtime.sockets import POLICY_VIOLATION

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from starlette.requests import Request
    from starlette.types import Receive, Scope, Send

    from agentsrt.operations.exposition import Family
    from agentsrt.runtime.node import Node
    from agentsrt.runtime.server.handler import RequestHandler
    from agentsrt.runtime.settings import Settings

HEALTH, READY, METRICS = f"{PREFIX}/health", f"{PREFIX}/ready", f"{PREFIX}/metrics"
_PATHS = frozenset({HEALTH, READY, METRICS})
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class OperationsRouter:
    """The outermost handler: these answers are about this very process, so none is forwarded."""

    def __init__(self, inner: RequestHandler, node: Node, guard: Guard, stop: trio.Event) -> None:
        self._inner = inner
        self._node = node
        self._guard = guard
        self._stop = stop
        self.ready_checks: list[Callable[[], bool]] = []
        """The node is ready only while all of these hold. They must not wait."""
        self.collectors: list[Callable[[], Iterable[Family]]] = []
        """More metrics, asked for at each scrape."""
        self._started_at = time.time()
        # The default threads may all be taken by agents, which is just when metrics matter.
        self._one_thread = trio.CapacityLimiter(1)

    @property
    def settings(self) -> Settings:
        return self._inner.settings

    def is_for_actor(self, scope: Scope) -> bool:
        return mounted_path(scope) not in _PATHS and self._inner.is_for_actor(scope)

    async def fetch(self, request: Request) -> Response:
        return await self._inner.fetch(request)

    async def own_routes(self, scope: Scope, receive: Receive, send: Send) -> None:
        if mounted_path(scope) not in _PATHS:
            await self._inner.own_routes(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": POLICY_VIOLATION})
        else:
            response = await self._answer(scope)
            response.headers["cache-control"] = "no-store"
            await response(scope, receive, send)

    async def _why_not_ready(self) -> str | None:
        """Anyone may ask, so the answer names no path."""
        if self._stop.is_set() or self._node.stopping:
            return "not ready"
        if isinstance(backend := self._node.backend, LocalBackend) and await backend.is_full():
            return "not ready: the disk is full"
        return None if all(check() for check in self.ready_checks) else "not ready"

    async def _answer(self, scope: Scope) -> Response:
        # HAProxy's checks use OPTIONS unless they are told otherwise.
        if scope["method"] not in ("GET", "HEAD", "OPTIONS"):
            return PlainTextResponse("Use GET.\n", 405, {"allow": "GET, HEAD, OPTIONS"})
        if mounted_path(scope) == METRICS:
            return self._guard.refusal(scope) or await self._metrics()
        if mounted_path(scope) == READY and (reason := await self._why_not_ready()):
            return PlainTextResponse(f"{reason}\n", 503)
        return PlainTextResponse("ok\n")

    async def _metrics(self) -> Response:
        from agentsrt.operations import metrics, process

        families = metrics.measure(self._node, await self._why_not_ready() is None)
        families += [family for collect in self.collectors for family in collect()]
        families += await trio.to_thread.run_sync(
            process.measure, self._started_at, limiter=self._one_thread
        )
        return Response("".join(map(str, families)), media_type=_PROMETHEUS_TEXT)
