"""A guess at what a request costs, with no tokenizer. Nothing here does I/O."""

import math
import string
from collections.abc import Iterable

import msgspec

from agentsrt.agents.models.interface import (
    File,
    ModelMessage,
    ModelRequest,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

TOKENS_PER_MESSAGE = 4
TOKENS_PER_IMAGE = 1500
BYTES_PER_PART = 50
_URL_CHARS_PER_TOKEN = {"text": 4, "pdf": 40}
_DENSE = (string.digits + string.punctuation + string.ascii_uppercase).encode()


class Size(msgspec.Struct, frozen=True, gc=False):
    """The three things that providers limit."""

    tokens: int = 0
    bytes: int = 0
    files: int = 0

    def __add__(self, other: "Size") -> "Size":
        return Size(self.tokens + other.tokens, self.bytes + other.bytes, self.files + other.files)

    def __sub__(self, other: "Size") -> "Size":
        """Never below nothing."""
        return Size(
            max(0, self.tokens - other.tokens),
            max(0, self.bytes - other.bytes),
            max(0, self.files - other.files),
        )

    def __mul__(self, share: float) -> "Size":
        return Size(int(self.tokens * share), int(self.bytes * share), int(self.files * share))

    def fits(self, room: "Size") -> bool:
        return self.tokens <= room.tokens and self.bytes <= room.bytes and self.files <= room.files


UNLIMITED = Size(2**50, 2**50, 2**50)


def text_tokens(text: str) -> int:
    return text_size(text).tokens


def text_size(text: str) -> Size:
    """Digits, signs and capitals cost more than prose, and so does a script of wider characters."""
    data = text.encode(errors="replace")
    dense = len(data) - len(data.translate(None, _DENSE))
    narrow = max(len(text) / 4, len(text.split()) * 1.3, dense * 0.6 + (len(text) - dense) / 5)
    return Size(math.ceil(narrow + (len(data) - len(text)) / 3), len(data))


def messages_size(messages: Iterable[ModelMessage]) -> Size:
    total = Size()
    for message in messages:
        framing = Size(TOKENS_PER_MESSAGE, BYTES_PER_PART * len(message.content))
        total = sum(map(_part_size, message.content), total + framing)
    return total


def overhead_of(request: ModelRequest) -> Size:
    """Of all but its messages. Schemas are so alike that their length is guide enough."""
    length = len(msgspec.json.encode([request.tools, request.output_schema], enc_hook=str))
    return text_size(request.system or "") + Size(length // 4, length)


def _part_size(part: Text | Reasoning | File | ToolCall | ToolResult) -> Size:
    if isinstance(part, File):
        return _file_size(part)
    if isinstance(part, ToolResult):
        return text_size(part.content)
    size = text_size(part.name + part.arguments if isinstance(part, ToolCall) else part.text)
    if part.provider_data is None:
        return size
    length = len(msgspec.json.encode(part.provider_data))  # It may hold whole search results.
    return size + Size(length // 5, length)


def _file_size(file: File) -> Size:
    length = len(file.url)
    if file.media_type.startswith(("image/", "audio/", "video/")):
        return Size(TOKENS_PER_IMAGE, length, 1)
    if file.media_type.startswith("application/pdf"):
        return Size(max(TOKENS_PER_IMAGE, length // _URL_CHARS_PER_TOKEN["pdf"]), length, 1)
    return Size(length // _URL_CHARS_PER_TOKEN["text"], length, 1)
