"""Refuses an argument that a tool does not have, since the tool would run on a default instead.

The tool's schema says which keys there are. Where the input has also been converted to the tool's
own types, that value says which member of a union it was taken for, and what else a class reads.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from typing import Any

import msgspec

from agentsrt.agents import wire
from agentsrt.agents.tools.object_schema import Parts, Schema, allows_more, field, names_in
from agentsrt.runtime.calls.pydantic_types import extras_of
from agentsrt.runtime.errors import CopyError

MAX_STEPS = 200_000
"""Parts of a schema visited for one input. What lies beyond is left to the tool."""
MAX_REPORTED = 5
MAX_NAMES_LISTED = 50
MAX_NAME_CHARS = 100


def check_known(input: dict[str, Any], schema: Schema, converted: object = None) -> None:
    """Raises a `CopyError` that names each unknown key, the nearest real one, and all real ones."""
    found = list(islice(_Search(schema).walk(input, schema, converted, ""), MAX_REPORTED + 1))
    if found:
        more = ["There are more unknown arguments."] if found[MAX_REPORTED:] else []
        advice = "The tool did not run. Correct the call and make it again."
        raise CopyError(" ".join([*found[:MAX_REPORTED], *more, advice]))


class _Search:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._steps = 0

    def walk(self, value: Any, schema: Any, converted: Any, path: str) -> Iterator[str]:
        if not isinstance(value, dict | list) or self._steps > MAX_STEPS:
            return
        parts = Parts(value, schema, self._root)
        self._steps += parts.steps
        if getattr(converted, "__pydantic_root_model__", False):
            converted = converted.root
        if parts.is_described:
            walk = self._object if isinstance(value, dict) else self._list
            yield from walk(value, parts.found, converted, path)

    def _list(self, value: Any, parts: list[Schema], converted: Any, path: str) -> Iterator[str]:
        is_aligned = isinstance(converted, list | tuple) and len(converted) == len(value)
        for index, item in enumerate(value):
            if isinstance(item, dict | list):
                schema = self._any_of([_item_schema(part, index) for part in parts])
                same = converted[index] if is_aligned else None
                yield from self.walk(item, schema, same, f"{path}[{index}]")

    def _object(self, value: Any, parts: list[Schema], converted: Any, path: str) -> Iterator[str]:
        read = _read_by(converted)
        # A validator may have put another class in its place, whose keys then say nothing.
        own = [part for part in parts if (names := names_in(part)) and read.keys() >= {*names}]
        parts = own if own and not isinstance(converted, dict) else parts
        names = list(dict.fromkeys(name for part in parts for name in names_in(part)))
        known = {*names, *(read if own and not isinstance(converted, dict) else ())}
        is_open = any(map(allows_more, parts)) or extras_of(type(converted)) in ("allow", "ignore")
        for key, item in value.items():
            if not (is_open or key in known or _feeds_a_validator(key, value, converted)):
                yield _problem(key, names, path)
            elif isinstance(item, dict | list):
                schema = self._any_of([_property_schema(part, key) for part in parts])
                place = f"{path}.{key[:MAX_NAME_CHARS]}".removeprefix(".")
                yield from self.walk(item, schema, read.get(key), place)

    def _any_of(self, schemas: list[Any]) -> Schema:
        self._steps += len(schemas)
        return {"anyOf": [each for each in schemas if each is not None]}


def _item_schema(schema: Schema, index: int) -> Any:
    placed = field(schema, "prefixItems", list) or field(schema, "items", list)
    return placed[index] if index < len(placed) else schema.get("items")


def _property_schema(schema: Schema, key: str) -> Any:
    """A stranger's patterns are never run, so a key that one might match can hold anything."""
    others = {} if "patternProperties" in schema else schema.get("additionalProperties") or None
    return field(schema, "properties", dict).get(key, others)


def _read_by(converted: Any) -> dict[Any, Any]:
    """Each key that its class reads, with what became of the value."""
    if isinstance(converted, dict):
        return converted
    if isinstance(converted, msgspec.Struct):
        values = msgspec.structs.astuple(converted)
        read = dict(zip(converted.__struct_encode_fields__, values, strict=True))
        tag = converted.__struct_config__.tag_field
        return read if tag is None else {**read, tag: None}
    if (fields := getattr(type(converted), "__pydantic_fields__", None)) is not None:
        return {
            key: getattr(converted, name, None)
            for name, each in fields.items()
            for key in (name, *_aliases(each.validation_alias))
        }
    if dataclasses.is_dataclass(converted):
        return {e.name: getattr(converted, e.name, None) for e in dataclasses.fields(converted)}
    return {}


def _aliases(alias: Any) -> list[Any]:
    """Of a pydantic field, whose alias may be a name, a path, or a choice of either."""
    choices = getattr(alias, "choices", [alias] if alias else [])
    return [each if isinstance(each, str) else each.path[0] for each in choices]


def _feeds_a_validator(key: str, value: dict[str, Any], converted: object) -> bool:
    """A pydantic model's own code may read a key that it has no field for, such as an old name."""
    decorators = getattr(converted, "__pydantic_decorators__", None)
    validators = decorators.model_validators.values() if decorators else ()
    if not any(each.info.mode != "after" for each in validators):
        return False
    with suppress(Exception):
        without = {name: each for name, each in value.items() if name != key}
        first, second = (wire.fit(without, type(converted)) for _ in range(2))
        # A default such as a fresh id differs each time, and proves nothing.
        return any(
            each == _read_by(second)[name] and each != _read_by(converted)[name]
            for name, each in _read_by(first).items()
        )
    return True


def _problem(key: str, names: list[str], path: str) -> str:
    key = key[:MAX_NAME_CHARS]
    said = f"`{path}` has no field {key!r}." if path else f"There is no argument {key!r}."
    if not names:
        return f"{said} It takes none."
    by_letters = {_letters(name[:MAX_NAME_CHARS]): name for name in names}
    for nearest in get_close_matches(_letters(key), by_letters, n=1):
        said += f" Did you mean {by_letters[nearest]!r}?"
    listed = ", ".join(name[:MAX_NAME_CHARS] for name in names[:MAX_NAMES_LISTED])
    rest = f", and {len(names) - MAX_NAMES_LISTED} more" if names[MAX_NAMES_LISTED:] else ""
    return f"{said} The valid ones are: {listed}{rest}."


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()
