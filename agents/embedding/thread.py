"""A handle on a runtime in its own thread, for plain and asyncio programs."""

from __future__ import annotations

import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar, cast

from agentsrt.agents.embedding.callers import AsyncioCaller, BlockingCaller, Function
from agentsrt.agents.embedding.portal import Portal, not_open
from agentsrt.agents.hosting import Runtime, open_runtime
from agentsrt.runtime.actor import Actor

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send

    from agentsrt.agents.app import App

A = TypeVar("A", bound=Actor)
P = ParamSpec("P")
T = TypeVar("T")


class RuntimeThread:
    """Runs an app in a thread for the length of a `with` block, or asyncio's `async with`."""

    def __init__(self, app: App, *, data: str | os.PathLike[str]) -> None:
        self._opening: Callable[[], AbstractAsyncContextManager[Runtime]]
        self._opening = lambda: open_runtime(app, data=data)
        self._portal: Portal | None = None

    def __enter__(self) -> Self:
        portal = self._start()
        try:
            portal.started.result()
        except BaseException:
            self._stop().result()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stop().result()

    async def __aenter__(self) -> Self:
        caller = AsyncioCaller()
        portal = self._start()
        try:
            await caller.wait(portal.started)
        except BaseException:
            await caller.wait(self._stop())
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await AsyncioCaller().wait(self._stop())

    def get(self, cls: type[A], name: str) -> A:
        """A stub whose methods are awaited from asyncio, or passed to `call`."""
        portal = self._open_portal()
        return cast(A, _ThreadStub(portal, portal.started.result().get(cls, name)))

    def call(self, method: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a stub's method and block until it returns: `handle.call(counter.increment, 2)`."""
        if not isinstance(method, _Method):
            raise TypeError(
                "call() takes a method of a stub from get(), and then its arguments: "
                'handle.call(handle.get(Counter, "visits").increment, 2).'
            )
        caller = BlockingCaller()
        return cast(T, caller.wait(method.submit(caller.lend, args, kwargs)))

    async def asgi(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The app as ASGI, for an asyncio host. It can be mounted before the handle is open."""
        portal, caller = self._open_portal(), AsyncioCaller()
        app = portal.started.result().asgi
        arguments = (dict(scope), caller.lend(receive), caller.lend(send))
        await caller.wait(portal.submit(lambda: app(*arguments)))

    def _start(self) -> Portal:
        if self._portal is not None:
            raise RuntimeError("This RuntimeThread is already open. Enter it once, and share it.")
        self._portal = Portal(self._opening)
        return self._portal

    def _stop(self) -> Future[None]:
        portal, self._portal = self._portal, None
        if portal is None:
            raise not_open()
        portal.stop()
        return portal.stopped

    def _open_portal(self) -> Portal:
        if (portal := self._portal) is None or not portal.started.done():
            raise not_open()
        return portal


class _ThreadStub:
    __slots__ = ("_portal", "_stub")

    def __init__(self, portal: Portal, stub: Actor) -> None:
        self._portal = portal
        self._stub = stub

    def __repr__(self) -> str:
        return repr(self._stub)

    def __getattr__(self, name: str) -> _Method:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "fetch":
            raise AttributeError("A request cannot cross threads by a stub. Use handle.asgi.")
        return _Method(self._portal, getattr(self._stub, name))


class _Method:
    def __init__(self, portal: Portal, method: Function) -> None:
        self._portal = portal
        self._method = method

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        caller = AsyncioCaller()
        return await caller.wait(self.submit(caller.lend, args, kwargs))

    def submit(
        self, lend: Callable[[Function], Function], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Future[Any]:
        if threading.current_thread() is self._portal.thread:
            raise RuntimeError(
                "An agent cannot wait for the thread that it runs in. Use the agent's own stubs "
                "rather than the RuntimeThread's."
            )

        def carried(value: Any) -> Any:
            return lend(value) if callable(value) and not isinstance(value, type) else value

        positional = [carried(each) for each in args]
        named = {key: carried(each) for key, each in kwargs.items()}
        return self._portal.submit(lambda: self._method(*positional, **named))
