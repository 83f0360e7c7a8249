"""Keeps a URL from a browser, a model or a server away from the host's private network."""

import re
import socket
from collections.abc import Awaitable, Callable
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

import trio

from agentsrt.agents.mcp.status import McpError

Resolver = Callable[[str], Awaitable[list[str]]]

RESOLVE_TIMEOUT = 10
MAX_URL_LENGTH = 8192

_HOST = re.compile(rb"[A-Za-z0-9_.:-]+")
_NAT64 = IPv6Network("64:ff9b::/96")


def is_allowed(address: str) -> bool:
    """Whether an IP address is public or loopback."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        if ip.ipv4_mapped is not None:
            return is_allowed(str(ip.ipv4_mapped))
        if carried := (IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.sixtofour):
            return carried.is_global and not carried.is_multicast
        if ip.is_site_local:
            return False
    return ip.is_loopback or (ip.is_global and not ip.is_multicast and not ip.is_reserved)


async def resolve(host: str) -> list[str]:
    found = await trio.socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


async def check_url(url: str, resolver: Resolver = resolve) -> None:
    """Errors name the host at most, since the rest of a URL may hold a key."""
    await allowed_addresses(_host_of(url), resolver)


async def allowed_addresses(host: str, resolver: Resolver = resolve) -> list[str]:
    """Raises `McpError` unless every address of the host is allowed."""
    try:
        addresses = [str(ip_address(host))]
    except ValueError:
        try:
            with trio.fail_after(RESOLVE_TIMEOUT):
                addresses = await resolver(host)
        except (OSError, UnicodeError, trio.TooSlowError):
            addresses = []
    if not addresses:
        raise McpError(f"The host {host} was not found. Check the URL.")
    if not all(map(is_allowed, addresses)):
        raise McpError(
            f"{host} is a private, link-local or unspecified address. "
            "An MCP server must be public or on loopback."
        )
    return addresses


def _host_of(url: str) -> str:
    import httpx2  # The parser that will make the request, so that the two cannot disagree.

    try:
        parsed = httpx2.URL(url if len(url) <= MAX_URL_LENGTH else "")
    except (httpx2.InvalidURL, UnicodeError):
        parsed = httpx2.URL()
    if parsed.scheme not in ("http", "https") or not _HOST.fullmatch(parsed.raw_host):
        raise McpError("That is not a usable URL. Give one like https://example.com/mcp.")
    if parsed.userinfo:
        raise McpError("A URL cannot hold a user name or password. Pass them in `headers`.")
    return parsed.raw_host.decode()
