"""What a file keeps when a model writes all of it again, adds to it, or replaces text in it.

A model is not shown line ends or encodings, and it retypes indentation loosely. So these are the
file's own until it names them in `as_given`. A program's content is taken more literally.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from agentsrt.think.workspace import indentation, mime
from agentsrt.think.workspace.files import Files, WorkspaceError
from agentsrt.think.workspace.pages import CUT_MARK, MAX_LINE_LENGTH
from agentsrt.think.workspace.search import Search
from agentsrt.think.workspace.swaps import Swap, fingerprint, swap
from agentsrt.think.workspace.text import (
    MAX_TEXT_BYTES,
    Text,
    decode,
    lines_of,
    load,
    plain,
    require_text,
    utf8,
)

T = TypeVar("T")
AsGiven = Literal["indentation", "line_ends", "encoding"]
Layout = Literal["indentation", "line_ends"]

MAX_ATTEMPTS = 32
TO_CHANGE_LINE_ENDS = 'To change line ends, write the whole file with as_given=["line_ends"].'


@dataclass(frozen=True)
class Keeping:
    is_for_model: bool = True
    indentation: bool = True
    line_ends: bool = True

    @classmethod
    def all_but(cls, as_given: Collection[str]) -> "Keeping":
        return cls(True, "indentation" not in as_given, "line_ends" not in as_given)

    def rewritten(self, path: str, old: Text, content: str) -> Text:
        if not self.is_for_model:
            return old.rewritten(content, own_line_ends="\r" in content)
        _check_whole(old, content)
        if self.line_ends:
            content = _ending_like(old, content)
        new = old.rewritten(content, own_line_ends=self.takes_line_ends(old, content))
        self._check_indentation(path, old, new)
        return new

    async def replaced(
        self, path: str, old: Text, search: Search, replacement: str
    ) -> tuple[Text, int]:
        new, count = await search.replace(old, replacement)
        if self.is_for_model and await search.misses_line_ends(old, new, count, replacement):
            raise WorkspaceError(
                rf"EINVAL: a search sees each line end of {path} as \n, and a replacement keeps "
                f"them as they are. {TO_CHANGE_LINE_ENDS}"
            )
        # A replacement that adds no line changes indentation only by searching for it.
        if count and new.plain.count("\n") > old.plain.count("\n"):
            self._check_indentation(path, old, new)
        return new, count

    def takes_line_ends(self, old: Text, content: str) -> bool:
        """Carriage returns are meant, unless they are the file's own with some LFs added."""
        if not self.line_ends or not old.line_ends:
            return True
        given = set(Text(content).line_ends)
        if len(old.line_ends) > 1:
            return bool(given - {"\n"})
        if given <= {"\n", old.line_end}:
            return False
        if len(given) > 1 and old.line_end != "\n":
            raise WorkspaceError(
                "EINVAL: nothing was written. The content mixes line ends in a way that the file "
                r'does not. End each line with \n, or pass as_given=["line_ends"].'
            )
        return True

    def _check_indentation(self, path: str, old: Text, new: Text) -> None:
        if self.indentation and (fault := indentation.misfit(path, old.plain, new.plain)):
            raise WorkspaceError(
                f"EINVAL: nothing was written. In {path}, {fault}. Indent as the file does, "
                'or pass as_given=["indentation"] if you mean it.'
            )


FOR_PROGRAMS = Keeping(is_for_model=False, indentation=False)


async def rewrite(
    files: Files, path: str, change: Callable[[Text], Awaitable[tuple[Text, T]]]
) -> T:
    """Change one file. If someone else writes it meanwhile, start again from theirs."""
    for _ in range(MAX_ATTEMPTS):
        before = await load(files, path)
        text, result = await change(require_text(path, before))
        try:
            if (after := text.encode()) != before:
                await swap(files, [Swap(path, fingerprint(before), after)])
        except WorkspaceError as error:
            if error.code != "ESTALE":
                raise
        else:
            return result
    raise WorkspaceError(f"EBUSY: others keep changing {path}. Try again later.")


async def write_text(
    files: Files, path: str, content: str, as_given: Collection[str]
) -> dict[str, Any]:
    given = utf8(content)
    old = await _existing(files, path, as_given)
    if "encoding" in as_given:
        old = Text(old.raw)
    new = Keeping.all_but(as_given).rewritten(path, old, content)
    data = new.encode()
    if new.encoding == "utf-8" and not new.has_stray_bytes:
        await files.write_file(path, data.decode())
    else:
        await files.write_file_bytes(path, data, mime.guess_mime_type(path, mime.TEXT))
    result = {"path": path, "bytes_written": len(data), "lines": len(lines_of(new.plain))}
    if data != given:
        ending = "a final newline" if new.plain.endswith("\n") else "no final newline"
        kept = ", ".join(filter(None, [new.format, ending]))
        result["note"] = f"The file kept its format ({kept}). To change that, use as_given."
    return result


async def append_text(files: Files, path: str, content: str, as_given: Collection[str]) -> None:
    keeping = Keeping.all_but(as_given)

    def addition(old: Text) -> Text:
        own = keeping.takes_line_ends(old, content)
        text = content if own else plain(content).replace("\n", old.line_end)
        return Text(utf8(text).decode(), "utf-8" if "encoding" in as_given else old.encoding)

    async def extend(old: Text) -> tuple[Text, None]:
        return replace(old, saved=old.saved + addition(old).saved), None

    added = addition(await _existing(files, path, as_given))
    if added.encode() == utf8(added.saved):
        await files.append_file(path, added.saved)
    else:
        await rewrite(files, path, extend)


async def _existing(files: Files, path: str, as_given: Collection[str]) -> Text:
    """Empty if there is no text to take a format from."""
    if (info := await files.stat(path)) is None or info.type != "file":
        return Text()
    if info.size <= MAX_TEXT_BYTES:
        return decode(await files.read_file_bytes(path) or b"") or Text()
    if "line_ends" in as_given and "encoding" in as_given:
        return Text()
    raise WorkspaceError(
        f"EFBIG: {path} is over {MAX_TEXT_BYTES >> 20} MiB, too large to take its format from. "
        'Pass as_given=["line_ends", "encoding"] to write your text as it is, in UTF-8.'
    )


def _check_whole(old: Text, content: str) -> None:
    if (mark := CUT_MARK.search(content)) is None or mark[0] in old.raw:
        return
    if any(len(line) > MAX_LINE_LENGTH for line in lines_of(old.plain)):
        raise WorkspaceError(
            "EINVAL: nothing was written. The content has a line that was shown cut short, "
            f"at {mark[0]!r}, so its rest would be lost. Use edit, or read the whole line."
        )


def _ending_like(old: Text, content: str) -> str:
    """With a final newline if the file has one, and without if it has none."""
    ended = content.endswith(("\n", "\r"))
    if not old.saved or not content or ended == old.plain.endswith("\n"):
        return content
    if not ended:
        return content + Text(content).line_end
    was, now = lines_of(old.plain), lines_of(plain(content))
    # Another text altogether, such as a heading that rows will be appended to, needs its own.
    kept = (Counter(was) & Counter(now)).total()
    if now[-1] and (len(was) == len(now) or kept * 2 >= len(was)):
        return content.removesuffix("\n").removesuffix("\r")
    return content
