"""Unified diffs in bounded time. `difflib`'s own matching can take minutes on repetitive text."""

import difflib
import re

from agentsrt.think.workspace.alignment import common_runs
from agentsrt.think.workspace.files import WorkspaceError

MAX_DIFF_LINES = 10_000
CONTEXT_LINES = 3

_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def unified_diff(old: str, new: str, old_name: str, new_name: str) -> str:
    """Empty if the two are the same."""
    if old == new:
        return ""
    if max(each.count("\n", 0, -1) for each in (old, new)) >= MAX_DIFF_LINES:
        raise WorkspaceError(
            f"EFBIG: a diff can compare {MAX_DIFF_LINES:,} lines at most. Compare smaller parts."
        )
    a, b = _LINE.findall(old), _LINE.findall(new)
    out = [f"--- {old_name}\n", f"+++ {new_name}\n"]
    for hunk in _Matcher(a, b).get_grouped_opcodes(CONTEXT_LINES):
        first, last = hunk[0], hunk[-1]
        out.append(f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@\n")
        for kind, a_start, a_end, b_start, b_end in hunk:
            out += _marked(" " if kind == "equal" else "-", a[a_start:a_end])
            if kind != "equal":
                out += _marked("+", b[b_start:b_end])
    return "".join(out)


class _Matcher(difflib.SequenceMatcher[str]):
    def __init__(self, a: list[str], b: list[str]) -> None:
        super().__init__()
        self._blocks = [difflib.Match(*each) for each in common_runs(a, b) if each[2]]
        self._blocks.append(difflib.Match(len(a), len(b), 0))

    def get_matching_blocks(self) -> list[difflib.Match]:
        return self._blocks


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(sign: str, lines: list[str]) -> list[str]:
    unended = "\n\\ No newline at end of file\n"
    return [sign + line + ("" if line.endswith("\n") else unended) for line in lines]
