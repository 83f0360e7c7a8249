"""JSON Schemas, reshaped into what providers take."""

from collections.abc import Set
from typing import Any

from agentsrt.agents.models.draft import Json, json_text

MAX_ROOT_DEPTH = 8

_UNIONS = ("anyOf", "oneOf")
_REFUSED_AT_ROOT = (*_UNIONS, "allOf", "$ref", "not", "enum", "const")


class _Open(Exception):
    """The schema allows fields or values that it does not spell out."""


def tool_schema(parameters: Json) -> Json:
    """One object with the fields of all alternatives. A union at the root fails a whole request.

    It may allow more than the original, so whoever runs the tool still checks the input.
    """
    return _flattened(parameters, parameters, MAX_ROOT_DEPTH) | {"type": "object"}


def _flattened(schema: Any, root: Json, depth: int) -> Json:
    if not isinstance(schema, dict) or depth == 0:
        return {}
    if not any(key in schema for key in _REFUSED_AT_ROOT):
        return schema

    def inner(key: str) -> list[Json]:
        return [_flattened(each, root, depth - 1) for each in _field(schema, key, list)]

    flat = {key: value for key, value in schema.items() if key not in _REFUSED_AT_ROOT}
    parts = [flat, _flattened(_target(schema.get("$ref"), root), root, depth - 1), *inner("allOf")]
    required = [name for part in parts for name in _required(part)]
    for alternatives in filter(None, map(inner, _UNIONS)):
        needs = [_required(each) for each in alternatives]
        required += [name for name in needs[0] if all(name in each for each in needs)]
        parts += alternatives
        if any(each != needs[0] for each in needs):
            note = f"Give one of these sets of fields: {' or '.join(map(json_text, needs))}."
            flat["description"] = f"{flat.get('description', '')} {note}".strip()
    forms: dict[str, list[Any]] = {}
    for part in parts:
        for name, form in _field(part, "properties", dict).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    properties = {
        name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()
    }
    return flat | {"properties": properties, "required": list(dict.fromkeys(required))}


def _field(schema: Json, key: str, kind: type) -> Any:
    """A stranger's schema may hold anything."""
    return value if isinstance(value := schema.get(key), kind) else kind()


def _required(schema: Json) -> list[str]:
    return [name for name in _field(schema, "required", list) if isinstance(name, str)]


def _target(reference: Any, root: Json) -> Any:
    if not (isinstance(reference, str) and reference.startswith("#/")):
        return None
    found: Any = root
    for key in reference.split("/")[1:]:
        found = found.get(key) if isinstance(found, dict) else None
    return found


def strict_schema(schema: Json, unsupported: Set[str] = frozenset()) -> Json | None:
    """Every field required and no other allowed, which is what providers can enforce.

    None if that would change the meaning, as for a dict. Unsupported keywords become description.
    """
    try:
        return _closed(schema, unsupported | {"default"})
    except _Open:
        return None


def _closed(schema: Any, unsupported: Set[str]) -> Json:
    if not isinstance(schema, dict) or "prefixItems" in schema:
        raise _Open
    if not schema.keys() & {"type", "anyOf", "enum", "const", "$ref"}:
        raise _Open
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}  # Nothing may stand beside it.
    closed = {key: value for key, value in schema.items() if key not in unsupported}
    if moved := {key: value for key, value in schema.items() if key in unsupported}:
        closed["description"] = f"{schema.get('description', '')} {json_text(moved)}".strip()
    for key in ("properties", "$defs"):
        if key in schema:
            closed[key] = {name: _closed(each, unsupported) for name, each in schema[key].items()}
    if "anyOf" in schema:
        closed["anyOf"] = [_closed(each, unsupported) for each in schema["anyOf"]]
    if schema.get("type") == "array":
        closed["items"] = _closed(schema.get("items"), unsupported)
    if schema.get("type") == "object":
        if "properties" not in schema or schema.get("additionalProperties"):
            raise _Open
        closed |= {"required": list(schema["properties"]), "additionalProperties": False}
    return closed


def openai_format(schema: Json) -> Json:
    """The fields that describe an answer's schema in both of OpenAI's APIs."""
    strict = strict_schema(schema)
    return {"name": "output", "schema": strict or schema, "strict": strict is not None}
