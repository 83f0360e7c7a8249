"""A file as text, remembering how it was saved so that an edit changes nothing else."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from agentsrt.agents import wire
from agentsrt.runtime.decoding import decode_file
from agentsrt.think.workspace.files import Files, WorkspaceError, check_size, is_a_folder, missing

MAX_TEXT_BYTES = 8 * 1024 * 1024

Splice = tuple[int, int, str]
"""A start and an end in `Text.plain`, and what goes between them."""

_LINE_END = re.compile(r"\r\n?|\n")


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
    def line_end(self) -> str:
        """The commonest one."""
        both = self.raw.count("\r\n")
        counts = {"\n": self.raw.count("\n") - both, "\r\n": both}
        counts["\r"] = self.raw.count("\r") - both
        return max(counts, key=counts.__getitem__)

    def spliced(self, splices: Iterable[Splice]) -> "Text":
        """Splices come in order. New lines end as the line that they go into does."""
        raw = self.saved
        pairs = [each.start() - n for n, each in enumerate(re.finditer("\r\n", raw))]
        pieces, done, size = [], 0, len(raw)
        next_end = _LINE_END.search(raw)
        for plain_start, plain_end, new in splices:
            start, end = (at + bisect_left(pairs, at) for at in (plain_start, plain_end))
            if next_end is not None and next_end.start() < start:
                next_end = _LINE_END.search(raw, start)
            line_end = next_end[0] if next_end else self.line_end
            pieces += [raw[done:start], plain(wire.well_formed(new)).replace("\n", line_end)]
            done = end
            size += len(new) - (end - start)
            check_size("the edited text", size, MAX_TEXT_BYTES)
        return replace(self, saved="".join(pieces) + raw[done:])

    def rewritten(self, content: str) -> "Text":
        """Content that has carriage returns of its own is taken as it is."""
        if self.has_mark:
            content = content.removeprefix("\ufeff")
        raw = content if "\r" in content else content.replace("\n", self.line_end)
        return replace(self, saved=wire.well_formed(raw))

    def encode(self) -> bytes:
        mark = "\ufeff" if self.has_mark else ""
        try:
            return (mark + self.saved).encode(self.encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            raise WorkspaceError(
                f"EILSEQ: the file is saved as {self.encoding}, which has no "
                f"{error.object[error.start]!r}. Avoid it, or write the whole file anew."
            ) from None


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
        raise WorkspaceError(
            f"EILSEQ: {path} is a binary file of {len(data):,} bytes, not text. "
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
