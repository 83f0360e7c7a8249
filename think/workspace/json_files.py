"""JSON in files, and paths into it such as `.users[0].name`."""

import re
from typing import Any, Literal

import msgspec

from agentsrt.agents import wire
from agentsrt.think.workspace.files import WorkspaceError
from agentsrt.think.workspace.text import Text

MAX_DEPTH = 100

_STEP = re.compile(r'\[(-?\d{1,18})\]|\["([^"]*)"\]|(?:^|\.)([^.\[\]]+)|\.(?=\[)')


class JsonUpdate(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    op: Literal["set", "delete"]
    path: str
    value: Any = None


def parse(path: str, text: Text) -> Any:
    try:
        value = wire.from_json(text.raw)
        wire.check_depth(value, "The file", MAX_DEPTH)
    except (ValueError, TypeError) as error:
        raise WorkspaceError(f"EINVAL: {path} is not usable JSON: {error}") from None
    return value


def query(value: Any, path: str) -> Any:
    for step in _steps(path):
        if not _has(value, step):
            return None
        value = value[step]
    return value


def updated(document: Any, update: JsonUpdate) -> Any:
    """Changes `document` in place, unless the path is the whole of it."""
    if not (steps := _steps(update.path)):
        return update.value if update.op == "set" else None
    holder = document
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        if not _has(holder, step):
            if update.op == "delete":
                break
            _add(holder, step, [] if isinstance(following, int) else {}, update.path)
        if following is not None:
            holder = holder[step]
        elif update.op == "set":
            holder[step] = update.value
        else:
            del holder[step]
    return document


def _has(holder: Any, step: str | int) -> bool:
    if isinstance(step, int):
        return isinstance(holder, list) and -len(holder) <= step < len(holder)
    return isinstance(holder, dict) and step in holder


def _add(holder: Any, step: str | int, value: Any, path: str) -> None:
    if isinstance(holder, dict) and isinstance(step, str):
        holder[step] = value
    elif isinstance(holder, list) and step == len(holder):
        holder.append(value)
    else:
        raise WorkspaceError(
            f"EINVAL: {path} cannot be set at {step!r}. A name needs an object, and an index "
            "needs a list that is at least that long."
        )


def _steps(path: str) -> list[str | int]:
    steps: list[str | int] = []
    position = len(path) if path == "." else 0
    while position < len(path):
        if len(steps) == MAX_DEPTH or not (found := _STEP.match(path, position)):
            raise WorkspaceError(
                f'EINVAL: {path[:80]!r} is not a JSON path. Write one like .users[0]["e.mail"].'
            )
        if found.lastindex:
            steps.append(int(found[1]) if found[1] else found[found.lastindex])
        position = found.end()
    return steps
