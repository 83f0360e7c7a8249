"""Nothing is shared between actors: values cross by being encoded, errors by being cloned."""

import copy
from contextlib import suppress
from typing import Any

import msgspec

from agentsrt.runtime.calls.pydantic_types import adapter_for, from_copy, from_json, to_copy
from agentsrt.runtime.errors import CopyError, again

MAX_CAUSES = 8
WHAT_TO_USE = "Use plain data, a msgspec.Struct, a dataclass or a pydantic model."

_encoder = msgspec.msgpack.Encoder(enc_hook=to_copy)


def pack(value: object) -> bytes:
    try:
        return _encoder.encode(value)
    except (TypeError, OverflowError, RecursionError, UnicodeError, msgspec.EncodeError) as error:
        raise CopyError(f"Cannot copy this value: {error}. {WHAT_TO_USE}") from None


def unpack(data: bytes, annotation: Any = Any) -> Any:
    try:
        if adapter_for(annotation) is not None:
            return from_copy(annotation, msgspec.msgpack.decode(data))
        return msgspec.msgpack.decode(data, type=annotation, dec_hook=from_copy)
    except (msgspec.ValidationError, TypeError) as error:
        raise CopyError(str(error)) from None


def decode_json(text: str, annotation: Any) -> Any:
    """Raises `msgspec.DecodeError`, or `TypeError` for an annotation that JSON cannot hold."""
    if adapter_for(annotation) is not None:
        return from_json(annotation, msgspec.Raw(text))
    return msgspec.json.decode(text, type=annotation, dec_hook=from_json)


def remote_copy(error: BaseException, causes_left: int = MAX_CAUSES) -> BaseException:
    """The error as a caller gets it: same class, message, attributes and causes."""
    clone = again(error)
    for name, value in vars(error).items():
        with suppress(Exception):
            vars(clone)[name] = copy.deepcopy(value)
    vars(clone)["remote"] = True
    if error.__cause__ is not None and causes_left:
        clone.__cause__ = remote_copy(error.__cause__, causes_left - 1)
    return clone.with_traceback(error.__traceback__)
