"""Signing in to a server. The SDK takes each step, and all that lies between two is stored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode, urljoin

import httpx2
import msgspec
from mcp.client.oauth import (
    AuthorizationFailedError,
    AuthorizationRequiredError,
    AuthorizationServerMetadata,
    Challenge,
    Discovery,
    OAuthSteps,
    PendingAuthorization,
    RegisteredClient,
    ServerSettings,
    StepContext,
    Tokens,
)

from agentsrt.agents import wire
from agentsrt.agents.mcp.addresses import check_url
from agentsrt.agents.mcp.http import GuardedTransport
from agentsrt.agents.mcp.records import SIGN_IN_SECONDS, Registry, RemoteServer, SignIn
from agentsrt.agents.mcp.status import McpError
from agentsrt.runtime.context import ActorContext

OAUTH_TIMEOUT = 20

_CLIENT_FIELDS = {
    "issuer",
    "kind",
    "client_id",
    "client_secret",
    "client_secret_expires_at",
    "token_endpoint_auth_method",
}
_steps = OAuthSteps()


class SignInNeeded(Exception):
    """The record now holds the URL that the user must open."""


class Authorization:
    def __init__(self, ctx: ActorContext, server: RemoteServer) -> None:
        if server.callback_url is None:
            raise McpError(
                "The server wants the user to sign in, but there is no URL to come back to. "
                "Pass callback_host and callback_path to add_mcp_server."
            )
        self._ctx = ctx
        self._server = server
        self._callback_url = server.callback_url
        self._context = StepContext(
            server_url=server.url,
            client_name=ctx.id.class_name,
            client_metadata_url=server.client.metadata_url,
            http_client_factory=lambda: httpx2.AsyncClient(transport=GuardedTransport(ctx)),
            settings=ServerSettings(
                redirect_uri=server.callback_url,
                token_timeout=OAUTH_TIMEOUT,
                allow_fixed_redirect_uri=True,  # A callback's state names its server.
                allow_insecure_http=True,  # The transport decides which addresses are allowed.
                assume_pkce_support=True,
            ),
        )

    async def renew(self, challenge: Challenge, *, may_refresh: bool) -> None:
        """Returns once the token is refreshed. Otherwise it begins a sign-in."""
        context = replace(self._context, challenge=challenge)
        discovery = await _steps.discover(context)
        client = self._stored_client(discovery.authorization_server.issuer)
        tokens = self._stored_tokens(discovery, client) if client else None
        context = replace(context, tokens=tokens, reusable_client=client)
        if tokens and may_refresh and not challenge.insufficient_scope:
            try:
                return self._keep(await _steps.refresh(context, tokens))
            except AuthorizationRequiredError as error:
                if error.error_code == "invalid_client":
                    context = replace(context, reusable_client=None)
        await self._begin(context, discovery, await _steps.select_scopes(context, discovery))

    async def finish(self, sign_in: SignIn, code: str, issuer: str | None) -> None:
        server = self._server
        default = {
            "issuer": urljoin(server.url, "/"),
            "token_endpoint": urljoin(server.url, "/token"),
        }
        service = AuthorizationServerMetadata(**(_fields(sign_in.issuer_metadata) or default))
        resource = _fields(sign_in.resource_metadata).get("resource") or sign_in.resource_url
        if (client := self._stored_client(service.issuer)) is None:
            raise McpError("The app's OAuth client has changed since this began. Sign in again.")
        pending = PendingAuthorization(
            url=sign_in.auth_url,
            state=sign_in.state,
            code_verifier=sign_in.verifier,
            discovery=Discovery(authorization_server=service, resource=resource),
            client=client,
            redirect_uri=self._callback_url,
            scopes=tuple((sign_in.scope or "").split()),
            expires_at=float("inf"),  # The caller has checked it, by the agent's clock.
        )
        query = {"state": sign_in.state, "code": code} | ({"iss": issuer} if issuer else {})
        callback = f"{self._callback_url.partition('?')[0]}?{urlencode(query)}"
        try:
            self._keep(await _steps.finish_authorization(self._context, pending, callback))
        except AuthorizationFailedError as error:
            if error.response is None:
                raise McpError(
                    "The sign-in came back from the wrong issuer. Sign in again."
                ) from None
            if client.kind == "dynamic":  # The service may have forgotten it.
                server.registration = None
                self._save()
            status = error.response.status_code
            raise McpError(f"The sign-in was refused (HTTP {status}). Try again.") from None

    async def _begin(
        self, context: StepContext, discovery: Discovery, scopes: Sequence[str]
    ) -> None:
        server, service = self._server, discovery.authorization_server
        if server.client.id is None:
            client = await _steps.get_client(context, discovery, scopes)
        else:
            client = RegisteredClient(
                issuer=service.issuer,
                client_id=server.client.id,
                client_secret=server.client.secret,
            )
        pending = await _steps.start_authorization(context, discovery, client, scopes)
        await check_url(pending.url)
        state = f"{pending.state}.{server.id}"
        server.registration = client.model_dump_json(include=_CLIENT_FIELDS)
        server.tokens = None
        server.sign_in = SignIn(
            auth_url=pending.url.replace(pending.state, state),
            state=state,
            verifier=pending.code_verifier,
            expires_at=self._ctx.now() + SIGN_IN_SECONDS,
            scope=" ".join(scopes) or None,
            resource_url=discovery.resource,
            issuer_metadata=service.model_dump_json(),
        )
        self._save()
        raise SignInNeeded

    def _stored_client(self, issuer: str) -> RegisteredClient | None:
        """Credentials go only to the service that they were first used with."""
        stored = _fields(self._server.registration)
        if not stored:
            return None
        if stored.get("issuer", issuer).rstrip("/") != issuer.rstrip("/"):
            if self._server.client.secret:
                raise McpError(
                    "The server now names another sign-in service, which is not sent the client "
                    "secret. If that is expected, remove the server and add it again."
                )
            return None
        if 0 < stored.get("client_secret_expires_at", 0) < self._ctx.now():
            return None
        known = {name: value for name, value in stored.items() if name in _CLIENT_FIELDS}
        if self._server.client.secret:
            known["client_secret"] = self._server.client.secret
        elif "client_secret" not in known:
            known["token_endpoint_auth_method"] = "none"
        return RegisteredClient.model_validate({"kind": "dynamic", **known, "issuer": issuer})

    def _stored_tokens(self, discovery: Discovery, client: RegisteredClient) -> Tokens | None:
        if not (stored := _fields(self._server.tokens)):
            return None
        scopes = tuple(stored.get("scope", "").split())
        return Tokens(
            access_token=stored["access_token"],
            refresh_token=stored.get("refresh_token"),
            scopes=scopes,
            requested_scopes=scopes,
            authorization_server=discovery.authorization_server,
            resource=discovery.resource,
            client=client,
        )

    def _keep(self, tokens: Tokens) -> None:
        granted = tokens.model_dump(include={"access_token", "refresh_token"})
        self._server.tokens = wire.to_json(granted | {"scope": " ".join(tokens.scopes)})
        self._save()

    def _save(self) -> None:
        Registry(self._ctx).update(self._server)


def _fields(stored: str | None) -> dict[str, Any]:
    fields = msgspec.json.decode(stored or "{}")
    return {name: value for name, value in fields.items() if value is not None}
