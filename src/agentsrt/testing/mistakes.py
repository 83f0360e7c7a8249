"""Errors that the app left uncaught. The runtime carries on after them, so no invariant tells."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator

from agentsrt.runtime.aio.crossing import SETTING
from agentsrt.runtime.diagnostics.user_code import is_users
from agentsrt.runtime.errors import CopyError, SqlError, TransactionError, UnknownMethodError

_PROGRAMMING_ERRORS = (
    AssertionError,
    AttributeError,
    CopyError,
    ImportError,
    IndexError,
    KeyError,
    NameError,
    NotImplementedError,
    RecursionError,
    SqlError,
    TransactionError,
    TypeError,
    UnknownMethodError,
    ZeroDivisionError,
)


class ExpectedErrors:
    def __init__(self) -> None:
        self._expected: list[tuple[type[BaseException], re.Pattern[str]]] = []

    def add(self, kind: type[BaseException], match: str) -> None:
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise TypeError(f"expect_error takes a class, such as KeyError, not {kind!r}.")
        self._expected.append((kind, re.compile(match)))

    def __contains__(self, error: BaseException) -> bool:
        return any(
            isinstance(error, kind) and pattern.search(str(error))
            for kind, pattern in self._expected
        )


def is_programming_error(error: BaseException) -> bool:
    is_wrong_library = isinstance(error, RuntimeError) and SETTING in str(error)
    return is_wrong_library or isinstance(error, _PROGRAMMING_ERRORS)


def leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from leaves(each)
    else:
        yield error


def described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f", at {each.filename}, line {each.lineno}" for each in frames if is_users(each.filename)
    ]
    return f"{type(error).__name__}: {error}{''.join(places[-1:])}"
