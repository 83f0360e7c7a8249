"""pydantic's types, wherever msgspec's go. An app that has one has imported pydantic; we never do.

An annotation that names such a type is pydantic's to validate. One that only holds it, in a field
of a Struct say, is msgspec's, which calls the hooks here.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import msgspec

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError

MAX_TYPES_REMEMBERED = 1024

_MAKERS_OF_CONSTRAINTS = ("pydantic.", "annotated_types")


def is_pydantic(cls: object) -> bool:
    """True of models, of its dataclasses, and of types such as `HttpUrl`."""
    marks = ("__get_pydantic_core_schema__", "__pydantic_core_schema__")
    return isinstance(cls, type) and any(hasattr(cls, mark) for mark in marks)


def adapter_for(annotation: Any) -> TypeAdapter[Any] | None:
    """`None` if the annotation is msgspec's to handle."""
    if annotation is Any or "pydantic" not in sys.modules:
        return None
    try:
        hash(annotation)
    except TypeError:
        return _adapter_for.__wrapped__(annotation)
    return _adapter_for(annotation)


@lru_cache(MAX_TYPES_REMEMBERED)
def _adapter_for(annotation: Any) -> TypeAdapter[Any] | None:
    if not _names_pydantic(annotation):
        return None
    from pydantic import PydanticSchemaGenerationError, TypeAdapter

    try:
        return TypeAdapter(annotation)
    except PydanticSchemaGenerationError:  # It names a Struct too.
        return None


def _names_pydantic(annotation: Any, aliases: tuple[object, ...] = ()) -> bool:
    parts = get_args(annotation)
    if get_origin(annotation) is Annotated and any(
        type(each).__module__.startswith(_MAKERS_OF_CONSTRAINTS) for each in parts[1:]
    ):
        return True
    if type(annotation).__name__ == "TypeAliasType" and annotation not in aliases:
        parts, aliases = (annotation.__value__,), (*aliases, annotation)
    return is_pydantic(annotation) or any(_names_pydantic(each, aliases) for each in parts)


# Decoding. Each raises `msgspec.ValidationError`, as msgspec would.


def from_json(annotation: Any, plain: Any) -> Any:
    """Validates it as JSON, in which even a strict model takes a date as text."""
    if (adapter := adapter_for(annotation)) is None:
        return plain  # msgspec checks its class.
    try:
        return adapter.validate_json(msgspec.json.encode(plain), by_alias=True, by_name=True)
    except sys.modules["pydantic"].ValidationError as error:
        raise _without_the_input(error) from None


def from_copy(annotation: Any, plain: Any) -> Any:
    """The reverse of `to_copy`. It is not strict, since a copy holds a tuple as a list."""
    if (adapter := adapter_for(annotation)) is None:
        return plain  # msgspec checks its class.
    try:
        return adapter.validate_python(plain, strict=False, by_alias=True, by_name=True)
    except sys.modules["pydantic"].ValidationError as error:
        raise _without_the_input(error) from None


def _without_the_input(error: ValidationError) -> msgspec.ValidationError:
    """pydantic's own text quotes the value, which may be a secret on its way to a log."""
    problems = (
        f"{each['msg']} - at `{'.'.join(['$', *map(str, each['loc'])])}`"
        if each["loc"]
        else each["msg"]
        for each in error.errors()
    )
    return msgspec.ValidationError("; ".join(problems))


# Encoding. Each raises `TypeError`, as msgspec would.


def to_shown(value: object) -> Any:
    """For a reader: with aliases and computed fields, and with secrets masked."""
    return _dump(value, mode="json", by_alias=True)


def to_stored(value: object) -> Any:
    """JSON data from which `from_json` makes the same value."""
    msgspec.to_builtins(_dump(value, round_trip=True), enc_hook=_refuse_secret)
    by_alias = not _has_one_way_alias(adapter_for(type(value)))
    return _dump(value, mode="json", by_alias=by_alias, round_trip=True)


def to_copy(value: object) -> Any:
    plain = _dump(value, by_alias=False, round_trip=True)
    return msgspec.to_builtins(plain, builtin_types=(bytes,), enc_hook=_reveal_secret)


def _dump(value: object, **options: Any) -> Any:
    if (adapter := adapter_for(type(value))) is None:
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    try:
        # A field that was assigned a wrong value is reported when it is next validated.
        return adapter.dump_python(value, warnings=False, **options)
    except ValueError as error:
        raise TypeError(str(error)) from None


def _refuse_secret(value: object) -> None:
    if hasattr(value, "get_secret_value"):
        raise TypeError(
            f"it has a {type(value).__name__}, which JSON would either show or lose. "
            "Keep secrets in storage.kv"
        )


def _reveal_secret(value: Any) -> Any:
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError as error:
        raise TypeError(str(error)) from None


@lru_cache(MAX_TYPES_REMEMBERED)
def _has_one_way_alias(adapter: TypeAdapter[Any]) -> bool:
    """Whether some field is written under a name that it would not be read by."""
    return any(
        "serialization_alias" in each
        and each["serialization_alias"] != each.get("validation_alias")
        for each in _dicts_in(adapter.core_schema)
    )


def _dicts_in(schema: object) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for each in schema:
            yield from _dicts_in(each)


# Schemas.


def schema_of(annotation: Any) -> dict[str, Any]:
    """The JSON Schema of any annotation, with all definitions at its top. Raises `TypeError`."""
    definitions: dict[str, Any] = {}

    def of_pydantic(part: Any) -> dict[str, Any]:
        if (adapter := adapter_for(part)) is None:
            raise NotImplementedError  # msgspec then names the type.
        try:
            schema = adapter.json_schema()
        except sys.modules["pydantic"].PydanticUserError as error:
            raise TypeError(error.message) from None
        definitions.update(schema.pop("$defs", {}))
        return schema

    if adapter_for(annotation) is not None:
        whole = of_pydantic(annotation)
    else:
        whole = msgspec.json.schema(annotation, schema_hook=of_pydantic)
    definitions |= whole.pop("$defs", {})
    return whole | {"$defs": definitions} if definitions else whole
