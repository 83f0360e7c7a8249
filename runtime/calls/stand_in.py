"""What all stubs share, so that an encoder knows one when it meets it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from agentsrt.runtime.actor import Actor
    from agentsrt.runtime.identity import ActorId
    from agentsrt.runtime.node import Node

CANNOT_BE_KEPT = (
    "a stub can be passed in a call, but not stored or sent to a client. Use "
    "id_of(stub).to_string() in its place, and id_from_string to find the actor again"
)


class StandIn:
    """Every kind of stub. Public names are left to the actor's methods."""

    __slots__ = ()
    _class: type[Actor]

    def _actor_id(self) -> ActorId:
        raise NotImplementedError

    def _belongs_to(self, node: Node) -> bool:
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> type[Actor]:  # type: ignore[override]
        """A stub is typed as its actor's class, and msgspec and pydantic ask `isinstance`."""
        return self._class

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self
