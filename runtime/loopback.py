"""Tells whether a connection over loopback was opened by a process that runs agents.

A tool that lets a model choose a request can imitate any browser, so nothing in the request can
tell. The kernel can: Linux says which socket is at the other end, and which processes hold it.
Elsewhere, only this process's open sockets can be compared with the peer's address.
"""

import os
import re
import secrets
import socket
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import NamedTuple

REMEMBERED_SOCKETS = 256

_Endpoint = tuple[IPv4Address | IPv6Address, int]

_NAME = "agentsrt-process"
# See sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ESTABLISHED, _LISTENING = 1, 10
_ANY = 0xFFFFFFFF
_QUESTION = struct.Struct("=IHH8x BB2xI 36s4xII")
_ANSWER = struct.Struct("=4xH10x xB2x 40xQ 12xII")


class _Socket(NamedTuple):
    state: int
    cookie: int
    """Unlike an inode, it is never used again."""
    user: int
    inode: int
    """0 once no process holds it."""


@contextmanager
def known_to_run_agents() -> Iterator[None]:
    """Makes this process known to the machine's others, by a name that vanishes with it."""
    with ExitStack() as stack:
        if sys.platform == "linux":
            with suppress(OSError):  # A sandbox may forbid such sockets.
                sign = stack.enter_context(socket.socket(socket.AF_UNIX))
                sign.bind(f"\0{_NAME}/{os.getpid()}/{secrets.token_hex(4)}")
        yield


def may_come_from_agents(client: tuple[str, int], server: tuple[str, int] | None) -> bool:
    """Also true if the client has hung up, since it is then too late to tell."""
    try:
        theirs, ours = _endpoint(client), _endpoint(server or ("", 0))
    except ValueError:  # Not TCP, as with a test client.
        return False
    try:
        return _may_come_from_agents(theirs, ours)
    except OSError:  # Out of files.
        return True


def _may_come_from_agents(theirs: _Endpoint, ours: _Endpoint) -> bool:
    peer = _find(theirs, ours)
    if peer is not None and peer.state != _LISTENING:
        if peer.inode == 0 or _is_held_by_agents(peer.cookie, peer.user, peer.inode):
            return True
        # A thread may have closed it during the search.
        return (after := _find(theirs, ours)) is None or after.inode != peer.inode
    own = _find(ours, theirs)
    # The kernel does not say, or the peer is outside it, as a browser on Windows is for WSL.
    if own is None or own.state == _ESTABLISHED:
        return _has_socket(theirs, ours)
    # The peer has reset the connection. If the listener is not ours, there never was one.
    return own.state != _LISTENING or _is_ours(own.inode)


def _endpoint(address: tuple[str, int]) -> _Endpoint:
    ip = ip_address(address[0])
    return (ip.ipv4_mapped if isinstance(ip, IPv6Address) else None) or ip, address[1] or 0


def _find(local: _Endpoint, remote: _Endpoint) -> _Socket | None:
    """The socket with these ends, or else the one that listens at `local`."""
    if sys.platform != "linux":
        return None
    family = socket.AF_INET if local[0].version == 4 else socket.AF_INET6
    ends = struct.pack("!HH16s16s", local[1], remote[1], local[0].packed, remote[0].packed)
    head = _QUESTION.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST
    question = _QUESTION.pack(*head, family, socket.IPPROTO_TCP, _ANY, ends, _ANY, _ANY)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(question)
            kind, *facts = _ANSWER.unpack_from(kernel.recv(4096, socket.MSG_DONTWAIT))
    except (OSError, struct.error):
        return None
    return _Socket(*facts) if kind == _SOCK_DIAG_BY_FAMILY else None


@lru_cache(REMEMBERED_SOCKETS)
def _is_held_by_agents(cookie: int, user: int, inode: int) -> bool:
    """It takes a system call for each file that those processes have open."""
    if user == os.geteuid() and _is_ours(inode):
        return True
    with suppress(FileNotFoundError, PermissionError):
        names = Path("/proc/net/unix").read_text(errors="replace")
        others = set(re.findall(rf"@{_NAME}/(\d+)/", names)) - {str(os.getpid())}
        return any(_holds(process, inode) for process in others)
    return False


def _is_ours(inode: int) -> bool:
    for number in _descriptors():
        try:
            found = os.fstat(number)
        except OSError:
            continue
        if found.st_ino == inode and stat.S_ISSOCK(found.st_mode):
            return True
    return False


def _descriptors() -> Iterator[int]:
    return map(int, os.listdir("/dev/fd"))  # noqa: PTH208 (a Path for each costs too much)


def _holds(process: str, inode: int) -> bool:
    wanted = f"socket:[{inode}]"
    # It may have ended, or be another user's.
    with (
        suppress(FileNotFoundError, PermissionError, ProcessLookupError),
        os.scandir(f"/proc/{process}/fd") as files,
    ):
        for file in files:
            with suppress(FileNotFoundError):
                if os.readlink(file) == wanted:  # noqa: PTH115 (a Path costs more than the call)
                    return True
    return False


def _has_socket(local: _Endpoint, remote: _Endpoint) -> bool:
    for number in _descriptors():
        with suppress(OSError):
            is_blocking = os.get_blocking(number)
            borrowed = socket.socket(fileno=number)
            try:
                is_ip = borrowed.family in (socket.AF_INET, socket.AF_INET6)
                if is_ip and _endpoint(borrowed.getsockname()) == local:
                    return _endpoint(borrowed.getpeername()) == remote
            finally:
                borrowed.detach()
                if socket.getdefaulttimeout() is not None:  # Wrapping it has changed its mode.
                    os.set_blocking(number, is_blocking)
    return False
