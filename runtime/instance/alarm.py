"""Runs an awake instance's alarm, at least once.

Each attempt is stored before it starts, together with the time of the next one. A reset can
record nothing, so this is what makes an alarm that keeps killing its instance back off.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import trio
from msgspec.structs import replace

from agentsrt.runtime.aio.crossing import call_app
from agentsrt.runtime.diagnostics.instrument import Instrument
from agentsrt.runtime.instance.mailbox import Event
from agentsrt.runtime.storage.records import StoredAlarm
from agentsrt.runtime.waiting import Nudge, Reply

if TYPE_CHECKING:
    from agentsrt.runtime.instance.instance import Instance

AT_ONCE = 0.0
"""A time that has come, whatever the clock is set to."""
FIRST_RETRY_DELAY = 2
MAX_DOUBLINGS = 5
MAX_JITTER = 0.25


@dataclass(frozen=True, slots=True)
class AlarmInfo:
    scheduled_time: float
    retry_count: int

    @property
    def is_retry(self) -> bool:
        return self.retry_count > 0


class AlarmRunner:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self.changed = Nudge()
        self._run_at: float | None = 0  # Until it has been read, it may be due.
        self._in_handler = False

    @property
    def is_due(self) -> bool:
        return self._run_at is not None and self._run_at <= self._instance.node.world.now()

    def is_handling(self, alarm: StoredAlarm) -> bool:
        return self._in_handler and _is_attempt(alarm)

    def wake_time(self, alarm: StoredAlarm) -> float:
        """What the node's index is to hold for this alarm."""
        return AT_ONCE if alarm.wake_at <= self._instance.node.world.now() else alarm.wake_at

    def take_over(self) -> None:
        """Called before a new instance's first event."""
        record = self._instance.records.alarm
        if (alarm := record.get()) is not None and alarm.after_reset is not None:
            record.set(StoredAlarm(alarm.wake_at, alarm.wake_at))

    async def run(self) -> None:
        instance = self._instance
        try:
            while instance.end_reason is None and not instance.node.stopping:
                was_due, alarm = self.is_due, instance.records.alarm.get()
                self._run_at = alarm.run_at if alarm else None
                if alarm is not None and self.is_due:
                    await self._attempt(alarm)
                    continue
                if was_due:
                    instance.idle.note_change()
                if alarm is None:
                    await self.changed.wait()
                else:
                    await self.changed.wait(instance.node.world.time_until(alarm.run_at))
        except Exception as error:
            if instance.end_reason is None:
                instance.storage_failed(error)

    async def _attempt(self, alarm: StoredAlarm) -> None:
        instance = self._instance
        next_attempt = self._retry_time(alarm.unfinished)
        instance.records.alarm.set(
            replace(alarm, run_at=next_attempt, unfinished=alarm.unfinished + 1, after_reset=None)
        )
        await instance.output.wait()
        instance.check_storage()
        finished: Reply[None] = Reply()
        # A reset, a full mailbox or a failed start: the next attempt is already on record.
        with suppress(Exception):
            instance.mailbox.post(Event("alarm", self._handle, finished))
            await finished.wait()

    async def _handle(self, instance: Instance) -> None:
        alarm = instance.records.alarm.get()
        if alarm is None or not _is_attempt(alarm):
            return
        info = AlarmInfo(alarm.scheduled_time, alarm.failures + alarm.unfinished - 1)
        self._in_handler = True
        try:
            with trio.move_on_after(instance.settings.alarm_timeout) as limit:
                await call_app(instance.actor.alarm, info)
            if limit.cancelled_caught:
                raise TimeoutError("The alarm handler ran longer than Settings.alarm_timeout.")
        except BaseException as raised:
            error = instance.tasks.failure(raised)
            instance.tasks.report("alarm:error", error, retry_count=info.retry_count)
            self._conclude(failed=True)
        else:
            self._conclude(failed=False)
        finally:
            self._in_handler = False

    def _conclude(self, *, failed: bool) -> None:
        self._instance.node.instruments.tell(Instrument.alarm_ran, self._instance.id, failed)
        record = self._instance.records.alarm
        alarm = record.get()
        if alarm is None or not _is_attempt(alarm):
            return  # The handler set or deleted the alarm, which settles the matter.
        if failed and alarm.failures < self._instance.settings.alarm_retries:
            failures = alarm.failures + 1
            run_at = self._retry_time(failures)
            record.set(StoredAlarm(alarm.scheduled_time, run_at, failures, alarm.unfinished - 1))
        else:
            record.set(None)

    def _retry_time(self, setbacks: int) -> float:
        world = self._instance.node.world
        if setbacks == 0:
            return world.now()
        delay = FIRST_RETRY_DELAY * 2.0 ** min(setbacks - 1, MAX_DOUBLINGS)
        return world.now() + delay * (1 + world.random.uniform(0, MAX_JITTER))


def _is_attempt(alarm: StoredAlarm) -> bool:
    """False for an alarm that was set afresh since the attempt began."""
    return alarm.unfinished > 0
