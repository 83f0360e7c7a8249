"""Offers a child agent to the model as a tool."""

from __future__ import annotations

import hashlib
import re
from typing import TYPE_CHECKING, Any

from agentsrt.agents import wire
from agentsrt.agents.chat.messages.message import MAX_ID_LENGTH
from agentsrt.agents.chat.turns.unfinished import EXPLAINED
from agentsrt.agents.current import get_current_agent
from agentsrt.agents.tools.running_call import current_tool_call, is_outside_turn
from agentsrt.agents.tools.tool import Input, Tool
from agentsrt.runtime.context import find_part
from agentsrt.think.delegation.runs import AgentRuns

if TYPE_CHECKING:
    from agentsrt.think.agent import Think

_TASK_SCHEMA = {
    "type": "object",
    "properties": {"task": {"type": "string", "description": "All that it needs to know."}},
    "required": ["task"],
}


def agent_tool(
    cls: type[Think[Any]],
    description: str,
    input_schema: dict[str, Any] | None = None,
    *,
    name: str | None = None,
    display_name: str | None = None,
) -> Tool:
    """Each call runs in a new sub-agent of this class, which must be in the `App`.

    The tool is named after the class, in snake case. By default its input is one `task` text.
    """
    schema = input_schema or _TASK_SCHEMA

    async def delegate(input: Input) -> object:
        import jsonschema  # Slow to import.
        import referencing

        # An empty registry, so that a `$ref` is never fetched.
        validator = jsonschema.Draft202012Validator(schema, registry=referencing.Registry())
        if (mistake := next(validator.iter_errors(input), None)) is not None:
            raise ValueError(f"Invalid input: {mistake.message}")
        parent = get_current_agent().agent
        if parent is None or (runs := find_part(parent.ctx, AgentRuns)) is None:
            raise TypeError("An agent_tool can only be given to a Think agent.")
        call = current_tool_call()
        waiting_in = None if is_outside_turn.get() else call.conversation_id
        result = await runs.run(
            cls, task_text(input), _run_id(call.key), call.call_id, waiting_in, display_name
        )
        if result.unfinished == "stop-when":  # Called a failure, its work might be done again.
            return {"status": "stopped", "note": EXPLAINED["stop-when"], "text": result.summary}
        if result.unfinished is not None:
            said = {"ok": False, "status": "unfinished", "error": result.error, "retryable": False}
            return said | {"partial": result.summary}
        if result.status == "completed":
            return result.summary
        retryable = result.status == "interrupted"
        return {"ok": False, "status": result.status, "error": result.error, "retryable": retryable}

    snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
    # Repeating the call rejoins its run.
    return Tool(name or snake_case, description, schema, delegate, idempotent=True)


def _run_id(key: str) -> str:
    """The provider chooses a call's id, which may leave no room for the rest of the key."""
    data = key.encode()
    return key if len(data) <= MAX_ID_LENGTH else hashlib.sha256(data).hexdigest()


def task_text(input: object) -> str:
    """A lone text is the child's message as it is. Anything else is given as JSON."""
    values = list(input.values()) if isinstance(input, dict) else [input]
    match values:
        case [str(text)] if text:
            return wire.well_formed(text)
    return wire.to_json(input)
