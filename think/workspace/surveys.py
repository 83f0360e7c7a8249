"""Looking over everything below a folder."""

from collections import Counter
from typing import Any

from agentsrt.think.workspace.effort import Effort
from agentsrt.think.workspace.files import FileInfo, Files, missing, not_a_folder
from agentsrt.think.workspace.globs import Glob

MAX_NESTING = 20


async def below(
    files: Files, path: str, max_depth: int | None = None, name: str | None = None
) -> list[FileInfo]:
    """By path. Symlinks are listed, not followed."""
    folder = (await _folder(files, path)).path
    glob, found = Glob(name or "*"), []
    entries = await files.glob(f"{_as_glob(folder)}/**")
    effort = Effort()
    for each in entries:
        inside = each.path.startswith(folder.rstrip("/") + "/")
        near = max_depth is None or _depth(each.path, folder) <= max_depth
        if inside and near and glob.matches(each.name):
            found.append(each)
        await effort.pause_if_due()
    return found


async def nested(files: Files, path: str, max_depth: int) -> dict[str, Any]:
    folder = await _folder(files, path)
    nodes = {folder.path.rstrip("/"): (root := _node(folder))}
    deepest = max(0, min(max_depth, MAX_NESTING))
    for each in await below(files, folder.path, deepest + 1):
        parent = nodes[each.path.rpartition("/")[0]]
        if _depth(each.path, folder.path) > deepest:
            parent["truncated"] = True
        else:
            nodes[each.path] = _node(each)
            parent.setdefault("children", []).append(nodes[each.path])
    return root


async def summary(files: Files, path: str) -> dict[str, int]:
    folder = await _folder(files, path)
    entries = await below(files, folder.path)
    kinds = Counter(each.type for each in entries)
    return {
        "files": kinds["file"],
        "directories": kinds["directory"],
        "symlinks": kinds["symlink"],
        "total_bytes": sum(each.size for each in entries),
        "max_depth": max((_depth(each.path, folder.path) for each in entries), default=0),
    }


async def _folder(files: Files, path: str) -> FileInfo:
    if (info := await files.stat(path)) is None:
        raise missing(path)
    if info.type != "directory":
        raise not_a_folder(path)
    return info


def _as_glob(folder: str) -> str:
    """A pattern that matches the folder, and perhaps a few others."""
    return "".join("?" if each in "*[{}" else each for each in folder)


def _depth(path: str, folder: str) -> int:
    return path.count("/") - folder.rstrip("/").count("/")


def _node(info: FileInfo) -> dict[str, Any]:
    return {"path": info.path, "name": info.name, "type": info.type, "size": info.size}
