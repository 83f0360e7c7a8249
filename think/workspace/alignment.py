"""Which items of an old list are still there in a new one, found in bounded time."""

from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import product

MAX_STEPS = 200_000
MAX_COMPARED_PAIRS = 400
MAX_COMPARED_CHARACTERS = 200


def origins(old: list[str], new: list[str]) -> list[int | None]:
    """For each new item, the old one that it is or that it replaces. `None` if it was added."""
    head, tail = common_ends(old, new)
    middle = common_runs(old[head : len(old) - tail], new[head : len(new) - tail])
    runs = [(0, 0, head), *((a + head, b + head, size) for a, b, size in middle)]
    runs.append((len(old) - tail, len(new) - tail, tail))
    found: list[int | None] = []
    gaps: list[tuple[range, range]] = []
    done = 0
    for a, b, size in runs:
        gaps.append((range(done, a), range(len(found), b)))
        found += [None] * (b - len(found))
        found += range(a, done := a + size)

    moved: defaultdict[str, deque[int]] = defaultdict(deque)
    for at in (at for gone, _ in gaps for at in gone):
        moved[old[at]].append(at)
    for at in (at for _, came in gaps for at in came):
        if places := moved.get(new[at]):
            found[at] = places.popleft()

    taken = set(found)
    for gone, came in gaps:
        replaced = [at for at in gone if at not in taken]
        fresh = [at for at in came if found[at] is None]
        pairs = list(zip(replaced, fresh, strict=False))
        if 1 < len(replaced) * len(fresh) <= MAX_COMPARED_PAIRS:
            pairs = sorted(product(replaced, fresh), key=lambda at: -_alike(old[at[0]], new[at[1]]))
        for a, b in pairs:
            if a not in taken and found[b] is None:
                found[b] = a
                taken.add(a)
    return found


def _alike(a: str, b: str) -> int:
    most = MAX_COMPARED_CHARACTERS
    return _common_start(a[:most], b[:most]) + _common_start(a[:-most:-1], b[:-most:-1])


def common_ends(a: list[str], b: list[str]) -> tuple[int, int]:
    """How many items the two share at the start, and how many others at the end."""
    head = _common_start(a, b)
    return head, _common_start(a[head:][::-1], b[head:][::-1])


def common_runs(a: list[str], b: list[str]) -> list[tuple[int, int, int]]:
    """Myers's algorithm. Out of steps, it keeps the common ends: still right, only longer."""
    # For each diagonal: how far into `a` it has got, and the runs on the way, newest first.
    furthest: dict[int, tuple[int, _Trail]] = {1: (0, None)}
    steps = edits = 0
    while steps < MAX_STEPS:
        for k in range(-edits, edits + 1, 2):
            inserts = k == -edits or (k != edits and furthest[k - 1][0] < furthest[k + 1][0])
            start, trail = furthest[k + 1 if inserts else k - 1]
            x = start = start + (not inserts)
            while x < len(a) and x - k < len(b) and a[x] == b[x - k]:
                x += 1
            if x > start:
                trail = ((start, start - k, x - start), trail)
            if x >= len(a) and x - k >= len(b):
                return _oldest_first(trail)
            furthest[k] = (x, trail)
            steps += 1 + x - start
        edits += 1
    head, tail = common_ends(a, b)
    return [(0, 0, head), (len(a) - tail, len(b) - tail, tail)]


_Trail = tuple[tuple[int, int, int], "_Trail"] | None


def _oldest_first(trail: _Trail) -> list[tuple[int, int, int]]:
    runs = []
    while trail is not None:
        run, trail = trail
        runs.append(run)
    return runs[::-1]


def _common_start(a: Sequence[str], b: Sequence[str]) -> int:
    shorter = min(len(a), len(b))
    return next((at for at in range(shorter) if a[at] != b[at]), shorter)
