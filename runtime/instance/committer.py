"""Turns an instance's writes into durable commits, and opens the output gate behind them.

One round: promise the wake time, commit, sync, release. Writes made during a round's sync share
the next one, so a busy actor pays for far fewer syncs than it has writers.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import apsw
import trio

from agentsrt.runtime.backend.interface import AT_ONCE, DAMAGE, FencedError, Lease, damaged
from agentsrt.runtime.diagnostics.instrument import Instrument
from agentsrt.runtime.diagnostics.readers import Readers
from agentsrt.runtime.errors import (
    AbortedError,
    ConnectionLostError,
    StorageFailureError,
    UnreadableStorageError,
    caused_by,
)
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.instance.batching import HeldTokens
from agentsrt.runtime.instance.eraser import Eraser
from agentsrt.runtime.storage.database import Database
from agentsrt.runtime.storage.placeholder import Placeholder
from agentsrt.runtime.storage.records import FacetDeletion, RecordCache, Records
from agentsrt.runtime.storage.storage import HOLDS_ANYTHING
from agentsrt.runtime.waiting import Nudge

if TYPE_CHECKING:
    from agentsrt.runtime.instance.instance import Instance


class Committer:
    def __init__(self, instance: Instance, lease: Lease) -> None:
        self._instance = instance
        self._lease = lease
        self.nudge = Nudge()
        self.database: Database = Database(
            lease.connection,
            instance.settings,
            on_first_write=self._on_first_write,
            on_failure=self._on_failure,
        )
        cache = RecordCache(self.database)
        self._records = Records(cache.run_unfenced)
        self.fenced_records = Records(cache.run)
        self.readers = Readers(lease.connection)
        self._eraser = Eraser(instance, lease, self.database)
        self.placeholder = Placeholder(self.database)
        self._deletions_done = 0
        self._held_for_deletions: list[tuple[int, int]] = []
        """How many must be done before which transaction's output may leave."""
        self._stalled: list[FacetDeletion] = []
        self._new_deletions: list[FacetDeletion] = []
        self._was_wiped = False
        self._began_with_token = False
        self._tokens: HeldTokens | None = None
        self._forget_alarm = False
        self.failed = False
        self.version_to_stamp: int | None = None
        """A new actor's data version. It waits for a commit, so that it never causes one."""

    @property
    def indexed_label(self) -> str | None:
        return self._lease.label

    def holds_nothing(self) -> bool:
        return not self.database.run_unfenced(HOLDS_ANYTHING)

    def is_as_good_as_new(self) -> bool:
        if self._records.label.get() is not None:
            return False
        return self.holds_nothing() or self.placeholder.is_all_there_is()

    def note_wipe(self) -> None:
        self._was_wiped = True

    def add_deletion(self, deletion: FacetDeletion) -> None:
        """It joins the stored list at the commit, so that many rewrite that list only once."""
        self.database.expect_commit()
        self._new_deletions.append(deletion)
        self.database.when_undone(self._drop_last_deletion)

    def forget_alarm_on_release(self) -> None:
        self._forget_alarm = True

    async def finish_interrupted_deletions(self) -> None:
        try:
            if (label := self._records.label.get()) != self._lease.label:
                await self._lease.index_label(label)
            deletions = self._records.facet_deletions.get() or []
            self._instance.family.hold_still(deletions)
            if self._instance.family.is_cloning:
                # Its source can be read only once this instance is open. Output waits meanwhile.
                self.database.expect_commit()
                return
            await self._erase_facets(deletions)
            if self.database.dirty:
                await self._commit_round()
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        self._on_failure(_explain(error))

    async def run(self) -> None:
        """Until the instance has ended and, if it did so gracefully, its last write is durable."""
        try:
            while not self._discarding:
                is_shrinking = self._eraser.is_shrinking and self._instance.end_reason is None
                if self._awaits_tokens:
                    await self.nudge.wait()
                elif self.database.dirty or is_shrinking or self._owes_tokens:
                    await self._commit_round()
                    if is_shrinking:  # A round need not wait for anything.
                        await trio.lowlevel.cancel_shielded_checkpoint()
                elif self._instance.end_reason is None and self.readers.waiting:
                    self.database.commit()  # It has only read, but that keeps the log locked.
                    self.readers.advance(self.database.lift_guard)
                    self.readers.deliver()
                    await trio.lowlevel.checkpoint()
                elif self._instance.end_reason is None:
                    await self._wait_for_work()
                    if self._instance.tasks.background and not self._began_with_token:
                        # The writer may have just started one, whose first writes can then
                        # share this sync rather than wait for a second.
                        await trio.lowlevel.checkpoint()
                else:
                    return
        except Exception as error:
            self.fail(error)

    async def release(self) -> float | None:
        """Give the storage up, without the uncommitted writes. Returns when to wake next."""
        instance, left_empty = self._instance, False
        try:
            self.readers.close()
            self.database.roll_back()
            self._new_deletions.clear()
            if self._forget_alarm and (alarm := self._records.alarm.get()) and alarm.is_attempt:
                self._records.alarm.set(None)
                self.database.commit()
            wake_at = self._wake_time()
            if self._may_tidy_up:
                left_empty = wake_at is None and self._has_nothing_to_keep()
                if left_empty and (wake_at := instance.history.expires_at()) is not None:
                    left_empty = False
                left_empty = left_empty and await instance.family.is_childless()
                if not left_empty:
                    await self._eraser.finish()
            self.database.roll_back()
        except Exception:
            self.failed = True
        if self.failed:
            await self._lease.abandon()
            return None
        await self._lease.release(wake_at)
        if left_empty and not instance.cell.children:
            await instance.family.remove()
        return wake_at

    async def _wait_for_work(self) -> None:
        instance = self._instance
        if (retry_at := instance.family.stalled.retry_at) == math.inf:
            await self.nudge.wait()
        elif instance.node.world.now() < retry_at:
            await self.nudge.wait(instance.node.world.time_until(retry_at))
        else:
            self.database.expect_commit()

    def _has_nothing_to_keep(self) -> bool:
        """Open sockets are not stored, and their next frame makes the file again."""
        if self._records.auto_response.get() is not None and not self._was_wiped:
            return False
        return self.is_as_good_as_new()

    def _drop_last_deletion(self) -> None:
        self._new_deletions.pop()

    @property
    def _awaits_tokens(self) -> bool:
        is_deferred = self._instance.output.hurry is not None
        return is_deferred and self._instance.end_reason is None and not self.readers.waiting

    @property
    def _owes_tokens(self) -> bool:
        return self._tokens is not None and self._tokens.need_commit

    @property
    def _discarding(self) -> bool:
        end_reason = self._instance.end_reason
        return end_reason is not None and not end_reason.graceful

    @property
    def _may_tidy_up(self) -> bool:
        """Not storage that is failing, is a newer release's, or may be another node's by now."""
        end_reason = self._instance.end_reason
        if self.failed or end_reason is None:
            return False
        unfit = (ConnectionLostError, StorageFailureError, UnreadableStorageError)
        return end_reason.graceful or not isinstance(end_reason.error, unfit)

    async def _commit_round(self) -> None:
        instance, lease = self._instance, self._lease
        instance.output.hurry = None
        # The node learns of an earlier alarm first. The other way round, a crash in between
        # would leave an alarm that nothing wakes.
        while (wake_at := self._wake_time()) is not None and not lease.wakes_by(wake_at):
            await lease.promise_wake(wake_at)
            if self._discarding:
                return
        if self.version_to_stamp is not None:
            self._records.data_version.set(self.version_to_stamp)
            self.version_to_stamp = None
        if (tokens := self._tokens) is not None:
            tokens.before_commit()
        transaction = instance.output.latest
        deletions, closed = self._list_deletions()
        label = self._records.label.get()
        self._eraser.before_commit()
        instance.history.before_commit()
        self.database.commit()
        if self.readers.waiting:  # An actor that never stops writing must not starve them.
            self.readers.advance(self.database.lift_guard)
        await self._eraser.after_commit()
        committed_at = trio.current_time()
        await lease.make_durable()
        if tokens is not None:
            tokens.after_sync()
        took = trio.current_time() - committed_at
        instance.node.instruments.tell(Instrument.commit_synced, instance.id, took)
        if label != lease.label and not self._discarding:
            await lease.index_label(label)
        if self._discarding:
            return
        if self.readers.waiting:
            self.readers.deliver()
        instance.family.close_only(closed)
        instance.family.hold_still([*deletions, *self._new_deletions])
        held = self._held_for_deletions
        if not deletions:
            held.clear()
            instance.output.durable_through(transaction)
            return
        # A held call may be for a new facet of a deleted one's name. It has to wait until the
        # deletion is done and struck off, which takes another round.
        while held and held[0][0] <= self._deletions_done:
            instance.output.durable_through(held.pop(0)[1])
        held.append((self._deletions_done + len(deletions), transaction))
        if not await self._erase_facets(deletions) and instance.end_reason is not None:
            # A stop cut a clone short. The next instance does it before anyone can look.
            instance.output.durable_through(transaction)

    def _list_deletions(self) -> tuple[list[FacetDeletion], dict[ActorId, Exception]]:
        """Returns those to carry out, and the facets of the stalled ones, which are listed last."""
        instance, listed = self._instance, self._records.facet_deletions.get() or []
        if not listed and not self._new_deletions:
            return [], {}
        changes = [*listed, *self._new_deletions]
        ready, closed, stalled = instance.family.stalled.sort_out(
            changes, instance.node.world.now()
        )
        if stalled != self._stalled:
            self._stalled = stalled
            self._held_for_deletions.clear()  # They were counted in another order.
        if [*ready, *stalled] != listed:
            self._records.facet_deletions.set([*ready, *stalled])
        self._new_deletions.clear()
        return ready, closed

    async def _erase_facets(self, deletions: list[FacetDeletion]) -> int:
        if done := await self._instance.family.carry_out(deletions):
            listed = self._records.facet_deletions.get() or []
            self._records.facet_deletions.set(listed[done:] or None)
            self._deletions_done += done
        return done

    def _wake_time(self) -> float | None:
        listed = self._records.facet_deletions.get() or []
        if listed != self._stalled or self._new_deletions or self._instance.history.wants_restore:
            return AT_ONCE
        if self._records.label.get() != self._lease.label:
            return AT_ONCE  # The next instance would bring the index up to date.
        alarm = self._records.alarm.get()
        wake_at = self._instance.alarm.wake_time(alarm) if alarm else None
        if not listed:
            return wake_at
        return min(self._instance.family.stalled.retry_at, math.inf if wake_at is None else wake_at)

    def _on_first_write(self) -> None:
        instance = self._instance
        instance.output.transaction_began()
        self._began_with_token = instance.output.is_token
        if self._began_with_token:
            tokens = self._tokens = self._tokens or HeldTokens(instance)
            if instance.node.batching.defer(instance.id.hex, tokens):
                instance.output.hurry = tokens.hurry
                return
        self.nudge.give()

    def _on_failure(self, error: Exception) -> None:
        self.failed = not isinstance(error, AbortedError)
        if isinstance(error.__cause__, DAMAGE):
            error = damaged(self._lease.location, error.__cause__)
        self._instance.storage_failed(error)


def _explain(error: Exception) -> Exception:
    if isinstance(error, StorageFailureError | UnreadableStorageError):
        return error
    if isinstance(error, apsw.ConstraintError):
        message = (
            "Durable Object was reset and rolled back to its last known good state because "
            f"a deferred constraint did not hold at commit: {error}"
        )
        return caused_by(AbortedError(message), error)
    if isinstance(error, FencedError):
        return caused_by(ConnectionLostError(), error)
    return caused_by(StorageFailureError(), error)
