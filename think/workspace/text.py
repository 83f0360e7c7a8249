"""A file as text, remembering how it was saved so that an edit changes nothing else."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from agentsrt.agents import wire
from agentsrt.runtime.decoding import decode_file
from agentsrt.think.workspace.alignment import origins
from agentsrt.think.workspace.files import Files, WorkspaceError, check_size, is_a_folder, missing

MAX_TEXT_BYTES = 8 * 1024 * 1024

ACCENT = r"[\p{M}\u1160-\u11ff]"
"""For `regex`: what may be stored apart from its letter, the parts of a Korean syllable too."""

Splice = tuple[int, int, str]
"""A start and an end in `Text.plain`, and what goes between them."""

_LINE_END = re.compile(r"(\r\n?|\n)")
_LINE_END_NAMES = {"\n": "LF", "\r\n": "CRLF", "\r": "CR"}
_SHOWN_FOR_STRAY = "\ufffd"
_UNREADABLE = re.compile("[\udc80-\udcff\ufffd]")


@dataclass(frozen=True)
class Text:
    saved: str = ""
    """As decoded, with any stray bytes."""
    encoding: str = "utf-8"
    has_mark: bool = False

    @cached_property
    def raw(self) -> str:
        """With the file's own line ends, but no byte-order mark."""
        return wire.well_formed(self.saved)

    @cached_property
    def plain(self) -> str:
        return plain(self.raw)

    @cached_property
    def line_ends(self) -> list[str]:
        """The kinds that it has, commonest first."""
        both = self.raw.count("\r\n")
        counts = {"\n": self.raw.count("\n") - both, "\r\n": both}
        counts["\r"] = self.raw.count("\r") - both
        return sorted(filter(counts.__getitem__, counts), key=lambda each: -counts[each])

    @property
    def line_end(self) -> str:
        return self.line_ends[0] if self.line_ends else "\n"

    @cached_property
    def has_stray_bytes(self) -> bool:
        return self.saved != self.raw

    @property
    def is_guessed(self) -> bool:
        """Whether nothing in the bytes proves the encoding."""
        return self.encoding != "utf-8" and not self.has_mark

    @property
    def format(self) -> str:
        """What numbered lines do not show. It is empty for plain UTF-8 with LF line ends."""
        ends = " and ".join(_LINE_END_NAMES[each] for each in self.line_ends)
        facts = {
            self.encoding: self.has_mark and self.encoding != "utf-8",
            f"{self.encoding} by a guess, which is wrong if the letters look odd": self.is_guessed,
            "byte-order mark": self.has_mark,
            f"{ends} line ends": ends not in ("", "LF"),
            f"unreadable bytes shown as {_SHOWN_FOR_STRAY}": self.has_stray_bytes,
        }
        return ", ".join(fact for fact, holds in facts.items() if holds)

    def spliced(self, splices: Iterable[Splice]) -> "Text":
        """Splices come in order. New lines end as the line that they go into does."""
        raw = self.saved
        pairs = [each.start() - n for n, each in enumerate(re.finditer("\r\n", raw))]
        pieces, done, size = [], 0, len(raw)
        next_end = _LINE_END.search(raw)
        for plain_start, plain_end, new in splices:
            start, end = (at + bisect_left(pairs, at) for at in (plain_start, plain_end))
            if next_end is not None and next_end.start() < end:
                next_end = _LINE_END.search(raw, end)
            size += len(new) - (end - start)
            check_size("the edited text", size, MAX_TEXT_BYTES)
            line_end = next_end[0] if next_end else self.line_end
            pieces += [raw[done:start], self._in_place_of(raw[start:end], new, line_end)]
            done = end
        return replace(self, saved=_joined([*pieces, raw[done:]]))

    def rewritten(self, content: str, *, own_line_ends: bool = False) -> "Text":
        """Each line keeps the end that it had, unless the content's own ends are wanted."""
        if self.has_mark:
            content = content.removeprefix("\ufeff")
        line_end = None if own_line_ends else self.line_end
        return replace(self, saved=self._in_place_of(self.saved, content, line_end))

    def _in_place_of(self, old: str, new: str, line_end: str | None) -> str:
        """`new`, with what its writer could not see in `old`: line ends and stray bytes."""
        new = wire.well_formed(new)
        if not self.has_stray_bytes:
            if line_end is None:
                return new
            if len(self.line_ends) < 2 or not _LINE_END.search(old):
                return plain(new).replace("\n", line_end)
        was, now = _LINE_END.split(old), _LINE_END.split(new)
        lines, ends = was[::2], [*was[1::2], line_end or ""]
        at = 0
        for n, origin in enumerate(origins([wire.well_formed(each) for each in lines], now[::2])):
            at = at if origin is None else origin
            if self.has_stray_bytes and _SHOWN_FOR_STRAY in now[2 * n]:
                now[2 * n] = _with_stray_bytes(now[2 * n], "" if origin is None else lines[at])
            if line_end is not None and 2 * n + 1 < len(now):
                now[2 * n + 1] = ends[at]
        return _joined(now)

    def encode(self) -> bytes:
        mark = "\ufeff" if self.has_mark else ""
        try:
            return (mark + self.saved).encode(self.encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            raise WorkspaceError(
                f"EILSEQ: the file is saved as {self.encoding}, which has no "
                f"{error.object[error.start]!r}. Avoid it, or convert the file to UTF-8 by "
                'writing all of it with as_given=["encoding"].'
            ) from None


def _with_stray_bytes(line: str, old: str) -> str:
    unreadable, pieces = _UNREADABLE.findall(old), line.split(_SHOWN_FOR_STRAY)
    if len(unreadable) != len(pieces) - 1:
        raise WorkspaceError(
            f"EILSEQ: {_SHOWN_FOR_STRAY} stands for bytes of this file that are not text, and "
            f"it is unclear which are meant in {line[:80]!r}. Change only the text around them."
        )
    return "".join(piece + byte for piece, byte in zip(pieces, [*unreadable, ""], strict=True))


def _joined(pieces: list[str]) -> str:
    """A CR that meets an LF would make one line end out of two."""
    whole: list[str] = []
    for piece in filter(None, pieces):
        if whole and whole[-1][-1] == "\r" and piece[0] == "\n":
            whole.append("\r")
        whole.append(piece)
    return "".join(whole)


def plain(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def lines_of(text: str) -> list[str]:
    lines = text.split("\n")
    return lines if lines[-1] else lines[:-1]


def utf8(text: str) -> bytes:
    if not isinstance(text, str):
        raise WorkspaceError(
            f"EINVAL: text must be a str, not a {type(text).__name__}. "
            "For bytes, use write_file_bytes."
        )
    return wire.well_formed(text).encode()


def decode(data: bytes) -> Text | None:
    """`None` if it is not text."""
    file = decode_file(data)
    return None if file.is_binary else Text(file.text, file.encoding, file.has_mark)


def require_text(path: str, data: bytes) -> Text:
    if (text := decode(data)) is None:
        why = "it has NUL bytes" if b"\0" in data else "its bytes are in no known encoding"
        raise WorkspaceError(
            f"EILSEQ: {path} is a binary file of {len(data):,} bytes, not text: {why}. "
            "It can be copied, moved, deleted or read as bytes."
        )
    return text


async def load(files: Files, path: str, limit: int = MAX_TEXT_BYTES) -> bytes:
    """A file that must exist, and is refused unread if it is too large."""
    if (info := await files.stat(path)) is None:
        raise missing(path)
    if info.type == "directory":
        raise is_a_folder(path)
    check_size(path, info.size, limit)
    if (data := await files.read_file_bytes(path)) is None:
        raise missing(path)
    return data


async def load_text(files: Files, path: str) -> Text:
    return require_text(path, await load(files, path))
