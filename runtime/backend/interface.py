"""The one seam between a node and the place where its actors are kept."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Protocol

import apsw
import msgspec

from agentsrt.runtime.errors import UnreadableStorageError, caused_by
from agentsrt.runtime.history.store import HistoryStore
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.settings import Settings
from agentsrt.runtime.trials import Lives

if TYPE_CHECKING:
    from agentsrt.runtime.backend.token_log import Entry

FORMAT_VERSION = 2
"""Of a new file. An older file gets it with its migration, after which older releases refuse it."""

HISTORY_FORMAT = 3
"""Of an actor's file for as long as it has a history, or work that a restore holds back."""

TOKEN_LOG_FORMAT = NEWEST_FORMAT = 4
"""Of a token log, and of its folder's catalogue from then until a stop leaves no such log."""

AT_ONCE = 0.0
"""The wake time of an actor that is due whatever the clock says."""

ROWS_SEARCHED_AT_ONCE = 1000
"""No index helps a search, so it reads in short steps and lets other tasks run in between."""


DAMAGE = (apsw.CorruptError, apsw.NotADBError)


def damaged(location: str, cause: BaseException) -> UnreadableStorageError:
    message = (
        f"{location} is damaged: {cause}. Put it back from a backup, or stop the server and run "
        "`agentsrt repair` to restore the agent or discard it."
    )
    return caused_by(UnreadableStorageError(message), cause)


class FencedError(Exception):
    """Another node has taken the actor over, so this commit does not count."""


class StoredActor(msgspec.Struct, frozen=True):
    id: ActorId
    created_at: float
    wake_at: float | None
    """Never later than the actor's alarm. It may be earlier: a spurious wake is harmless."""
    owner: str | None = None
    """In a cluster, the address of the live node that has it, if one does."""
    label: str | None = None


class Lease(Protocol):
    """The sole right to one actor's database."""

    @property
    def epoch(self) -> int:
        """Greater than that of every earlier lease that could still try to commit."""

    @property
    def connection(self) -> apsw.Connection:
        """The restored database. All that it holds is already durable."""

    @property
    def location(self) -> str:
        """Where a person would look for the data."""

    @property
    def label(self) -> str | None:
        """As the backend's index has it."""

    async def index_label(self, label: str | None) -> None:
        """Durably. Call it once the database holds this label, and that is durable."""

    @property
    def needs_compacting(self) -> bool: ...

    @property
    def max_commit_bytes(self) -> float: ...

    def has_room_for(self, size: int) -> bool:
        """Whether the disk that holds the connection's files has this many bytes to spare."""

    def wakes_by(self, moment: float) -> bool:
        """Whether the actor would be woken by then if this process died after its next commit."""

    async def promise_wake(self, moment: float) -> None:
        """Make `wakes_by(moment)` true, no later than the next commit becomes durable."""

    async def make_durable(self) -> None:
        """Return once every commit so far would survive a power cut. May raise `FencedError`."""

    async def compact(self, on_done: Callable[[], None]) -> None:
        """Shorten the log. The connection is in use until `on_done` is called, in any thread."""

    async def release(self, wake_at: float | None) -> None:
        """Close the database, and record when its committed alarm is due."""

    async def abandon(self) -> None:
        """Close a database that is failing. The promised wake stands."""


class SharedLog(Protocol):
    """Makes many actors' batched rows durable with one sync. See `token_log.py`."""

    @property
    def has_room(self) -> bool: ...

    def add(self, entries: Iterable[Entry]) -> None: ...

    async def sync(self) -> None:
        """From then on, a lease's database has the rows that were added, whatever happens."""

    def forget(self, actor_hex: str) -> None:
        """Call it once a commit with these rows, and with a new mark, is durable."""


class Tenant(Protocol):
    """The node, as a backend that can lose its actors to other nodes sees it."""

    @property
    def settings(self) -> Settings: ...

    def lease_lost(self) -> None:
        """Reset every instance and close every socket, before returning."""

    async def wait_for_releases(self) -> None:
        """Until the instances there are now, which have all ended, are done with the backend."""

    async def storage_replaced(self, root: ActorId) -> None:
        """An import has replaced this actor. End its family, and wait until that is released."""

    def storage_recovered(self) -> None:
        """Recent failures were an outage, and no fault of the actors that met them."""


class NodeBackend(Protocol):
    @property
    def capacity(self) -> int:
        """How many leases can be held at once."""

    @property
    def wake_poll_interval(self) -> float:
        """How often `next_wakes` may change by another process's doing."""

    @property
    def confirm_lease(self) -> Callable[[], bool] | None:
        """Tells whether the actors are still this node's. `None` if they always are.

        It calls the tenant's `lease_lost` before it first says no.
        """

    @property
    def lives(self) -> Lives | None:
        """`None` where there are no other nodes."""

    @property
    def history(self) -> HistoryStore: ...

    @property
    def shared_log(self) -> SharedLog | None:
        """`None` where many actors' commits share a sync anyway."""

    def attach(self, tenant: Tenant) -> None: ...

    def open(self) -> AbstractAsyncContextManager[None]: ...

    async def acquire(self, actor: ActorId, *, create: bool) -> Lease | None:
        """Take an actor and restore its data. `None` if it is not stored and `create` is false."""

    async def next_wakes(
        self, skip: Callable[[str], bool], limit: int, without: Collection[str] = ()
    ) -> list[StoredActor]:
        """The actors with the earliest wake times, bar those whose hex id is to be skipped.

        `without` names classes whose actors, and their descendants, are left out too.
        """

    async def stored(self, parent: ActorId | None, after: str, limit: int) -> list[StoredActor]:
        """A page of the roots, or of one actor's facets, in order of hex id."""

    async def of_class(
        self, class_name: str, parent: ActorId | None, after: str, limit: int
    ) -> list[StoredActor]:
        """The same, of one class."""

    async def search(self, text: str, after: str, limit: int) -> list[StoredActor]:
        """The same, of the actors at any depth for which `labels.is_found_by` holds."""

    async def delete(self, actor: ActorId, *, facets_only: bool = False) -> None:
        """Erase an actor and its descendants, all or none. None of them may be leased.

        With `facets_only`, the actor's own data stays, but its history goes too.
        """
