"""Writing a value over JSON text, so that all which has not changed stays as it was typed."""

import json
import re
from dataclasses import dataclass
from typing import Any

from agentsrt.agents import wire
from agentsrt.think.workspace.alignment import origins
from agentsrt.think.workspace.files import WorkspaceError
from agentsrt.think.workspace.json_files import MAX_DEPTH
from agentsrt.think.workspace.text import Text

_INDENT = re.compile(r"\n([ \t]{1,8})[^ \t\n]")
_PUNCTUATION = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


def holding(text: Text, value: Any) -> Text:
    """`text` with `value` as its content."""
    try:
        wire.check_depth(value, "The value", MAX_DEPTH)
        value = json.loads(json.dumps(value, allow_nan=False))
    except (ValueError, TypeError) as error:
        raise WorkspaceError(f"EINVAL: the value cannot be written as JSON: {error}") from None
    source, layout = text.plain, _Layout(text.plain)
    try:
        old = json.loads(source)
    except (ValueError, RecursionError):
        fresh = json.dumps(value, indent=layout.indent, ensure_ascii=False)
        return text.rewritten(fresh + "\n")
    start, end = len(source) - len(source.lstrip()), len(source.rstrip())
    is_inline = bool(old) and isinstance(old, dict | list) and "\n" not in source[start:end]
    merged = layout.merged(start, end, old, value, None if is_inline else "")
    return text.rewritten(source[:start] + merged + source[end:])


@dataclass(frozen=True, slots=True)
class _Member:
    gap: str
    """What comes before it: blanks, and a comma unless it is the first."""
    key: str | None
    label: str
    """The key and its colon, as typed."""
    value: Any
    start: int
    end: int


class _Layout:
    """A `margin` is the indentation of a value's line, or `None` if it must stay on that line."""

    def __init__(self, source: str) -> None:
        self._source = source
        self.indent = found[1] if (found := _INDENT.search(source)) else "  "
        self._escapes = source.isascii() and "\\u" in source
        is_tight = ": " not in source and ", " not in source and "\n" not in source.strip()
        self._comma, self._colon = (",", ":") if is_tight else (", ", ": ")

    def merged(self, start: int, end: int, old: Any, new: Any, margin: str | None) -> str:
        if old == new and json.dumps(old) == json.dumps(new):  # To Python, 1 is also True.
            return self._source[start:end]
        if not (old and new and type(old) is type(new) and isinstance(new, dict | list)):
            return self._fresh(new, margin)
        members = self._members(start, isinstance(new, dict))
        first = members[0].gap
        usual = members[-1].gap if members[1:] else ("," + first if "\n" in first else self._comma)
        pieces: list[str] = []
        for member, key, value in _paired(members, new):
            own = member.gap if member and member is not members[0] else usual
            gap = own if pieces else first
            inner = gap.rpartition("\n")[2] if "\n" in gap else None
            if member is not None:
                body = self.merged(member.start, member.end, member.value, value, inner)
                pieces.append(gap + member.label + body)
            else:
                colon = members[-1].label.rpartition('"')[2]
                label = "" if key is None else self._fresh(key, None) + colon
                pieces.append(gap + label + self._fresh(value, inner))
        return self._source[start] + "".join(pieces) + self._source[members[-1].end : end]

    def _members(self, start: int, has_keys: bool) -> list[_Member]:
        source, done = self._source, start + 1
        members = []
        while source[at := self._next(done)] not in "]}":
            key, begin = None, at
            if has_keys:
                key, after = _DECODER.raw_decode(source, at)
                begin = self._next(after)
            value, end = _DECODER.raw_decode(source, begin)
            members.append(_Member(source[done:at], key, source[at:begin], value, begin, end))
            done = end
        return members

    def _next(self, at: int) -> int:
        found = _PUNCTUATION.match(self._source, at)
        assert found is not None
        return found.end()

    def _fresh(self, value: Any, margin: str | None) -> str:
        if margin is None:
            separators = (self._comma, self._colon)
            return json.dumps(value, ensure_ascii=self._escapes, separators=separators)
        text = json.dumps(value, ensure_ascii=self._escapes, indent=self.indent)
        return text.replace("\n", "\n" + margin)


def _paired(members: list[_Member], new: Any) -> list[tuple[_Member | None, str | None, Any]]:
    """Each new item, with its key and the member whose place it takes."""
    if isinstance(new, list):
        places = origins([json.dumps(each.value) for each in members], list(map(json.dumps, new)))
        return [
            (None if at is None else members[at], None, value)
            for at, value in zip(places, new, strict=True)
        ]
    last = {each.key: each for each in members}
    if [key for key in last if key in new] != list(new)[: len(last.keys() & new.keys())]:
        return [(last.get(key), key, value) for key, value in new.items()]
    # Of a key that is there twice, only the last counts, and the other stays as it is.
    kept = [
        (each, each.key, new[each.key] if each is last[each.key] else each.value)
        for each in members
        if each.key in new
    ]
    return [*kept, *((None, key, value) for key, value in new.items() if key not in last)]
