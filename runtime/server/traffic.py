"""The bounds that all of a server's connections share, whatever carries them."""

from functools import partial

from starlette.types import Scope

from agentsrt.runtime.buffers import Buffers
from agentsrt.runtime.diagnostics.instrument import Instrument, Instruments
from agentsrt.runtime.server.clients import Clients, Visit
from agentsrt.runtime.settings import Settings

PROBES = ("/_agentsrt/health", "/_agentsrt/ready")


class Traffic:
    def __init__(self, settings: Settings, instruments: Instruments | None = None) -> None:
        self._instruments = instruments or Instruments()
        self.buffers = Buffers(settings, partial(self._overloaded, "buffers"))
        is_limited = settings.max_client_connections or settings.max_client_rate
        self.clients = Clients(settings, self._overloaded) if is_limited else None

    def visit(self, scope: Scope, connection: Visit | None) -> Visit | None:
        """What a request counts against. Without a visit of its TCP connection, it gets its own."""
        return connection or (None if self.clients is None else self.clients.visit_for(scope))

    def _overloaded(self, limit: str) -> None:
        self._instruments.tell(Instrument.overloaded, limit)


def is_probe(scope: Scope) -> bool:
    """A balancer that is refused takes a healthy node out of service."""
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    return scope["type"] == "http" and path in PROBES
