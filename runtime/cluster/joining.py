"""What a node does as it joins: work out its address, and try the way to each of the others."""

import ipaddress
import socket
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import trio

from agentsrt.runtime.cluster.handshake import Credentials, MismatchError, UnreachableError, dial


def parse_address(text: str) -> tuple[str, int | None]:
    """`HOST` or `HOST:PORT`. Raises ValueError unless another node could dial it."""
    try:
        is_bare_ipv6 = ipaddress.ip_address(text).version == 6
    except ValueError:
        is_bare_ipv6 = False
    parts = urlsplit(f"//[{text}]" if is_bare_ipv6 else f"//{text}")
    host, port = parts.hostname, parts.port
    has_more = parts.path or any(each in "@?#" or not "!" <= each <= "~" for each in text)
    if not host or has_more or port == 0 or is_wildcard(host):
        raise ValueError(text)
    host.encode("idna")  # Raises for an empty or overlong label, as dialling would.
    return host, port


def is_wildcard(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return False


def own_address_towards(host: str, family: socket.AddressFamily) -> str | None:
    """The address that this machine would send from. Nothing is sent, but a name is looked up."""
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((host, 1))
            return str(probe.getsockname()[0])
    except (OSError, ValueError):
        return None


@dataclass
class Greetings:
    answered: list[str] = field(default_factory=list)
    silent: list[str] = field(default_factory=list)
    mismatches: list[MismatchError] = field(default_factory=list)


async def greet(addresses: set[str], credentials: Credentials) -> Greetings:
    greetings = Greetings()

    async def try_one(address: str) -> None:
        try:
            (await dial(address, credentials)).wire.close()
        except MismatchError as error:
            greetings.mismatches.append(error)
        except UnreachableError:
            greetings.silent.append(address)
        else:
            greetings.answered.append(address)

    async with trio.open_nursery() as nursery:
        for address in addresses:
            nursery.start_soon(try_one, address)
    return greetings
