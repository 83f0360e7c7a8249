"""Why a turn that completed has still not given its answer. Nothing here does I/O."""

from itertools import takewhile

from agentsrt.agents.chat.messages.message import Message, Part, is_settled, is_tool, tool_parts
from agentsrt.agents.chat.results import Unfinished

EXPLAINED: dict[Unfinished, str] = {
    "max-steps": "It used up its steps on tool calls before it had answered.",
    "stop-when": "Its stop condition ended it once its tool calls had run, with no closing answer.",
    "length": "Its answer was cut off at the model's limit on output tokens.",
    "content-filter": "Its answer was cut off by the provider's content filter.",
    "waiting": "It stopped at a call that needs an approval or an answer from a client.",
    "no-answer": "It ended without writing an answer. Any tools that it called have run.",
}


def why_unfinished(
    reply: Message | None, finish_reason: str | None, *, was_stopped: bool, will_continue: bool
) -> Unfinished | None:
    """`will_continue` is true if a call's answer came while the turn was still running."""
    calls = tool_parts(reply) if reply else []
    if any(not is_settled(each) or _is_paused_code(each) for each in calls):
        return "waiting"
    if finish_reason == "length":
        return "length"
    if finish_reason == "content-filter":
        return "content-filter"
    if finish_reason == "tool-calls" and calls:
        return "waiting" if will_continue else "stop-when" if was_stopped else "max-steps"
    closing = takewhile(lambda part: not is_tool(part), reversed(reply.parts if reply else []))
    return None if any(map(_says_something, closing)) else "no-answer"


def _is_paused_code(part: Part) -> bool:
    output = part.get("output")
    return (
        isinstance(output, dict)
        and output.get("status") == "paused"
        and output.keys() >= {"execution_id", "pending"}
    )


def _says_something(part: Part) -> bool:
    if part["type"] == "text":
        return bool(part["text"].strip())
    return part["type"] not in ("step-start", "reasoning")
