"""A pydantic-ai tool's arguments as a person is shown them, and back."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_ai import RunContext, ToolFailed
from pydantic_core import to_jsonable_python

from agentsrt.agents import wire
from agentsrt.agents.tools.unknown_arguments import check_known
from agentsrt.runtime.errors import CopyError

Arguments = dict[str, Any]


def validated(ctx: RunContext[Any], tool: str, input: Arguments) -> Arguments:
    """By the tool's schema alone, with no hook. Raises `ValueError`."""
    assert ctx.tool_manager is not None and ctx.tool_manager.tools is not None
    validator = ctx.tool_manager.tools[tool].args_validator
    arguments: Arguments = validator.validate_json(
        wire.to_json(input), context=ctx.validation_context
    )
    return arguments


def check_known_arguments(schema: dict[str, Any], given: Arguments, arguments: Arguments) -> None:
    """pydantic-ai refuses an unknown parameter, but not an unknown field of a model or a schema."""
    is_flat = len(arguments) == 1 and not arguments.keys() & schema.get("properties", {}).keys()
    try:
        check_known(given, schema, next(iter(arguments.values())) if is_flat else arguments)
    except CopyError as error:
        # A `ModelRetry` would fail the turn for a client tool, which has no retries.
        raise ToolFailed(str(error)) from None


def shown(ctx: RunContext[Any], tool: str, arguments: Arguments, given: Arguments) -> Arguments:
    """The fullest input that gives these very arguments. JSON would mask a secret, for one."""
    with suppress(ValueError, KeyError):
        for candidate in _candidates(ctx, tool, arguments, given):
            with suppress(ValueError):
                if validated(ctx, tool, candidate) == arguments:
                    return candidate
    return given


def _candidates(
    ctx: RunContext[Any], tool: str, arguments: Arguments, given: Arguments
) -> Iterator[Arguments]:
    for whole in (spellings := _spellings(arguments, given)):
        yield from (whole, whole | given)
    # A hook has changed one argument, and JSON would mask another.
    for whole, before in zip(
        spellings, _spellings(validated(ctx, tool, given), given), strict=False
    ):
        yield whole | {key: given[key] for key in given if whole.get(key) == before.get(key)}


def _spellings(arguments: Arguments, given: Arguments) -> list[Arguments]:
    """A tool whose one parameter is a model takes that model's fields."""
    full: Arguments = to_jsonable_python(arguments, round_trip=True, inf_nan_mode="null")
    is_flat = len(full) == 1 and not full.keys() & given.keys()
    return [*(each for each in full.values() if is_flat and isinstance(each, dict)), full]
