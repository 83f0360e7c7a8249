"""Outgoing HTTP: one pool for the node, and a gated, fenced client for each instance."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import ExitStack
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TYPE_CHECKING, cast

import httpx2

if TYPE_CHECKING:
    from agentsrt.runtime.instance.instance import Instance

MAX_CONNECTIONS = 1000
MAX_IDLE_CONNECTIONS = 100


def gated_client(instance: Instance) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=_Gated(instance), timeout=instance.settings.http_timeout)


class SharedPool(httpx2.AsyncBaseTransport):
    """Wraps a whole client, because only that honours the proxy environment variables."""

    def __init__(self) -> None:
        self._client = httpx2.AsyncClient(
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            limits=httpx2.Limits(
                max_connections=MAX_CONNECTIONS, max_keepalive_connections=MAX_IDLE_CONNECTIONS
            ),
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return await self._client.send(request, stream=True, auth=httpx2.Auth())

    async def aclose(self) -> None:
        await self._client.aclose()


class _Gated(httpx2.AsyncBaseTransport):
    def __init__(self, instance: Instance) -> None:
        self._instance = instance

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
        async for chunk in self._body:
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

    async def __anext__(self) -> bytes:
        self._instance.check_outward()
        chunk = await anext(self._chunks)
        self._instance.check_outward()
        return chunk

    async def aclose(self) -> None:
        with self._pending:
            try:
                if isinstance(self._chunks, AsyncGenerator):
                    await self._chunks.aclose()
            finally:
                await self._body.aclose()
