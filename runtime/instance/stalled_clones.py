"""Clones that cannot be made for now, as on a full disk.

The parent's writes have committed, so such a clone is never given up. It stays on the record and
is tried again. Meanwhile its facets refuse to open, and the parent and its other facets run on.
"""

from __future__ import annotations

import math

from agentsrt.runtime.backend.interface import DAMAGE
from agentsrt.runtime.backend.room import is_refused_write
from agentsrt.runtime.errors import StorageFailureError, UnreadableStorageError, caused_by
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.storage.records import FacetDeletion

RETRY_DELAY = 30


class StalledClones:
    def __init__(self, parent: ActorId) -> None:
        self._parent = parent
        self._failures: dict[FacetDeletion, Exception] = {}
        self.retry_at = math.inf

    def note_failure(self, clone: FacetDeletion, cause: Exception, now: float) -> Exception:
        """Returns the error that its facets will refuse with."""
        source, target = self._source(clone), self._target(clone)
        error = StorageFailureError(
            f"{source} could not be cloned to {target}, so neither can be used. The clone is "
            f"tried again every {RETRY_DELAY} seconds; deleting the target cancels it. "
            f"The cause: {cause}"
        )
        self._failures[clone] = caused_by(error, cause)
        self.retry_at = now + RETRY_DELAY
        return error

    def sort_out(
        self, changes: list[FacetDeletion], now: float
    ) -> tuple[list[FacetDeletion], dict[ActorId, Exception], list[FacetDeletion]]:
        """Those that can be carried out, the facets that must wait, and the changes that must.

        A change waits if it has a facet in common with an earlier one that does.
        """
        if not self._failures:
            return changes, {}, []
        if now >= self.retry_at:
            self._failures.clear()
        ready, waiting = [], []
        closed: dict[ActorId, Exception] = {}
        for change in self._without_needless_clones(changes):
            facets = [each for each in (self._source(change), self._target(change)) if each]
            errors = [self._failures.get(change), *map(closed.get, facets)]
            if (error := next(filter(None, errors), None)) is None:
                ready.append(change)
            else:
                waiting.append(change)
                closed |= dict.fromkeys(facets, error)
        if not waiting:
            self._failures.clear()
            self.retry_at = math.inf
        return ready, closed, waiting

    def _without_needless_clones(self, changes: list[FacetDeletion]) -> list[FacetDeletion]:
        """A clone is needless if its target is deleted or replaced before anything copies it."""
        kept: list[FacetDeletion] = []
        doomed: set[ActorId | None] = set()  # `None` stands for every facet.
        for change in reversed(changes):
            source, target = self._source(change), self._target(change)
            if source is None or doomed.isdisjoint((target, None)):
                kept.append(change)
                doomed.add(target)
                if source is not None:
                    doomed.discard(source)
        return kept[::-1]

    def _target(self, change: FacetDeletion) -> ActorId | None:
        return ActorId(*change.facet, self._parent) if change.facet else None

    def _source(self, change: FacetDeletion) -> ActorId | None:
        if change.facet is None or change.source is None:
            return None
        return ActorId(change.facet[0], change.source, self._parent)


def may_last(error: Exception) -> bool:
    """Any other failure resets the parent, whose next instance tries again at once."""
    lasting = (UnreadableStorageError, StorageFailureError, *DAMAGE)
    return isinstance(error, lasting) or is_refused_write(error)
