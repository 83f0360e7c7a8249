"""The pieces in which a reply streams. They are dicts in the wire's own spelling."""

from typing import Any, Literal, NotRequired, TypedDict

from agentsrt.agents import wire
from agentsrt.agents.chat.messages.message import MAX_VALUE_DEPTH

RawChunk = dict[str, Any]


class Start(TypedDict):
    type: Literal["start"]
    messageId: NotRequired[str]
    messageMetadata: NotRequired[dict[str, Any]]


class Finish(TypedDict):
    type: Literal["finish"]
    finishReason: NotRequired[str]
    messageMetadata: NotRequired[dict[str, Any]]


class Metadata(TypedDict):
    type: Literal["message-metadata"]
    messageMetadata: dict[str, Any]


class Step(TypedDict):
    type: Literal["start-step", "finish-step"]


class Edge(TypedDict):
    type: Literal["text-start", "text-end", "reasoning-start", "reasoning-end"]
    id: str
    providerMetadata: NotRequired[dict[str, Any]]


class Delta(TypedDict):
    type: Literal["text-delta", "reasoning-delta"]
    id: str
    delta: str


class FileChunk(TypedDict):
    type: Literal["file"]
    url: str
    mediaType: str


class Source(TypedDict):
    type: Literal["source-url", "source-document"]
    sourceId: str
    url: NotRequired[str]
    title: NotRequired[str]
    mediaType: NotRequired[str]
    filename: NotRequired[str]


class Data(TypedDict):
    type: str
    """`data-` and a name of your own."""
    data: Any
    id: NotRequired[str]
    transient: NotRequired[bool]


class ToolInput(TypedDict):
    type: Literal["tool-input-start", "tool-input-available", "tool-input-error"]
    toolCallId: str
    toolName: str
    input: NotRequired[dict[str, Any]]
    errorText: NotRequired[str]
    providerExecuted: NotRequired[bool]
    providerMetadata: NotRequired[dict[str, Any]]
    title: NotRequired[str]


class ToolInputDelta(TypedDict):
    type: Literal["tool-input-delta"]
    toolCallId: str
    inputTextDelta: str


class ToolApprovalRequest(TypedDict):
    type: Literal["tool-approval-request"]
    toolCallId: str
    approvalId: str


class ToolOutput(TypedDict):
    type: Literal["tool-output-available", "tool-output-error", "tool-output-denied"]
    toolCallId: str
    output: NotRequired[Any]
    errorText: NotRequired[str]
    preliminary: NotRequired[bool]


class ErrorChunk(TypedDict):
    type: Literal["error"]
    errorText: str


Chunk = (
    Start
    | Finish
    | Metadata
    | Step
    | Edge
    | Delta
    | FileChunk
    | Source
    | Data
    | ToolInput
    | ToolInputDelta
    | ToolApprovalRequest
    | ToolOutput
    | ErrorChunk
)

_CALL = ("toolCallId", "toolName")
TEXT_FIELDS: dict[str, tuple[str, ...]] = {
    "start": (),
    "finish": (),
    "abort": (),
    "message-metadata": (),
    "start-step": (),
    "finish-step": (),
    "text-start": ("id",),
    "text-delta": ("id", "delta"),
    "text-end": ("id",),
    "reasoning-start": ("id",),
    "reasoning-delta": ("id", "delta"),
    "reasoning-end": ("id",),
    "file": ("url", "mediaType"),
    "source-url": ("sourceId", "url"),
    "source-document": ("sourceId", "mediaType", "title"),
    "tool-input-start": _CALL,
    "tool-input-delta": ("toolCallId", "inputTextDelta"),
    "tool-input-available": _CALL,
    "tool-input-error": (*_CALL, "errorText"),
    "tool-approval-request": ("toolCallId", "approvalId"),
    "tool-output-available": ("toolCallId",),
    "tool-output-error": ("toolCallId", "errorText"),
    "tool-output-denied": ("toolCallId",),
    "error": ("errorText",),
}
"""The kinds on which both of the npm client's folds agree, and the strings each must carry."""

_OPTIONAL_FIELDS: dict[str, type] = {
    **dict.fromkeys(("id", "title", "filename", "messageId", "finishReason"), str),
    **dict.fromkeys(("transient", "preliminary", "providerExecuted"), bool),
    **dict.fromkeys(("providerMetadata", "messageMetadata", "toolMetadata"), dict),
}
_MAY_BE_NULL = ("data", "input", "output")


def checked(given: object) -> RawChunk:
    """A copy in plain JSON data, so that it cannot fail later, with part of it already sent."""
    if not isinstance(given, dict) or not isinstance(kind := given.get("type"), str):
        raise TypeError(
            f"on_chat_message yielded a {type(given).__name__} that is not a chunk. "
            'Yield text, or a chunk such as {"type": "data-note", "data": ...}.'
        )
    if kind not in TEXT_FIELDS and not kind.startswith("data-"):
        raise TypeError(f"{kind!r} is not a kind of chunk. Start your own kinds with 'data-'.")
    for field in TEXT_FIELDS.get(kind, ()):
        if not isinstance(given.get(field), str):
            raise TypeError(f"A {kind} chunk needs a string under {field!r}.")
    # A piece may end inside a surrogate pair, which the shaper joins with the next piece.
    pieces = TEXT_FIELDS.get(kind, ())[1:] if kind.endswith("-delta") else ()
    chunk: RawChunk = {
        key: wire.well_formed(value) if isinstance(value, str) and key not in pieces else value
        for key, value in given.items()
        if value is not None or key in _MAY_BE_NULL
    }
    if len(chunk) == 3 and pieces:
        return chunk  # Nearly all are such, and hold only the strings checked above.
    kept = {key: chunk.pop(key) for key in pieces}
    plain: RawChunk = wire.from_json(wire.to_json(chunk)) | kept
    wire.check_depth(plain, "A chunk", MAX_VALUE_DEPTH + 1)
    for field, expected in _OPTIONAL_FIELDS.items():
        if field in plain and not isinstance(plain[field], expected):
            raise TypeError(f"The {field!r} of a {kind} chunk must be a {expected.__name__}.")
    return plain
