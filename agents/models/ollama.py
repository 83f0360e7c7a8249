"""Ollama, which cuts a prompt that is too long for its context and says nothing of it."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing

from agentsrt.agents.models.interface import (
    Finish,
    ModelEvent,
    ModelRequest,
    Text,
    ToolResult,
    Usage,
)
from agentsrt.agents.models.openai import OpenAICompatibleModel
from agentsrt.runtime.diagnostics.logs import log

MAX_CHARS_PER_TOKEN = 6
"""English has about four. A count that implies more than this is of a part of the prompt."""
MIN_CONTEXT_TOKENS = 1024

_CURE = "Start Ollama with a larger context, such as OLLAMA_CONTEXT_LENGTH=32768."


class OllamaModel(OpenAICompatibleModel):
    """Warns when the model has seen less than it was sent."""

    async def _ask(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        nested = request.options.get("options")
        if "num_ctx" in request.options or (isinstance(nested, dict) and "num_ctx" in nested):
            log(logging.WARNING, f"Ollama ignores num_ctx on this endpoint. {_CURE}")
        async with aclosing(super()._ask(request)) as events:
            async for event in events:
                if isinstance(event, Finish) and event.usage and _was_cut(request, event.usage):
                    message = f"Ollama seems to have cut the prompt short. {_CURE}"
                    log(logging.WARNING, message, tokens_read=event.usage.input_tokens)
                yield event


def _was_cut(request: ModelRequest, usage: Usage) -> bool:
    chars = len(request.system or "") + sum(
        len(part.text if isinstance(part, Text) else part.content)
        for message in request.messages
        for part in message.content
        if isinstance(part, Text | ToolResult)
    )
    return (
        max(usage.input_tokens, MIN_CONTEXT_TOKENS) * MAX_CHARS_PER_TOKEN < chars
        and usage.input_tokens > 0
    )
