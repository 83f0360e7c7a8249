"""Calls from one actor to another, or from outside."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, cast

import msgspec
import trio
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from agentsrt.runtime.actor import Actor
from agentsrt.runtime.aio.crossing import await_trio, call_app
from agentsrt.runtime.calls.arguments import Arguments, Callbacks, pack_within
from agentsrt.runtime.calls.copying import unpack
from agentsrt.runtime.calls.signatures import Signature
from agentsrt.runtime.errors import ConnectionLostError, UnknownMethodError, again
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.instance.mailbox import Event
from agentsrt.runtime.instance.tasks import current_instance
from agentsrt.runtime.requests import answer_request
from agentsrt.runtime.waiting import Reply

if TYPE_CHECKING:
    from agentsrt.runtime.instance.instance import Instance
    from agentsrt.runtime.node import Node

_RUNTIME_HOOKS = frozenset(name for name in vars(Actor) if not name.startswith("_"))


class Generation:
    """Shared by the stubs to one facet, so that its parent can break them all at once."""

    error: Exception | None = None


class Router(Protocol):
    """On a node that is one of several, it stands between every route and its actor."""

    def takes(self, route: Route, event: Event, caller: Instance | None) -> bool:
        """False if the event is to be delivered here and now. Otherwise it sees to the reply."""

    async def disown(self, root: ActorId) -> None:
        """The actor is not stored and not in use, so any node may have it next."""


class Route:
    """The way from one caller to one actor. It breaks for good if an instance it reached resets."""

    __slots__ = ("_generation", "_owner", "_reached", "node", "number", "target")

    def __init__(
        self,
        node: Node,
        target: ActorId,
        owner: Instance | None = None,
        generation: Generation | None = None,
    ) -> None:
        self.node = node
        self.target = target
        self._owner = owner
        self._generation = generation
        self._reached: Instance | None = None
        self.number = 0
        """What other nodes know this route by, once it has led to one."""

    @property
    def caller(self) -> Instance | None:
        return current_instance.get() or self._owner

    def send(
        self,
        label: str,
        handler: Callable[[Instance], Awaitable[Any]],
        reply: Reply[Any],
        size: int = 0,
    ) -> None:
        event = Event(label, handler, reply, size=size)
        if self._owner is not None:
            self._owner.check_outward()
        if (caller := self.caller) is not None:
            caller.send_out(lambda: self._post(event, reply, caller), reply.reject)
        elif self.node.stopping:
            raise ConnectionLostError()
        else:
            self._post(event, reply, None)

    def _post(self, event: Event, reply: Reply[Any], caller: Instance | None) -> None:
        router = self.node.router
        if router is None or not router.takes(self, event, caller):
            self.deliver(event, reply)

    def deliver(self, event: Event, reply: Reply[Any]) -> None:
        """The last step, on the node that has the actor."""
        try:
            self._check_unbroken()
            self._reached = self.node.wake(self.target)
            self._reached.mailbox.post(event)
        except Exception as error:
            reply.reject(error)

    def _check_unbroken(self) -> None:
        if self._generation is not None and self._generation.error is not None:
            raise again(self._generation.error)
        reached = self._reached
        if (
            reached
            and reached.has_storage
            and reached.end_reason
            and not reached.end_reason.graceful
        ):
            raise reached.end_reason.outward_error


class Call(msgspec.Struct):
    """The handler of a method call. It is data, so that another node can be asked to run it."""

    name: str
    arguments: Arguments
    callbacks: Callbacks | None

    async def __call__(self, instance: Instance) -> bytes:
        method = _method(type(instance.actor), self.name)
        args, kwargs = self.arguments.unpack(Signature.of_method(method), self.callbacks, instance)
        result = await call_app(method, instance.actor, *args, **kwargs)
        return pack_within(result, instance.settings)


class Fetch(msgspec.Struct):
    """The same for a request."""

    scope: Scope
    body: bytes

    async def __call__(self, instance: Instance) -> Response:
        return await answer_request(instance, self.scope, self.body)


class Stub:
    """Stands in for an actor. A call is on its way as soon as it is made, even before its await."""

    __slots__ = ("_class", "_route")

    def __init__(self, route: Route, cls: type[Actor]) -> None:
        self._route = route
        self._class = cls

    def __repr__(self) -> str:
        return f"<stub for {self._route.target}>"

    def __getattr__(self, name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
        if name.startswith("__"):
            raise AttributeError(name)
        # The caller's idea of the class may be older than the code that now runs.
        known = self._class
        if not hasattr(known, name):
            known = self._route.node.class_named(self._route.target.class_name)
        return partial(self._call, name, Signature.of_method(_method(known, name)))

    async def fetch(self, request: Request) -> Response:
        body = await request.body()
        reply: Reply[Response] = Reply()
        self._route.send("request", Fetch(dict(request.scope), body), reply, len(body))
        return await await_trio(reply.wait())

    def _call(
        self, name: str, signature: Signature, /, *args: Any, **kwargs: Any
    ) -> Coroutine[Any, Any, Any]:
        if not trio.lowlevel.in_trio_run():
            return self._call_once_awaited(name, signature, args, kwargs)
        settings = self._route.node.settings
        arguments = Arguments(args, kwargs, settings)
        callbacks = Callbacks(self._route.caller, settings) if arguments.has_callbacks else None
        reply: Reply[bytes] = Reply(callbacks.nudge.give if callbacks else None)

        async def result() -> Any:
            if callbacks is not None:
                await await_trio(callbacks.serve_until(reply))
            return unpack(await await_trio(reply.wait()), signature.annotation("return"))

        self._route.send(f"call {name}", Call(name, arguments, callbacks), reply, arguments.size)
        return result()

    async def _call_once_awaited(
        self, name: str, signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Another thread made the call, and may pass it to `run_coroutine_threadsafe`."""
        if not trio.lowlevel.in_trio_run():
            raise RuntimeError(
                f"{name} was not called: a stub works only in its runtime's thread, while that is "
                "open. From another thread, use anyio.from_thread.run(stub.method)."
            )
        return await self._call(name, signature, *args, **kwargs)


async def ensure_started(stub: Actor) -> None:
    """Create or wake the stub's actor, and wait until it has started."""
    reply: Reply[None] = Reply()
    cast(Stub, stub)._route.send("start", do_nothing, reply)
    await reply.wait()


async def do_nothing(_: Instance) -> None:
    """The handler of an event that is only there to start the actor."""


def _method(cls: type[Actor], name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
    found = getattr(cls, name, None)
    if found is None:
        raise UnknownMethodError(f"{cls.__name__} has no method {name!r}.")
    is_plain = inspect.isfunction(inspect.getattr_static(cls, name, None))
    hidden = name.startswith("_") or name in _RUNTIME_HOOKS
    if hidden or not is_plain or not inspect.iscoroutinefunction(found):
        raise UnknownMethodError(
            f"{cls.__name__}.{name} cannot be reached through a stub. Only an actor's own public "
            "`async def` methods can: add one that does this."
        )
    return cast(Callable[..., Coroutine[Any, Any, Any]], found)
