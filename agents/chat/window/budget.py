"""Learns how much a model takes from its provider's counts and refusals. Nothing here does I/O.

Providers have no common way to ask, and a gateway in between may take less than the model. So a
limit is only ever known from above: it is a little less than the smallest request that was refused.
"""

from msgspec.structs import replace

from agentsrt.agents.chat.window.sizes import UNLIMITED, Size
from agentsrt.agents.chat.window.state import Budget
from agentsrt.agents.models.overflow import Overflow

SHARES_AFTER_REFUSALS = (0.9, 0.7, 0.6, 0.5, 0.4, 0.2, 0.1, 0)
"""How much of what could be cut from a request the limit allows, after each refusal in a row."""
MAX_REFUSALS = len(SHARES_AFTER_REFUSALS)
SHARE_OF_STATED_LIMIT = 0.9
"""The rest is for the answer, and for the error in our estimate."""
LIMIT_LIFETIME = 3600
"""In seconds. A limit may have been raised since, or have been read wrongly."""
LEAST_CREDIBLE_RATIO = 0.25
"""A count this far below the estimate comes from a server that cut the prompt without a word."""
RATIO_BOUNDS = (0.5, 3)
"""For text beyond what was counted. A small request's ratio is mostly the provider's own prompt."""
TOLERANCE = 0.03
MAX_BYTES_PER_TOKEN_OF_TEXT = 20


def counted(budget: Budget, estimate: int) -> int:
    """What the provider would count for a request with this estimate."""
    return _converted(estimate, budget.estimated, budget.reported, _ratio(budget))


def limits_of(budget: Budget) -> Size:
    """In our own estimate's terms."""
    tokens = UNLIMITED.tokens
    if budget.tokens is not None:
        tokens = _converted(budget.tokens, budget.reported, budget.estimated, 1 / _ratio(budget))
    return Size(
        tokens,
        UNLIMITED.bytes if budget.bytes is None else budget.bytes,
        UNLIMITED.files if budget.files is None else budget.files,
    )


def current(budget: Budget, now: float) -> Budget:
    if abs(now - budget.learned_at) < LIMIT_LIFETIME:
        return budget
    return replace(budget, tokens=None, bytes=None, files=None, learned_at=0)


def after_count(budget: Budget, estimate: int, overhead: int, reported: int) -> Budget:
    """It stays as it is if it foresaw the count, which saves a write."""
    is_foreseen = abs(counted(budget, estimate) - reported) <= reported * TOLERANCE
    is_same_overhead = abs(budget.overhead - overhead) <= estimate * TOLERANCE
    if reported < estimate * LEAST_CREDIBLE_RATIO or (is_foreseen and is_same_overhead):
        return budget
    return replace(budget, estimated=estimate, reported=reported, overhead=overhead)


def after_acceptance(budget: Budget, size: Size) -> Budget:
    """A limit that the provider has let a request go well beyond was a wrong guess."""
    limits, taken = limits_of(budget), size * SHARE_OF_STATED_LIMIT
    return replace(
        budget,
        tokens=None if taken.tokens > limits.tokens else budget.tokens,
        bytes=None if taken.bytes > limits.bytes else budget.bytes,
        # If no file at all was taken, the fault was in one of them and not in their number.
        files=None if size.files > limits.files else budget.files or None,
    )


def after_refusal(
    budget: Budget, overflow: Overflow, size: Size, needed: Size, refusals: int, now: float
) -> Budget:
    """`needed` is the part of `size` that cannot be cut, and `refusals` counts earlier ones."""
    spare = size - needed
    allowed = needed + spare * SHARES_AFTER_REFUSALS[refusals]
    if overflow.kind == "files" and not size.files:  # Its words were misread.
        overflow = Overflow("tokens")
    stated = overflow.limit or UNLIMITED.tokens
    budget = replace(budget, learned_at=now)
    if overflow.kind == "files":
        return replace(budget, files=min(allowed.files, stated))
    stated = int(stated * SHARE_OF_STATED_LIMIT)
    is_mostly_files = spare.bytes > spare.tokens * MAX_BYTES_PER_TOKEN_OF_TEXT
    if overflow.kind == "bytes" or (overflow == Overflow("tokens") and is_mostly_files):
        return replace(budget, bytes=min(allowed.bytes, stated))
    if overflow.used:
        budget = replace(budget, estimated=size.tokens, reported=overflow.used)
    return replace(budget, tokens=min(counted(budget, allowed.tokens), stated))


def _ratio(budget: Budget) -> float:
    least, most = RATIO_BOUNDS
    return min(max(budget.reported / budget.estimated, least), most) if budget.estimated else 1


def _converted(tokens: int, known: int, known_as: int, ratio: float) -> int:
    if tokens < known:
        return tokens * known_as // known
    return known_as + int((tokens - known) * ratio)
