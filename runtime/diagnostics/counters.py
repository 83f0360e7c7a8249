"""What a node has done since it started. Labels come from fixed sets, never from users' names."""

from bisect import bisect_left
from collections import defaultdict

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


class Counters:
    def __init__(self) -> None:
        self.events = 0
        self.starts = 0
        self.sync_seconds = Histogram(SYNC_BOUNDS)
        self.outcomes: defaultdict[tuple[str, str], int] = defaultdict(int)

    def count(self, subject: str, outcome: str) -> None:
        self.outcomes[subject, outcome] += 1
