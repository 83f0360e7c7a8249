"""Real MCP servers from the official SDK: on loopback, or on stdio when run as a program."""

import os
import secrets
import socket
import time
from contextlib import asynccontextmanager
from typing import Annotated

import anyio
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.auth import OAuthToken
from pydantic import BaseModel


class Picked(BaseModel):
    number: int


def calculator(**options):
    server = MCPServer("calculator", instructions="Does sums.", log_level="CRITICAL", **options)

    @server.tool()
    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.tool()
    async def fail(reason: str) -> str:
        raise ToolError(reason)

    @server.tool()
    async def hang() -> str:
        await anyio.sleep_forever()

    @server.tool()
    async def pid() -> int:
        return os.getpid()

    @server.tool()
    async def text(size: int) -> str:
        return "x" * size

    @server.tool()
    async def learn(ctx: Context) -> None:
        server.add_tool(add, name="sum.of two")
        await ctx.notify_tools_changed()

    def ask_for_number() -> Elicit[Picked]:
        return Elicit("Which?", Picked)

    @server.tool()
    async def pick(answer: Annotated[ElicitationResult[Picked], Resolve(ask_for_number)]) -> str:
        return str(answer.data.number) if answer.action == "accept" else answer.action

    @server.prompt()
    async def greet() -> str:
        return "Hello"

    @server.resource("memo://pi")
    async def pi() -> str:
        return "3.14"

    return server


class Issuer:
    """Approves everyone. The SDK's own routes check PKCE and the redirect."""

    def __init__(self, url):
        self.url = url
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued = []

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex()
        self.codes[code] = AuthorizationCode(
            code=code,
            scopes=[],
            expires_at=time.time() + 300,
            client_id=client.client_id,
            **params.model_dump(exclude={"state", "scopes"}),
        )
        back = str(params.redirect_uri)
        return construct_redirect_uri(back, code=code, state=params.state, iss=self.url)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, *_):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.issued += [access, refresh]
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=[])
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        return OAuthToken(access_token=access, refresh_token=refresh)

    exchange_refresh_token = exchange_authorization_code


class Served:
    """Can be stopped and started again on the same port."""

    def __init__(self, nursery, sse, oauth, legacy, registers):
        self._registers = registers
        self._nursery, self._sse, self._legacy = nursery, sse, legacy
        self._socket = self._bound(0)
        self.port = self._socket.getsockname()[1]
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url = self.origin + ("/sse" if sse else "/mcp")
        self.issuer = Issuer(self.origin) if oauth else None
        self.requests = []

    async def start(self):
        self._socket = self._socket or self._bound(self.port)
        self._scope, self._stopped = anyio.CancelScope(), anyio.Event()
        await self._nursery.start(self._serve)

    async def stop(self):
        self._scope.cancel()
        await self._stopped.wait()

    def _bound(self, port):
        listener = socket.socket()
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("127.0.0.1", port))
        listener.listen()
        return listener

    def _app(self):
        options = {}
        if self.issuer:
            options["auth_server_provider"] = self.issuer
            options["auth"] = AuthSettings(
                issuer_url=self.origin,
                resource_server_url=self.url,
                validate_token_resource=False,
                client_registration_options=ClientRegistrationOptions(enabled=self._registers),
            )
        server = calculator(**options)
        return server.sse_app() if self._sse else server.streamable_http_app()

    def _metadata(self):
        """The SDK's server does not offer client metadata URLs by itself."""
        return {
            "issuer": self.origin,
            "authorization_endpoint": f"{self.origin}/authorize",
            "token_endpoint": f"{self.origin}/token",
            "client_id_metadata_document_supported": True,
        }

    async def _serve(self, task_status):
        import trio
        from hypercorn.app_wrappers import ASGIWrapper
        from hypercorn.config import Config
        from hypercorn.trio.tcp_server import TCPServer
        from hypercorn.trio.worker_context import WorkerContext
        from starlette.responses import JSONResponse, Response

        app, config = self._app(), Config()
        config.errorlog = None

        async def watched(scope, receive, send):
            headers = {key.decode(): value.decode() for key, value in scope["headers"]}
            self.requests.append((scope["path"], headers))
            is_too_new = self._legacy and headers.get("mcp-method") == "server/discover"
            if scope["path"].endswith("oauth-authorization-server") and not self._registers:
                return await JSONResponse(self._metadata())(scope, receive, send)
            await (Response(status_code=400) if is_too_new else app)(scope, receive, send)

        async def answer(stream):
            await TCPServer(ASGIWrapper(watched), config, WorkerContext(None), {}, stream)

        listener = trio.SocketListener(trio.socket.from_stdlib_socket(self._socket))
        self._socket = None
        with self._scope:
            async with app.router.lifespan_context(app):
                task_status.started()
                await trio.serve_listeners(answer, [listener])
        self._stopped.set()


@asynccontextmanager
async def mcp_server(sse=False, oauth=False, legacy=False, registers=True):
    async with anyio.create_task_group() as nursery:
        served = Served(nursery, sse, oauth, legacy, registers)
        await served.start()
        yield served
        await served.stop()


if __name__ == "__main__":
    calculator().run()
