"""Decides whether what the two sides observed is in order."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Crash:
    """A side that raised, timed out or went away. It agrees with nothing."""

    text: str


def plain(value):
    if value is None or type(value) in (str, bool, int):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, bytes | bytearray):
        return {"bytes": value.hex()}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: plain(each) for key, each in value.items()}
    raise TypeError(f"An observation must be JSON or bytes, not {value!r}.")


def mismatches(left, right, path=""):
    """Each place where two observations part. 1 equals 1.0, as in JavaScript, but not true."""
    if isinstance(left, dict) and isinstance(right, dict) and left.keys() == right.keys():
        for key in left:
            yield from mismatches(left[key], right[key], f"{path}[{key!r}]")
    elif isinstance(left, list) and isinstance(right, list) and len(left) == len(right):
        for index, pair in enumerate(zip(left, right, strict=True)):
            yield from mismatches(*pair, f"{path}[{index}]")
    elif left != right or isinstance(left, bool) != isinstance(right, bool):
        yield path, left, right


def fault_in(workerd, ours, difference):
    """What is wrong, or None."""
    for side, observed in (("workerd", workerd), ("ours", ours)):
        if isinstance(observed, Crash):
            return f"{side} did not finish"
        if observed in (None, [], {}):
            return f"{side} observed nothing"
    parting = next(mismatches(workerd, ours), None)
    if difference is None:
        return parting and "they differ at observed{}: {!r:.300} and {!r:.300}".format(*parting)
    if parting is None:
        return "they agree, so remove the declared difference"
    for side, observed in (("workerd", workerd), ("ours", ours)):
        if any(mismatches(plain(getattr(difference, side)), observed)):
            return f"the declared difference has {side}={getattr(difference, side)!r}"
    return None
