"""Which keys a JSON Schema gives an object. The schema may be a stranger's, and malformed.

JSON Schema lets an object have keys that it does not list, but whoever runs a tool then ignores
them. So an object that lists its properties is taken to have no others, unless it says otherwise.
"""

from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

MAX_DEPTH = 100

_UNIONS = ("anyOf", "oneOf")
_CONDITIONS = ("if", "then", "else", "dependentSchemas", "dependencies")
_SAY_MORE_IS_ALLOWED = (
    "additionalProperties",
    "unevaluatedProperties",
    "patternProperties",
    "propertyNames",
)
_ANYTHING: Schema = {"additionalProperties": True}


def field(schema: Schema, key: str, kind: type) -> Any:
    return value if isinstance(value := schema.get(key), kind) else kind()


def names_in(schema: Schema) -> list[str]:
    required = (each for each in field(schema, "required", list) if isinstance(each, str))
    return [*field(schema, "properties", dict), *required]


def allows_more(schema: Schema) -> bool:
    return any(schema.get(key, False) is not False for key in _SAY_MORE_IS_ALLOWED)


def lists_its_keys(schema: Schema, root: Schema) -> bool:
    """An empty list at the top is a tool with no arguments. Further in, it is any object."""
    listed = schema.get("properties")
    is_listed = isinstance(listed, dict) and (bool(listed) or schema is root)
    return is_listed or schema.get("additionalProperties") is False


class Parts:
    """The parts of a schema that speak of one object or list, through references and unions."""

    def __init__(self, value: Any, schema: Any, root: Schema) -> None:
        self._value = value
        self._root = root
        self._verdicts: dict[int, bool] = {}
        self.steps = 0
        self.found: list[Schema] = []
        self.is_described = self._add(schema, 0)
        """False if some alternative takes the value without saying what it holds."""

    def _add(self, schema: Any, depth: int) -> bool:
        self.steps += 1
        if not isinstance(schema, dict) or depth > MAX_DEPTH:
            return False
        if id(schema) in self._verdicts:
            return self._verdicts[id(schema)]
        self._verdicts[id(schema)] = False
        self.found.append(schema)
        verdicts = [self._describes(schema)]
        verdicts += [self._add(each, depth + 1) for each in field(schema, "allOf", list)]
        if "$ref" in schema:
            verdicts.append(self._add(self._target(schema), depth + 1))
        for key in _UNIONS:
            options = [self._add(each, depth + 1) for each in self._likely(schema, key)]
            verdicts.append(bool(options) and all(options))
        for each in _conditional(schema):
            self._add(each, depth + 1)
        self._verdicts[id(schema)] = any(verdicts)
        return any(verdicts)

    def _describes(self, schema: Schema) -> bool:
        if isinstance(self._value, list):
            return "items" in schema or "prefixItems" in schema
        return lists_its_keys(schema, self._root) or allows_more(schema)

    def _target(self, schema: Schema) -> Schema:
        """What cannot be looked up here may allow anything."""
        start, *keys = str(schema["$ref"]).split("/")
        found: Any = self._root if start == "#" else None
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else _ANYTHING

    def _likely(self, schema: Schema, union: str) -> list[Any]:
        """The alternatives that the value may be meant as, by its type, its tag and its keys."""
        options = field(schema, union, list)
        self.steps += len(options)
        for test in (self._has_type, self._has_tags, self._has_required):
            options = [each for each in options if test(self._resolved(each))] or options
        return list(options)

    def _resolved(self, schema: Any) -> Schema:
        if not isinstance(schema, dict):
            return {}
        return self._target(schema) if "$ref" in schema else schema

    def _has_type(self, schema: Schema) -> bool:
        wanted = "array" if isinstance(self._value, list) else "object"
        kinds = schema.get("type", None if schema.keys() & {"enum", "const"} else wanted)
        return wanted in (kinds if isinstance(kinds, list) else [kinds])

    def _has_tags(self, schema: Schema) -> bool:
        listed = field(schema, "properties", dict)
        for key in listed.keys() & self._value.keys() if isinstance(self._value, dict) else ():
            if isinstance(rule := listed[key], dict):
                tags = [rule["const"]] if "const" in rule else field(rule, "enum", list)
                if tags and self._value[key] not in tags:
                    return False
        return True

    def _has_required(self, schema: Schema) -> bool:
        return all(
            isinstance(each, str) and each in self._value
            for each in field(schema, "required", list)
        )


def _conditional(schema: Schema) -> Iterator[Any]:
    yield from (schema[key] for key in _CONDITIONS[:3] if key in schema)
    for key in _CONDITIONS[3:]:
        yield from field(schema, key, dict).values()
