"""One HTTP request's bytes, counted against the server's buffers on their way through ASGI."""

from collections.abc import Callable

import trio
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message, Receive, Scope, Send

from agentsrt.runtime.buffers import FREE_BYTES, LARGE_BYTES, OVERLOADED, Account, Buffers
from agentsrt.runtime.settings import Settings

PIECE_BYTES = 256 * 1024
"""A host copies what it is given, so a body goes to it in pieces."""
BODY_IS_AT_HAND = "agentsrt.body_is_at_hand"
"""Lets our own server send a response's head together with its body. Other hosts ignore it."""
_MAX_LENGTH_DIGITS = 20


async def read_body(
    scope: Scope, receive: Receive, settings: Settings, buffers: Buffers
) -> bytes | Response:
    """The body, or the response that refuses it."""
    limit, headers = settings.max_message_bytes, dict(scope["headers"])
    length = headers.get(b"content-length", b"")
    too_large = length.isdigit() and int(length[:_MAX_LENGTH_DIGITS]) > limit
    message = None
    if scope.get("http_version") == "1.1" and not length and b"transfer-encoding" not in headers:
        message = await receive()  # There is no body to wait for, so a timer would be wasted.
        is_empty = not message.get("body") and not message.get("more_body")
        if is_empty and message["type"] == "http.request":
            return b""
    body = bytearray()
    with trio.CancelScope() as reading, Account(buffers, reading.cancel) as account:
        while not too_large:
            reading.deadline = trio.current_time() + settings.slow_reader_timeout
            message = message or await receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            body += (piece := message.get("body", b""))
            too_large = len(body) > limit
            if not too_large and not message.get("more_body"):
                return bytes(body)
            message = None
            account.moved(len(piece))
            account.add(len(piece), len(piece))
            if account.was_dropped:
                break
        else:
            text = f"A request's body may take {limit} bytes. Send it in pieces."
            return closing(PlainTextResponse(text, 413), scope)
    if account.was_dropped:
        return closing(overloaded(), scope)
    return closing(PlainTextResponse("The request's body stopped arriving.", 408), scope)


def overloaded() -> Response:
    return PlainTextResponse(OVERLOADED, 503, {"retry-after": "1"})


def closing(refusal: Response, scope: Scope) -> Response:
    if scope.get("http_version", "1.1").startswith("1"):
        refusal.headers["connection"] = "close"
    return refusal


class MeteredResponse:
    """A drop cancels `scope`, and so leaves the response unfinished: the host then cuts it.

    `cut` is for a host whose `send` cannot be cancelled.
    """

    def __init__(self, send: Send, buffers: Buffers, cut: Callable[[], None] | None) -> None:
        self.scope = trio.CancelScope()
        self.account = Account(buffers, self._drop)
        self._send = send
        self._cut = cut
        self._has_begun = False

    async def send(self, message: Message) -> None:
        """As the host's own."""
        if len(body := message.get("body") or b"") > FREE_BYTES:
            with self.account.sending(body, is_only_copy=False):
                await self._send_in_pieces(message, body)
        else:
            self._has_begun = True
            await self._send(message)

    async def send_whole(self, response: Response) -> None:
        """Keep no reference to the response, so that equal bodies can be in memory once."""
        head = {**head_of(response), BODY_IS_AT_HAND: True}
        with self.account.sending(bytes(response.body)) as body:
            del response
            if self.account.was_dropped:
                return
            await self.send(head)
            await self._send_in_pieces({"type": "http.response.body", "body": body}, body)

    async def _send_in_pieces(self, message: Message, body: bytes) -> None:
        if len(body) < LARGE_BYTES:
            await self._send(message)
            return
        for start in range(0, len(body), PIECE_BYTES):
            piece = body[start : start + PIECE_BYTES]
            has_more = start + PIECE_BYTES < len(body) or message.get("more_body", False)
            self.account.add(0, len(piece))
            await trio.lowlevel.checkpoint()  # A host with room at hand may not yield.
            await self._send({**message, "body": piece, "more_body": has_more})
            self.account.add(0, -len(piece))
            self.account.moved(len(piece))

    @property
    def owes_refusal(self) -> bool:
        return self.account.was_dropped and not self._has_begun

    def _drop(self) -> None:
        self.scope.cancel()
        if self._has_begun and self._cut is not None:
            self._cut()


def head_of(response: Response) -> Message:
    status, headers = response.status_code, response.raw_headers
    return {"type": "http.response.start", "status": status, "headers": headers}
