"""Noticing that a change is indented unlike its file, whatever the file's language."""

from dataclasses import dataclass, field

from agentsrt.think.workspace.alignment import common_ends

NEARBY_LINES = 500
"""On each side of a change. The file's style is taken from these."""

_OPENS_A_BLOCK = (":", "{")
_PROSE = (".md", ".mdx", ".markdown", ".rst", ".txt")


@dataclass
class _Style:
    """Each habit, with the index of the first line that shows it."""

    characters: dict[str, int] = field(default_factory=dict)
    steps: dict[str, int] = field(default_factory=dict)
    between_levels: int | None = None


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def described(indent: str) -> str:
    counts = {"tab": indent.count("\t"), "space": indent.count(" ")}
    parts = [f"{count} {name}{'s' * (count > 1)}" for name, count in counts.items() if count]
    return " and ".join(parts) or "nothing"


def misfit(path: str, before: str, after: str) -> str | None:
    """How `after` departs from the indentation of `before`, if it does."""
    if not before:
        return None
    old, new = before.split("\n"), after.split("\n")
    head, tail = common_ends(old, new)
    start, spare = max(0, head - NEARBY_LINES), max(0, tail - NEARBY_LINES)
    old, new = old[start : len(old) - spare], new[start : len(new) - spare]
    was, now = _style(old), _style(new)

    def fault(at: int, habit: str) -> str:
        return (
            f"line {start + at + 1} ({new[at].strip()[:60]!r}) would be indented by "
            f"{described(indent_of(new[at]))}, but {habit}"
        )

    for character, at in now.characters.items():
        if was.characters and character not in was.characters:
            return fault(at, f"the file indents with {'tabs' if character == ' ' else 'spaces'}")
    if (shifted := _all_shifted(old, new)) is not None:
        return fault(shifted[0], f"the file has {described(shifted[1])} there")
    if path.lower().endswith(_PROSE):  # Its lists and samples of code each have their own width.
        return None
    for step, at in now.steps.items():
        if len(was.steps) == 1 and step not in was.steps:
            return fault(at, f"each level in the file is {described(next(iter(was.steps)))}")
    if was.characters and was.between_levels is None and now.between_levels is not None:
        return fault(now.between_levels, "no block around it starts there")
    return None


def _style(lines: list[str]) -> _Style:
    style, levels, opened = _Style(), [""], False
    for at, line in enumerate(lines):
        if not line.strip():
            continue
        indent = indent_of(line)
        if indent not in ("", " "):  # One space lines up the stars of a comment.
            style.characters.setdefault(indent[0], at)
        if len(indent) > len(levels[-1]):
            if opened:
                style.steps.setdefault(indent.removeprefix(levels[-1]), at)
            levels.append(indent)
        while len(indent) < len(levels[-1]):
            levels.pop()
        if indent != levels[-1]:
            # A line that closes a bracket may hang anywhere.
            if style.between_levels is None and line.lstrip()[0] not in ")]}":
                style.between_levels = at
            levels.append(indent)
        opened = line.rstrip().endswith(_OPENS_A_BLOCK)
    return style


def _all_shifted(old: list[str], new: list[str]) -> tuple[int, str] | None:
    """A line and its old indentation, if the whole text was typed again at another width."""
    was, now = (
        [each for each in lines if indent_of(each) and each.strip()] for lines in (old, new)
    )
    widths = [min((len(indent_of(each)) for each in lines), default=0) for lines in (was, now)]
    if widths[0] == widths[1]:
        return None
    kept = set(was) & set(now)
    indents = {each.strip(): indent_of(each) for each in was}
    shifted = [
        (at, indents[line.strip()]) for at, line in enumerate(new) if line.strip() in indents
    ]
    # At half the width, a line may land where a like one was, so most is enough.
    return shifted[0] if len(shifted) > 1 and widths[1] and len(kept) * 4 < len(shifted) else None
