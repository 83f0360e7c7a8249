"""What a request can do without, once a provider has objected to it.

Only the provider knows whether a model can see images, or whether a stored signature still holds.
Such things stay in the history, so a refusal that stood would end the conversation for good.
"""

import re
from enum import Enum, auto

from agentsrt.agents.models.interface import ModelError


class Concession(Enum):
    NO_PREFILL = auto()
    NO_USAGE = auto()
    OTHER_TOKEN_LIMIT_FIELD = auto()
    BLANK_REASONING = auto()
    NO_PROVIDER_DATA = auto()
    NO_EARLIER_MEDIA = auto()
    NO_MEDIA = auto()


_MEDIA = r"\b(images?|image_url|vision|multi-?modal|pdf|file|file_data|document|download\w*)\b"
_OBJECTIONS = {
    Concession.NO_PREFILL: r"prefill|continue_final_message",
    Concession.NO_USAGE: r"stream_options|include_usage",
    Concession.OTHER_TOKEN_LIMIT_FIELD: r"(unsupported|unknown|unrecognized).{,80}max_\w*tokens",
    Concession.BLANK_REASONING: (
        r"reasoning_content.{,80}(passed back|missing)|missing.{,80}reasoning_content"
    ),
    Concession.NO_PROVIDER_DATA: r"signature|thinking|reasoning|encrypted|extra_content",
    Concession.NO_EARLIER_MEDIA: _MEDIA,
    Concession.NO_MEDIA: _MEDIA,
}


def concessions_for(error: ModelError) -> list[Concession]:
    """Those that might answer the error, the mildest first."""
    # Local servers refuse with a 500 as often as with a 400, and OpenRouter with a 404.
    if error.status not in (400, 404, 415, 422, 500) or error.kind == "context_overflow":
        return []
    return [each for each, words in _OBJECTIONS.items() if re.search(words, str(error), re.I)]
