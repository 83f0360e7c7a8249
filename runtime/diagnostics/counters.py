"""What a node has done since it started. Labels come from fixed sets, never from users' names."""

from bisect import bisect_left
from collections import defaultdict

from agentsrt.runtime.diagnostics.instrument import Instrument
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.instance.endings import EndReason

SYNC_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)


class Histogram:
    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        """For each bound, the values up to it but above the one before; then all the rest."""
        self.total = 0.0

    def add(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class Counters(Instrument):
    def __init__(self) -> None:
        self.events = 0
        self.starts = 0
        self.sync_seconds = Histogram(SYNC_BOUNDS)
        self.outcomes: defaultdict[tuple[str, str], int] = defaultdict(int)

    def instance_started(self, actor: ActorId) -> None:
        self.starts += 1

    def instance_ended(self, actor: ActorId, end_reason: EndReason) -> None:
        self.outcomes["endings", end_reason.label] += 1

    def event_delivered(self, actor: ActorId) -> None:
        self.events += 1

    def commit_synced(self, actor: ActorId, seconds: float) -> None:
        self.sync_seconds.add(seconds)

    def alarm_ran(self, actor: ActorId, has_failed: bool) -> None:
        self.outcomes["alarms", "error" if has_failed else "completed"] += 1

    def turn_ended(self, actor: ActorId, status: str) -> None:
        self.outcomes["turns", status] += 1

    def overloaded(self, limit: str) -> None:
        self.outcomes["overloads", limit] += 1
