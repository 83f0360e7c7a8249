"""Connections that go only to addresses which the caller has looked up and checked itself.

A name can resolve differently each time, so a check is worth something only if the connection is
then made to the very address that passed it.
"""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import httpcore2
import httpx2
import trio

NEXT_ADDRESS_DELAY = 0.25
"""How long an address may stay silent before the next is tried beside it."""


def connect_through(
    client: httpx2.AsyncClient, find: Callable[[str], Awaitable[list[str]]]
) -> None:
    """Requests that go to a proxy are left alone, since the proxy looks their names up."""
    # httpx has no option for this, and a transport of our own would switch its proxies off.
    pool = client._transport._pool  # type: ignore[attr-defined]
    assert isinstance(pool._network_backend, httpcore2.AsyncNetworkBackend)
    pool._network_backend = _Backend(find)


class _Backend(httpcore2.AsyncNetworkBackend):
    def __init__(self, find: Callable[[str], Awaitable[list[str]]]) -> None:
        self._find = find

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        streams: list[httpcore2.AsyncNetworkStream] = []
        errors: list[Exception] = []

        async def attempt(address: str, failed: trio.Event) -> None:
            try:
                streams.append(await httpcore2.TrioBackend().connect_tcp(address, port, timeout))
                attempts.cancel_scope.cancel()
            except (httpcore2.ConnectError, httpcore2.ConnectTimeout) as error:
                errors.append(error)
                failed.set()

        addresses = await self._find(host)
        try:
            async with trio.open_nursery() as attempts:
                for address in addresses:
                    attempts.start_soon(attempt, address, failed := trio.Event())
                    with trio.move_on_after(NEXT_ADDRESS_DELAY):
                        await failed.wait()
            if not streams:
                raise errors[-1]
            return streams.pop()
        finally:
            with trio.CancelScope(shield=True):
                for spare in streams:
                    await spare.aclose()
