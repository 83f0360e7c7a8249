"""The two ways across the line between the runtime, which is trio code, and an app's code.

The runtime reaches an app's function through `call_app`, `call_plain` or `iterate_app`. An app
reaches the runtime through awaitables that are marked `any_library`. For trio code each of these
is an ordinary call, and asyncio is never imported.
"""

from __future__ import annotations

import inspect
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Iterator,
)
from contextlib import AbstractAsyncContextManager, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, Literal, ParamSpec, TypeVar, cast, get_args, overload

from sniffio import thread_local

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Awaitable[Any]])

AsyncLibrary = Literal["trio", "asyncio"]

app_library: ContextVar[AsyncLibrary] = ContextVar("agentsrt.async_library", default="trio")
"""What the functions that the runtime is given in this context were written for."""

SETTING = "async_library="
"""Every error about the wrong library names it."""
_SIGNS_OF_ASYNCIO = (
    "no running event loop",
    "There is no current event loop",
    "'NoneType' object has no attribute 'create_future'",  # From a lock, an event or a queue.
    "Timeout should be used inside a task",
    "cannot determine the parent task",
    "trio.run received unrecognized yield message",
)
ASYNCIO_IN_TRIO = (
    'This code uses asyncio, but it runs on trio. Set async_library="asyncio", as in '
    'App(..., async_library="asyncio"), or pass this one call to run_asyncio.'
)


def checked_library(name: object) -> AsyncLibrary:
    if name not in get_args(AsyncLibrary):
        raise ValueError(f'async_library must be "trio" or "asyncio", not {name!r}.')
    return cast(AsyncLibrary, name)


@contextmanager
def written_for(library: AsyncLibrary) -> Iterator[None]:
    token = app_library.set(library)
    try:
        yield
    finally:
        app_library.reset(token)


def in_trio_code() -> bool:
    return thread_local.name == "trio"


def library_here() -> AsyncLibrary:
    return app_library.get() if in_trio_code() else "asyncio"


def is_ours(namespace: dict[str, Any]) -> bool:
    """Given the globals of a function or a frame."""
    return cast(str, namespace.get("__name__", "")).startswith("agentsrt.")


# From the runtime to the app.


@overload
async def call_app(
    function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
) -> T: ...
@overload
async def call_app(
    function: Callable[P, T | Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
) -> T: ...
async def call_app(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await a function, plain or async, that may be the app's."""
    if app_library.get() == "asyncio" and in_trio_code() and not _is_our_coroutine(function):
        from agentsrt.runtime.aio.app_task import call

        return await call(function, *args, **kwargs)
    try:
        result = function(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result
    except (AttributeError, RuntimeError, TypeError) as error:
        explain_asyncio_in_trio(error)
        raise


def calls_into(target: T) -> T:
    """For an object that may be the app's, and whose methods are all async."""
    if app_library.get() == "trio" or type(target).__module__.startswith("agentsrt."):
        return target
    return cast(T, _AppObject(target))


class _AppObject:
    def __init__(self, target: object) -> None:
        self._target = target

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        return partial(call_app, getattr(self._target, name))


def call_plain(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """For a plain function that may make objects which ask what library is running."""
    if app_library.get() == "trio" or not in_trio_code():
        return function(*args, **kwargs)
    from agentsrt.runtime.aio.app_task import as_asyncio_code

    with as_asyncio_code():
        return function(*args, **kwargs)


def iterate_app(items: T) -> T:
    """For an async iterable that may be the app's. Close what this returns."""
    if app_library.get() == "trio" or not in_trio_code() or not isinstance(items, AsyncIterable):
        return items
    if inspect.isasyncgen(items) and items.ag_frame and is_ours(items.ag_frame.f_globals):
        return items
    from agentsrt.runtime.aio.app_task import iterate

    return cast(T, iterate(items))


def _is_our_coroutine(function: Callable[..., object]) -> bool:
    return is_ours(getattr(function, "__globals__", {})) and inspect.iscoroutinefunction(function)


def explain_asyncio_in_trio(error: Exception) -> None:
    """Neither library's own words say what to do about it."""
    text = error.args[0] if error.args else None
    if isinstance(text, str) and any(each in text for each in _SIGNS_OF_ASYNCIO) and in_trio_code():
        error.args = (ASYNCIO_IN_TRIO,)


# From the app to the runtime.


def await_trio(work: Awaitable[T]) -> Awaitable[T]:
    """Await trio code from code of either kind."""
    if in_trio_code():
        return work
    from agentsrt.runtime.aio import guest

    return guest.run(work)


def any_library(function: F) -> F:
    """Lets asyncio code await this trio function."""

    @wraps(function)
    async def either(*args: Any, **kwargs: Any) -> Any:
        return await await_trio(function(*args, **kwargs))

    return cast(F, either)


def any_library_iterator(items: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    """Lets asyncio code read this trio generator, which must not yield inside a cancel scope."""
    if app_library.get() == "trio" and in_trio_code():
        return items
    from agentsrt.runtime.aio import guest

    return guest.iterate(items)


def any_library_context(
    function: Callable[P, AbstractAsyncContextManager[T]],
) -> Callable[P, AbstractAsyncContextManager[T]]:
    """Lets asyncio code enter the trio context manager that this function returns."""

    @wraps(function)
    def either(*args: P.args, **kwargs: P.kwargs) -> AbstractAsyncContextManager[T]:
        if in_trio_code():
            return function(*args, **kwargs)
        from agentsrt.runtime.aio import guest

        return guest.enter(function(*args, **kwargs))

    return either
