"""What a request can do without, once a provider has objected to it.

Only the provider knows whether a model can see images, or whether a stored signature still holds.
Such things stay in the history, so a refusal that stood would end the conversation for good.
"""

import re
from collections.abc import Set
from enum import Enum, auto

from agentsrt.agents.models.interface import ModelError
from agentsrt.agents.models.overflow import overflow_of


class Fallback(Enum):
    RESPONSES_API = auto()
    NO_PREFILL = auto()
    NO_USAGE = auto()
    NO_CACHE = auto()
    NO_TEMPERATURE = auto()
    NO_FORCED_TOOL = auto()
    NO_SCHEMA = auto()
    SHORT_CALL_IDS = auto()
    OTHER_TOKEN_LIMIT_FIELD = auto()
    ROOM_FOR_INPUT = auto()
    LOWER_TOKEN_LIMIT = auto()
    LOWEST_TOKEN_LIMIT = auto()
    BLANK_REASONING = auto()
    NO_ENCRYPTED_REASONING = auto()
    DROP_STALE_THINKING = auto()
    NO_THINKING_BINDING = auto()
    NO_PROVIDER_DATA = auto()
    NO_EARLIER_MEDIA = auto()
    NO_MEDIA = auto()


Fallbacks = Set[Fallback]

ABOUT_CONTENT = {
    Fallback.ROOM_FOR_INPUT,
    Fallback.NO_PROVIDER_DATA,
    Fallback.NO_EARLIER_MEDIA,
    Fallback.NO_MEDIA,
}
"""These may answer what one conversation holds, so they say nothing of the endpoint."""

_MEDIA = (
    r"\b(images?|image_url|input_image|vision|multi-?modal|pdf|file|file_data|input_file"
    r"|document|download\w*)\b"
)
_TOKEN_LIMIT = r"max_tokens"
_OBJECTIONS = {
    Fallback.RESPONSES_API: r"v1/responses",
    Fallback.NO_PREFILL: r"prefill|continue_final_message",
    Fallback.NO_USAGE: r"stream_options|include_usage",
    Fallback.NO_CACHE: r"cache_control",
    # A value that is out of range is the app's mistake, and must be seen.
    Fallback.NO_TEMPERATURE: (
        r"^(?!.*(range|between|less than|greater than|(above|below) m[ai])).*temperature"
    ),
    Fallback.NO_FORCED_TOOL: r"tool[_ ]choice|forced tool",
    Fallback.NO_SCHEMA: r"response_format|json_schema|output_config|text\.format|grammar",
    Fallback.SHORT_CALL_IDS: r"call[_ ]id|tool_calls\W+\d+\W+id\b|tool_use\W+ids?\b",
    Fallback.OTHER_TOKEN_LIMIT_FIELD: r"(unsupported|unknown|unrecognized).{,80}max_\w*tokens",
    Fallback.LOWER_TOKEN_LIMIT: _TOKEN_LIMIT,
    Fallback.LOWEST_TOKEN_LIMIT: _TOKEN_LIMIT,
    Fallback.BLANK_REASONING: (
        r"reasoning_content.{,80}(passed back|missing)|missing.{,80}reasoning_content"
    ),
    Fallback.NO_ENCRYPTED_REASONING: (
        r"""encrypted.content.{,40}not supported|['"`]include['"`\[]|\binclude\["""
    ),
    Fallback.DROP_STALE_THINKING: r"thinking.*(\bbound\b|binding|prefix)|block_binding",
    Fallback.NO_THINKING_BINDING: r"block_binding|thinking-binding|adaptive",
    Fallback.NO_PROVIDER_DATA: (
        r"signature|thinking|reasoning|encrypted|extra_content|server_tool_use|_tool_result"
        r"|\bitem\b.{,80}not found|\bphase\b|\bcaller\b|container"
    ),
    Fallback.NO_EARLIER_MEDIA: _MEDIA,
    Fallback.NO_MEDIA: _MEDIA,
}


def fallbacks_for(error: ModelError) -> list[Fallback]:
    """Those that might answer the error, the mildest first."""
    # Local servers refuse with a 500 as often as with a 400, and OpenRouter with a 404.
    if error.status not in (400, 404, 415, 422, 500):
        return []
    message = str(error)
    if error.kind == "context_overflow" and (overflow := overflow_of(error)):
        # The latest message's files stay: an answer without them would hide that they do not fit.
        if overflow.kind == "files":
            return [Fallback.NO_EARLIER_MEDIA]
        return [Fallback.ROOM_FOR_INPUT] if re.search(_TOKEN_LIMIT, message) else []
    flags = re.IGNORECASE | re.DOTALL
    return [each for each, words in _OBJECTIONS.items() if re.search(words, message, flags)]
