"""The base class of everything that the runtime hosts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from agentsrt.runtime.marks import check_needs

if TYPE_CHECKING:
    from agentsrt.runtime.context import ActorContext
    from agentsrt.runtime.instance.alarm import AlarmInfo
    from agentsrt.runtime.web_socket import WebSocket


class Actor:
    """A named object with its own mailbox, SQLite file and alarm.

    The first event constructs it, and it can leave memory at any time with no warning: what
    matters belongs in `self.ctx.storage`. Stubs reach its public `async def` methods.
    """

    stored_name: ClassVar[str | None] = None
    """Set this to the class's old name when you rename it. Subclasses do not inherit it."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_needs(cls)

    def __init__(self, ctx: ActorContext) -> None:
        self.ctx = ctx

    async def prepare_instance(self) -> None:
        """Runs alone before the first event. If it raises, the next event tries it again.

        With `Settings.strict_actors`, an error resets the instance, as one in the constructor does.
        """

    async def fetch(self, request: Request) -> Response:
        """Answer a request, or take its socket with `ctx.accept_web_socket`."""
        return PlainTextResponse("Not implemented", 404)

    async def alarm(self, info: AlarmInfo) -> None:
        """Runs at least once when the alarm is due. Raising asks for a retry."""

    async def web_socket_message(self, socket: WebSocket, message: str | bytes) -> None:
        """A message came on an accepted socket."""

    async def web_socket_close(
        self, socket: WebSocket, code: int, reason: str, was_clean: bool
    ) -> None:
        """An accepted socket ended. A peer that vanished gives 1006."""

    async def web_socket_error(self, socket: WebSocket, error: Exception) -> None:
        """The peer broke the protocol or a limit. `web_socket_close` follows."""


def stored_name(cls: type[Actor]) -> str:
    pinned: str | None = vars(cls).get("stored_name")
    return pinned or cls.__name__
