"""`serve --cluster`: this process as one node of several. A single node never imports this."""

import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import trio

from agentsrt.agents.app import App
from agentsrt.agents.hosting import Runtime, node_of, open_runtime_on
from agentsrt.cli.cluster_options import ADDRESS_VARIABLE, ClusterOptions
from agentsrt.cli.errors import CommandError
from agentsrt.cli.output import Output
from agentsrt.console.router import ConsoleRouter
from agentsrt.operations.cluster import ClusterMetrics
from agentsrt.operations.router import OperationsRouter
from agentsrt.runtime.backend.catalogue import FILE_NAME as CATALOGUE
from agentsrt.runtime.cluster import joining
from agentsrt.runtime.cluster.handshake import SECRET_VARIABLE, Credentials, Secret
from agentsrt.runtime.cluster.router import HAND_OVER_TIMEOUT, ClusterRouter, open_router
from agentsrt.runtime.cluster.tls import ALLOW_PLAIN_VARIABLE, Tls, TlsError, TlsFiles
from agentsrt.runtime.errors import ConnectionLostError
from agentsrt.runtime.postgres import postgres_backend
from agentsrt.runtime.postgres.placement import ClusterError, LeaseTiming
from agentsrt.runtime.server.address import format_address
from agentsrt.runtime.server.handler import RequestHandler
from agentsrt.runtime.settings import Settings
from agentsrt.runtime.world import World

_TIMING = LeaseTiming()
_CURE = f"Give each node an address of its own that the others can reach, in {ADDRESS_VARIABLE}."


class Member:
    address: str
    router: ClusterRouter

    def __init__(self, options: ClusterOptions, output: Output) -> None:
        self._options = options
        self._output = output
        try:
            # A secret from a file often ends in a line break on some machines and not on others.
            self._secret = Secret(os.environ.get(SECRET_VARIABLE, "").strip())
        except ValueError as error:
            raise CommandError(str(error)) from None
        try:
            self._advertised = options.advertise and joining.parse_address(options.advertise)
        except ValueError:
            raise CommandError(
                f"--advertise or {ADDRESS_VARIABLE} must be the HOST or HOST:PORT at which other "
                "nodes reach this one, such as 10.0.0.5:8787."
            ) from None

    @staticmethod
    def time_to_hand_over(settings: Settings) -> float:
        """Beyond what a single node takes to stop."""
        return HAND_OVER_TIMEOUT + settings.shutdown_timeout

    @asynccontextmanager
    async def open(
        self, app: App, data: Path, listener: trio.SocketListener
    ) -> AsyncIterator[Runtime]:
        if (data / CATALOGUE).exists():
            self._output.warn(
                "cluster:local_data",
                f"{data} holds agents from a single node, which the cluster does not serve. "
                "Move them with `agentsrt export` and `agentsrt import`.",
            )
        self.address = self._address_of(listener)
        self._credentials = Credentials(self._secret, self._open_tls())
        world, takes_agents = World(), not self._options.forward_only
        try:
            backend = postgres_backend(
                self._options.url, address=self.address, cache=data, takes_agents=takes_agents
            )
            async with (
                open_runtime_on(app, backend, world) as runtime,
                open_router(
                    node_of(runtime), backend.placement, self._credentials, {"runtime": runtime}
                ) as self.router,
            ):
                yield runtime
        except ClusterError as error:
            raise CommandError(str(error)) from None

    async def join(self, handler: OperationsRouter, inner: RequestHandler) -> None:
        """Call it once this node accepts links, since others may be joining just now too."""
        has_joined = False
        handler.ready_checks.append(lambda: has_joined and self.router.placement.is_ready)
        handler.collectors.append(ClusterMetrics(self.router).measure)
        if isinstance(inner, ConsoleRouter):
            self.router.answer_peer = inner.answer_peer
        others = set(await self._other_addresses()) - {self.address}
        greetings = await joining.greet(others, self._credentials)
        # If some agree with this node, it is not the odd one out.
        if greetings.mismatches and not greetings.answered:
            raise CommandError(str(greetings.mismatches[0]))
        has_joined = True

    async def check_addresses(self) -> None:
        # Until then a dead node is still listed, perhaps the one whose address this has taken.
        await trio.sleep(_TIMING.duration + _TIMING.renew_every)
        others = set(await self._other_addresses())
        if self.address in others:
            message = f"Another node also says that it is at {self.address}. {_CURE}"
            self._output.warn("cluster:address", message)
        for address in (await joining.greet(others - {self.address}, self._credentials)).silent:
            message = f"Nothing answers at {address}: that node has died, or is elsewhere. {_CURE}"
            self._output.warn("cluster:address", message)

    def _open_tls(self) -> Tls | None:
        if not self._options.tls_files:
            return None
        if allows_plain := os.environ.get(ALLOW_PLAIN_VARIABLE, "").strip() == "1":
            self._output.warn(
                "cluster:plain_allowed",
                "This node still talks to nodes that have no TLS. Once every node has it, "
                f"restart each without {ALLOW_PLAIN_VARIABLE}.",
            )
        host = urlsplit(f"//{self.address}").hostname or ""
        try:
            return Tls(TlsFiles(*self._options.tls_files), host, allows_plain=allows_plain)
        except TlsError as error:
            raise CommandError(str(error)) from None

    async def _other_addresses(self) -> list[str]:
        placement = self.router.placement
        with suppress(ConnectionLostError):  # The renewals report an outage.
            return [e.address for e in await placement.peers() if e.id != placement.node_id]
        return []

    def _address_of(self, listener: trio.SocketListener) -> str:
        host, port = listener.socket.getsockname()[:2]
        if self._advertised:
            host, port = self._advertised[0], self._advertised[1] or port
        elif joining.is_wildcard(host):
            host = self._host_facing_database(socket.AddressFamily(listener.socket.family))
        return format_address(host, port)

    def _host_facing_database(self, family: socket.AddressFamily) -> str:
        with suppress(ValueError):
            first = urlsplit(self._options.url).netloc.rpartition("@")[2].partition(",")[0]
            if host := joining.own_address_towards(joining.parse_address(first)[0], family):
                return host
        raise CommandError(
            "This node listens on every address, and the cluster's URL does not tell which of "
            f"them other nodes should use. Check the URL, or name one in {ADDRESS_VARIABLE}."
        )
