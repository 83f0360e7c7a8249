"""The pace that requests to one model share once its provider has said that they come too fast."""

import math
from random import Random

import trio

FIRST_RATE = 20.0
"""Requests a second, after the first refusal."""
MIN_RATE = 1 / 8
SLOWDOWN = 0.7
SPEEDUP = 0.1
"""Requests a second that each accepted request adds."""
FORGET_AFTER = 60
"""Seconds without a refusal, after which requests go out unpaced again."""


class Pacer:
    """A refusal cuts the rate by a share, and a success adds a little, as in TCP."""

    def __init__(self) -> None:
        self._rate = FIRST_RATE
        self._slowed_at = -math.inf
        self._next_at = -math.inf
        self._queue = trio.StrictFIFOLock()

    async def wait(self, random: Random) -> None:
        """Returns when it is the caller's turn. The caller bounds the wait."""
        if not self._is_pacing:
            return
        async with self._queue:
            # A refusal may put the time off while this sleeps.
            while (due := self._next_at) > trio.current_time():
                await trio.sleep_until(due)
            self._next_at = trio.current_time() + random.uniform(0.75, 1.25) / self._rate

    def accepted(self) -> None:
        self._rate += SPEEDUP

    def refused(self, sent_at: float, pause: float) -> None:
        now = trio.current_time()
        if not self._is_pacing:
            self._rate, self._slowed_at = FIRST_RATE, now
        elif sent_at > self._slowed_at:  # One sent earlier says nothing of the present rate.
            self._rate, self._slowed_at = max(MIN_RATE, self._rate * SLOWDOWN), now
        self._next_at = max(self._next_at, now + pause)

    @property
    def _is_pacing(self) -> bool:
        return self._queue.locked() or trio.current_time() - self._slowed_at < FORGET_AFTER
