"""One bound for all the bytes that a server holds on their way to or from its clients.

Each socket and request has an `Account`. Bytes that several of them wait to send are a `Share`,
which is in memory once and counted once. Bytes count once they exist, not when they are declared.

At the bound nobody is made to wait, because stalled clients would then stall everyone. Accounts are
dropped instead, in the order of the bytes they hold times how far behind their clients are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import AnyStr, Generic
from weakref import WeakValueDictionary

import trio

from agentsrt.runtime.settings import Settings

LARGE_BYTES = 64 * 1024
"""From this size on, data is compared with what is held already, so that equal data is shared."""
FREE_BYTES = 4 * 1024
"""Of an outbox or a whole response. This is less than the connection itself takes, and leaving it
uncounted keeps the usual small message as cheap as it can be."""
GOOD_BYTES_A_SECOND = 64 * 1024
"""A client that moves less falls behind, so a trickle is no way to keep memory."""
LEAST_LAG = 0.05
"""Seconds that every client counts as behind. Of those that keep up, the largest goes first."""
LEFT_AFTER_DROPPING = 15 / 16
"""Of the bound. The slack spares the very next byte from ranking all accounts again."""
OVERLOADED = "The server holds too much data for its clients. Try again later."


class Share(Generic[AnyStr]):
    """It is counted until the last reference to it goes, which costs its holders nothing."""

    __slots__ = ("__weakref__", "_buffers", "_counted", "data")

    def __init__(self, buffers: Buffers, data: AnyStr, counted: int) -> None:
        self.data: AnyStr = data
        self._buffers: Buffers = buffers
        self._counted: int = counted
        buffers.used += counted

    def __del__(self) -> None:
        self._buffers.used -= self._counted


class Buffers:
    def __init__(self, settings: Settings, on_drop: Callable[[], None]) -> None:
        self.limit = _limit_of(settings)
        self.used = 0
        self.accounts: dict[Account, None] = {}
        self._on_drop = on_drop
        self._large: WeakValueDictionary[object, Share[str] | Share[bytes]] = WeakValueDictionary()

    def share(self, data: AnyStr, size: int) -> Share[AnyStr]:
        """Use the share's `data` from here on, and let go of your own."""
        if size < LARGE_BYTES:
            return Share(self, data, size)
        key = (type(data), data)
        if (known := self._large.get(key)) is not None:
            return known  # type: ignore[return-value]
        share = self._large[key] = self.count(data, size)
        return share

    def count(self, data: AnyStr, size: int) -> Share[AnyStr]:
        """For data that stays in memory anyway, so that sharing would save nothing."""
        if size <= self.limit // 2 or "giant" in self._large:
            return Share(self, data, size)
        # Nothing limits the size of what an app sends. One such piece at a time is not counted, or
        # it would have every other client dropped and still not fit.
        share = self._large["giant"] = Share(self, data, 0)
        return share

    def make_room(self) -> None:
        now = trio.current_time()
        holders = [each for each in self.accounts if each.held]
        for account in sorted(holders, key=lambda each: each.blame(now), reverse=True):
            if self.used <= self.limit * LEFT_AFTER_DROPPING:
                return
            account.drop()
            self._on_drop()


class Account:
    """What one socket or request holds. `on_drop` must have that freed soon, and must not wait."""

    __slots__ = ("_behind_since", "_on_drop", "_own", "_sending", "buffers", "held", "was_dropped")

    def __init__(self, buffers: Buffers, on_drop: Callable[[], None]) -> None:
        self.buffers = buffers
        self.was_dropped = False
        self._on_drop: Callable[[], None] | None = on_drop
        """`None` once the account is closed."""
        self.held = 0
        """Its own bytes, and the whole of each share."""
        self._own = 0
        self._sending: tuple[object, ...] = ()
        self._behind_since: float | None = None
        buffers.accounts[self] = None

    def __enter__(self) -> Account:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def add(self, held: int, own: int) -> None:
        """Negative numbers give bytes back. Any account may be dropped meanwhile, this one too."""
        if self._on_drop is None:
            return
        buffers = self.buffers
        self.held += held
        self._own += own
        buffers.used += own
        if not self.held:
            self._behind_since = None
        elif buffers.used > buffers.limit:
            buffers.make_room()

    @contextmanager
    def sending(self, data: bytes, *, is_only_copy: bool = True) -> Iterator[bytes]:
        """Counts data while its client is waited for. Yields the copy to send."""
        size = len(data)
        share = (self.buffers.share if is_only_copy else self.buffers.count)(data, size)
        data = share.data
        if self._on_drop is not None:
            self._sending += (share,)
        key = id(share)
        del share  # A drop must release it at once, or others would be dropped for its bytes.
        try:
            self.add(size, 0)
            self.moved(0)
            yield data
        finally:
            self._sending = tuple(each for each in self._sending if id(each) != key)
            self.add(-size, 0)

    def moved(self, size: int) -> None:
        """The client has sent or taken this much, and more is awaited."""
        now, since = trio.current_time(), self._behind_since
        self._behind_since = now if since is None else min(now, since + size / GOOD_BYTES_A_SECOND)

    def blame(self, now: float) -> float:
        lag = 0 if self._behind_since is None else now - self._behind_since
        return self.held * (lag + LEAST_LAG)

    def drop(self) -> None:
        on_drop, self.was_dropped = self._on_drop, True
        self.close()
        if on_drop is not None:
            on_drop()

    def close(self) -> None:
        self.buffers.accounts.pop(self, None)
        self.buffers.used -= self._own
        self._on_drop = None
        self.held, self._own, self._sending = 0, 0, ()


def _limit_of(settings: Settings) -> int:
    """The default grows for an app that allows one connection more than it."""
    if settings.max_buffered_bytes != Settings.max_buffered_bytes:
        return settings.max_buffered_bytes
    # An outbox can fill again while its earlier contents are being written.
    one_connection = settings.max_message_bytes + 2 * settings.max_outbox_bytes
    return max(settings.max_buffered_bytes, 2 * one_connection)
