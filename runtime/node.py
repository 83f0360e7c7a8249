"""One process's share of the actors: finds them, wakes them, ends them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar, TypeVarTuple, cast

import trio

from agentsrt.runtime.actor import Actor, stored_name
from agentsrt.runtime.aio.crossing import AsyncLibrary
from agentsrt.runtime.backend.interface import NodeBackend
from agentsrt.runtime.calls.stubs import Route, Router, Stub
from agentsrt.runtime.capacity import Capacity
from agentsrt.runtime.cell import Cell
from agentsrt.runtime.diagnostics.counters import Counters
from agentsrt.runtime.diagnostics.instrument import Instruments
from agentsrt.runtime.diagnostics.logs import EndingLog
from agentsrt.runtime.errors import (
    ConnectionLostError,
    InvalidNameError,
    ResetError,
    UnknownClassError,
)
from agentsrt.runtime.identity import ActorId, name_for
from agentsrt.runtime.instance.batching import Batching
from agentsrt.runtime.instance.endings import Ending, EndReason, reason_for
from agentsrt.runtime.instance.instance import Instance
from agentsrt.runtime.settings import Settings
from agentsrt.runtime.sockets import SERVICE_RESTART
from agentsrt.runtime.trials import Trials
from agentsrt.runtime.waker import Waker
from agentsrt.runtime.world import World

if TYPE_CHECKING:
    import httpx2

A = TypeVar("A", bound=Actor)
Args = TypeVarTuple("Args")

STOP_LOOK_INTERVAL = 0.01


def index_classes(classes: Iterable[type[Actor]]) -> dict[str, type[Actor]]:
    index: dict[str, type[Actor]] = {}
    for cls in classes:
        if not (isinstance(cls, type) and issubclass(cls, Actor)):
            raise TypeError(f"Expected a subclass of Agent or Actor, not {cls!r}.")
        if index.setdefault(stored_name(cls), cls) is not cls:
            raise ValueError(
                f"Two classes are both stored as {stored_name(cls)!r} and would share data. "
                "Rename one, or give it its own stored_name."
            )
    return index


class Node:
    def __init__(
        self,
        classes: Iterable[type[Actor]],
        backend: NodeBackend,
        world: World,
        settings: Settings,
        async_library: AsyncLibrary = "trio",
    ) -> None:
        self._classes = index_classes(classes)
        self.async_library = async_library
        """Of the classes. An instance keeps the one that it began with."""
        self.backend = backend
        self.world = world
        self.settings = settings
        self.capacity = Capacity(settings.max_awake or backend.capacity)
        self.counters = Counters()
        self.instruments = Instruments(self.counters, EndingLog())
        self.waker = Waker(self)
        self.batching = Batching(backend.shared_log, self.start_task)
        self.trials = Trials(backend.lives)
        self.router: Router | None = None
        self.stopping = False
        """Outside calls are refused, while those in flight may still call other actors."""
        self.is_winding_down = False
        """No new tool, step or job starts. In a cluster this comes before `stopping`."""
        self._closed = False
        self._cells: dict[str, Cell] = {}
        self._stop = trio.Event()
        backend.attach(self)

    @property
    def classes(self) -> list[type[Actor]]:
        return list(self._classes.values())

    @property
    def cells(self) -> list[Cell]:
        return list(self._cells.values())

    @cached_property
    def network(self) -> httpx2.AsyncBaseTransport:
        return self.world.open_network()

    def has_class(self, name: str) -> bool:
        return name in self._classes

    def class_named(self, name: str) -> type[Actor]:
        if name not in self._classes:
            raise UnknownClassError(
                f"The app has no class stored as {name!r}. Add it to App(...); if you renamed "
                f"it, also set stored_name = {name!r} on it."
            )
        return self._classes[name]

    def id_of(
        self, cls: type[Actor], name: str | ActorId, parent: ActorId | None = None
    ) -> ActorId:
        self.class_named(stored_name(cls))
        name = name_for(stored_name(cls), name, parent)
        actor = ActorId(stored_name(cls), name, parent)
        if len(name.encode()) > self.settings.max_name_bytes:
            raise InvalidNameError(
                f"A name may take {self.settings.max_name_bytes} bytes, not {len(name.encode())}. "
                "Use a hash of it instead."
            )
        return actor

    def get(self, cls: type[A], name: str | ActorId) -> A:
        return cast(A, Stub(Route(self, self.id_of(cls, name)), cls))

    def wake(self, actor: ActorId) -> Instance:
        if self._closed:
            raise ConnectionLostError()
        return self.cell(actor).wake()

    def find_cell(self, actor: ActorId) -> Cell | None:
        return self._cells.get(actor.hex)

    def is_in_memory(self, actor_hex: str) -> bool:
        cell = self._cells.get(actor_hex)
        return cell is not None and cell.instance is not None

    def live_instance(self, actor: ActorId) -> Instance | None:
        cell = self.find_cell(actor)
        return cell.live_instance if cell else None

    def forget(self, cell: Cell) -> None:
        if self._cells.get(cell.id.hex) is cell:
            del self._cells[cell.id.hex]
            if cell.parent is not None:
                del cell.parent.children[cell]
                cell.parent.forget_if_unused()

    def start_task(self, work: Callable[[*Args], Awaitable[None]], *args: *Args) -> None:
        Context().run(lambda: self._nursery.start_soon(work, *args))

    async def end_instance(self, actor: ActorId, ending: Ending) -> bool:
        """Returns false if a graceful ending was still not possible after `drain_timeout`."""
        end_reason = reason_for(ending)
        if end_reason.graceful and (instance := self.live_instance(actor)) is not None:
            idle = instance.idle
            ready = idle.can_hibernate if ending is Ending.HIBERNATE else idle.can_evict
            with trio.move_on_after(self.settings.drain_timeout) as patience:
                await idle.wait_until(lambda: instance.end_reason is not None or ready())
            if patience.cancelled_caught:
                return False
            instance.end(end_reason)
        elif (cell := self.find_cell(actor)) is not None:
            cell.end(end_reason)
        if (cell := self.find_cell(actor)) is not None:
            await _all_set(cell.releases_pending())
        return True

    def update_code(self, classes: Iterable[type[Actor]], *, supersede: bool = False) -> None:
        self._classes = index_classes(classes)
        self.end_all(reason_for(Ending.SUPERSEDE if supersede else Ending.CODE_UPDATE))
        self.waker.forgive_failures()

    def end_all(self, end_reason: EndReason) -> None:
        for root in self.roots():
            root.end(end_reason)

    def check_lease(self) -> None:
        """If the node's lease has lapsed unnoticed, every instance and socket ends right here."""
        if (confirm := self.backend.confirm_lease) is not None:
            confirm()

    def lease_lost(self) -> None:
        self.trials.begin_new_life()
        self.end_all(EndReason(ConnectionLostError(), close_code=SERVICE_RESTART))

    async def wait_for_releases(self) -> None:
        await _all_set([each for root in self.roots() for each in root.releases_pending()])

    async def storage_replaced(self, root: ActorId) -> None:
        if (cell := self.find_cell(root)) is not None:
            cell.end(EndReason(ConnectionLostError(), close_code=SERVICE_RESTART))
            await _all_set(cell.releases_pending())

    def storage_recovered(self) -> None:
        self.waker.forgive_failures()

    def halt(self) -> None:
        """Stop as a killed process would: nothing more is committed, answered or woken."""
        self.stopping = self.is_winding_down = self._closed = True
        self.end_all(EndReason(ConnectionLostError()))
        for cell in list(self._cells.values()):
            if cell.instance is not None:  # One that was ending gracefully still holds its answers.
                cell.instance.output.drop_all(ConnectionLostError())
        self._stop.set()

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Until `stop`. Shielded, so that cancelling the embedding program loses nothing."""
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as self._nursery:
                async with trio.open_nursery() as alarms:
                    alarms.start_soon(self.waker.run)
                    task_status.started()
                    await self._stop.wait()
                    alarms.cancel_scope.cancel()
                await self._drain()
                self._nursery.cancel_scope.cancel()
            if "network" in vars(self):
                await self.network.aclose()

    def stop(self) -> None:
        self.stopping = self.is_winding_down = True
        self._stop.set()

    async def _drain(self) -> None:
        await self.finish_calls()
        await self.close(EndReason(ConnectionLostError(), graceful=True))

    async def finish_calls(self) -> None:
        """And tools, steps and jobs. What is left when this returns is about to be cut off."""
        self.is_winding_down = True
        for instance in self.instances():
            instance.wind_down.begin()
        with trio.move_on_after(self.settings.shutdown_timeout):
            while not all(each.wind_down.is_over for each in self.instances()):
                await trio.sleep(STOP_LOOK_INTERVAL)
        for instance in self.instances():
            with suppress(ResetError):
                instance.suspects.excuse_all()

    async def close(self, end_reason: EndReason) -> None:
        """End every instance, wake no more, and wait until all storage is released."""
        self._closed = True
        self.end_all(end_reason)
        await self.wait_for_releases()
        for root in self.roots():
            root.drop_sockets(SERVICE_RESTART)

    def instances(self) -> list[Instance]:
        return [each for cell in self._cells.values() if (each := cell.live_instance)]

    def roots(self) -> list[Cell]:
        return [cell for cell in self._cells.values() if cell.parent is None]

    def cell(self, actor: ActorId) -> Cell:
        if (cell := self._cells.get(actor.hex)) is None:
            parent = self.cell(actor.parent) if actor.parent else None
            cell = self._cells[actor.hex] = Cell(self, actor, parent)
            if parent is not None:
                parent.children[cell] = None
        return cell


async def _all_set(events: list[trio.Event]) -> None:
    for event in events:
        await event.wait()


@asynccontextmanager
async def open_node(
    classes: Iterable[type[Actor]],
    backend: NodeBackend,
    world: World,
    settings: Settings,
    async_library: AsyncLibrary = "trio",
) -> AsyncIterator[Node]:
    node = Node(classes, backend, world, settings, async_library)
    failure: BaseException | None = None
    async with backend.open(), trio.open_nursery() as nursery:
        with trio.CancelScope(shield=True):  # A cancelled start would wait for the node to end.
            await nursery.start(node.run)
        try:
            yield node
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            failure = error  # Raised below, or the nursery would wrap it in a group.
        finally:
            node.stop()
    if failure is not None:
        raise failure
