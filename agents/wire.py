"""JSON as the clients speak it."""

import codecs
import json
import re
from typing import Any

import msgspec

from agentsrt.runtime.calls import json_values, pydantic_types
from agentsrt.runtime.calls.copying import WHAT_TO_USE
from agentsrt.runtime.calls.plainness import parts_of
from agentsrt.runtime.errors import CopyError, LimitError

Frame = dict[str, Any]

IDENTITY = "cf_agent_identity"
STATE = "cf_agent_state"
STATE_ERROR = "cf_agent_state_error"
MCP_SERVERS = "cf_agent_mcp_servers"
RPC = "rpc"

MAX_DEPTH = 200
"""Far below Python's recursion limit, so that what is stored from one stack loads from any."""

_CONTAINERS = frozenset({list, dict})
_UTF_16 = "utf-16-le"
_encoder = msgspec.json.Encoder(enc_hook=pydantic_types.to_shown)
_storing_encoder = msgspec.json.Encoder(enc_hook=pydantic_types.to_stored)
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def to_json(value: object, *, to_load: bool = False) -> str:
    """With `to_load`, it is written for `fit` to make again rather than for someone to read."""
    try:
        return (_storing_encoder if to_load else _encoder).encode(value).decode()
    except (TypeError, RecursionError, UnicodeError, msgspec.EncodeError) as error:
        raise CopyError(f"Cannot turn this value into JSON: {error}. {WHAT_TO_USE}") from None


def from_json(text: str) -> Any:
    """Raises `ValueError` for anything that is not JSON."""
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            if not has_surrogate_escapes(text):
                raise
        # JavaScript that cuts a string inside an emoji sends half a surrogate pair.
        return well_formed_data(json.loads(text))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def has_surrogate_escapes(json_text: str) -> bool:
    return _SURROGATE_ESCAPE.search(json_text) is not None


def well_formed(text: str) -> str:
    """Joins surrogate pairs and replaces lone halves, which can be neither stored nor sent."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode(_UTF_16, "surrogatepass").decode(_UTF_16, "replace")


def well_formed_data(plain: Any) -> Any:
    """A copy of JSON data in which every string is well formed."""
    return msgspec.json.decode(well_formed(json.dumps(plain, ensure_ascii=False)))


class Joiner:
    """Makes the pieces of a text well formed, when a piece may end inside a surrogate pair."""

    def __init__(self) -> None:
        self._decoder: codecs.IncrementalDecoder | None = None

    def feed(self, piece: str) -> str:
        if self._decoder is None:
            if piece.isascii() or not _SURROGATE.search(piece):
                return piece
            self._decoder = codecs.getincrementaldecoder(_UTF_16)("replace")
        return self._decoder.decode(piece.encode(_UTF_16, "surrogatepass"))

    def flush(self) -> str:
        """A replacement mark, if the text ended with half a pair."""
        decoder, self._decoder = self._decoder, None
        return decoder.decode(b"", final=True) if decoder else ""


def parse_frame(message: str | bytes) -> Frame | None:
    """A JSON object with a `type`, or `None` for any other message."""
    if not isinstance(message, str):
        return None
    try:
        frame = from_json(message)
    except ValueError:
        return None
    return frame if isinstance(frame, dict) and isinstance(frame.get("type"), str) else None


def check_depth(plain: Any, subject: str, limit: int = MAX_DEPTH) -> None:
    level = [plain]
    for _ in range(limit + 1):
        level = parts_of(*[each for each in level if type(each) in _CONTAINERS])
        if not level:
            return
    raise LimitError(f"{subject} may be nested {limit} deep at most. Flatten it.")


def fit(value: Any, annotation: Any) -> Any:
    """Turn decoded JSON into what an annotation asks for."""
    if annotation is Any:
        return value
    try:
        if pydantic_types.adapter_for(annotation) is not None:
            return pydantic_types.from_json(annotation, value)
        return msgspec.convert(value, annotation, str_keys=True, dec_hook=pydantic_types.from_json)
    except (msgspec.ValidationError, TypeError, RecursionError) as error:
        raise CopyError(str(error)) from None


def load_stored(text: str, annotation: Any, plain: Any = None) -> Any:
    """What `json_values.dump` was given, as an annotation asks for it. Raises `CopyError`.

    `plain` spares a caller that has decoded the text from doing so again.
    """
    decoded = from_json(text) if plain is None else plain
    return json_values.load(text, annotation, lambda _, shape: fit(decoded, shape))


def error_text(error: BaseException) -> str:
    """What a client is told of an exception."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return well_formed(str(error) or type(error).__name__)
