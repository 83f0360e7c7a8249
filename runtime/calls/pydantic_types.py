"""pydantic's types, wherever msgspec's go. An app that has one has imported pydantic; we never do.

An annotation that names such a type is pydantic's to validate. One that only holds it, in a field
of a Struct say, is msgspec's, which calls the hooks here.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import msgspec

from agentsrt.runtime.calls.pydantic_traits import MAX_TYPES_REMEMBERED, first_difference, traits_of
from agentsrt.runtime.calls.stand_in import CANNOT_BE_KEPT, StandIn

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError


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
    by_alias = not traits_of(adapter_for(type(value))).has_one_way_alias
    write = partial(_dump, mode="json", by_alias=by_alias, round_trip=True)
    return _without_loss(value, write, from_json)


def to_copy(value: object) -> Any:
    def write(given: object) -> Any:
        plain = _dump(given, by_alias=False, round_trip=True)
        # The encoder meets a stub next, and decides.
        kept: list[type] = [bytes, *StandIn.__subclasses__()]
        return msgspec.to_builtins(plain, builtin_types=kept, enc_hook=_reveal_secret)

    return _without_loss(value, write, from_copy)


def as_python(value: object, *, like_stored: bool) -> Any:
    """With the layout of `to_stored` or of `to_copy`, but with times and sets as they are."""
    by_alias = like_stored and not traits_of(adapter_for(type(value))).has_one_way_alias
    return _dump(value, by_alias=by_alias, round_trip=True)


def _without_loss(
    value: object, write: Callable[[object], Any], load: Callable[[Any, Any], object]
) -> Any:
    """Only a model with code or exclusions of its own can come back as something else."""
    plain, kind = write(value), type(value)
    traits = traits_of(adapter_for(kind))
    if not (traits.has_serializers or traits.has_validators):
        return plain
    try:
        loaded = load(kind, plain)
        if (field := first_difference(value, loaded)) is not None and not traits.has_serializers:
            # A validator may tidy a field that was assigned, so long as it does so only once.
            field = first_difference(loaded, load(kind, write(loaded)))
    except msgspec.ValidationError as error:
        raise TypeError(f"this {kind.__name__} could not be loaded again: {error}") from None
    if field is not None:
        raise TypeError(
            f"{kind.__name__}{field} would come back with another value. The field is excluded, "
            "a serializer changes it, or a validator changes it each time that it runs"
        )
    return plain


def _dump(value: object, **options: Any) -> Any:
    if isinstance(value, StandIn):
        raise TypeError(CANNOT_BE_KEPT)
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


# Schemas.


def extras_of(cls: object) -> str | None:
    """What a class of pydantic's itself says is done with keys that it does not have."""
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", None)
    return config.get("extra") if isinstance(config, dict) else None


@cache
def _showing_ignored_extras() -> Any:
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def generate_inner(self, schema: Any) -> Any:
            made = super().generate_inner(schema)
            if extras_of(schema.get("cls")) == "ignore":
                self.resolve_ref_schema(made).setdefault("additionalProperties", True)
            return made

    return Generator


def schema_of(annotation: Any, *, shows_ignored_extras: bool = False) -> dict[str, Any]:
    """The JSON Schema of any annotation, with all definitions at its top. Raises `TypeError`.

    pydantic's own schema does not tell a class that asks for `extra="ignore"` from a silent one.
    """
    definitions: dict[str, Any] = {}

    def of_pydantic(part: Any) -> dict[str, Any]:
        if (adapter := adapter_for(part)) is None:
            raise NotImplementedError  # msgspec then names the type.
        try:
            how = {"schema_generator": _showing_ignored_extras()} if shows_ignored_extras else {}
            schema = adapter.json_schema(**how)
        except sys.modules["pydantic"].PydanticUserError as error:
            raise TypeError(error.message) from None
        return without_definitions(schema, definitions)

    if adapter_for(annotation) is not None:
        whole = of_pydantic(annotation)
    else:
        whole = msgspec.json.schema(annotation, schema_hook=of_pydantic)
    definitions |= whole.pop("$defs", {})
    return whole | {"$defs": definitions} if definitions else whole


def without_definitions(schema: dict[str, Any], gathered: dict[str, Any]) -> dict[str, Any]:
    """Moves them to `gathered`, under new names if another class there has one of theirs."""
    own = schema.pop("$defs", {})
    if any(gathered.get(name, each) != each for name, each in own.items()):
        prefix = f"Other{len(gathered)}"
        text = msgspec.json.encode([schema, own]).replace(
            b'"#/$defs/', f'"#/$defs/{prefix}'.encode()
        )
        schema, own = msgspec.json.decode(text)
        own = {prefix + name: each for name, each in own.items()}
    gathered.update(own)
    return schema
