"""Finding the one place that an edit means, and changing no more there than it asks for.

A loose match has other blanks, or other forms of accented letters, than the model typed. Then only
what differs between its old and its new text is applied, at the file's own indentation.
"""

import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from agentsrt.think.workspace.alignment import common_runs
from agentsrt.think.workspace.files import WorkspaceError
from agentsrt.think.workspace.indentation import described, indent_of, misfit
from agentsrt.think.workspace.rewrites import TO_CHANGE_LINE_ENDS
from agentsrt.think.workspace.text import ACCENT, Text, plain

MAX_QUOTED = 2000

_BLANKS = " \t\u00a0\u202f"
_ODD_BLANKS = rf"[{_BLANKS}]{{2,}}\n?|[{_BLANKS}]\n|[{_BLANKS[1:]}]"
_TOKEN = rf"[{_BLANKS}]+\n?|\n|\w+|.{ACCENT}*"


def replace_once(path: str, text: Text, old: str, new: str, reindent: bool) -> tuple[Text, bool]:
    """The new text, and whether the match was loose."""
    whole, is_no_change = text.plain, old == new
    old, new = plain(old), plain(new)
    start, end = _place(whole, old)
    lead = whole[whole.rfind("\n", 0, start) + 1 : start]
    is_in_margin = not lead.strip(" \t")
    if is_in_margin and indent_of(old) and old.strip():
        start, lead = start - len(lead), ""  # Two spaces also match the end of four.
    is_about_blanks = old.split() == new.split()

    if is_loose := whole[start:end] != old:
        new = _refitted(whole[start:end], old, new, starts_line=not lead)
    if is_in_margin and lead:
        if not new and old.endswith("\n"):
            start -= len(lead)  # Left behind, it would be added to the next line's.
        elif not reindent:
            _check_margin_was_seen(lead, old, new)

    edited = text.spliced([(start, end, new)])
    if edited == text and not is_no_change:
        if is_loose:
            raise _not_exact("the edit would change nothing", whole[start:end])
        raise WorkspaceError(f"EINVAL: an edit keeps the file's line ends. {TO_CHANGE_LINE_ENDS}")
    if not (reindent or is_about_blanks) and (fault := misfit(path, whole, edited.plain)):
        raise WorkspaceError(
            f"EINVAL: nothing was changed, because {fault}. Indent new_string as the file does, "
            "or set reindent if you mean it."
        )
    return edited, is_loose


def _place(text: str, old: str) -> tuple[int, int]:
    if (start := _only_place(text, old)) is not None:
        return start, start + len(old)
    has_accents = not all(unicodedata.is_normalized("NFC", each) for each in (text, old))
    odd = _pattern(_ODD_BLANKS + rf"|[^{_BLANKS}\n]{ACCENT}+" * has_accents)
    wanted = odd.sub(lambda found: _folded(found[0]), old)
    if (start := _only_place(odd.sub(lambda found: _folded(found[0]), text), wanted)) is None:
        raise WorkspaceError(
            "EINVAL: old_string is not in the file. Read the file, and copy the text exactly, "
            "without the line numbers."
        )
    return _unfolded(odd.finditer(text), start), _unfolded(odd.finditer(text), start + len(wanted))


def _only_place(text: str, part: str) -> int | None:
    if (start := text.find(part)) < 0:
        return None
    if text.find(part, start + 1) >= 0:
        raise WorkspaceError(
            f"EINVAL: old_string is in the file {max(2, text.count(part))} times. "
            "Add some of the lines around it, so that it matches one place."
        )
    return start


def _folded(piece: str) -> str:
    if piece[0] in _BLANKS:
        return "\n" if piece[-1] == "\n" else " "
    return unicodedata.normalize("NFC", piece)


def _unfolded(odd_pieces: Iterator[Any], position: int) -> int:
    for piece in odd_pieces:
        if piece.start() >= position:
            break
        position += len(piece[0]) - len(_folded(piece[0]))
    return position


def _refitted(found: str, old: str, new: str, starts_line: bool) -> str:
    """`new`, with the file's own form of all that it shares with `old`."""
    real, typed = _tokens(found), _tokens(old)
    if list(map(_folded, real)) != list(map(_folded, typed)):
        raise _not_exact("it matches only part of a letter", found)
    wanted = _tokens(new)
    old_margins, new_margins = (_margins(each, starts_line) for each in (typed, wanted))

    levels = sorted({(_blank(typed, at), _blank(real, at)) for at in old_margins}, key=_widths)
    indents = dict(levels)
    if any(given != meant for given, meant in levels):
        steps = pairwise(map(_widths, levels))
        if not all(low[0] < high[0] and low[1] < high[1] for low, high in steps):
            raise _not_exact("its lines are nested differently", found)
        if any(_blank(wanted, at) not in indents for at in new_margins):
            raise _not_exact("it is unclear how to indent the new lines", found)

    kept = {
        b + n: real[a + n]
        for a, b, size in common_runs(_keys(typed, old_margins), _keys(wanted, new_margins))
        for n in range(size)
    }
    has_tabs_inside = any(
        "\t" in real[at] and "\t" not in token and token[-1] != "\n" and at not in old_margins
        for at, token in enumerate(typed)
    )
    pieces = []
    for at, token in enumerate(wanted):
        if at in new_margins and _blank(wanted, at):
            pieces.append(indents.get(token, token))
        elif has_tabs_inside and at not in kept and _blank(wanted, at):
            raise _not_exact("it is unclear which new spaces should be tabs", found)
        else:
            pieces.append(kept.get(at, token))
    return "".join(pieces)


def _tokens(text: str) -> list[str]:
    """Words, signs and runs of blanks. Blanks at the end of a line belong to its newline."""
    return list(_pattern(_TOKEN).findall(text))


def _margins(tokens: list[str], starts_line: bool) -> set[int]:
    """The first token of each line that is not empty."""
    return {
        at
        for at, token in enumerate(tokens)
        if token[-1] != "\n" and (tokens[at - 1][-1] == "\n" if at else starts_line)
    }


def _blank(tokens: list[str], at: int) -> str:
    return "" if tokens[at].strip(_BLANKS) else tokens[at]


def _keys(tokens: list[str], margins: set[int]) -> list[str]:
    """Keeps indentation from being paired with a space between words."""
    return ["\n" * (at in margins and not each.strip()) + each for at, each in enumerate(tokens)]


def _widths(level: tuple[str, str]) -> tuple[int, ...]:
    return tuple(len(each.expandtabs()) for each in level)


def _check_margin_was_seen(margin: str, old: str, new: str) -> None:
    """A model that leaves out the first line's indentation may have left out the others' too."""
    if "\n" in old.rstrip("\n"):
        return
    first, second = (*new.split("\n", 2), "")[:2]
    if not second.strip() or second.startswith(margin):
        return
    # Counted from the first line, the second is further in only if the first opens something.
    opens = first.rstrip().endswith((":", "{", "(", "["))
    if opens or not (indent_of(second) or second[0] in ")]}"):
        raise WorkspaceError(
            f"EINVAL: nothing was changed. That line is indented by {described(margin)}, and the "
            f"next line of new_string by {described(indent_of(second))}. Start both strings "
            "at the start of the line, and give every line its whole indentation."
        )


def _not_exact(why: str, found: str) -> WorkspaceError:
    quoted = repr(found[:MAX_QUOTED]) + " and so on" * (len(found) > MAX_QUOTED)
    return WorkspaceError(
        f"EINVAL: nothing was changed. old_string is not spaced as the file is, and {why}. "
        f"The file has {quoted}. Copy that exactly, and indent new_string to suit it."
    )


def _pattern(source: str) -> Any:
    import regex

    return regex.compile(source)
