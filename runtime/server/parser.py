"""h11, with the rules of RFC 9112 and RFC 6455 that it and Hypercorn leave to a server.

Every request of every connection is read by this class, whoever carries it afterwards.
"""

import re
from typing import Any

import h11

MAX_HEAD_BYTES = 64 * 1024
MAX_EMPTY_LINES = 8
"""Before one request. Some clients send one after each body."""
WEB_SOCKET_VERSION = b"13"

_ABSOLUTE = re.compile(rb"([a-z][a-z0-9+.-]*)://([^/?#]*)(.*)", re.IGNORECASE)
_AUTHORITY = re.compile(rb"(\[[0-9a-f:.]+\]|[\w.~%!$&'()*+,;=-]+)(:[0-9]*)?", re.IGNORECASE)
_SCHEMES = (b"http", b"https", b"ws", b"wss")
_SIXTEEN_BYTES_IN_BASE64 = re.compile(rb"[A-Za-z0-9+/]{22}==")


class _BadRequest(h11.RemoteProtocolError):
    def __init__(self, text: str, *headers: tuple[bytes, bytes]) -> None:
        super().__init__(text)
        self.headers = headers


class RequestParser(h11.Connection):
    def __init__(self) -> None:
        super().__init__(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        self._empty_lines = 0
        self._refusal: _BadRequest | None = None
        self._is_head = False

    def next_event(self) -> h11.Event | type[h11.NEED_DATA] | type[h11.PAUSED]:
        if self._refusal is not None:
            raise h11.RemoteProtocolError("An earlier request was refused.")
        if self.their_state in (h11.IDLE, h11.DONE) and not self._skip_empty_lines():
            return h11.NEED_DATA
        event = super().next_event()
        if not isinstance(event, h11.Request):
            return event
        self._empty_lines = 0
        try:
            _check(event)
            return _in_origin_form(event)
        except _BadRequest as refusal:
            self._refusal, self._is_head = refusal, event.method == b"HEAD"
            raise

    def send(self, event: h11.Event) -> Any:
        """Hypercorn answers a refused request with a bare status. This adds the reason."""
        if self._refusal is None or not isinstance(event, h11.Response):
            return super().send(event)
        body = f"{self._refusal}\n".encode()
        headers = [
            (b"content-type", b"text/plain; charset=utf-8"),
            (b"content-length", b"%d" % len(body)),
            *self._refusal.headers,
            *(header for header in event.headers if header[0] != b"content-length"),
        ]
        head = super().send(h11.Response(status_code=event.status_code, headers=headers))
        return head if self._is_head else head + super().send(h11.Data(body))

    def _skip_empty_lines(self) -> bool:
        """Returns false while only half of one has come. h11 has no public way to drop input."""
        unread = self._receive_buffer
        while self._empty_lines < MAX_EMPTY_LINES and unread._data.startswith((b"\r\n", b"\n")):
            unread.maybe_extract_at_most(unread._data.index(b"\n") + 1)
            self._empty_lines += 1
        return unread._data != b"\r" or self._receive_buffer_closed


def _check(request: h11.Request) -> None:
    headers: dict[bytes, list[bytes]] = {}
    for name, value in request.headers:
        headers.setdefault(name, []).append(value)
    # A proxy may believe the other one, and then the body's end could pass for a new request.
    if b"content-length" in headers and b"transfer-encoding" in headers:
        raise _BadRequest("Send either Content-Length or Transfer-Encoding, not both.")
    if b"upgrade" not in headers or request.method.upper() != b"GET":
        return
    options = map(bytes.strip, b",".join(headers.get(b"connection", [])).lower().split(b","))
    if b"upgrade" not in options or b"websocket" not in map(bytes.lower, headers[b"upgrade"]):
        return
    if headers.get(b"sec-websocket-version") != [WEB_SOCKET_VERSION]:
        offer = (b"sec-websocket-version", WEB_SOCKET_VERSION)
        raise _BadRequest("Send Sec-WebSocket-Version: 13, the only version spoken here.", offer)
    if not _SIXTEEN_BYTES_IN_BASE64.fullmatch(b",".join(headers.get(b"sec-websocket-key", []))):
        raise _BadRequest("Send one Sec-WebSocket-Key, of 16 random bytes in base64.")


def _in_origin_form(request: h11.Request) -> h11.Request:
    """`GET http://host/path` becomes `GET /path`, with that host in place of the Host header."""
    if (absolute := _ABSOLUTE.fullmatch(request.target)) is None:
        return request
    scheme, host, rest = absolute.groups()
    if scheme.lower() not in _SCHEMES or not _AUTHORITY.fullmatch(host):
        raise _BadRequest("The target must be a path, or an http URL with a host and no user.")
    headers = [(b"host", host), *(header for header in request.headers if header[0] != b"host")]
    if dict(request.headers).get(b"host", host).lower() != host.lower():
        # A proxy may have checked only the header. So a target of localhost must not look local.
        headers.append((b"via", request.http_version + b" agentsrt"))
    return h11.Request(
        method=request.method,
        target=rest if rest.startswith(b"/") else b"/" + rest,
        headers=headers,
        http_version=request.http_version,
    )
