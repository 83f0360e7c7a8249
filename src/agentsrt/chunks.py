"""The kinds of `Chunk` that `on_chat_message` may yield, as typed dicts."""

from agentsrt.agents.chat.messages.chunks import (
    Data,
    Delta,
    Edge,
    ErrorChunk,
    FileChunk,
    Finish,
    Metadata,
    Source,
    Start,
    Step,
    ToolApprovalRequest,
    ToolInput,
    ToolInputDelta,
    ToolOutput,
)

__all__ = [
    "Data",
    "Delta",
    "Edge",
    "ErrorChunk",
    "FileChunk",
    "Finish",
    "Metadata",
    "Source",
    "Start",
    "Step",
    "ToolApprovalRequest",
    "ToolInput",
    "ToolInputDelta",
    "ToolOutput",
]
