"""A tool's description and JSON Schema, from its function's docstring and annotations."""

import inspect
import re
from contextlib import suppress
from enum import Enum
from functools import partial
from typing import Annotated, Any

import msgspec

from agentsrt.agents import wire
from agentsrt.agents.tools.full_input import says_the_same, spelled_out
from agentsrt.runtime.calls.pydantic_types import adapter_for, schema_of, without_definitions
from agentsrt.runtime.calls.signatures import Signature
from agentsrt.runtime.errors import CopyError

_SECTION = re.compile(r"^([A-Z]\w*(?: \w+)?):[ \t]*$", re.MULTILINE)
_ARGUMENT = re.compile(r"^(\w+)(?: \(.*?\))?:(.*(?:\n+[ \t].*)*)", re.MULTILINE)
_ABOUT_ARGUMENTS = ("Args", "Arguments", "Parameters", "Keyword Args", "Keyword Arguments")
_FOR_PROGRAMMERS = ("Returns", "Raises")
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
_HOLDS_A_SCHEMA = ("items", "additionalProperties", "propertyNames")
_HOLDS_SCHEMAS = ("allOf", "anyOf", "oneOf", "prefixItems")


def split_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """The description, and what an `Args:` section says of each parameter."""
    description, *sections = _SECTION.split(inspect.cleandoc(docstring or ""))
    described = {}
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title in _ABOUT_ARGUMENTS:
            arguments, rest = _indented_block(body)
            for name, text in _ARGUMENT.findall(arguments):
                described[name] = " ".join(text.split())
            description += rest
        elif title not in _FOR_PROGRAMMERS:
            description += f"{title}:{body}"
    return description.strip(), described


class Inputs:
    """A function's parameters, as one JSON object."""

    def __init__(self, name: str, signature: Signature) -> None:
        self._signature = signature
        self._for_pydantic: dict[str, Any] = {}
        self._none_by_default = [
            key for key, each in signature.parameters.items() if each.default is None
        ]
        """These take a null even if their annotation forgets to say so."""
        fields: list[Any] = []
        for key, parameter in signature.parameters.items():
            annotation, default = _annotation(name, signature, key), msgspec.NODEFAULT
            if _is_field(parameter.default):
                annotation = Annotated[annotation, parameter.default]
            elif parameter.default is not parameter.empty:
                default = msgspec.field(default_factory=_always(parameter.default))
            for field in filter(_is_field, getattr(annotation, "__metadata__", ())):
                if not field.is_required():
                    make = partial(field.get_default, call_default_factory=True)
                    default = msgspec.field(default_factory=make)
            if adapter_for(annotation) is not None:
                self._for_pydantic[key], annotation = annotation, Any
            fields.append((key, annotation, default))
        self._shape = msgspec.defstruct(f"{name}_input", fields, kw_only=True)

    def checked(self, input: dict[str, Any]) -> dict[str, Any]:
        """The arguments to call it with. Raises `CopyError`."""
        if unset := [key for key in self._none_by_default if input.get(key, ...) is None]:
            input = {key: value for key, value in input.items() if key not in unset}
        arguments = msgspec.structs.asdict(wire.fit(input, self._shape))
        for key, annotation in self._for_pydantic.items():
            try:
                if key in input:
                    arguments[key] = wire.fit(input[key], annotation)
            except CopyError as error:
                raise CopyError(f"{key}: {error}") from None
        return arguments

    def completed(self, input: dict[str, Any]) -> dict[str, Any]:
        """The input from which `checked` makes the same arguments with no default's help.

        An argument that JSON cannot carry there and back, such as a secret, stays as it was given.
        """
        arguments = self.checked(input)
        full = {key: input[key] for key in arguments if key in input}
        for key, value in arguments.items():
            with suppress(CopyError):
                plain = spelled_out(value)
                again = self.checked({**input, key: plain})[key]
                is_lost = plain is None and value is not None  # As infinity is.
                if not is_lost and says_the_same(spelled_out(again), plain):
                    full[key] = plain
        return full

    def schema(
        self, described: dict[str, str], *, shows_ignored_extras: bool = False
    ) -> dict[str, Any]:
        whole = schema_of(self._shape, shows_ignored_extras=shows_ignored_extras)
        definitions = whole.pop("$defs")
        properties = definitions[whole["$ref"].rpartition("/")[2]]["properties"]
        for key, annotation in self._for_pydantic.items():
            own = schema_of(annotation, shows_ignored_extras=shows_ignored_extras)
            properties[key] = without_definitions(own, definitions)
        return _flattened(whole, definitions, self._signature, described)


def _is_field(value: object) -> bool:
    return type(value).__module__ == "pydantic.fields"


def _annotation(tool: str, signature: Signature, parameter: str) -> Any:
    try:
        schema_of(annotation := signature.annotation(parameter))
        if adapter_for(annotation) is None:
            msgspec.json.Decoder(annotation)
    except (CopyError, TypeError, NameError, AttributeError) as error:
        # For a class that it does not know, msgspec advises a hook that tools do not have.
        detail = "" if "schema_hook" in str(error) else f" ({error})"
        raise TypeError(
            f"The parameter {parameter!r} of the tool {tool} has a type that a model cannot give"
            f"{detail}. Use plain data, an enum, a Struct, a dataclass, a TypedDict or a "
            "pydantic model."
        ) from None
    return annotation


def _flattened(
    whole: dict[str, Any],
    definitions: dict[str, Any],
    signature: Signature,
    described: dict[str, str],
) -> dict[str, Any]:
    """Many providers take no `$ref`, so only a type that contains itself keeps one."""
    still_needed: set[str] = set()
    schema = _inlined(whole, definitions, (), still_needed)
    kept: dict[str, Any] = {}
    while missing := sorted(still_needed - kept.keys()):
        kept |= {
            key: _inlined(definitions[key], definitions, (key,), still_needed) for key in missing
        }
    for key, each in schema["properties"].items():
        if described.get(key):
            each["description"] = described[key]
        default = signature.parameters[key].default
        default = default.value if isinstance(default, Enum) else default
        if type(default) in _JSON_TYPES:
            each["default"] = default
    return {**schema, "$defs": kept} if kept else schema


def _inlined(
    given: dict[str, Any], definitions: dict[str, Any], within: tuple[str, ...], needed: set[str]
) -> dict[str, Any]:
    def inner(schema: dict[str, Any]) -> dict[str, Any]:
        return _inlined(schema, definitions, within, needed)

    schema = {key: value for key, value in given.items() if key not in ("title", "discriminator")}
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        if name in within:
            needed.add(name)
            return schema
        del schema["$ref"]
        return _inlined(definitions[name], definitions, (*within, name), needed) | schema
    for holder in schema.keys() & {"properties", "patternProperties"}:
        schema[holder] = {key: inner(each) for key, each in schema[holder].items()}
    schema |= {
        key: inner(schema[key]) for key in _HOLDS_A_SCHEMA if isinstance(schema.get(key), dict)
    }
    schema |= {
        key: [inner(each) for each in schema[key]] for key in _HOLDS_SCHEMAS if key in schema
    }
    kinds = {_JSON_TYPES.get(type(value)) for value in schema.get("enum", ())}
    if len(kinds) == 1 and None not in kinds:
        schema.setdefault("type", kinds.pop())
    return schema


def _always(value: object) -> Any:
    return lambda: value


def _indented_block(body: str) -> tuple[str, str]:
    """A section's own lines, without their indent, and the prose that follows them."""
    is_indented = body.lstrip("\n").startswith(" ")
    end = re.search(r"^\S", body, re.MULTILINE) if is_indented else None
    length = end.start() if end else len(body)
    return inspect.cleandoc("\n" + body[:length]), body[length:]
