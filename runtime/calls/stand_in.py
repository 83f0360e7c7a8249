"""What all stubs share, so that an encoder knows one when it meets it."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from agentsrt.runtime.actor import Actor
    from agentsrt.runtime.identity import ActorId
    from agentsrt.runtime.node import Node

CANNOT_BE_KEPT = (
    "a stub can be passed in a call, but not stored or sent to a client. Use "
    "id_of(stub).to_string() in its place, and id_from_string to find the actor again"
)
_DECODERS = ("agentsrt.runtime.calls.", "pydantic.")
"""The modules in which a value is checked against its annotation."""


class StandIn:
    """Every kind of stub. Public names are left to the actor's methods."""

    __slots__ = ()
    _class: type[Actor]

    def _actor_id(self) -> ActorId:
        raise NotImplementedError

    def _belongs_to(self, node: Node) -> bool:
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """To fit an annotation, a stub must pass the `isinstance` of msgspec and pydantic.

        Neither has a hook for that. An app's own `isinstance` must tell a stub from an actor.
        """
        asker = sys._getframe().f_back
        while asker is not None and asker.f_globals.get("__name__") == "abc":
            asker = asker.f_back
        module = "" if asker is None else str(asker.f_globals.get("__name__"))
        return self._class if module.startswith(_DECODERS) else type(self)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self
