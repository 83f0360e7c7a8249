"""What a pydantic type may do to a value that is written and loaded again, and what it did."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pydantic import TypeAdapter

MAX_TYPES_REMEMBERED = 1024


class Traits(NamedTuple):
    """Of a type of pydantic's, and of every type inside it."""

    has_one_way_alias: bool
    """A field is written under a name that it would not be read by."""
    has_serializers: bool
    """Of the app's own. An excluded field counts."""
    has_validators: bool
    has_arbitrary_types: bool


@lru_cache(MAX_TYPES_REMEMBERED)
def traits_of(adapter: TypeAdapter[Any]) -> Traits:
    parts = list(_dicts_in(adapter.core_schema))
    writers = [each["serialization"] for each in parts if "serialization" in each]
    return Traits(
        any(
            each.get("serialization_alias") not in (None, each.get("validation_alias"))
            for each in parts
        ),
        any(map(_has_own_code, writers)) or any(map(_is_excluded, parts)),
        any(map(_has_own_code, parts)),
        any(each.get("type") == "is-instance" and not _is_pydantics(each) for each in parts),
    )


def _has_own_code(part: Any) -> bool:
    function = part.get("function") if isinstance(part, dict) else None
    return callable(function) and not str(getattr(function, "__module__", "")).startswith(
        "pydantic"
    )


def _is_excluded(part: dict[str, Any]) -> bool:
    return bool(part.get("serialization_exclude") or part.get("serialization_exclude_if"))


def _is_pydantics(part: dict[str, Any]) -> bool:
    """It checks paths, addresses, secrets and the like by their class too."""
    package = getattr(part.get("cls"), "__module__", "").partition(".")[0]
    return package in sys.stdlib_module_names or package.startswith("pydantic")


def _dicts_in(schema: object) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for each in schema:
            yield from _dicts_in(each)


def first_difference(before: object, after: object) -> str | None:
    """The path of a field. Leaves are compared as JSON, which is all that an `Any` keeps."""
    first, second = _children(before), _children(after)
    if first is None or second is None:
        return None if before == after or _leaf(before) == _leaf(after) else ""
    if first.keys() != second.keys():
        return ""
    paths = ((key, first_difference(first[key], second[key])) for key in first)
    return next((f".{key}{rest}" for key, rest in paths if rest is not None), None)


def _children(value: Any) -> dict[str, object] | None:
    if fields := getattr(type(value), "__pydantic_fields__", None):
        return {name: getattr(value, name, None) for name in fields}
    if isinstance(value, dict):
        return {str(_leaf(key)): each for key, each in value.items()}
    return (
        {str(n): each for n, each in enumerate(value)} if isinstance(value, list | tuple) else None
    )


def _leaf(value: object) -> object:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, bytes_mode="base64", fallback=lambda each: type(each).__name__)
