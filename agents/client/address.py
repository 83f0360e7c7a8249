"""Where an agent is, and the credentials that go with it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

if TYPE_CHECKING:
    from ssl import SSLContext

_IS_SECURE = {"http": False, "ws": False, "https": True, "wss": True}
_KEPT_IN_URL = "/%:@!$&'()*+,;=?[]"
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")
_EXAMPLE = "such as http://localhost:8787/agents/my-agent/default"


class Address:
    """Its `str` leaves out the query, so it may go in an error or a log."""

    def __init__(
        self, url: str, headers: Mapping[str, str] | None, ssl_context: SSLContext | None
    ) -> None:
        try:
            parts = urlsplit(url)
            self.is_secure = _IS_SECURE[parts.scheme]
            self.host = (parts.hostname or "").encode("idna").decode()
            self.port = parts.port or (443 if self.is_secure else 80)
            self._path = quote(parts.path.rstrip("/"), _KEPT_IN_URL)
            query = quote(parts.query, _KEPT_IN_URL)
        except (ValueError, KeyError):
            raise ValueError(f"That is not an http, https, ws or wss URL, {_EXAMPLE}.") from None
        if not re.fullmatch(r"[\w.:%-]+", self.host):
            raise ValueError(f"The URL needs a host, {_EXAMPLE}.")
        if parts.username is not None:
            raise ValueError("The URL holds a user name. Send an Authorization header instead.")
        host = f"[{self.host}]" if ":" in self.host else self.host
        self.authority = f"{host}:{parts.port}" if parts.port else host
        self._query = [each for each in query.split("&") if each and not each.startswith("_pk=")]
        self._connection_id = next((e for e in query.split("&") if e.startswith("_pk=")), None)
        self.headers = [_header(name, value) for name, value in (headers or {}).items()]
        self.ssl_context = ssl_context
        self.socket_query: dict[str, str] = {}
        """What a further protocol, such as chat, adds for each new socket."""

    def __str__(self) -> str:
        return f"{'https' if self.is_secure else 'http'}://{self.authority}{self._path}"

    def http_url(self, path: str = "", more: Mapping[str, str] | None = None) -> str:
        tail = "/" + quote(path.lstrip("/")) if path else ""
        query = [*self._query, *_fields(more or {})]
        return f"{self}{tail}{'?' if query else ''}{'&'.join(query)}"

    def socket_target(self, connection_id: str) -> str:
        query = [self._connection_id or f"_pk={connection_id}", *self._query]
        return f"{self._path or '/'}?{'&'.join([*query, *_fields(self.socket_query)])}"


def _fields(query: Mapping[str, str]) -> list[str]:
    return [f"{name}={quote(value, '')}" for name, value in query.items()]


def _header(name: str, value: str) -> tuple[bytes, bytes]:
    # Checked here because the HTTP libraries' own complaints quote the value.
    if not _HEADER_NAME.fullmatch(name):
        raise ValueError("A header's name may hold only letters, digits and signs such as '-'.")
    if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
        raise ValueError(f"The value of the header {name} must be one line of ASCII text.")
    return name.encode(), value.strip().encode()
