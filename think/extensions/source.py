"""What an extension's source defines: `tools` and `hooks`, both dicts."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from agentsrt.agents.tools.tool import Input, Tool
from agentsrt.agents.tools.unknown_arguments import check_known

MAX_TOOLS = 32
MAX_DECLARED_CHARS = 32_000
"""The declarations go into every prompt."""

PRELUDE = """
tools = {}
hooks = {}
async def _settled(result):
    return await result if type(result).__name__ == "coroutine" else result
"""
DESCRIBE = """
{
    "tools": {
        name: {key: True if key == "execute" else value for key, value in each.items()}
        for name, each in tools.items()
    },
    "hooks": list(hooks),
}
"""
CALL_TOOL = 'await _settled(tools[_name]["execute"](_argument, host))'
CALL_HOOK = "await _settled(hooks[_name](_argument, host))"

_KEY_READ = re.compile(r"""\w(?:\[|\.get\()["']([\w-]+)["']""")
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}


class DeclaredTool(msgspec.Struct):
    description: str
    execute: bool
    parameters: dict[str, dict[str, Any]] = {}
    required: list[str] = []


class Declared(msgspec.Struct):
    tools: dict[str, DeclaredTool]
    hooks: list[str]


def read_declared(described: Any) -> Declared:
    """Providers refuse a whole request over one bad schema, and it would be sent every turn."""
    from jsonschema import Draft202012Validator, SchemaError

    if len(msgspec.json.encode(described)) > MAX_DECLARED_CHARS:
        raise ValueError(f"its tools' declarations are over {MAX_DECLARED_CHARS} characters")
    try:
        declared = msgspec.convert(described, Declared)
        for each in declared.tools.values():
            schema = {"properties": each.parameters, "required": each.required}
            Draft202012Validator.check_schema(schema)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    except SchemaError as error:
        raise ValueError(f"its parameters are not JSON Schema: {error.message}") from None
    if len(declared.tools) > MAX_TOOLS:
        raise ValueError(f"it has more than {MAX_TOOLS} tools")
    return declared


class ExtensionTool(Tool):
    # A model wrote the schema, and a full check would run its patterns outside the sandbox.
    _checks_own_input = True

    def __init__(
        self,
        name: str,
        declared: DeclaredTool,
        execute: Callable[[Input], Awaitable[Any]],
        source: str,
    ) -> None:
        schema = {"properties": declared.parameters, "required": declared.required}
        super().__init__(name, declared.description, schema, execute)
        self._declared = declared
        self._source = source

    def _check_call(self, input: Input) -> None:
        """An extension may be loaded whose code reads an argument that it forgot to declare."""
        read = {*_KEY_READ.findall(self._source)} - self._declared.parameters.keys()
        check_known({key: input[key] for key in input if key not in read}, self.parameters)
        self._checked(input)

    def _checked(self, input: Input) -> Input:
        for name in self._declared.required:
            if name not in input:
                raise ValueError(f"{self.name} needs the argument {name!r}.")
        for name, value in input.items():
            kind = self._declared.parameters.get(name, {}).get("type")
            if isinstance(kind, str) and type(value) not in _TYPES[kind]:
                raise ValueError(f"The argument {name!r} of {self.name} must be of type {kind}.")
        return input
