"""The accept loop. It carries actors' WebSockets and GETs, and gives Hypercorn everything else."""

from __future__ import annotations

import errno
from typing import TYPE_CHECKING, Protocol

import trio
from starlette.types import Scope

from agentsrt.runtime.buffers import Buffers
from agentsrt.runtime.capacity import Capacity
from agentsrt.runtime.diagnostics import tracing
from agentsrt.runtime.diagnostics.logs import log_error
from agentsrt.runtime.server.asgi import HandlerAsgi
from agentsrt.runtime.server.clients import Visit
from agentsrt.runtime.server.handler import RequestHandler
from agentsrt.runtime.server.head import Head, peek_request
from agentsrt.runtime.server.open_files import OpenFiles
from agentsrt.runtime.server.plain_get import PlainGet, is_plain_get
from agentsrt.runtime.server.spare_memory import return_spare_memory
from agentsrt.runtime.server.traffic import Traffic
from agentsrt.runtime.server.upgrade import carry_upgrade, is_upgrade
from agentsrt.runtime.server.wire import KEEP_ALIVE_TIMEOUT, Wire

if TYPE_CHECKING:
    from agentsrt.runtime.server.plain_http import HttpCarrier

BACKLOG = 65_535
"""The kernel lowers it to its own limit."""
SURPLUS_TIMEOUT = 2.0
"""How long a connection beyond its client's bound has to show that it is a probe or a node."""
_OUT_OF_RESOURCES = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS}


class Links(Protocol):
    """In a cluster, other nodes connect to the same port as clients."""

    def is_link(self, scope: Scope) -> bool: ...

    async def carry_link(self, wire: Wire, scope: Scope, buffers: Buffers) -> None: ...


async def open_listeners(host: str, port: int) -> list[trio.SocketListener]:
    """One for each address of `host`. Raises OSError if the port is busy or the host unknown."""
    return await trio.open_tcp_listeners(port, host=host, backlog=BACKLOG)


async def serve(
    handler: RequestHandler,
    listeners: list[trio.SocketListener],
    stop: trio.Event,
    links: Links | None = None,
    capacity: Capacity | None = None,
    traffic: Traffic | None = None,
) -> None:
    """Once `stop` is set, close the listeners and idle connections, and wait for the others.

    With the node's `capacity`, it also looks after the process's open files and memory.
    """
    async with trio.open_nursery() as nursery:
        if capacity is not None:
            nursery.start_soon(return_spare_memory, capacity)
        files, traffic = OpenFiles(capacity or Capacity(0)), traffic or Traffic(handler.settings)
        await _Server(handler, stop, links, files, traffic).run(listeners)
        nursery.cancel_scope.cancel()


class _Server:
    def __init__(
        self,
        handler: RequestHandler,
        stop: trio.Event,
        links: Links | None,
        files: OpenFiles,
        traffic: Traffic,
    ) -> None:
        self._handler = handler
        self._links = links
        self._stop = stop
        self._files = files
        self._traffic = traffic
        self._awaiting_request: set[trio.CancelScope] = set()
        self._http: HttpCarrier | None = None
        self._importing = trio.CapacityLimiter(1)  # Agents may have taken all the default threads.

    async def run(self, listeners: list[trio.SocketListener]) -> None:
        async with trio.open_nursery() as self._connections:
            try:
                async with trio.open_nursery() as accepting:
                    for listener in listeners:
                        accepting.start_soon(self._accept, listener)
                    await self._stop.wait()
                    accepting.cancel_scope.cancel()
            finally:
                for listener in listeners:
                    listener.socket.close()
            for waiting in self._awaiting_request:
                waiting.cancel()
            if self._http is not None:
                await self._http.close_idle_connections()

    async def _accept(self, listener: trio.SocketListener) -> None:
        while True:
            await self._files.wait_for_room()
            try:
                stream = await listener.accept()  # This also sets TCP_NODELAY.
            except OSError as error:
                if error.errno not in _OUT_OF_RESOURCES:
                    raise
                await self._files.pause(str(error))
            else:
                self._files.note_connections(+1)
                wire = Wire(stream, self._handler.settings.slow_reader_timeout)
                self._connections.start_soon(self._carry, wire)

    async def _carry(self, wire: Wire) -> None:
        visit = self._visit_of(wire)
        try:
            if visit is None or visit.may_wait:
                with tracing.within(None):  # The program may serve inside a span of its own.
                    await self._dispatch(wire, visit)
            else:
                _turn_away(wire, visit)
        except Exception as error:  # One connection must not end the server.
            wire.cut()
            log_error("server:error", error)
        finally:
            wire.close()
            self._files.note_connections(-1)
            if visit is not None:
                visit.leave()

    def _visit_of(self, wire: Wire) -> Visit | None:
        if self._traffic.clients is None:
            return None
        try:
            peer = wire.socket.getpeername()[0]
        except OSError:
            peer = ""
        return self._traffic.clients.visit_from(peer)

    async def _dispatch(self, wire: Wire, visit: Visit | None) -> None:
        handler = self._handler
        patience = handler.settings.slow_reader_timeout
        if visit is not None and not visit.has_place:
            patience = min(patience, SURPLUS_TIMEOUT)
        try:
            head = await self._next_request(wire, visit, patience)
            while head and is_plain_get(head.scope) and handler.is_for_actor(head.scope):
                wire.skip(head.size)
                app = HandlerAsgi(handler, self._traffic, visit, wire.cut)
                if not await PlainGet(wire, head.parser).answer(app, head.scope):
                    return await wire.linger()
                del head  # An idle connection would keep the request in memory.
                head = await self._next_request(wire, visit, KEEP_ALIVE_TIMEOUT)
        except EOFError:
            return
        if head is None:
            return await self._carry_http(wire, visit)
        scope, size = head.scope, head.size
        del head  # An open socket would keep the parser in memory.
        if self._links is not None and self._links.is_link(scope):
            wire.skip(size)
            if visit is not None:
                visit.leave()  # A node is no client, and must prove itself at once.
            await self._links.carry_link(wire, scope, self._traffic.buffers)
        elif is_upgrade(scope) and handler.is_for_actor(scope):
            wire.skip(size)
            await carry_upgrade(handler, self._traffic, wire, scope, visit)
        else:
            await self._carry_http(wire, visit)

    async def _next_request(self, wire: Wire, visit: Visit | None, patience: float) -> Head | None:
        """Like `peek_request`. It also raises EOFError at a stop, or if none comes in time."""
        if self._stop.is_set():
            raise EOFError
        with trio.move_on_after(patience) as waiting:
            self._awaiting_request.add(waiting)
            try:
                head = await peek_request(wire)
            finally:
                self._awaiting_request.remove(waiting)
        if self._stop.is_set():
            raise EOFError
        if waiting.cancelled_caught:
            if visit is not None and not visit.has_place:
                _turn_away(wire, visit)
            raise EOFError
        return head

    async def _carry_http(self, wire: Wire, visit: Visit | None) -> None:
        if self._http is None:
            # Hypercorn loads slowly: neither the start nor running agents should wait for it.
            carrier = await trio.to_thread.run_sync(_import_carrier, limiter=self._importing)
            self._http = self._http or carrier(self._handler, self._traffic)
            if self._stop.is_set():
                await self._http.close_idle_connections()
        await self._http.carry(wire, visit)


def _turn_away(wire: Wire, visit: Visit) -> None:
    """Without waiting for its request, or for anything else."""
    refusal = visit.turn_away()
    headers = b"".join(b"%s: %s\r\n" % each for each in refusal.raw_headers)
    head = b"HTTP/1.1 429 Too Many Requests\r\nconnection: close\r\n%s\r\n" % headers
    wire.start_sending(head + refusal.body)


def _import_carrier() -> type[HttpCarrier]:
    from agentsrt.runtime.server.plain_http import HttpCarrier

    return HttpCarrier
