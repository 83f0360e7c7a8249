"""Lets the tokens of streaming agents share a sync while their node is busy.

A commit and its sync cost several times as much as a token does. With a few streams that is of no
account, and each token commits at once. With many, a token waits a moment for the next ones, and
then all that are due go to the backend's token log together. Their frames wait at the output gate
as ever, so nothing is seen before it is on disk. Any other output ends the wait with a commit.

Busy is a count of streams, not a share of the processor, so that a simulation behaves alike.
"""

from __future__ import annotations

import logging
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import trio

from agentsrt.runtime.backend.interface import SharedLog
from agentsrt.runtime.backend.token_log import MAX_MARK, Entry
from agentsrt.runtime.diagnostics.logs import log

if TYPE_CHECKING:
    from agentsrt.runtime.instance.instance import Instance

BUSY_STREAMS = 20
"""At a model's pace, this many agents that commit each token take a third of one core."""
STREAM_TIMEOUT = 0.25
"""An agent counts as streaming for this long after a token."""
MAX_DELAY = 0.05
"""From a token to the start of its sync."""
TICK = 0.01
"""Tokens that are due within this time of the first share its sync."""
MAX_LOGGED_CHARS = 8 * 1024
"""An agent with more commits them, which keeps the token log quick to rewrite."""


class Batching:
    """The node's part."""

    def __init__(
        self,
        shared_log: SharedLog | None,
        start_task: Callable[[Callable[[], Awaitable[None]]], None],
    ) -> None:
        self.shared_log = shared_log
        self._start_task = start_task
        self._streams: OrderedDict[str, float] = OrderedDict()
        """When each of the latest agents last began a transaction with a token."""
        self._due: deque[tuple[float, HeldTokens]] = deque()
        """An agent adds at most one for each of its syncs, and each leaves in `MAX_DELAY`."""
        self._is_running = False
        self._is_failing = False

    def defer(self, actor_hex: str, tokens: HeldTokens) -> bool:
        """If the node is busy, it sees to these tokens later and returns true."""
        now, streams = trio.current_time(), self._streams
        streams[actor_hex] = now
        streams.move_to_end(actor_hex)
        if len(streams) > BUSY_STREAMS:
            streams.popitem(last=False)
        if len(streams) < BUSY_STREAMS or now - next(iter(streams.values())) > STREAM_TIMEOUT:
            return False
        self._due.append((now + MAX_DELAY, tokens))
        if not self._is_running:
            self._is_running = True
            self._start_task(self._run)
        return True

    async def _run(self) -> None:
        while self._due:
            await trio.sleep_until(self._due[0][0])
            horizon, logged = trio.current_time() + TICK, []
            while self._due and self._due[0][0] <= horizon:
                if (tokens := self._due.popleft()[1]).log_or_commit():
                    logged.append(tokens)
            if logged:
                is_durable = await self._sync()
                for tokens in logged:
                    tokens.logged(is_durable=is_durable)
        self._is_running = False

    async def _sync(self) -> bool:
        assert self.shared_log is not None
        was_failing, self._is_failing = self._is_failing, False
        try:
            await self.shared_log.sync()
        except Exception as error:  # No fault of the log's may end the node.
            self._is_failing = True
            if not was_failing:
                reason = f"Each agent commits its own tokens until the log works again: {error}"
                log(logging.WARNING, "tokens:not_logged", reason=reason)
        return not self._is_failing


class HeldTokens:
    """One instance's part."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._committer = instance.committer
        # A history is made of commits, so a token that is in none would be missing from it.
        self._log = None if instance.history.is_on else instance.node.batching.shared_log
        self._mark: int | None = None
        """That of the actor's file, once this instance has given it one."""
        self._wants_mark = False
        self._is_remarking = False
        self._logged_transaction = 0
        self._log_has_failed = False
        self._has_logged = False

    @property
    def need_commit(self) -> bool:
        """Whoever reads the file next must find the logged tokens there."""
        is_wanted = self._instance.end_reason is not None or bool(self._committer.readers.waiting)
        return self._has_logged and (is_wanted or self._log_has_failed)

    def hurry(self) -> None:
        """Commit the tokens that are waiting, if any are."""
        if self._instance.output.hurry is not None:
            self._instance.output.hurry = None
            self._committer.nudge.give()

    def log_or_commit(self) -> bool:
        """Returns true if they went to the log. The caller then syncs it, and calls `logged`."""
        instance, database = self._instance, self._committer.database
        output, batches = instance.output, database.batches
        if output.hurry is None or instance.end_reason is not None:
            return False
        if self._log is None or not self._log.has_room:
            self.hurry()
            return False
        self._wants_mark = self._mark is None
        can_log = batches.are_only_writes and batches.chars <= MAX_LOGGED_CHARS
        if self._mark is None or not can_log or not output.waits_only_for_latest:
            self.hurry()
            return False
        self._log.add(Entry(instance.id.hex, self._mark, *each) for each in batches.hand_over())
        self._has_logged, self._logged_transaction = True, output.latest
        output.hurry, database.dirty = None, False
        instance.note("commit", "tokens")
        return True

    def logged(self, *, is_durable: bool) -> None:
        if not is_durable:
            self._log_has_failed = self._has_logged
            self._committer.nudge.give()
            return
        self._instance.note("sync", "tokens")
        try:
            self._instance.output.durable_through(self._logged_transaction)
        except Exception as error:  # One agent must not end the others' streams.
            self._committer.fail(error)

    def before_commit(self) -> None:
        """The commit takes in the logged rows. A new mark keeps them from being inserted again."""
        self._is_remarking = self._has_logged or self._wants_mark
        if self._is_remarking:
            step = self._instance.node.world.random.randrange(MAX_MARK - 1)
            self._mark = ((self._mark or 0) + step) % MAX_MARK + 1
            self._committer.database.run_unfenced(f"PRAGMA application_id = {self._mark}")
            self._has_logged = self._wants_mark = self._log_has_failed = False

    def after_sync(self) -> None:
        if self._is_remarking and self._log is not None:
            self._log.forget(self._instance.id.hex)
