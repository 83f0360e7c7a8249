"""Noticing that a change is indented unlike its file, whatever the file's language."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from agentsrt.think.workspace.alignment import common_ends

NEARBY_LINES = 500
"""On each side of a change. The file's style is taken from these."""

_OPENS_A_BLOCK = (":", "{")
_PROSE = (".md", ".mdx", ".markdown", ".rst", ".txt")
_MAKEFILE = re.compile(r"(^|/)(gnu)?makefile[^/]*$|\.mk$", re.IGNORECASE)
_NOT_A_RECIPE = re.compile(
    r" +([\w.-]+ ([:+?!]?=)|(ifn?eq|ifn?def|else|endif|include)\b|#|\$\((error|warning|info) )"
)
_QUOTED = re.compile(r"""("{3}|'{3}|`{3}|`).*?\1|(?<!\S)/\*(?=[\s*]).*?(\*/|\Z)""", re.DOTALL)


class _Line(NamedTuple):
    at: int
    character: str
    steps: list[str]
    """If it is the first of a block: how far it is in from each line that may have opened that."""
    is_between_levels: bool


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
    old, new, old_code, new_code = (
        lines[start : len(lines) - spare] for lines in (old, new, _code(before), _code(after))
    )
    is_make = bool(_MAKEFILE.search(path))
    was, kept = list(_lines(old_code, is_make)), set(old)
    typed = [each for each in _lines(new_code, is_make) if new[each.at] not in kept]

    def fault(at: int, habit: str) -> str:
        return (
            f"line {start + at + 1} ({new[at].strip()[:60]!r}) would be indented by "
            f"{described(indent_of(new[at]))}, but {habit}"
        )

    characters = {each.character for each in was} - {"", " " if is_make else ""}
    for line in typed:
        if characters and line.character and line.character not in characters:
            return fault(
                line.at, f"the file indents with {'spaces' if ' ' in characters else 'tabs'}"
            )
    if (shifted := _all_shifted(old, new)) is not None:
        return fault(shifted[0], f"the file has {described(shifted[1])} there")
    if path.lower().endswith(_PROSE):  # Its lists and samples of code each have their own width.
        return None
    seen = [{*each.steps} for each in was if each.steps]
    if seen and len(steps := set.intersection(*seen)) == 1:
        for line in typed:
            if line.steps and steps.isdisjoint(line.steps):
                return fault(line.at, f"each level in the file is {described(steps.pop())}")
    if characters and not any(each.is_between_levels for each in was):
        for line in typed:
            if line.is_between_levels:
                return fault(line.at, "no block around it starts there")
    return None


def _code(text: str) -> list[str]:
    """The lines, of which those that start inside a string or a comment are empty."""
    lines = text.split("\n")
    at = done = 0
    for found in _QUOTED.finditer(text):
        at += text.count("\n", done, found.start())
        inside, done = found[0].count("\n"), found.end()
        lines[at + 1 : at + 1 + inside] = [""] * inside
        at += inside
    return lines


def _lines(code: list[str], is_make: bool) -> Iterator[_Line]:
    """Those whose indentation follows a rule."""
    # With each level, the indentation of the block that it is in, which differs if it hangs.
    levels, above = [("", "")], ""
    for at, line in enumerate(code):
        if not line.strip():
            continue
        indent = indent_of(line)
        while len(indent) < len(levels[-1][0]):
            levels.pop()
        level, block = levels[-1]
        steps, is_between_levels = [], False
        if indent != level and above.endswith(_OPENS_A_BLOCK):
            steps = [indent.removeprefix(block), indent.removeprefix(level)]
            levels.append((indent, indent))
        elif indent != level:
            # A line that closes a bracket, or carries on after one, may hang anywhere.
            hangs = line.lstrip()[0] in ")]}" or above.endswith(("),", "],", "(", "["))
            is_between_levels = len(indent) < len(indent_of(above)) and not hangs
            levels.append((indent, block))
        if line.lstrip().startswith("- "):  # An item's own lines start where its text does.
            levels.append((indent + "  ", indent))
        is_free = above.endswith("\\") or (indent == " " and line[1] == "*")
        if not (is_free or (is_make and _NOT_A_RECIPE.match(line))):
            yield _Line(at, "" if indent == " " else indent[:1], steps, is_between_levels)
        above = line.rstrip()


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
        (at, indents[line.strip()])
        for at, line in enumerate(new)
        if line.strip() in indents and line not in kept
    ]
    # At half the width, a line may land where a like one was, so most is enough.
    return shifted[0] if len(shifted) > 1 and widths[1] and len(kept) * 3 < len(shifted) else None
