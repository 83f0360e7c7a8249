"""Tells the user's own files from Python's, from installed libraries' and from ours."""

import sysconfig
import traceback
from collections.abc import Iterable
from functools import cache
from itertools import dropwhile
from pathlib import Path
from types import ModuleType

_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


@cache
def _library_folders() -> list[Path]:
    ours = Path(__file__).parents[2]
    # In a checkout, our layers are links to folders elsewhere.
    folders = [ours, *ours.iterdir(), Path(sysconfig.get_path("stdlib"))]
    return [folder.resolve() for folder in folders]


def is_users(location: str | Path) -> bool:
    if str(location).startswith("<"):  # Frozen or generated code.
        return False
    path = Path(location)
    if not _INSTALL_FOLDERS.isdisjoint(path.parts):
        return False
    return not any(map(path.resolve().is_relative_to, _library_folders()))


def users_source_of(module: object) -> Path | None:
    """The module's Python file, or a namespace package's folder, if the user wrote it."""
    if not issubclass(type(module), ModuleType):
        return None
    # Even reading an attribute makes some lazy modules import things.
    spec = object.__getattribute__(module, "__dict__").get("__spec__")
    if spec is None:
        return None
    if spec.origin is None:
        location = next(iter(spec.submodule_search_locations or ()), None)
    else:
        location = spec.origin if spec.origin.endswith(".py") else None
    return Path(location) if location and is_users(location) else None


def innermost_users_line(frames: Iterable[traceback.FrameSummary]) -> str | None:
    # The outermost frame may be the script that launched us, which lies in no library folder.
    called = dropwhile(lambda frame: is_users(frame.filename), frames)
    places = [f"{each.filename}, line {each.lineno}" for each in called if is_users(each.filename)]
    return places[-1] if places else None
