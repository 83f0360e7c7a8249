"""An app whose tools send whatever request they are told to. `agentsrt serve` runs it."""

import asyncio
import socket
import struct
import urllib.request
from urllib.error import HTTPError

import aiohttp
import httpx
import trio
import uvloop

from agentsrt import Agent, App, RetryOptions, rpc
from agentsrt.think.extensions.fetch import fetch


def by_urllib(url, method, headers, body):
    request = urllib.request.Request(url, body.encode() or None, headers, method=method)
    try:
        return urllib.request.urlopen(request).status
    except HTTPError as error:
        return error.status


async def by_aiohttp(url, method, headers, body):
    async with aiohttp.request(method, url, headers=headers, data=body) as response:
        return response.status


class Fetcher(Agent):
    @rpc
    async def send(self, way: str, url: str, method: str, headers: dict, body: str) -> int:
        request = url, method, headers, body
        match way:
            case "ctx.http":
                sent = self.ctx.http.request(method, url, headers=headers, content=body)
                return (await sent).status_code
            case "extension":
                return (await fetch(self.ctx.http, lambda host: True, *request))["status"]
            case "httpx":
                async with httpx.AsyncClient(verify=False, follow_redirects=True) as client:
                    sent = client.request(method, url, headers=headers, content=body)
                    return (await sent).status_code
            case "urllib":
                return await trio.to_thread.run_sync(by_urllib, *request)
            case "aiohttp":
                return await trio.to_thread.run_sync(asyncio.run, by_aiohttp(*request))
            case "uvloop":
                return await trio.to_thread.run_sync(uvloop.run, by_aiohttp(*request))

    @rpc
    async def send_and_hang_up(self, port: int, text: str, reset: bool) -> None:
        """It does not await, so the server reads the request only after the socket has closed."""
        with socket.create_connection(("127.0.0.1", port)) as sender:
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
            sender.sendall(text.encode())

    @rpc
    async def add(self, url: str, headers: dict) -> str:
        try:
            retry = RetryOptions(max_attempts=1)
            return str(await self.add_mcp_server("it", url, headers=headers, retry=retry))
        except Exception as error:
            return str(error)

    @rpc
    async def identity(self) -> int:
        self.number = getattr(self, "number", 0) + 1
        return self.number


app = App(Fetcher)
