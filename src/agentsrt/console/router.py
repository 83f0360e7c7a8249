"""Puts the console in front of an app. Until someone opens it, it only keeps the timeline."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from agentsrt.agents.hosting import handler_of
from agentsrt.agents.paths import mounted_path
from agentsrt.console.address import published_address
from agentsrt.console.guard import PREFIX, Guard
from agentsrt.console.timeline import Timeline
from agentsrt.runtime.server.handler import RequestHandler
from agentsrt.runtime.settings import Settings

if TYPE_CHECKING:
    from agentsrt.agents.hosting import Runtime
    from agentsrt.console.routes import Routes


@contextmanager
def open_console(
    runtime: Runtime, guard: Guard, data: Path, server_url: str
) -> Iterator[RequestHandler]:
    """The app's handler, with the console in front."""
    with Timeline().recording() as timeline, published_address(data, server_url):
        yield ConsoleRouter(handler_of(runtime), runtime, guard, timeline)


class ConsoleRouter:
    def __init__(
        self, inner: RequestHandler, runtime: Runtime, guard: Guard, timeline: Timeline
    ) -> None:
        self._inner = inner
        self._runtime = runtime
        self._guard = guard
        self._timeline = timeline

    @property
    def settings(self) -> Settings:
        return self._inner.settings

    def is_for_actor(self, scope: Scope) -> bool:
        return _is_ours(scope) or self._inner.is_for_actor(scope)

    async def fetch(self, request: Request) -> Response:
        if _is_ours(request.scope):
            return await self._routes.answer(request)
        return await self._inner.fetch(request)

    async def own_routes(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._inner.own_routes(scope, receive, send)

    async def answer_peer(self, question: bytes) -> bytes:
        return await self._routes.answer_peer(question)

    @cached_property
    def _routes(self) -> Routes:
        from agentsrt.console.routes import Routes

        return Routes(self._runtime, self._guard, self._timeline)


def _is_ours(scope: Scope) -> bool:
    path = mounted_path(scope)
    return path.startswith(PREFIX) and path[len(PREFIX) : len(PREFIX) + 1] in ("", "/")
