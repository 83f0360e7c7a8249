"""Turns a tool call's stored outcome into what a model is sent."""

from typing import Any

from agentsrt.agents import wire
from agentsrt.agents.chat.messages.message import OUTPUT_AVAILABLE, OUTPUT_DENIED, Part, tool_name
from agentsrt.agents.chat.messages.tool_states import DENIED, cut
from agentsrt.agents.models.interface import File, ToolResult

MAX_RESULT_CHARS = 100_000
"""Of one tool result, in the model's copy. More would overflow its context in every later turn."""


def model_result(part: Part) -> tuple[ToolResult, list[File]]:
    """The result of a settled call, and the files that go with it."""
    files: list[File] = []
    if part["state"] == OUTPUT_AVAILABLE:
        output: Any = part.get("output")
        match output:
            case {"media": {"url": str(url), "mediaType": str(kind)}} if url.startswith("data:"):
                files.append(File(url, kind))
                output = {**output, "media": "It is attached below."}
        text = output if isinstance(output, str) else wire.to_json(output)
    else:
        text = DENIED if part["state"] == OUTPUT_DENIED else str(part.get("errorText") or "Error")
    is_error = part["state"] != OUTPUT_AVAILABLE
    text = cut(text, MAX_RESULT_CHARS)
    return ToolResult(part["toolCallId"], tool_name(part), text, is_error), files
