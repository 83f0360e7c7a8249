"""An exploration as a table of boundary by fault, in 80 columns. Colour only repeats the marks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from agentsrt.testing import Exploration, Fault, Step
from agentsrt.testing.faults import can_strike

WIDTH = 80
MAX_LABEL = 44
MAX_ROWS = 40
"""With more boundaries than this, each kind of boundary gets one row."""
MAX_FAILING_ROWS = 12

_HEADINGS = {
    Fault.HIBERNATE: "hib",
    Fault.EVICT: "evi",
    Fault.ABORT: "abo",
    Fault.MEMORY_RESET: "mem",
    Fault.CODE_UPDATE: "upd",
    Fault.SUPERSEDE: "sup",
    Fault.STORAGE_ERROR: "sto",
    Fault.KILL: "kil",
    Fault.POWER_LOSS: "pow",
    Fault.DROP_CONNECTION: "dro",
    Fault.MODEL_STALL: "sta",
    Fault.MODEL_ERROR: "err",
    Fault.REQUEST_LOST: "req",
    Fault.ANSWER_LOST: "ans",
    Fault.ERROR_STATUS: "503",
}
_CELL = 4
_FAILED_AS_A_PAIR = "failed with a second fault"
_MARKS = {  # From best to worst.
    "does not apply": ("-", "dim"),
    "passed": (".", "green"),
    "cut short": ("~", "yellow"),
    "not run": ("?", "dim"),
    _FAILED_AS_A_PAIR: ("2", "bold red"),
    "failed": ("X", "bold red"),
}


@dataclass(frozen=True, slots=True)
class _Row:
    label: str
    verdicts: list[str]

    @property
    def has_failed(self) -> bool:
        return "failed" in self.verdicts or _FAILED_AS_A_PAIR in self.verdicts


def table_of(exploration: Exploration) -> Iterator[Text]:
    verdicts = _by_first_fault(exploration)
    tried = {fault for fault, _ in verdicts}
    faults = [fault for fault in Fault if fault in tried]
    steps = exploration.boundaries
    rows = [
        _Row(
            f"{f'#{step.boundary}':>5} {step.kind} {step.summary()}",
            [verdicts.get((fault, step.boundary), _untried(fault, step)) for fault in faults],
        )
        for step in steps
    ]
    label_width = min(WIDTH - _CELL * len(faults), MAX_LABEL)
    headings = "".join(f"{_HEADINGS[fault]:>{_CELL}}" for fault in faults)
    if len(rows) <= MAX_ROWS:
        yield Text(f"{'boundary':{label_width}}{headings}", "bold")
        yield from (_line(row, label_width) for row in rows)
    else:
        yield Text(f"{'worst of each kind of boundary':{label_width}}{headings}", "bold")
        yield from (_line(row, label_width) for row in _by_kind(steps, rows))
        if failing := [row for row in rows if row.has_failed]:
            shown = failing[:MAX_FAILING_ROWS]
            yield Text(f"failing boundaries ({len(shown)} of {len(failing)})", "bold")
            yield from (_line(row, label_width) for row in shown)
    yield Text()
    used = {verdict for row in rows for verdict in row.verdicts}
    yield from _key(f"{mark} {name}" for name, (mark, _) in _MARKS.items() if name in used)
    yield from _key(f"{_HEADINGS[fault]}={fault}" for fault in faults)


def totals_of(exploration: Exploration) -> str:
    counts = Counter(exploration.verdicts.values())
    return (
        f"{counted(exploration.runs, 'run')} at {len(exploration.boundaries):,} "
        f"{'boundary' if len(exploration.boundaries) == 1 else 'boundaries'}: "
        f"{counts['passed']:,} passed, {counts['cut short']:,} cut short, "
        f"{counts['failed']:,} failed"
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _by_first_fault(exploration: Exploration) -> dict[tuple[Fault, int | None], str]:
    verdicts: dict[tuple[Fault, int | None], str] = {}
    for plan, verdict in exploration.verdicts.items():
        if len(plan.faults) == 1:
            verdicts[plan.faults[0]] = verdict
        elif plan.faults and verdict == "failed":
            verdicts[plan.faults[0]] = _FAILED_AS_A_PAIR
    return verdicts


def _untried(fault: Fault, step: Step) -> str:
    return "not run" if can_strike(fault, step) else "does not apply"


def _by_kind(steps: Sequence[Step], rows: Sequence[_Row]) -> Iterator[_Row]:
    kinds: dict[str, list[list[str]]] = {}
    for step, row in zip(steps, rows, strict=True):
        kinds.setdefault(step.kind, []).append(row.verdicts)
    for kind, alike in kinds.items():
        worst = [max(column, key=list(_MARKS).index) for column in zip(*alike, strict=True)]
        yield _Row(f"{len(alike):>5} x {kind}", worst)


def _line(row: _Row, label_width: int) -> Text:
    line = Text(row.label)
    line.truncate(label_width, overflow="ellipsis", pad=True)
    for verdict in row.verdicts:
        mark, style = _MARKS[verdict]
        line.append(f"{mark:>{_CELL - 1}} ", style)
    line.rstrip()
    return line


def _key(entries: Iterable[str]) -> Iterator[Text]:
    line = ""
    for entry in entries:
        if len(line) + len(entry) > WIDTH:
            yield Text(line.rstrip(), "dim")
            line = ""
        line += f"{entry}   "
    yield Text(line.rstrip(), "dim")
