"""Tells simulation tests from a project's other tests, without running either."""

import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType

import pytest

from agentsrt.runtime.diagnostics.user_code import is_users
from agentsrt.testing import explore, simulate


def is_scenario(item: pytest.Item) -> bool:
    """It takes `sim`, or it or a function that it names calls `explore` or `simulate`.

    The test that `crash_everywhere` makes is one that calls `explore`.
    """
    return "sim" in getattr(item, "fixturenames", ()) or _simulates(
        getattr(item, "function", None), set()
    )


def _simulates(function: object, seen: set[FunctionType]) -> bool:
    if isinstance(function, FunctionType):
        function = inspect.unwrap(function)
    if not isinstance(function, FunctionType) or function in seen:
        return False
    seen.add(function)
    for name in _names_in(function.__code__):
        named = function.__globals__.get(name)
        is_attribute = named is None and name in ("explore", "simulate")
        if named is explore or named is simulate or is_attribute:
            return True
        if is_users(function.__code__.co_filename) and _simulates(named, seen):
            return True
    return False


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
