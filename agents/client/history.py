"""A chat's stored messages, over HTTP."""

from __future__ import annotations

from collections.abc import AsyncIterable, Mapping
from typing import TYPE_CHECKING, Any, cast

import trio

from agentsrt.agents import wire
from agentsrt.agents.chat.messages.message import Message, check_shape
from agentsrt.agents.client.address import Address
from agentsrt.agents.client.errors import ChatError
from agentsrt.runtime.aio.crossing import any_library
from agentsrt.runtime.errors import CopyError

if TYPE_CHECKING:
    from ssl import SSLContext

HISTORY_TIMEOUT = 30
MAX_HISTORY_BYTES = 256 * 2**20


@any_library
async def fetch_messages(
    url: str, *, headers: Mapping[str, str] | None = None, ssl_context: SSLContext | None = None
) -> list[Message]:
    """The messages of the chat agent at `url`, oldest first. Raises `ChatError`."""
    return await load_history(Address(url, headers, ssl_context))


async def load_history(address: Address) -> list[Message]:
    import httpx2

    failed = f"Cannot load the messages of {address}"
    try:
        with trio.fail_after(HISTORY_TIMEOUT):
            return to_messages(wire.from_json((await _download(address)).decode()))
    except (httpx2.TransportError, trio.TooSlowError) as error:
        # Only its name: its text may quote the request.
        raise ChatError(f"{failed}: {type(error).__name__}.", source="network") from None
    except ValueError as error:
        raise ChatError(f"{failed}: {error}. Is it a chat agent?") from None


def to_messages(plain: Any) -> list[Message]:
    """Raises `ValueError` unless it is a list of well-formed messages."""
    try:
        messages: list[Message] = wire.fit(plain, list[Message])
    except CopyError as error:
        raise ValueError(str(error)) from None
    for message in messages:
        check_shape(message)
    return messages


async def _download(address: Address) -> bytearray:
    import httpx2

    request = httpx2.Request("GET", address.http_url("get-messages"), headers=address.headers)
    verify = address.ssl_context or address.is_secure  # Plain HTTP need not load certificates.
    # A bare transport, because a client logs each URL with its query.
    async with httpx2.AsyncHTTPTransport(verify=verify) as transport:
        response = await transport.handle_async_request(request)
        if not response.is_success:
            raise ValueError(f"the server answered with HTTP {response.status_code}")
        body = bytearray()
        async for piece in cast(AsyncIterable[bytes], response.stream):
            body += piece
            if len(body) > MAX_HISTORY_BYTES:
                raise ValueError(f"they are over {MAX_HISTORY_BYTES} bytes")
        return body
