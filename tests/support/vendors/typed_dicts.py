"""Checks JSON against an SDK's request types.

Pydantic would pass over unknown fields, and over lists that the SDKs declare as `Iterable`.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import TypeAliasType, get_type_hints, is_typeddict


def mismatch(value, kind, path="body"):
    """None if the value has that type."""
    origin, arguments = get_origin(kind), get_args(kind)
    if isinstance(kind, TypeAliasType):
        return mismatch(value, kind.__value__, path)
    if origin in (Annotated, Required, NotRequired):
        return mismatch(value, arguments[0], path)
    if origin in (Union, UnionType):
        problems = [mismatch(value, each, path) for each in arguments]
        return max(problems, key=lambda each: each.count(".")) if all(problems) else None
    if is_typeddict(kind) and isinstance(value, dict):
        return _fields_mismatch(value, kind, path)
    if isinstance(value, dict) and origin in (dict, Mapping):
        return _first(mismatch(each, arguments[1], f"{path}.{key}") for key, each in value.items())
    if isinstance(value, list) and _is_list(origin):
        return _first(mismatch(each, arguments[0], f"{path}.{i}") for i, each in enumerate(value))
    return None if _is_plain_match(value, kind) else f"{path} may not be {value!r:.60}"


def _is_list(origin):
    return origin in (list, Iterable) or "Sequence" in getattr(origin, "__name__", "")


def _is_plain_match(value, kind):
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    return kind in (Any, object, type(value)) or (kind is float and type(value) is int)


def _fields_mismatch(value, kind, path):
    fields = _fields_of(kind)
    required = {name for name, each in fields.items() if get_origin(each) is Required}
    if missing := required - value.keys():
        return f"{path} lacks {sorted(missing)}"
    if unknown := value.keys() - fields.keys():
        return f"{path} has no field {sorted(unknown)}"
    return _first(mismatch(each, fields[name], f"{path}.{name}") for name, each in value.items())


@cache
def _fields_of(kind):
    return get_type_hints(kind, include_extras=True)


def _first(problems):
    return next(filter(None, problems), None)
