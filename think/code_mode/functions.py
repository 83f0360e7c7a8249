"""The `tools.*` and `state.*` that code may call, and how the model is told of them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agentsrt.agents.tools.tool import FunctionTool, Input, Tool, tool
from agentsrt.think.sandbox.run import python_name
from agentsrt.think.sandbox.worker import HostCall

if TYPE_CHECKING:
    from agentsrt.think.workspace.files import Files

MAX_TYPE_DEPTH = 4

_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "null": "None",
    "object": "dict",
    "array": "list",
}


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    """As code spells it, such as `tools.search`."""
    tool: Tool

    @property
    def needs_approval(self) -> bool:
        """A predicate counts as always: it might answer differently when the code is replayed."""
        return bool(self.tool._needs_approval)

    @property
    def fields(self) -> dict[str, Any]:
        """An MCP server's schema may be malformed."""
        given = self.tool.parameters.get("properties")
        return given if isinstance(given, dict) else {}

    def input_of(self, call: HostCall) -> Input:
        names = list(self.fields)
        match call.args:
            case [dict(whole)] if self.name.startswith("tools.") and not call.kwargs:
                return whole
            case args if len(args) > len(names) or call.kwargs.keys() & names[: len(args)]:
                raise TypeError(f"Too many arguments. Call it as {self.signature()}.")
        return dict(zip(names, call.args, strict=False)) | call.kwargs

    def check(self, input: Input) -> None:
        try:
            self.tool._check_call(input)
            if not isinstance(self.tool, FunctionTool):
                _check_schema(self.tool, input)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Invalid input for {self.signature()}: {error}") from None

    def signature(self) -> str:
        schema = self.tool.parameters
        required = given if isinstance(given := schema.get("required"), list | tuple) else ()
        fields = [
            f"{name}: {_type(each, schema)}{'' if name in required else ' = ...'}"
            for name, each in self.fields.items()
        ]
        return f"{self.name}({', '.join(fields)})"

    def describe(self) -> str:
        notes = [" ".join(self.tool.description.split())]
        for name, each in self.fields.items():
            if isinstance(each, dict) and each.get("description"):
                notes.append(f"{name}: {each['description']}")
        if self.needs_approval:
            notes.append("Pauses until a person approves.")
        return "\n    ".join([self.signature(), *filter(None, notes)])


def collect(tools: Iterable[Tool], state: Files | None) -> dict[str, Function]:
    found: dict[str, Function] = {}
    for each in tools:
        if each.runs_in_client:
            continue
        name = f"tools.{python_name(each.name)}"
        if name in found:
            raise ValueError(f"Code would call two tools {name}. Rename one of them.")
        found[name] = Function(name, each)
    if state is not None:
        from agentsrt.think.workspace.operations import READ_ONLY, state_functions

        for name, function in state_functions(state).items():
            made = tool(name=name, idempotent=name in READ_ONLY)(function)
            found[f"state.{name}"] = Function(f"state.{name}", made)
    return found


def _check_schema(tool: Tool, input: Input) -> None:
    if getattr(tool, "_checks_own_input", False):
        return
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    kind = validators.validator_for(tool.parameters, Draft202012Validator)
    # The default registry would download whatever a `$ref` names.
    errors = kind(tool.parameters, registry=Registry()).iter_errors(input)
    if (error := exceptions.best_match(errors)) is not None:
        raise ValueError(f"{error.message} - at `{error.json_path}`")


def _type(schema: Any, root: dict[str, Any], depth: int = 0) -> str:
    if not isinstance(schema, dict) or depth > MAX_TYPE_DEPTH:
        return "Any"

    def inner(each: Any) -> str:
        return _type(each, root, depth + 1)

    match schema:
        case {"$ref": str(reference)} if isinstance(root.get("$defs"), dict):
            return inner(root["$defs"].get(reference.rpartition("/")[2]))
        case {"enum": list(values)}:
            return f"Literal[{', '.join(map(repr, values))}]"
        case {"anyOf": list(options)} | {"oneOf": list(options)}:
            return " | ".join(map(inner, options))
        case {"type": list(kinds)}:
            return " | ".join(inner({**schema, "type": each}) for each in kinds)
        case {"type": "array", "items": items}:
            return f"list[{inner(items)}]"
        case {"type": "object", "properties": dict(fields)} if fields:
            return (
                "{" + ", ".join(f"{name!r}: {inner(each)}" for name, each in fields.items()) + "}"
            )
        case {"type": str(kind)}:
            return _TYPES.get(kind, "Any")
    return "Any"
