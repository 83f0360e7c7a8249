"""What `sim.get` returns: a stub that outlasts resets, restarts and a deploy test's new code."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import outcome

from agentsrt.agents.hosting import Runtime, node_of
from agentsrt.runtime.actor import Actor, stored_name
from agentsrt.runtime.aio.crossing import any_library
from agentsrt.runtime.calls.bodies import seen_as_async
from agentsrt.runtime.calls.copying import pack, unpack
from agentsrt.runtime.calls.signatures import Signature
from agentsrt.runtime.calls.stand_in import StandIn
from agentsrt.runtime.calls.streams import LateStream, Stream, item_type
from agentsrt.runtime.calls.stubs import is_holding_calls, wrapped_by
from agentsrt.runtime.errors import CopyError
from agentsrt.runtime.identity import ActorId, name_for
from agentsrt.scheduler.methods import former_names

if TYPE_CHECKING:
    from agentsrt.runtime.node import Node
    from agentsrt.testing.stage import Stage

Convert = Callable[[Any], Any]


class LastingStub(StandIn):
    def __init__(self, stage: Stage, cls: type[Actor], name: str | ActorId) -> None:
        self._stage = stage
        self._class = cls
        self._name = name_for(stored_name(cls), name)
        self._latest: Actor | None = None

    def __repr__(self) -> str:
        return f"<stub for {stored_name(self._class)}/{self._name}>"

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("__"):
            raise AttributeError(method)
        known = getattr(self._class, method, None) or self._running(method)
        if inspect.isasyncgenfunction(known):
            return partial(self._stream, method)

        @seen_as_async
        def call(*args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
            sent = self._send(method, args, kwargs)

            @any_library
            async def result() -> Any:
                pending, convert = await sent()
                return convert(await pending)

            return result()

        return call

    def _stream(self, method: str, /, *args: Any, **kwargs: Any) -> LateStream:
        sent = self._send(method, args, kwargs)
        convert: Convert

        @any_library
        async def begin() -> Stream:
            nonlocal convert
            stream, convert = await sent()
            return cast(Stream, stream)

        async def take(stream: Stream) -> Any:
            return convert(await anext(stream))

        return LateStream(begin, take)

    def _send(
        self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Callable[[], Awaitable[tuple[Any, Convert]]]:
        """The call starts at once, as any stub's does, unless the process is down."""

        def send(runtime: Runtime) -> tuple[Any, Convert]:
            cls = self._class
            if self._stage.injector.deploy is not None:
                cls = node_of(runtime).class_named(stored_name(cls))
            if self._latest is None or not is_holding_calls(self._latest, node_of(runtime)):
                get = partial(LastingStub, self._stage)
                self._latest = wrapped_by(runtime.get(cls, self._name), get)
            if cls is self._class:
                return getattr(self._latest, method)(*args, **kwargs), lambda result: result
            convert = partial(_as_expected, method=getattr(self._class, method, None))
            return getattr(self._latest, _name_in(cls, method))(*args, **kwargs), convert

        runtime = self._stage.host.runtime
        early = None if runtime is None else outcome.capture(send, runtime)

        async def sent() -> tuple[Any, Convert]:
            return send(await self._stage.host.up()) if early is None else early.unwrap()

        return sent

    def _actor_id(self) -> ActorId:
        return ActorId(stored_name(self._class), self._name)

    def _belongs_to(self, node: Node) -> bool:
        return self._stage.host.node is node

    def _running(self, method: str) -> object:
        """After a deploy, the class may have methods that the scenario's lacks."""
        node, name = self._stage.host.node, stored_name(self._class)
        found = (each for each in (node.classes if node else ()) if stored_name(each) == name)
        return getattr(next(found, None), method, None)


def _name_in(cls: type[Actor], method: str) -> str:
    if callable(getattr(cls, method, None)):
        return method
    members = (each for base in cls.__mro__ for each in vars(base).items())
    return next((name for name, member in members if method in former_names(member)), method)


def _as_expected(result: Any, method: Callable[..., Any] | None) -> Any:
    """In the type that the scenario knows, unless that would take a value that the result lacks."""
    if method is None:
        return result
    try:
        annotation = Signature.of_method(method).annotation("return")
        if inspect.isasyncgenfunction(method):
            annotation = item_type(annotation)
        expected = unpack(pack(result), annotation)
        return expected if _is_within(unpack(pack(expected)), unpack(pack(result))) else result
    except CopyError:
        return result


def _is_within(part: Any, whole: Any) -> bool:
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and _is_within(part[key], whole[key]) for key in part)
    if isinstance(part, list | tuple) and isinstance(whole, list | tuple):
        return len(part) == len(whole) and all(map(_is_within, part, whole))
    return bool(part == whole)
