"""When one request is sent, and sent again."""

from random import Random

import trio

from agentsrt.agents.models.interface import ModelError
from agentsrt.agents.models.pacing import Pacer
from agentsrt.scheduler.failures import doubled

DEFAULT_RETRIES = 2
BASE_RETRY_DELAY = 0.5
MAX_RETRY_DELAY = 8
MAX_RETRY_AFTER = 60
MAX_RATE_LIMIT_WAIT = 120
"""Seconds for which one request waits for a provider that limits its rate."""
MAX_SLOWDOWNS = 3
"""By one request. If it is refused for its own size, it must not bring the others to a halt."""


class Retries:
    """Without `max_retries`, a rate limit is bounded by time, and other failures by count."""

    def __init__(self, max_retries: int | None, pacer: Pacer, random: Random) -> None:
        self._max_retries = max_retries
        self._pacer = pacer
        self._random = random
        self._failures = 0
        self._rate_limits = 0
        self._patience: float = MAX_RATE_LIMIT_WAIT
        self._sent_at = 0.0
        self.refusal = ModelError(
            f"Its rate limit did not let this request through in {MAX_RATE_LIMIT_WAIT} s. "
            "Send fewer at once, or have the limit raised.",
            "rate_limit",
        )
        """What to raise if the request's turn does not come in time."""

    async def take_turn(self) -> bool:
        began = trio.current_time()
        with trio.move_on_after(max(0, self._patience)) as waiting:
            await self._pacer.wait(self._random)
        self._sent_at = trio.current_time()
        self._patience -= self._sent_at - began
        return not waiting.cancelled_caught

    async def back_off(self, error: ModelError) -> bool:
        """Waits, unless it returns False to say that the request has failed for good."""
        is_worth_waiting = _is_worth_waiting_for(error)
        retries = self._failures + self._rate_limits
        backoff = doubled(BASE_RETRY_DELAY, retries, MAX_RETRY_DELAY)
        delay = error.retry_after or backoff * self._random.uniform(0.5, 1)
        if error.kind == "rate_limit" and is_worth_waiting:
            self._rate_limits += 1
            self.refusal = error
            if self._rate_limits <= MAX_SLOWDOWNS:
                self._pacer.refused(self._sent_at, error.retry_after or 0)
        else:
            self._failures += 1
        if self._max_retries is not None:
            may_retry = retries < self._max_retries
        elif error.kind == "rate_limit":
            self._patience -= trio.current_time() - self._sent_at + delay
            may_retry = self._patience > 0
        else:
            may_retry = self._failures <= DEFAULT_RETRIES
        if may_retry and is_worth_waiting:
            await trio.sleep(delay)
        return may_retry and is_worth_waiting


def _is_worth_waiting_for(error: ModelError) -> bool:
    if error.kind == "context_overflow" or (error.retry_after or 0) > MAX_RETRY_AFTER:
        return False
    if error.should_retry is not None:
        return error.should_retry
    return error.kind in ("rate_limit", "transient")
