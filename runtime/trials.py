"""Runs suspects one at a time, so that the process's next death has one of them to blame.

A suspect is work that was under way when the process died. Most are innocent and some are slow, so
one that has had its share of the time runs on unwatched while the next begins.
"""

from __future__ import annotations

import math
import secrets
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import trio

from agentsrt.runtime.waiting import Changes

FIRST_ROUND = 30
LATER_ROUND = 120
"""Seconds that the suspects in line share, the first time and when that has blamed nobody."""
MAX_SHARE = 30
MAX_DEFERENCE = 120
"""How long trials wait for work that cannot afford another death."""
GATHERING_TIME = 1
"""Such work is known only once its agent has woken, which takes a moment after a restart."""
LOOK_INTERVAL = 0.1
MAX_DOUBTED_METHODS = 1000


@dataclass(eq=False)
class Ticket:
    """One piece of work's place in the line."""

    round: float
    is_fragile: bool
    """A few more deaths would end it for good."""
    is_needed: Callable[[], bool]
    on_overtaken: Callable[[], None]


class Trials:
    def __init__(self, *, is_clustered: bool) -> None:
        self.life = _new_life()
        """Stored with running work. Whoever reads another one there knows of a death."""
        self.deaths_before_trial = 1 if is_clustered else 2
        """Most deaths are no work's fault, so all get a rerun, unless that could cost a node."""
        self._doubted: dict[str, None] = {}
        self._gathered_at = -math.inf
        self._lines: dict[bool, trio.Lock] = defaultdict(trio.Lock)
        self._waiting = self._most_waiting = 0
        self._fragile: dict[Ticket, float] = {}
        self._holder: Ticket | None = None
        self._held_since = 0.0
        self._changes = Changes()

    def begin_new_life(self) -> None:
        """For a node that has lost its lease, which is what a blocked loop leads to."""
        self.life = _new_life()

    # Methods whose every call may be as deadly as the one that was caught.

    def doubt(self, method: str) -> None:
        if len(self._doubted) < MAX_DOUBTED_METHODS:
            self._doubted[method] = None

    def doubts(self, method: str) -> bool:
        return method in self._doubted

    def trust(self, method: str) -> None:
        self._doubted.pop(method, None)

    # The line.

    def note_repeated_deaths(self) -> None:
        if trio.current_time() > self._gathered_at:
            self._gathered_at = trio.current_time() + GATHERING_TIME

    async def enter(self, ticket: Ticket) -> bool:
        """True once it is on trial, and false once it no longer needs to be. Then `leave`."""
        if ticket.is_fragile:
            self._fragile[ticket] = trio.current_time()
        self._waiting += 1
        self._most_waiting = max(self._most_waiting, self._waiting)
        try:
            async with self._lines[ticket.is_fragile]:
                while ticket.is_needed() and not self._is_turn_of(ticket):
                    with trio.move_on_after(LOOK_INTERVAL):
                        await self._changes.until(lambda: self._is_turn_of(ticket))
                if not ticket.is_needed():
                    return False
                earlier, self._holder, self._held_since = self._holder, ticket, trio.current_time()
                if earlier is not None:
                    earlier.on_overtaken()
                return True
        finally:
            self._waiting -= 1
            self._most_waiting = self._most_waiting if self._waiting else 0

    def leave(self, ticket: Ticket) -> None:
        self._fragile.pop(ticket, None)
        if self._holder is ticket:
            self._holder = None
        self._changes.announce()

    def _is_turn_of(self, ticket: Ticket) -> bool:
        now = trio.current_time()
        if not ticket.is_fragile:
            first_fragile = next(iter(self._fragile.values()), -math.inf)
            if now < max(self._gathered_at, first_fragile + MAX_DEFERENCE):
                return False
        if self._holder is None:
            return True
        return now >= self._held_since + min(self._holder.round / self._most_waiting, MAX_SHARE)


def _new_life() -> str:
    """Not from the world's random numbers, which a simulation's replay depends on."""
    return secrets.token_hex(8)
