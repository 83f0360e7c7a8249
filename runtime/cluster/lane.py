"""The events for one root that cannot be delivered here and now, kept in the order they came.

An event is sent again only when it provably never started: no link could be made, or the peer
said so. If a link is lost under it, it may have run, and its caller is told to decide.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import trio

from agentsrt.runtime.calls.stubs import Route
from agentsrt.runtime.cluster.handshake import UnreachableError
from agentsrt.runtime.cluster.outbound import Outbound
from agentsrt.runtime.diagnostics.instrument import Instrument
from agentsrt.runtime.errors import ConnectionLostError, OverloadedError, caused_by
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.instance.mailbox import Event
from agentsrt.runtime.waiting import Reply

if TYPE_CHECKING:
    from agentsrt.runtime.cluster.router import ClusterRouter

OWNER_TIMEOUT = 20.0
"""How long an event waits for an owner. A dead one's lease runs out well before."""
DATABASE_TIMEOUT = 2.0
"""How long it waits for the database to say who that is."""
FIRST_RETRY_DELAY = 0.02
LONGEST_RETRY_DELAY = 0.4


@dataclass(slots=True)
class Parcel:
    route: Route
    event: Event
    reply: Reply[Any]
    posted_at: float


class Lane:
    """It exists only while it has events that wait, or that have been sent and not answered."""

    def __init__(self, router: ClusterRouter, root: ActorId) -> None:
        self._router = router
        self._root = root
        self._waiting: deque[Parcel] = deque()
        self._sent: dict[int, Parcel] = {}
        self._way: tuple[Outbound, int] | None = None
        self._is_searching = False
        self._misses = 0
        self._bytes = 0

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def add(self, parcel: Parcel) -> None:
        """It holds no more than the actor's mailbox would."""
        node, size = self._router.node, parcel.event.size
        if len(self._waiting) + len(self._sent) >= node.settings.max_pending_events or (
            self._bytes and size and self._bytes + size > node.settings.max_pending_bytes
        ):
            node.instruments.tell(Instrument.overloaded, "events")
            parcel.reply.reject(OverloadedError())
            return
        self._bytes += size
        self._waiting.append(parcel)
        self._move_on()

    def give_up(self) -> None:
        self._fail_older_than(0, None)

    def _move_on(self) -> None:
        if self._way is not None and not self._way[0].is_usable:
            self._way = None
        while self._waiting and self._way is not None:
            self._send(self._waiting.popleft(), *self._way)
        if self._is_searching:
            return
        if self._waiting:
            self._is_searching = True
            self._router.start_task(self._search)
        elif not self._sent:
            if self._way is not None:
                self._way[0].leave(self._way[1])
            self._router.forget(self._root)

    def _send(self, parcel: Parcel, outbound: Outbound, lane: int) -> None:
        def pass_on() -> None:
            del self._sent[number]
            self._bytes -= parcel.event.size
            try:
                parcel.reply.resolve(answer.outcome())
            except Exception as error:
                parcel.reply.reject(error)
            self._move_on()

        answer: Reply[Any] = Reply(pass_on)
        try:
            number = outbound.send(lane, parcel.route, parcel.event, answer)
        except Exception as error:
            self._bytes -= parcel.event.size
            parcel.reply.reject(error)
        else:
            self._sent[number] = parcel
            self._router.forwarded += 1

    def _take_back(self, outbound: Outbound, first: int, started_through: int) -> None:
        """Exchanges before `first` are from an earlier time in a lane, and did start."""
        unstarted = [each for each in self._sent if each > max(first, started_through)]
        for number in reversed(unstarted):
            del outbound.link.exchanges[number]
            self._waiting.appendleft(self._sent.pop(number))
        self._way = None
        self._misses += 1
        self._move_on()

    async def _search(self) -> None:
        try:
            while self._waiting and self._way is None:
                if self._misses > 1:
                    delay = FIRST_RETRY_DELAY * 2.0 ** min(self._misses - 2, 10)
                    await trio.sleep(min(delay, LONGEST_RETRY_DELAY))
                await self._look_once()
        finally:
            self._is_searching = False
        self._move_on()

    async def _look_once(self) -> None:
        router = self._router
        self._fail_older_than(OWNER_TIMEOUT, None)
        try:
            owner = await router.placement.locate(self._root, fresh=self._misses > 0)
            outbound = None if owner is None else await router.dialler.reach(owner.address)
        except UnreachableError as error:
            self._fail_older_than(OWNER_TIMEOUT - LONGEST_RETRY_DELAY, error)
        except Exception as error:
            self._fail_older_than(DATABASE_TIMEOUT, error)
        else:
            if owner is not None and outbound is not None and outbound.is_usable:
                self._enter(outbound, owner.id)
                return
            if outbound is None and not router.is_leaving:
                while self._waiting:
                    parcel = self._let_go_of_oldest()
                    parcel.route.deliver(parcel.event, parcel.reply)
                return
        self._misses += 1

    def _enter(self, outbound: Outbound, node: str) -> None:
        lane: int = outbound.enter(
            self._root, node, lambda last: self._take_back(outbound, lane, last)
        )
        self._way = outbound, lane

    def _fail_older_than(self, age: float, cause: Exception | None) -> None:
        while self._waiting and self._waiting[0].posted_at + age <= trio.current_time():
            self._router.unrouted += 1
            self._let_go_of_oldest().reply.reject(caused_by(ConnectionLostError(), cause))

    def _let_go_of_oldest(self) -> Parcel:
        self._bytes -= self._waiting[0].event.size
        return self._waiting.popleft()
