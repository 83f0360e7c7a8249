"""A tool's description and JSON Schema, from its function's docstring and annotations."""

import inspect
import re
from enum import Enum
from typing import Any

import msgspec

from agentsrt.runtime.calls.signatures import Signature
from agentsrt.runtime.errors import CopyError

_SECTION = re.compile(r"^([A-Z]\w*(?: \w+)?):[ \t]*$", re.MULTILINE)
_ARGUMENT = re.compile(r"^(\w+)(?: \(.*?\))?:(.*(?:\n+[ \t].*)*)", re.MULTILINE)
_ABOUT_ARGUMENTS = ("Args", "Arguments", "Parameters", "Keyword Args", "Keyword Arguments")
_FOR_PROGRAMMERS = ("Returns", "Raises")
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
_HOLDS_A_SCHEMA = ("items", "additionalProperties", "propertyNames")
_HOLDS_SCHEMAS = ("anyOf", "prefixItems")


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


def input_type(name: str, signature: Signature) -> type[msgspec.Struct]:
    fields: list[Any] = []
    for key, parameter in signature.parameters.items():
        default = msgspec.NODEFAULT
        if parameter.default is not parameter.empty:
            default = msgspec.field(default_factory=_always(parameter.default))
        fields.append((key, _annotation(name, signature, key), default))
    return msgspec.defstruct(f"{name}_input", fields, kw_only=True)


def _annotation(tool: str, signature: Signature, parameter: str) -> Any:
    try:
        annotation = signature.annotation(parameter)
        msgspec.json.schema(annotation)
        msgspec.json.Decoder(annotation)
    except (CopyError, TypeError, NameError, AttributeError) as error:
        # For a class that it does not know, msgspec advises a hook that tools do not have.
        detail = "" if "schema_hook" in str(error) else f" ({error})"
        raise TypeError(
            f"The parameter {parameter!r} of the tool {tool} has a type that a model cannot give"
            f"{detail}. Use plain data, an enum, a Struct, a dataclass or a TypedDict."
        ) from None
    return annotation


def json_schema(
    shape: type[msgspec.Struct], signature: Signature, described: dict[str, str]
) -> dict[str, Any]:
    """Many providers take no `$ref`, so only a type that contains itself keeps one."""
    whole = msgspec.json.schema(shape)
    definitions, still_needed = whole.pop("$defs"), set[str]()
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
    if "properties" in schema:
        schema["properties"] = {key: inner(each) for key, each in schema["properties"].items()}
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
