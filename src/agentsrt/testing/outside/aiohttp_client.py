"""aiohttp has no transport to replace, so it gets a connection with `sim.http` at its far end."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import h11
import httpx2

from agentsrt.runtime.aio.crossing import await_trio

if TYPE_CHECKING:
    from agentsrt.testing.outside.mocks import MockHttp

_FRAMING = (b"connection", b"transfer-encoding")


def connect_to_mocks(aiohttp: Any, http: MockHttp, real: Any) -> Any:
    async def create_connection(connector: Any, request: Any, *args: Any) -> Any:
        try:
            is_mocked = http._takes(request.method, str(request.url))
        except httpx2.ConnectError as error:
            raise aiohttp.ClientConnectionError(str(error)) from None
        if not is_mocked:
            with http._network.reported():
                return await real(connector, request, *args)
        protocol = connector._factory()
        protocol.connection_made(_Connection(http, str(request.url), protocol))
        return protocol

    return create_connection


class _Connection(asyncio.Transport):
    """It carries one request."""

    def __init__(self, http: MockHttp, url: str, client: asyncio.Protocol) -> None:
        super().__init__()
        self._http = http
        self._url = url
        self._client = client
        self._server = h11.Connection(h11.SERVER)
        self._body = bytearray()
        self._is_closed = False
        self._serving: asyncio.Task[None] | None = None

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not data:  # To h11, that would be the end of the connection.
            return
        self._server.receive_data(bytes(data))
        while isinstance(event := self._server.next_event(), h11.Event):
            if isinstance(event, h11.Request):
                self._head = event
                if self._server.they_are_waiting_for_100_continue:
                    go_on = h11.InformationalResponse(status_code=100, headers=[])
                    asyncio.get_running_loop().call_soon(self._send, go_on)
            elif isinstance(event, h11.Data):
                self._body += event.data
            else:
                self._serving = asyncio.create_task(self._serve())
                return

    async def _serve(self) -> None:
        http, head = self._http, self._head
        request = httpx2.Request(
            head.method.decode(), self._url, headers=list(head.headers), content=bytes(self._body)
        )
        # aiohttp reports a connection that closes early in its own way.
        with suppress(Exception):
            if http._cannot_wait():
                response = http._answer_now(request)
                self._send_head(response)
                self._send(h11.Data(b"".join(response.stream)))  # type: ignore[arg-type]
            else:
                self._send_head(response := await await_trio(http._answer_within(request, None)))
                chunks = http._chunks(response, None)
                while (chunk := await await_trio(anext(chunks, None))) is not None:
                    self._send(h11.Data(chunk))
            self._send(h11.EndOfMessage())
        self.close()

    def _send_head(self, response: httpx2.Response) -> None:
        headers = [each for each in response.headers.raw if each[0].lower() not in _FRAMING]
        headers.append((b"connection", b"close"))
        reason = response.reason_phrase
        self._send(h11.Response(status_code=response.status_code, headers=headers, reason=reason))

    def _send(self, event: h11.Event) -> None:
        if not self._is_closed and (data := self._server.send(event)):
            self._client.data_received(data)

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            asyncio.get_running_loop().call_soon(self._client.connection_lost, None)
            if self._serving is not None and self._serving is not asyncio.current_task():
                self._serving.cancel()

    abort = close

    def is_closing(self) -> bool:
        return self._is_closed

    def pause_reading(self) -> None:
        pass

    def resume_reading(self) -> None:
        pass
