"""Who an actor is. File names come from the hash alone, so any text is a safe name."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from agentsrt.runtime.errors import InvalidNameError

CHECK_DIGITS = 16
"""Of the hash, at the start of an id's string. They tie the string to its class."""


@dataclass(frozen=True, slots=True)
class ActorId:
    """A class's stored name, an instance name and, for a facet, its parent."""

    class_name: str
    name: str
    parent: ActorId | None = None
    hex: str = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InvalidNameError(f"A name must be a non-empty string, not {self.name!r}.")
        if "\0" in self.name:
            raise InvalidNameError("A name cannot contain a NUL character. Remove or escape it.")
        parts = [self.class_name, self.name, self.parent.hex if self.parent else None]
        try:
            # Stored files are found by this hash: it can never change.
            digest = hashlib.sha256(msgspec.json.encode(parts)).hexdigest()
        except UnicodeEncodeError:
            raise InvalidNameError(
                "A name must be valid Unicode, and this one holds half of a surrogate pair."
            ) from None
        object.__setattr__(self, "hex", digest)

    @staticmethod
    def from_steps(steps: Sequence[Sequence[str]]) -> ActorId:
        """From the class's name and the name of each actor on its path."""
        *above, (class_name, name) = steps
        return ActorId(class_name, name, ActorId.from_steps(above) if above else None)

    @property
    def path(self) -> tuple[ActorId, ...]:
        """This actor's ancestors, root first, then the actor itself."""
        return (*self.parent.path, self) if self.parent else (self,)

    def to_string(self) -> str:
        """Hex digits that `id_from_string` takes back. Unlike `hex`, they spell out the name."""
        return self.hex[:CHECK_DIGITS] + self.name.encode().hex()

    def __str__(self) -> str:
        return "/".join(f"{step.class_name}/{step.name}" for step in self.path)


def name_for(class_name: str, given: str | ActorId, parent: ActorId | None = None) -> str:
    """Wherever a name is asked for, the id of an actor of that class and parent will do."""
    if not isinstance(given, ActorId):
        return given
    if given.class_name != class_name:
        raise InvalidNameError(f"{given} is not a {class_name}. Pass the class that the id is of.")
    if given.parent != parent:
        cure = "facets.get, in its parent" if given.parent else "get, since it is top-level"
        raise InvalidNameError(f"{given} cannot be reached this way. Use {cure}.")
    return given.name
