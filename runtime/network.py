"""Outgoing HTTP: one pool for the node, and a gated, fenced client for each instance."""

from __future__ import annotations

import math
import ssl
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, aclosing
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TYPE_CHECKING, cast

import httpx2
import trio

from agentsrt.runtime.aio.crossing import any_library, iterate_app

if TYPE_CHECKING:
    from agentsrt.runtime.instance.instance import Instance

MAX_CONNECTIONS = 1000
"""In use at once. More requests wait."""
REQUESTS_PER_LANE = 20
MAX_UNUSED_LANES = 5
FIND_ADDRESSES = "agentsrt_find_addresses"
"""A request's extension: a `Finder`, whose addresses are then the only ones connected to."""

Finder = Callable[[str], Awaitable[list[str]]]
"""Looks a host up, or raises. Connections are kept for each one, so it must be a plain function."""


def gated_client(instance: Instance) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=_Gated(instance), timeout=instance.settings.http_timeout)


class SharedPool(httpx2.AsyncBaseTransport):
    """Many small pools, since one looks at all of its connections twice for every request."""

    def __init__(self) -> None:
        self._tls = httpx2.create_ssl_context()
        self._places = trio.Semaphore(MAX_CONNECTIONS)
        self._lanes: set[_Lane] = set()
        self._with_room: dict[Finder | None, dict[_Lane, None]] = defaultdict(dict)
        """The last one was given back most lately, so it is likeliest to have a warm connection."""
        self._unused: dict[Finder | None, set[_Lane]] = defaultdict(set)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if "/_agentsrt" in request.url.path:
            # No console takes a relayed request for a local one, whatever else it can tell.
            request.headers["via"] = "1.1 agentsrt"
        await self._take_place(request)
        async with AsyncExitStack() as held:
            held.callback(self._places.release)
            lane = self._take_lane(request.extensions.get(FIND_ADDRESSES))
            held.push_async_callback(self._give_back, lane)
            response = await lane.client.send(request, stream=True, auth=httpx2.Auth())
            response.stream = _Held(cast(httpx2.AsyncByteStream, response.stream), held.pop_all())
            return response

    async def aclose(self) -> None:
        while self._lanes:
            await self._lanes.pop().client.aclose()

    async def _take_place(self, request: httpx2.Request) -> None:
        patience = request.extensions.get("timeout", {}).get("pool")
        with trio.move_on_after(math.inf if patience is None else patience):
            return await self._places.acquire()
        raise httpx2.PoolTimeout(f"All {MAX_CONNECTIONS} connections are in use.", request=request)

    def _take_lane(self, finder: Finder | None) -> _Lane:
        with_room = self._with_room[finder]
        lane = with_room.popitem()[0] if with_room else _Lane(self._tls, finder)
        self._lanes.add(lane)
        self._unused[finder].discard(lane)
        lane.requests += 1
        if lane.requests < REQUESTS_PER_LANE:
            with_room[lane] = None
        return lane

    async def _give_back(self, lane: _Lane) -> None:
        with_room, unused = self._with_room[lane.finder], self._unused[lane.finder]
        lane.requests -= 1
        with_room.pop(lane, None)
        if lane.requests == 0:
            if len(unused) >= MAX_UNUSED_LANES:
                self._lanes.discard(lane)
                with trio.CancelScope(shield=True):
                    return await lane.client.aclose()
            unused.add(lane)
        with_room[lane] = None


class _Lane:
    """Wraps a whole client, because only that honours the proxy environment variables."""

    def __init__(self, tls: ssl.SSLContext, finder: Finder | None) -> None:
        self.requests = 0
        self.finder = finder
        self.client = httpx2.AsyncClient(
            verify=tls,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=REQUESTS_PER_LANE),
        )
        if finder is not None:
            from agentsrt.runtime.checked_connections import connect_through  # Slow to import.

            connect_through(self.client, finder)


class _Held(httpx2.AsyncByteStream):
    """A body that keeps its place in the pool until it is closed."""

    def __init__(self, body: httpx2.AsyncByteStream, held: AsyncExitStack) -> None:
        self._body = body
        self._held = held

    async def __aiter__(self) -> AsyncIterator[bytes]:
        # A reader that is cancelled or dropped may never close the response.
        async with (
            aclosing(self),
            aclosing(cast(AsyncGenerator[bytes, None], aiter(self._body))) as body,
        ):
            async for chunk in body:
                yield chunk

    async def aclose(self) -> None:
        async with self._held:
            await self._body.aclose()


class _Gated(httpx2.AsyncBaseTransport):
    def __init__(self, instance: Instance) -> None:
        self._instance = instance

    @any_library
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        instance = self._instance
        await instance.pass_gate()
        if not isinstance(request.stream, httpx2.ByteStream):
            request.stream = _GatedUpload(instance, cast(httpx2.AsyncByteStream, request.stream))
        with ExitStack() as pending:
            pending.enter_context(instance.idle.open_request())
            response = await instance.node.network.handle_async_request(request)
            body = cast(httpx2.AsyncByteStream, response.stream)
            return httpx2.Response(
                response.status_code,
                headers=response.headers,
                stream=_FencedDownload(instance, body, pending.pop_all()),
                extensions=response.extensions,
            )


class _GatedUpload(httpx2.AsyncByteStream):
    def __init__(self, instance: Instance, body: httpx2.AsyncByteStream) -> None:
        self._instance = instance
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in iterate_app(self._body):
            await self._instance.pass_gate()
            yield chunk


class _FencedDownload(httpx2.AsyncByteStream):
    """A plain iterator rather than a generator, so that leaving it early needs no clean-up."""

    def __init__(
        self, instance: Instance, body: httpx2.AsyncByteStream, pending: ExitStack
    ) -> None:
        self._instance = instance
        self._body = body
        self._pending = pending
        self._chunks = aiter(body)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    @any_library
    async def __anext__(self) -> bytes:
        self._instance.check_outward()
        chunk = await anext(self._chunks)
        self._instance.check_outward()
        return chunk

    @any_library
    async def aclose(self) -> None:
        with self._pending:
            try:
                if isinstance(self._chunks, AsyncGenerator):
                    await self._chunks.aclose()
            finally:
                await self._body.aclose()
