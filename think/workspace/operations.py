"""`state.*`: the workspace as code in the sandbox sees it. Only JSON goes in and out."""

import base64
import hashlib
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import msgspec

from agentsrt.runtime.aio.crossing import calls_into
from agentsrt.think.workspace import json_files, json_layout, mime, surveys
from agentsrt.think.workspace.diffs import unified_diff
from agentsrt.think.workspace.edits import (
    Draft,
    apply_edit_plan,
    drafted,
    plan_edits,
    planned,
    shaped,
)
from agentsrt.think.workspace.files import MAX_FILE_BYTES, Files, WorkspaceError
from agentsrt.think.workspace.rewrites import (
    AsGiven,
    Keeping,
    Layout,
    append_text,
    rewrite,
    write_text,
)
from agentsrt.think.workspace.search import Search, SearchOptions
from agentsrt.think.workspace.text import MAX_TEXT_BYTES, Text, decode, load, load_text

MAX_MATCHES = 1000

READ_ONLY = frozenset(
    {
        "detect_file",
        "diff",
        "diff_content",
        "exists",
        "find",
        "glob",
        "hash_file",
        "lstat",
        "plan_edits",
        "query_json",
        "read_dir",
        "read_file",
        "read_file_base64",
        "read_json",
        "readlink",
        "search_files",
        "search_text",
        "stat",
        "summarize_tree",
        "walk_tree",
    }
)

_plain: Callable[[object], Any] = msgspec.to_builtins


def state_functions(files: Files) -> dict[str, Callable[..., Awaitable[Any]]]:
    """Each one's annotations and docstring are written for a model to read."""
    state = _State(files)
    return {name: getattr(state, name) for name in vars(_State) if not name.startswith("_")}


class _State:
    def __init__(self, files: Files) -> None:
        self._files = calls_into(files)

    async def read_file(self, path: str) -> str:
        """A text file's content. It must exist."""
        return (await load_text(self._files, path)).raw

    async def read_file_base64(self, path: str) -> str:
        """Any file's bytes, in base64."""
        return base64.b64encode(await load(self._files, path)).decode()

    async def write_file(
        self, path: str, content: str, as_given: list[AsGiven] | None = None
    ) -> dict[str, Any]:
        """Create or replace a file, and create its folders: {path, bytes_written, lines, note?}.

        Here and in the other functions, a file that exists keeps its style of indentation, its
        line ends (the final newline too) and its encoding, except those named in as_given.
        """
        return await write_text(self._files, path, content, as_given or ())

    async def write_file_base64(self, path: str, content: str) -> None:
        """Write bytes that are given in base64."""
        try:
            data = base64.b64decode("".join(content.split()), validate=True)
        except ValueError as error:
            raise WorkspaceError(f"EINVAL: the content is not base64: {error}.") from None
        await self._files.write_file_bytes(path, data)

    async def append_file(
        self, path: str, content: str, as_given: list[AsGiven] | None = None
    ) -> None:
        """Add to the end of a file, which need not exist."""
        await append_text(self._files, path, content, as_given or ())

    async def exists(self, path: str) -> bool:
        """Whether anything is at the path."""
        return await self._files.exists(path)

    async def stat(self, path: str) -> dict[str, Any] | None:
        """{path, name, type, mime_type, size, created_at, updated_at, target}, or None."""
        info = await self._files.stat(path)
        return msgspec.structs.asdict(info) if info else None

    async def lstat(self, path: str) -> dict[str, Any] | None:
        """Like stat, but of a symlink itself."""
        info = await self._files.lstat(path)
        return msgspec.structs.asdict(info) if info else None

    async def read_dir(
        self, path: str = "/", limit: int = 1000, offset: int = 0
    ) -> list[dict[str, Any]]:
        """A folder's entries, each as stat gives it. If more follow, the last has next_offset."""
        found = await self._files.read_dir(path, limit + (limit > 0), offset)
        return _page([msgspec.structs.asdict(each) for each in found], limit, offset)

    async def glob(self, pattern: str) -> list[str]:
        """The paths that match a glob such as **/*.{md,txt}."""
        return [each.path for each in await self._files.glob(pattern)]

    async def mkdir(self, path: str, recursive: bool = False) -> None:
        """Create a folder, and with recursive its parents too."""
        await self._files.mkdir(path, recursive)

    async def rm(self, path: str, recursive: bool = False, force: bool = False) -> None:
        """Remove a file or a folder. With force, it may be missing."""
        await self._files.rm(path, recursive, force)

    async def cp(self, src: str, dest: str, recursive: bool = False) -> None:
        """Copy. dest is the copy's own path."""
        await self._files.cp(src, dest, recursive)

    async def mv(self, src: str, dest: str) -> None:
        """Move or rename. dest is the new path."""
        await self._files.mv(src, dest)

    async def symlink(self, target: str, link_path: str) -> None:
        """Create a symlink."""
        await self._files.symlink(target, link_path)

    async def readlink(self, path: str) -> str:
        """A symlink's target."""
        return await self._files.readlink(path)

    async def read_json(self, path: str) -> Any:
        """A JSON file's value."""
        return json_files.parse(path, await load_text(self._files, path))

    async def write_json(self, path: str, value: Any) -> None:
        """Write a value as JSON, laid out as the file was, or else indented."""
        plan = await plan_edits(self._files, [{"kind": "writeJson", "path": path, "value": value}])
        await apply_edit_plan(self._files, plan)

    async def query_json(self, path: str, query: str) -> Any:
        """The value at a query such as .users[0].name in a JSON file, or None."""
        return json_files.query(await self.read_json(path), query)

    async def update_json(self, path: str, operations: list[dict[str, Any]]) -> Any:
        """Apply each {op: "set" or "delete", path: ".a[0].b", value}. Gives the new value."""
        updates = shaped(operations, list[json_files.JsonUpdate])

        async def change(text: Text) -> tuple[Text, Any]:
            value = json_files.parse(path, text)
            for each in updates:
                value = json_files.updated(value, each)
            return json_layout.holding(text, value), value

        return await rewrite(self._files, path, change)

    async def find(
        self,
        path: str = "/",
        name: str | None = None,
        type: Literal["file", "directory", "symlink"] | None = None,
        max_depth: int | None = None,
        min_size: int = 0,
        max_size: int | None = None,
        modified_after: float | None = None,
    ) -> list[dict[str, Any]]:
        """The entries below a folder that pass every filter. name is a glob, such as *.py."""
        return [
            msgspec.structs.asdict(each)
            for each in await surveys.below(self._files, path, max_depth, name)
            if type in (None, each.type)
            and each.size >= min_size
            and (max_size is None or each.size <= max_size)
            and (modified_after is None or each.updated_at > modified_after)
        ]

    async def walk_tree(self, path: str = "/", max_depth: int = 20) -> dict[str, Any]:
        """A folder as nested {path, name, type, size, children}, at most 20 deep.

        A folder whose children are left out has truncated: walk that one next.
        """
        return await surveys.nested(self._files, path, max_depth)

    async def summarize_tree(self, path: str = "/") -> dict[str, int]:
        """{files, directories, symlinks, total_bytes, max_depth} below a folder."""
        return await surveys.summary(self._files, path)

    async def search_text(
        self,
        path: str,
        query: str,
        regex: bool = False,
        case_sensitive: bool = True,
        whole_word: bool = False,
        context_lines: int = 0,
        offset: int = 0,
    ) -> list[dict[str, Any]]:
        """Up to 1000 matching lines, each {line, column, text, before, after}.

        If more follow, the last has next_offset. Context is at most 10 lines.
        """
        search = Search(query, SearchOptions(regex, case_sensitive, whole_word), any_space=True)
        text, offset = await load_text(self._files, path), max(offset, 0)
        hits = await search.in_text(text.plain, MAX_MATCHES + 1, context_lines, offset)
        return _page(_plain(hits), MAX_MATCHES, offset)

    async def search_files(
        self,
        pattern: str,
        query: str,
        regex: bool = False,
        case_sensitive: bool = True,
        whole_word: bool = False,
        context_lines: int = 0,
        offset: int = 0,
    ) -> dict[str, Any]:
        """search_text over a glob: {hits: {path: lines}, truncated, next_offset?}.

        It lists the paths that it skipped in too_large, symlinks (use search_text) and binary.
        Those in encoding_guessed may have been misread.
        """
        search = Search(query, SearchOptions(regex, case_sensitive, whole_word), any_space=True)
        offset = max(offset, 0)
        found = await search.in_files(self._files, pattern, MAX_MATCHES, context_lines, offset)
        rest = {"truncated": True, "next_offset": offset + MAX_MATCHES} if found.truncated else {}
        return rest | dict(_plain(found))

    async def replace_in_file(
        self,
        path: str,
        search: str,
        replacement: str,
        regex: bool = False,
        case_sensitive: bool = True,
        whole_word: bool = False,
        as_given: list[Layout] | None = None,
    ) -> dict[str, int]:
        r"""Replace every match, and give {replaced}. With regex, \1 is a group."""
        finder = Search(search, SearchOptions(regex, case_sensitive, whole_word))
        keeping = Keeping.all_but(as_given or ())
        count = await rewrite(
            self._files, path, lambda text: keeping.replaced(path, text, finder, replacement)
        )
        return {"replaced": count}

    async def replace_in_files(
        self,
        pattern: str,
        search: str,
        replacement: str,
        regex: bool = False,
        case_sensitive: bool = True,
        whole_word: bool = False,
        dry_run: bool = False,
        as_given: list[Layout] | None = None,
    ) -> dict[str, Any]:
        """Replace over a glob, all or nothing: {files: [{path, replaced, diff}]}.

        It lists the paths that it skipped in too_large, symlinks and binary.
        """
        finder = Search(search, SearchOptions(regex, case_sensitive, whole_word))
        draft, keeping = Draft(self._files), Keeping.all_but(as_given or ())
        entries = await self._files.glob(pattern)
        found = [each for each in entries if each.type == "file"]
        changed, binary = [], []
        for path in (each.path for each in found if each.size <= MAX_TEXT_BYTES):
            new, count = Text(), 0
            if (text := decode(await draft.read(path) or b"")) is None:
                binary.append(path)
            else:
                new, count = await keeping.replaced(path, text, finder, replacement)
            if count:
                await draft.write(path, new)
                changed.append({"path": path, "replaced": count, "diff": draft.edits[-1].diff})
            else:
                await draft.forget(path)
        await draft.apply(dry_run, rollback_on_error=True)
        return {
            "dry_run": dry_run,
            "too_large": [each.path for each in found if each.size > MAX_TEXT_BYTES],
            "symlinks": [each.path for each in entries if each.type == "symlink"],
            "binary": binary,
            "files": changed,
        }

    async def diff(self, path_a: str, path_b: str) -> str:
        """A unified diff of two files."""
        a, b = await self.read_file(path_a), await self.read_file(path_b)
        return unified_diff(a, b, path_a, path_b)

    async def diff_content(self, path: str, content: str) -> str:
        """A unified diff from a file to the given content."""
        return unified_diff(await self.read_file(path), content, path, path)

    async def hash_file(
        self, path: str, algorithm: Literal["md5", "sha1", "sha256", "sha512"] = "sha256"
    ) -> str:
        """A file's digest, in hex."""
        data = await load(self._files, path, MAX_FILE_BYTES)
        return hashlib.new(algorithm, data, usedforsecurity=False).hexdigest()

    async def detect_file(self, path: str) -> dict[str, Any]:
        """{mime_type, size, binary, encoding, line_end} of a file."""
        data = await load(self._files, path, MAX_FILE_BYTES)
        media = mime.media_type(data)
        text = None if media else decode(data)
        return {
            "mime_type": media or mime.guess_mime_type(path, mime.TEXT if text else mime.BINARY),
            "size": len(data),
            "binary": text is None,
            "encoding": text.encoding if text else None,
            "line_end": text.line_end if text else None,
        }

    async def plan_edits(
        self, instructions: list[dict[str, Any]], as_given: list[Layout] | None = None
    ) -> dict[str, Any]:
        """Preview edits, writing nothing: {edits: [{path, changed, content, diff}], total_changed}.

        An instruction is {kind: "write", path, content}, {kind: "writeJson", path, value} or
        {kind: "replace", path, search, replacement, options?: {regex, case_sensitive, whole_word}}.
        """
        keeping = Keeping.all_but(as_given or ())
        return dict(_plain(await planned(self._files, instructions, keeping)))

    async def apply_edit_plan(
        self, plan: dict[str, Any], dry_run: bool = False, rollback_on_error: bool = True
    ) -> dict[str, Any]:
        """Apply what plan_edits gave. Fails if a file has changed since."""
        applied = await apply_edit_plan(
            self._files, plan, dry_run=dry_run, rollback_on_error=rollback_on_error
        )
        return dict(_plain(applied))

    async def apply_edits(
        self,
        edits: list[dict[str, str]],
        dry_run: bool = False,
        rollback_on_error: bool = True,
        as_given: list[Layout] | None = None,
    ) -> dict[str, Any]:
        """Write each {path, content}, all or nothing."""
        draft = await drafted(self._files, edits, Keeping.all_but(as_given or ()))
        return dict(_plain(await draft.apply(dry_run, rollback_on_error)))


def _page(items: list[dict[str, Any]], limit: int, offset: int) -> list[dict[str, Any]]:
    if len(items) > limit > 0:
        items[limit - 1]["next_offset"] = offset + limit
    return items[:limit]
