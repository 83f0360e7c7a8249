"""Stubs inside a call's values. One travels as its actor's class and name, and nothing else.

So whoever receives it gets a stub of their own: it waits behind their output gate, keeps its own
order, and outlives the sender.
"""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, Callable
from typing import TYPE_CHECKING, Any

import msgspec

from agentsrt.runtime.actor import Actor
from agentsrt.runtime.calls.copying import pack, plain_size, unpack
from agentsrt.runtime.calls.pydantic_types import is_pydantic
from agentsrt.runtime.calls.stand_in import StandIn
from agentsrt.runtime.errors import CopyError, LimitError
from agentsrt.runtime.settings import Settings

if TYPE_CHECKING:
    from agentsrt.runtime.node import Node

Get = Callable[[type[Actor], str], object]
"""Makes the kind of stub that one side of a call uses."""

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
"""They hold no stub, and are quicker to encode without looking for one."""


class WithStubs(bytes):
    """An encoded value that holds a stub, which a node of an earlier release would misread."""


class Party:
    """One side of a call, which encodes what it sends and decodes what it gets."""

    __slots__ = ("_get", "_has_referred", "_node", "settings")

    def __init__(self, node: Node, get: Get) -> None:
        self.settings = node.settings
        self._node = node
        self._get = get

    def pack(self, value: object) -> bytes:
        self._has_referred = False
        packed = pack(value, None if type(value) in _SCALARS else self._refer)
        check_size(plain_size(packed), self.settings)
        return WithStubs(packed) if self._has_referred else packed

    def unpack(self, data: bytes, annotation: Any = Any) -> Any:
        return unpack(data, annotation, self._resolve)

    def _refer(self, value: object) -> bytes | None:
        if not isinstance(value, StandIn):
            _refuse_if_live(value)
            return None
        actor = value._actor_id()
        if actor.parent is not None:
            raise CopyError(
                f"The stub for {actor} cannot be passed on, because only its parent may reach a "
                "facet. Pass a stub for the top-level actor, with a method that calls the facet."
            )
        if not value._belongs_to(self._node):
            raise CopyError(
                f"The stub for {actor} belongs to another runtime, where that name means another "
                "actor. Get a stub from the runtime that you are calling."
            )
        self._has_referred = True
        return msgspec.msgpack.encode((actor.class_name, actor.name))

    def _resolve(self, reference: bytes) -> object:
        class_name, name = msgspec.msgpack.decode(reference)
        return self._get(self._node.class_named(class_name), name)


def check_size(size: int, settings: Settings) -> None:
    if size > settings.max_message_bytes:
        raise LimitError(
            f"A call's arguments or result may take {settings.max_message_bytes} bytes, not "
            f"{size}. Send it in pieces, or raise Settings.max_message_bytes."
        )


def _refuse_if_live(value: object) -> None:
    """For what someone may well expect to pass by reference."""
    if is_pydantic(type(value)):
        return
    if isinstance(value, Actor):
        name = type(value).__name__
        raise CopyError(
            f"A {name} cannot leave its instance. Pass a stub for it: ctx.get({name}, ctx.id)."
        )
    if callable(value) and not isinstance(value, type):
        raise CopyError(
            "A function can be passed only as a whole argument of a stub's method, not as a "
            "result or inside a value. Pass a stub for an actor that has it as a method."
        )
    if isinstance(value, AsyncIterable) or inspect.isgenerator(value):
        raise CopyError(
            "A stream cannot be an argument or a returned value. To stream a result, make the "
            "method itself an async generator: `async for item in items: yield item`."
        )
