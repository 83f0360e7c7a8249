"""The seven tools through which a model uses a workspace."""

import base64
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, ParamSpec

from agentsrt.agents.tools.tool import Tool, declared_tools, tool
from agentsrt.runtime.aio.crossing import calls_into
from agentsrt.think.workspace import mime, paths
from agentsrt.think.workspace.edits import rewrite
from agentsrt.think.workspace.exact_edit import replace_once
from agentsrt.think.workspace.files import FileInfo, Files, WorkspaceError, check_size
from agentsrt.think.workspace.search import Hit, Search, SearchOptions, shortened
from agentsrt.think.workspace.swaps import Swap, swap
from agentsrt.think.workspace.text import Text, lines_of, load, plain, require_text, utf8

P = ParamSpec("P")
Result = dict[str, Any]

# These two keep a result, once it is encoded, under the size at which a stored one is cut.
MAX_MEDIA_BYTES = 14 * 1024 * 1024 // 10
MAX_RESULT_CHARACTERS = 256 * 1024
MAX_READ_LINES = 2000
MAX_LISTED = 1000
MAX_FOUND = 200


def workspace_tools(files: Files) -> list[Tool]:
    """`read`, `write`, `edit`, `list`, `find`, `grep` and `delete`."""
    return declared_tools(_Tools(files))


def _reporting(method: Callable[P, Awaitable[Result]]) -> Callable[P, Awaitable[Result]]:
    @wraps(method)
    async def run(*args: P.args, **kwargs: P.kwargs) -> Result:
        try:
            return await method(*args, **kwargs)
        except WorkspaceError as error:
            return {"error": str(error)}

    return run


class _Tools:
    def __init__(self, files: Files) -> None:
        self._files = calls_into(files)

    @tool(idempotent=True)
    @_reporting
    async def read(self, path: str, offset: int = 1, limit: int = MAX_READ_LINES) -> Result:
        """Read a file in the workspace: text as numbered lines, or an image or a PDF.

        Args:
            offset: The first line to show, counting from 1.
            limit: How many lines to show, up to 2000.
        """
        data = await load(self._files, path)
        if (kind := mime.media_type(data)) is not None:
            check_size(path, len(data), MAX_MEDIA_BYTES)
            url = f"data:{kind};base64,{base64.b64encode(data).decode()}"
            return {"path": path, "media": {"url": url, "mediaType": kind}}
        lines = lines_of(require_text(path, data).plain)
        first = max(offset, 1)
        if first > max(len(lines), 1):
            raise WorkspaceError(f"EINVAL: {path} has {len(lines)} lines. Use a smaller offset.")
        wanted = lines[first - 1 : first - 1 + _within(limit, MAX_READ_LINES)]
        shown = _fitting([f"{n}\t{shortened(line)}" for n, line in enumerate(wanted, first)])
        result = {"path": path, "content": "\n".join(shown), "total_lines": len(lines)}
        following = first + len(shown)
        return result | {"next_offset": following} if following <= len(lines) else result

    @tool
    @_reporting
    async def write(self, path: str, content: str) -> Result:
        """Create or replace a file in the workspace. Missing folders are created."""
        await self._files.write_file(path, content)
        lines = len(lines_of(plain(content)))
        return {"path": path, "bytes_written": len(utf8(content)), "lines": lines}

    @tool
    @_reporting
    async def edit(self, path: str, old_string: str, new_string: str) -> Result:
        """Replace one piece of text in a workspace file.

        Args:
            old_string: Must be in the file exactly once. If empty, a new file is created.
            new_string: What to put in its place.
        """
        if not old_string:
            await self._create(path, new_string)
            return {"path": path, "created": True}

        async def change(text: Text) -> tuple[Text, bool]:
            return replace_once(text, old_string, new_string)

        fuzzy = await rewrite(self._files, path, change)
        return {"path": path, "replaced": True} | ({"fuzzy_match": True} if fuzzy else {})

    @tool(name="list", idempotent=True)
    @_reporting
    async def list_folder(self, path: str = "/", limit: int = 200, offset: int = 0) -> Result:
        """List a folder in the workspace.

        Args:
            limit: How many entries to show, up to 1000.
            offset: How many entries to skip.
        """
        limit, offset = _within(limit, MAX_LISTED), max(offset, 0)
        found = await self._files.read_dir(path, limit + 1, offset)
        shown = _fitting([_listed(each) for each in found[:limit]])
        result = {"path": path, "count": len(shown), "entries": shown}
        return result | {"next_offset": offset + len(shown)} if found[len(shown) :] else result

    @tool(idempotent=True)
    @_reporting
    async def find(self, pattern: str) -> Result:
        """Find paths in the workspace. Folders end in a slash.

        Args:
            pattern: A glob from the root, such as **/*.py or src/*.{js,ts}.
        """
        found = await self._files.glob(pattern)
        shown = [each.path + "/" * (each.type == "directory") for each in found[:MAX_FOUND]]
        result = {"pattern": pattern, "count": len(shown), "files": shown}
        return result | {"truncated": True} if len(found) > MAX_FOUND else result

    @tool(idempotent=True)
    @_reporting
    async def grep(
        self,
        query: str,
        include: str = "**/*",
        fixed_string: bool = False,
        case_sensitive: bool = False,
        context_lines: int = 0,
    ) -> Result:
        """Search the workspace's text files, line by line. Files over 1 MiB are skipped.

        Args:
            query: A regular expression, in Python's syntax.
            include: A glob from the root, such as **/*.py, for the files to search.
            fixed_string: Take the query as plain text.
            context_lines: Lines to show on each side of a match, up to 10.
        """
        search = Search(query, SearchOptions(not fixed_string, case_sensitive))
        found = await search.in_files(self._files, include, MAX_FOUND, context_lines)
        matches = [_match(path, hit) for path, hits in found.hits.items() for hit in hits]
        shown = _fitting(matches)
        result: Result = {"query": query, "count": len(shown), "matches": shown}
        if found.truncated or len(shown) < len(matches):
            result["truncated"] = True
        if found.too_large:
            result["skipped_as_too_large"] = found.too_large[:MAX_FOUND]
        return result

    @tool
    @_reporting
    async def delete(self, path: str, recursive: bool = False) -> Result:
        """Delete a file or a folder in the workspace.

        Args:
            recursive: Needed for a folder that is not empty.
        """
        await self._files.rm(path, recursive)
        return {"deleted": path}

    async def _create(self, path: str, content: str) -> None:
        paths.check_path(path)
        if await self._files.exists(path):
            raise WorkspaceError(
                f"EEXIST: {path} already exists. Give old_string to change it, or use write."
            )
        await swap(self._files, [Swap(path, None, utf8(content))])


def _within(limit: int, most: int) -> int:
    return max(1, min(limit, most))


def _fitting(items: list[str]) -> list[str]:
    room = MAX_RESULT_CHARACTERS
    for count, item in enumerate(items):
        if (room := room - len(item)) < 0:
            return items[:count]
    return items


def _listed(info: FileInfo) -> str:
    if info.type == "directory":
        return f"{info.name}/"
    return f"{info.name} -> {info.target}" if info.target else f"{info.name} ({info.size} bytes)"


def _match(path: str, hit: Hit) -> str:
    lines = enumerate([*hit.before, hit.text, *hit.after], hit.line - len(hit.before))
    return "\n".join(f"{path}:{n}{':' if n == hit.line else '-'} {line}" for n, line in lines)
