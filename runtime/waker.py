"""Wakes sleeping actors whose alarms are due. An awake one watches its own."""

from __future__ import annotations

import logging
import math
from typing import TYPE_CHECKING

import msgspec
import trio

from agentsrt.runtime.diagnostics.logs import log, log_error
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.waiting import Nudge

if TYPE_CHECKING:
    from agentsrt.runtime.node import Node

WAKE_BATCH = 32
MAX_SNOOZE = 300
INDEX_RETRY_DELAY = 1


class _Snooze(msgspec.Struct, frozen=True):
    """An actor that cannot be opened is tried again at once, then ever more rarely."""

    failures: int
    until: float


class Waker:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._nudge = Nudge()
        self._planned = math.inf
        self._snoozes: dict[str, _Snooze] = {}
        self._missing_classes: set[str] = set()
        """Their actors stay asleep, and keep their alarms for code that has the class again."""

    def note_release(self, actor: ActorId, wake_at: float | None, *, healthy: bool) -> None:
        earlier = self._snoozes.pop(actor.hex, None)
        if not healthy:
            failures = earlier.failures + 1 if earlier else 0
            delay = min(2.0 ** min(failures, 10) - 1, MAX_SNOOZE)
            wake_at = self._node.world.now() + delay
            self._snoozes[actor.hex] = _Snooze(failures, wake_at)
        if wake_at is not None and wake_at < self._planned:
            self._nudge.give()

    def forgive_failures(self) -> None:
        self._snoozes.clear()
        self._nudge.give()

    async def run(self) -> None:
        while True:
            self._planned = math.inf
            try:
                self._planned = await self._wake_those_due()
            except Exception as error:
                log_error("alarms:error", error)
                await trio.sleep(INDEX_RETRY_DELAY)
            else:
                delay = self._node.world.time_until(self._planned)
                await self._nudge.wait(min(delay, self._node.backend.wake_poll_interval))

    async def _wake_those_due(self) -> float:
        """Returns when to look again."""
        node = self._node
        now = node.world.now()
        self._snoozes = {
            key: snooze for key, snooze in self._snoozes.items() if snooze.until + MAX_SNOOZE > now
        }

        def skip(actor_hex: str) -> bool:
            snooze = self._snoozes.get(actor_hex)
            return node.is_in_memory(actor_hex) or (snooze is not None and snooze.until > now)

        self._missing_classes = {each for each in self._missing_classes if not node.has_class(each)}
        upcoming = await node.backend.next_wakes(skip, WAKE_BATCH, self._missing_classes)
        times = [(actor.wake_at or now, actor.id) for actor in upcoming]
        if self._note_missing_classes([actor for wake_at, actor in times if wake_at <= now]):
            return now
        woken = [node.wake(actor) for wake_at, actor in times if wake_at <= now]
        for instance in woken:
            await instance.opened.wait()
        if woken:
            return now
        snooze_ends = [snooze.until for snooze in self._snoozes.values() if snooze.until > now]
        return min([*(wake_at for wake_at, _ in times), *snooze_ends], default=math.inf)

    def _note_missing_classes(self, due: list[ActorId]) -> bool:
        """Returns whether there are any."""
        names = {step.class_name for actor in due for step in actor.path}
        missing = sorted(name for name in names if not self._node.has_class(name))
        for name in missing:
            cure = (
                f"The app has no class stored as {name!r}, so its alarms and jobs are kept but do "
                f"not run. Add it to App(...), or set stored_name = {name!r} on the class that "
                "replaces it. Or stop the server, and run `agentsrt move-class` or "
                "`agentsrt erase-class`."
            )
            log(logging.WARNING, "alarms:class_missing", class_name=name, cure=cure)
        self._missing_classes.update(missing)
        return bool(missing)
