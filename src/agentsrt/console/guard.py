"""Who may use the console, which reads every agent's data and can reset any of them.

A request passes if it carries the token, or comes straight from this machine but not from a
process that runs agents, whose tools send what a model tells them to. Either way a browser must
have sent it from the server's own origin, since any page can make it send one.
"""

from __future__ import annotations

import hmac
import os
import time
from collections.abc import Callable
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

from starlette.datastructures import Headers
from starlette.requests import cookie_parser
from starlette.responses import PlainTextResponse, Response
from starlette.types import Scope

from agentsrt.agents.origins import is_loopback
from agentsrt.agents.paths import mounted_path
from agentsrt.runtime.loopback import may_come_from_agents

PREFIX = "/_agentsrt"
TOKEN_VARIABLE = "AGENTSRT_CONSOLE_TOKEN"
PUBLIC_URL_VARIABLE = "AGENTSRT_PUBLIC_URL"
COOKIE = "agentsrt_console"
MIN_TOKEN_LENGTH = 16
SESSION_SECONDS = 12 * 60 * 60
_WITHOUT_AGENTS_DATA = (PREFIX, f"{PREFIX}/", f"{PREFIX}/metrics")
_PROXY_HEADERS = ("forwarded", "x-forwarded-", "via", "x-real-ip")


class Guard:
    def __init__(
        self,
        token: str = "",
        public_url: str = "",
        now: Callable[[], float] = time.time,
        *,
        may_be_embedded: bool = True,
    ) -> None:
        """A host program shares its process with the agents, and may ask for its own metrics."""
        is_fit = len(token) >= MIN_TOKEN_LENGTH and all("!" <= each <= "~" for each in token)
        if token and not is_fit:
            raise ValueError(
                f"{TOKEN_VARIABLE} must be {MIN_TOKEN_LENGTH} or more ASCII characters with no "
                "spaces. Make one with: openssl rand -hex 32"
            )
        self._token = token.encode()
        self._public_url = public_url
        self._now = now
        self._may_be_embedded = may_be_embedded

    @classmethod
    def from_environment(cls, *, may_be_embedded: bool = True) -> Guard:
        """Raises ValueError for a token that is too weak."""
        token, public_url = (os.environ.get(e, "") for e in (TOKEN_VARIABLE, PUBLIC_URL_VARIABLE))
        return cls(token.strip(), public_url.strip(), may_be_embedded=may_be_embedded)

    @property
    def has_token(self) -> bool:
        return bool(self._token)

    @property
    def trusts_loopback(self) -> bool:
        """A public URL means a proxy, whose requests may look just like local ones."""
        return not self._public_url

    def refusal(self, scope: Scope) -> Response | None:
        """`None` lets the request through. 401 means that the token would have done so."""
        if (foreign := self.refusal_of_other_pages(scope)) is not None:
            return foreign
        if self._carries_token(scope) or self._is_local(scope):
            return None
        if self.has_token:
            return PlainTextResponse(
                f"This needs the server's {TOKEN_VARIABLE}. Send it as 'Authorization: Bearer'.",
                401,
                {"www-authenticate": "Bearer"},
            )
        if self.trusts_loopback:
            cause = (
                "Only direct requests from the server's own machine are answered here, and none "
                "from a process that runs agents."
            )
        else:
            cause = f"{PUBLIC_URL_VARIABLE} is set, so no request counts as local."
        return PlainTextResponse(f"{cause} Start the server with {TOKEN_VARIABLE} set.", 403)

    def refusal_of_other_pages(self, scope: Scope) -> Response | None:
        headers = Headers(raw=list(scope["headers"]))
        if "origin" in headers:
            is_own = all(self._is_own(each, headers) for each in headers.getlist("origin"))
        else:  # Browsers name no origin when they load a script or an image, or follow a link.
            is_own = headers.get("sec-fetch-site", "none") in ("none", "same-origin") or (
                headers.get("sec-fetch-dest") == "document"
                and mounted_path(scope).rstrip("/") == PREFIX
            )
        return None if is_own else PlainTextResponse("Other pages may not use the console.", 403)

    def is_more_than_a_url(self, scope: Scope) -> bool:
        """Other programs on this machine may also fetch URLs that their users or models choose."""
        headers = Headers(raw=list(scope["headers"]))
        return (
            headers.get("sec-fetch-site") == "same-origin"
            or self._is_own(headers.get("referer", ""), headers)
            or self._carries_token(scope)
        )

    def is_token(self, given: str) -> bool:
        return self.has_token and _same(given, self._token)

    def start_session(self, scope: Scope, response: Response) -> None:
        """The cookie is signed with the token, but does not hold it."""
        expiry = str(int(self._now()) + SESSION_SECONDS)
        response.set_cookie(
            COOKIE,
            f"{expiry}.{self._signature(expiry)}",
            max_age=SESSION_SECONDS,
            path=home_path(scope),
            secure=Headers(raw=list(scope["headers"])).get("origin", "").startswith("https:"),
            httponly=True,
            samesite="strict",
        )

    def _is_local(self, scope: Scope) -> bool:
        if not (self.trusts_loopback and _is_direct(scope)):
            return False
        if self._may_be_embedded and mounted_path(scope) in _WITHOUT_AGENTS_DATA:
            return True
        return not may_come_from_agents(scope["client"], scope.get("server"))

    def _carries_token(self, scope: Scope) -> bool:
        if not self.has_token:
            return False
        headers = Headers(raw=list(scope["headers"]))
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.is_token(given.strip()):
            return True
        cookie = cookie_parser("; ".join(headers.getlist("cookie"))).get(COOKIE, "")
        expiry, _, signature = cookie.partition(".")
        return _same(signature, self._signature(expiry).encode()) and self._now() < int(expiry)

    def _signature(self, expiry: str) -> str:
        return hmac.digest(self._token, f"console session {expiry}".encode(), "sha256").hex()

    def _is_own(self, origin: str, headers: Headers) -> bool:
        host = headers.get("host", "")
        own = {_origin_of(url) for url in (f"http://{host}", f"https://{host}", self._public_url)}
        return _origin_of(origin) in own - {None}


def home_path(scope: Scope) -> str:
    """Of the console's page, wherever the app is mounted."""
    return f"{quote(scope.get('root_path', '').rstrip('/'))}{PREFIX}/"


def _same(given: str, wanted: bytes) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted)


def _origin_of(url: str) -> tuple[str, str, int] | None:
    try:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None
    if not parts.hostname or "@" in parts.netloc:
        return None
    return parts.scheme, parts.hostname, port


def _is_direct(scope: Scope) -> bool:
    headers = Headers(raw=list(scope["headers"]))
    hosts = [_origin_of(f"http://{host}") for host in headers.getlist("host")]
    return (
        _is_loopback_peer(scope)
        # Anyone can point a name of theirs at 127.0.0.1.
        and bool(hosts)
        and all(host is not None and is_loopback(host[1]) for host in hosts)
        and not any(name.startswith(_PROXY_HEADERS) for name in headers)
        # A proxy that adds no header may still give itself away: no browser speaks HTTP/1.0.
        and scope.get("http_version") != "1.0"
    )


def _is_loopback_peer(scope: Scope) -> bool:
    try:
        return is_loopback(str(ip_address((scope.get("client") or ("",))[0])))
    except ValueError:
        return False
