"""What an error means for the job that raised it. Nothing here does I/O."""

from contextlib import suppress
from enum import Enum, auto

from agentsrt.runtime.errors import PlatformError

MAX_CHAIN = 8
MAX_CUT_OFF_DELAY = 300
MAX_DOUBLINGS = 64
MAX_STORED_ERROR = 4000
"""In bytes."""

_SUPERSEDED = ("reset because its code was updated", "this script has been upgraded")
_OUT_OF_MEMORY = "exceeded its memory limit"


class Failure(Enum):
    SUPERSEDED = auto()
    """Trying again in this code is pointless. The job is kept."""
    OUT_OF_MEMORY = auto()
    """Only a fresh instance can help."""
    TRANSIENT = auto()
    """The runtime's fault. The job is retried, and kept if that fails."""
    ORDINARY = auto()
    """The job is retried, and reported if that fails."""


def classify(error: BaseException) -> Failure:
    chain = chain_of(error)
    texts = [describe(each).lower() for each in chain]
    if any(phrase in text for text in texts for phrase in _SUPERSEDED):
        return Failure.SUPERSEDED
    if any(isinstance(each, MemoryError) for each in chain) or any(
        _OUT_OF_MEMORY in text for text in texts
    ):
        return Failure.OUT_OF_MEMORY
    # Other libraries' errors have a `retryable` too, and would keep a failing job for ever.
    if any(isinstance(each, PlatformError) and _may_pass(each) for each in chain):
        return Failure.TRANSIENT
    return Failure.ORDINARY


def describe(error: BaseException) -> str:
    """Text that can be stored and logged, whatever the error's `__str__` does."""
    with suppress(Exception):
        if text := str(error):
            return text.encode(errors="replace").decode()
    return type(error).__name__


def brief(error: BaseException, room: int = MAX_STORED_ERROR) -> str:
    """Its text, in at most `room` bytes."""
    return describe(error).encode()[: max(0, min(room, MAX_STORED_ERROR))].decode(errors="ignore")


def doubled(base: float, times: int, limit: float) -> float:
    return min(base * 2.0 ** min(times, MAX_DOUBLINGS), limit)


def cut_off_delay(earlier_cut_offs: int) -> float:
    """One interruption is bad luck. More may be the work's own doing, so it must slow down."""
    return doubled(1, earlier_cut_offs - 1, MAX_CUT_OFF_DELAY) if earlier_cut_offs else 0


def _may_pass(error: PlatformError) -> bool:
    return error.retryable and not error.overloaded


def chain_of(error: BaseException) -> list[BaseException]:
    """The error, its explicit causes, and what a nursery has wrapped in a group."""
    chain = [error]
    for each in chain:
        if len(chain) >= MAX_CHAIN:
            break
        if isinstance(each, BaseExceptionGroup):
            chain.extend(each.exceptions)
        if each.__cause__ is not None:
            chain.append(each.__cause__)
    return chain[:MAX_CHAIN]
