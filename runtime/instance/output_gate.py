"""Nothing leaves an actor before its earlier writes are on disk.

Transactions are numbered. An output notes the number of the latest one and waits, in order,
until that one is durable. With no write outstanding it leaves at once.

In a cluster the gate also asks, each time, whether the node still holds its lease. A timer
would not do: a process that was paused may handle a request before any timer fires.
"""

from collections import deque
from collections.abc import Callable

from agentsrt.runtime.errors import ConnectionLostError, again
from agentsrt.runtime.waiting import Reply

Release = Callable[[], None]
Drop = Callable[[Exception], None]

MAX_BATCH = 64
"""A commit that this many frames wait for has nothing to gain from more."""


class OutputGate:
    def __init__(self, confirm_lease: Callable[[], bool] | None) -> None:
        self._confirm_lease = confirm_lease
        self.latest = 0
        self._durable = 0
        self._held: deque[tuple[int, Release, Drop | None]] = deque()
        self._afterwards: list[Callable[[bool], None]] = []
        self.is_token = False
        """Set by a stream while it stores and sends a token, which may wait for the next ones."""
        self.hurry: Callable[[], None] | None = None
        """Set while the commit waits for more tokens. It ends that wait."""

    @property
    def is_open(self) -> bool:
        return self._durable == self.latest and not self._held

    @property
    def waits_only_for_latest(self) -> bool:
        return self._durable == self.latest - 1

    @property
    def held_count(self) -> int:
        return len(self._held)

    def transaction_began(self) -> None:
        self.latest += 1

    def then(self, release: Release, drop: Drop | None = None) -> None:
        """Call `release` once the writes so far are durable, or `drop` if they may be lost."""
        if self._durable != self.latest or self._held:
            self._held.append((self.latest, release, drop))
            if self.hurry is not None and (not self.is_token or len(self._held) >= MAX_BATCH):
                self.hurry()
        elif self._confirm_lease is None or self._confirm_lease():
            release()
            self._finish_releasing(after_sync=False)
        elif drop is not None:
            drop(ConnectionLostError())

    def after_releases(self, action: Callable[[bool], None]) -> None:
        """For a `release` to call: `action` follows the last output that leaves along with it.

        It is told whether they have waited for a sync.
        """
        self._afterwards.append(action)

    async def wait(self) -> None:
        passed: Reply[None] = Reply()
        self.then(lambda: passed.resolve(None), passed.reject)
        await passed.wait()

    def durable_through(self, transaction: int) -> None:
        if self._confirm_lease is not None and not self._confirm_lease():
            self.drop_all(ConnectionLostError())
        self._durable = max(self._durable, transaction)
        while self._held and self._held[0][0] <= transaction:
            self._held.popleft()[1]()
        self._finish_releasing(after_sync=True)

    def drop_all(self, error: Exception) -> None:
        while self._held:
            if (drop := self._held.popleft()[2]) is not None:
                drop(again(error))

    def _finish_releasing(self, *, after_sync: bool) -> None:
        while self._afterwards:
            self._afterwards.pop()(after_sync)
