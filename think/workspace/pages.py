"""Cutting a tool's result to one page, which says where the rest is."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

from agentsrt.agents import wire

MAX_PAGE_CHARACTERS = 90_000
"""As JSON. The loop cuts a result at 100,000, and a next offset would then skip what it cut."""
MAX_LINE_LENGTH = 2000

CUT_MARK = re.compile(r"\[truncated\] \(read on with offset=\d+, column=\d+\)")

_ROOM_FOR_OFFSETS = 200


def page(
    about: dict[str, Any], key: str, items: list[str], offset: int, has_more: bool
) -> dict[str, Any]:
    """The notice comes first, where a later cut from the end leaves it."""
    shown = fitting(items, room_beside(about))
    is_cut = has_more or len(shown) < len(items)
    rest = {"truncated": True, "next_offset": offset + len(shown)} if is_cut else {}
    return rest | about | {"count": len(shown), key: shown}


def room_beside(about: dict[str, Any]) -> int:
    return MAX_PAGE_CHARACTERS - _ROOM_FOR_OFFSETS - _size(about)


def fitting(items: Iterable[str], room: int) -> list[str]:
    shown = []
    for item in items:
        if (room := room - _size(item) - 1) < 0:
            break
        shown.append(item)
    return shown


def start_of(text: str, room: int) -> str:
    lengths = range(1, min(len(text), room) + 1)
    return text[: bisect_right(lengths, room, key=lambda length: _size(text[:length]))]


def shortened(line: str, number: int, keep: int = 0) -> str:
    """Cut to `MAX_LINE_LENGTH`, with the character at `keep` still in view."""
    if len(line) <= MAX_LINE_LENGTH:
        return line
    start = max(0, keep - MAX_LINE_LENGTH // 2)
    end = start + MAX_LINE_LENGTH
    before = f"{_mark(number, 1)} ..." if start else ""
    after = f"... {_mark(number, end + 1)}" if end < len(line) else ""
    return before + line[start:end] + after


def _mark(number: int, column: int) -> str:
    return f"[truncated] (read on with offset={number}, column={column})"


def _size(value: object) -> int:
    return len(wire.to_json(value))
