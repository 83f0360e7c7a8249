"""Bounds on what one client may do: its open connections, and its messages a second.

A client is an address. Its rate is a token bucket, kept as the time at which it will be full again.
"""

from __future__ import annotations

import logging
import math
from collections import OrderedDict
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

import trio
from starlette.responses import PlainTextResponse, Response
from starlette.types import Scope

from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.settings import Settings

MAX_ABSENT_CLIENTS = 100_000
"""Those with no connection, whose rate is remembered. Beyond it the oldest is forgotten."""
MAX_WAITING_CONNECTIONS = 32
"""Of one client, beyond its bound. Each may yet turn out to be a probe or another node."""
BURST_SECONDS = 2
LEAST_BURST = 100
"""However low the rate, a page loads all at once. The console's has about 50 files."""
WARNING_INTERVAL = 60
IPV6_PREFIX = 64
"""One subscriber gets at least this network, and can use any address in it."""
UNKNOWN = "unknown"

_ROUNDING = 0.001
"""Of one message. Without it, the last of a burst could be refused."""
_PROXY_HEADERS = (b"x-forwarded-for", b"x-real-ip", b"forwarded")
_IF_BEHIND_A_PROXY = (
    "Behind a proxy, all clients have its address and share one client's limits. Have it set "
    "X-Forwarded-For, and set Settings.trusted_proxies to the number of proxies, or to 0 for none."
)


class _Client:
    __slots__ = ("address", "connections", "rested_at", "waiting")

    def __init__(self, address: str) -> None:
        self.address = address
        self.connections = 0
        self.waiting = 0
        self.rested_at = -math.inf


class Clients:
    def __init__(self, settings: Settings, on_limit: Callable[[str], None]) -> None:
        self._on_limit = on_limit
        self._proxies = settings.trusted_proxies
        self._max_connections = settings.max_client_connections or math.inf
        self._rate = rate = settings.max_client_rate
        self._burst = settings.max_client_burst or max(LEAST_BURST, BURST_SECONDS * (rate or 0))
        self._present: dict[str, _Client] = {}
        self._absent: OrderedDict[str, _Client] = OrderedDict()
        self._warned_at: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._present) + len(self._absent)

    def visit_from(self, peer: str) -> Visit | None:
        """For a new TCP connection. `None` behind proxies, where it serves many clients."""
        return None if self._proxies else self._visit(_client_at(_parse(peer)))

    def visit_for(self, scope: Scope) -> Visit:
        """For a request or WebSocket that counts as a connection by itself."""
        if self._proxies:
            # Each proxy appends its peer. Whatever stands before those, the client wrote.
            hops = _forwarded_for(scope)
            if len(hops) >= self._proxies and (address := _parse(hops[-self._proxies])):
                return self._visit(_client_at(address))
            hint = (
                f"Settings.trusted_proxies is {self._proxies}, but X-Forwarded-For has fewer "
                "addresses, so such requests count as their peer's. Have each proxy append to it."
            )
            self._warn("client:proxy", hint=hint)
        return self._visit(_client_at(_peer_of(scope)))

    def _visit(self, address: str) -> Visit:
        if address not in self._present:
            self._present[address] = self._absent.pop(address, _Client(address))
        return Visit(self, self._present[address])

    def _forget_if_gone(self, client: _Client) -> None:
        if client.connections or client.waiting:
            return
        absent, now = self._absent, trio.current_time()
        absent[client.address] = self._present.pop(client.address)
        while absent and (
            len(absent) > MAX_ABSENT_CLIENTS or next(iter(absent.values())).rested_at <= now
        ):
            absent.popitem(last=False)

    def _spend(self, client: _Client, *, may_wait: bool) -> float:
        """Seconds until the client may send. Its turn is taken if that is 0, or it will wait."""
        if self._rate is None:
            return 0
        now = trio.current_time()
        rested_at = max(client.rested_at, now)
        is_over = (rested_at - now) * self._rate > self._burst - 1 + _ROUNDING
        if may_wait or not is_over:
            client.rested_at = rested_at + 1 / self._rate
        if not is_over:
            return 0
        self._note_limit(client, "client_rate")
        return rested_at - now - (self._burst - 1) / self._rate

    def _note_limit(self, client: _Client, limit: str) -> None:
        self._on_limit(limit)
        hint = {"hint": _IF_BEHIND_A_PROXY} if self._proxies is None else {}
        self._warn("client:limited", client=client.address, limit=f"max_{limit}", **hint)

    def _look_for_proxy(self, scope: Scope) -> None:
        if self._proxies is not None:
            return
        if not any(name in _PROXY_HEADERS for name, _ in scope["headers"]):
            return
        # An ASGI host may already have taken the peer's address from the header.
        peer = _peer_of(scope)
        if peer is None or peer not in [_parse(hop) for hop in _forwarded_for(scope)]:
            self._warn("client:proxy", hint=_IF_BEHIND_A_PROXY)

    def _warn(self, event: str, **fields: str) -> None:
        if trio.current_time() >= self._warned_at.get(event, -math.inf) + WARNING_INTERVAL:
            self._warned_at[event] = trio.current_time()
            log(logging.WARNING, event, **fields)


class Visit:
    """One connection of a client. It has one of that client's places, or is waiting for one."""

    __slots__ = ("_client", "_clients", "_has_left", "has_place")

    def __init__(self, clients: Clients, client: _Client) -> None:
        self._clients = clients
        self._client = client
        self._has_left = self.has_place = False
        client.waiting += 1
        self._take_place()

    @property
    def may_wait(self) -> bool:
        return self.has_place or self._client.waiting <= MAX_WAITING_CONNECTIONS

    def refusal(self, scope: Scope) -> Response | None:
        """Counts a request. `None` lets it through."""
        self._clients._look_for_proxy(scope)
        if not self._take_place():
            return self.turn_away()
        if wait := self._clients._spend(self._client, may_wait=False):
            return _too_many("This client sends too many requests. Slow down.", wait)
        return None

    def turn_away(self) -> Response:
        self._clients._note_limit(self._client, "client_connections")
        return _too_many("This client has too many connections open. Close one.", 1)

    async def pace(self) -> None:
        """Counts a WebSocket message, and waits until it is due."""
        if wait := self._clients._spend(self._client, may_wait=True):
            await trio.sleep(wait)

    def leave(self) -> None:
        """Only the first call counts."""
        if self._has_left:
            return
        self._has_left = True
        if self.has_place:
            self._client.connections -= 1
        else:
            self._client.waiting -= 1
        self._clients._forget_if_gone(self._client)

    def _take_place(self) -> bool:
        client = self._client
        if not self.has_place and client.connections < self._clients._max_connections:
            self.has_place = True
            client.connections += 1
            client.waiting -= 1
        return self.has_place


def _too_many(text: str, wait: float) -> Response:
    return PlainTextResponse(text, 429, {"retry-after": str(math.ceil(wait))})


def _forwarded_for(scope: Scope) -> list[str]:
    values = [value for name, value in scope["headers"] if name == b"x-forwarded-for"]
    return b",".join(values).decode("latin-1").split(",")


def _peer_of(scope: Scope) -> IPv4Address | IPv6Address | None:
    return _parse((scope.get("client") or ("",))[0])


def _parse(text: str) -> IPv4Address | IPv6Address | None:
    """Some proxies add the port, which must not make each connection a new client."""
    text = text.strip()
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _client_at(address: IPv4Address | IPv6Address | None) -> str:
    if isinstance(address, IPv6Address):
        return str(IPv6Network((int(address), IPV6_PREFIX), strict=False))
    return UNKNOWN if address is None else str(address)
