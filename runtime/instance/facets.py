"""Child actors that only their parent can reach. Each has its own mailbox, file and alarm.

Deleting one is a write of the parent's, so it commits or not with the parent's other writes.
The committer erases the files afterwards, and the next instance does if that was cut short.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar, cast
from weakref import WeakValueDictionary

from agentsrt.runtime.actor import Actor, stored_name
from agentsrt.runtime.calls.stubs import Generation, Route, Stub
from agentsrt.runtime.errors import AbortedError, FacetDeletedError, LimitError
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.instance.endings import EndReason
from agentsrt.runtime.sockets import GOING_AWAY
from agentsrt.runtime.storage.records import FacetDeletion

if TYPE_CHECKING:
    from agentsrt.runtime.cell import Cell
    from agentsrt.runtime.instance.instance import Instance

A = TypeVar("A", bound=Actor)


class Facets:
    """`ctx.facets`."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance

    def get(self, cls: type[A], name: str) -> A:
        """A stub. The facet is created by the first call on it."""
        instance = self._instance
        facet = instance.node.id_of(cls, name, instance.id)
        if len(facet.path) > instance.settings.max_facet_depth:
            raise LimitError(
                f"{facet} would be nested more than {instance.settings.max_facet_depth} deep. "
                "Flatten the family, or raise Settings.max_facet_depth."
            )
        return cast(A, Stub(instance.family.route_to(facet), cls))

    def abort(self, cls: type[Actor], name: str, error: Exception | None = None) -> None:
        """Reset a facet and its descendants. Data, alarms and sockets stay."""
        self._instance.check_outward()
        facet = ActorId(stored_name(cls), name, self._instance.id)
        self._instance.family.cut_off(facet, error or AbortedError())

    def delete(self, cls: type[Actor], name: str, close_reason: str = "Facet was deleted.") -> None:
        """Erase a facet and its descendants, and close their sockets. It need not exist."""
        facet = ActorId(stored_name(cls), name, self._instance.id)
        self._instance.family.delete(facet, close_reason)


class Family:
    """An instance's side of its relation to its facets."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._instances: dict[Instance, None] = {}
        self._generations: WeakValueDictionary[ActorId, Generation] = WeakValueDictionary()

    @property
    def awake(self) -> list[Instance]:
        return list(self._instances)

    def add(self, facet: Instance) -> None:
        self._instances[facet] = None

    def route_to(self, facet: ActorId) -> Route:
        generation = self._generations.setdefault(facet, Generation())
        return Route(self._instance.node, facet, self._instance, generation)

    def end_with_parent(self, end_reason: EndReason) -> None:
        if (parent := self._instance.parent) is not None:
            parent.family._instances.pop(self._instance, None)
        for facet in self.awake:
            facet.end(end_reason)

    def cut_off(self, facet: ActorId | None, error: Exception) -> None:
        """Fail the calls and stubs of one facet, or of all."""
        for each in list(self._generations) if facet is None else [facet]:
            if (generation := self._generations.pop(each, None)) is not None:
                generation.error = error
        for cell in self._cells(facet):
            cell.end(EndReason(error, spares_sockets=True))

    def delete(self, facet: ActorId | None, close_reason: str) -> None:
        deletion = FacetDeletion((facet.class_name, facet.name) if facet else None, close_reason)
        self._instance.committer.add_deletion(deletion)
        database = self._instance.committer.database
        database.when_kept(lambda: self.cut_off(facet, FacetDeletedError()))

    def delete_all(self) -> None:
        self.delete(None, "Durable Object destroyed")

    async def erase(self, deletion: FacetDeletion) -> None:
        instance = self._instance
        facet = ActorId(*deletion.facet, instance.id) if deletion.facet else None
        # An alarm or a frame may have woken one again since the parent asked.
        while cells := self._cells(facet):
            for cell in cells:
                cell.drop_sockets(GOING_AWAY, deletion.close_reason)
                cell.end(EndReason(FacetDeletedError()))
            for released in [each for cell in cells for each in cell.releases_pending()]:
                await released.wait()
        await instance.node.backend.delete(facet or instance.id, facets_only=facet is None)

    async def is_childless(self) -> bool:
        """For an instance that has ended. Its facets end with it, and empty ones go first."""
        instance = self._instance
        for cell in list(instance.cell.children):
            if cell.instance is not None and cell.instance.parent is instance:
                await cell.instance.released.wait()
        stored = await instance.node.backend.stored(instance.id, "", 1)
        return not stored and not instance.cell.children

    async def remove(self) -> None:
        """Erase an actor that has nothing to keep, once its storage is released."""
        instance = self._instance
        node, cell = instance.node, instance.cell
        await node.backend.delete(instance.id)
        is_in_use = cell.sockets or cell.children or cell.instance is not instance
        if node.router is not None and instance.id.parent is None and not is_in_use:
            await node.router.disown(instance.id)

    def _cells(self, facet: ActorId | None) -> list[Cell]:
        if facet is None:
            return list(self._instance.cell.children)
        cell = self._instance.node.find_cell(facet)
        return [cell] if cell else []
