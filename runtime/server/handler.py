"""What a server serves. The layer above decides which request goes where."""

from typing import Protocol

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from agentsrt.runtime.settings import Settings


class RequestHandler(Protocol):
    @property
    def settings(self) -> Settings: ...

    def is_for_actor(self, scope: Scope) -> bool:
        """Whether a request goes to `fetch`, rather than to the app's own routes."""

    async def fetch(self, request: Request) -> Response:
        """Never raises. For an upgrade, the scope holds a `Socket` under `SOCKET_KEY`."""

    async def own_routes(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The ASGI app for everything else, WebSockets included."""
