"""Nothing is shared between actors: values cross by being encoded, errors by being cloned."""

import copy
import struct
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, get_args, get_origin

import msgspec
from msgspec.msgpack import Ext

from agentsrt.runtime.calls import notes
from agentsrt.runtime.calls.plainness import is_plain
from agentsrt.runtime.calls.pydantic_types import adapter_for, from_copy, from_json, to_copy
from agentsrt.runtime.errors import CopyError, again

MAX_CAUSES = 8
WHAT_TO_USE = "Use plain data, a msgspec.Struct, a dataclass or a pydantic model."

Refer = Callable[[object], bytes | None]
"""Is offered each object that cannot be copied, and may give bytes that stand for it."""
Resolve = Callable[[bytes], object]

_REFERENCE = 100
_NOTED = b"\xc1"
"""No MessagePack starts with this byte. A head, a note and the plain form follow it."""
_HEAD = struct.Struct("!c?I")
"""The mark, whether the plain form is wrong without the note, and the note's length."""
_INTEGERS = range(-(2**63), 2**64)
_MAP_HEADS = {0xDE: 3, 0xDF: 5} | dict.fromkeys(range(0x80, 0x90), 1)
"""The first byte of a map, and the length of its head."""
_ARRAY_HEAD = struct.Struct("!BI")
_BINARY = (bytes, bytearray, memoryview)
_UNENCODABLE = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)

_encoder = msgspec.msgpack.Encoder(enc_hook=to_copy)


def pack(value: object, refer: Refer | None = None) -> bytes:
    """Plain data is plain MessagePack. Any other value has a note in front of that."""
    try:
        hook = to_copy if refer is None else partial(_refer_or_copy, refer)
        try:
            plain, needs_note = msgspec.msgpack.encode(value, enc_hook=hook), False
        except OverflowError:
            plain, needs_note = _with_long_integers(value, hook), True
        if not needs_note and is_plain(value):
            return plain
        if (note := _note_for(value, plain, hook)) is None:
            if needs_note:
                raise OverflowError("an integer in it has more than 64 bits")
            return plain
        seal = notes.sealed(note, plain)
        return _HEAD.pack(_NOTED, needs_note, len(seal)) + seal + plain
    except _UNENCODABLE as error:
        raise _cannot_copy(error) from None


def pack_plain(value: object) -> bytes:
    """With no note, for a reader that has tags of its own."""
    try:
        return _encoder.encode(value)
    except _UNENCODABLE as error:
        raise _cannot_copy(error) from None


def _cannot_copy(error: Exception) -> CopyError:
    if isinstance(error, CopyError):  # From `refer`, which names its own cure.
        return error
    return CopyError(f"Cannot copy this value: {error}. {WHAT_TO_USE}")


def _refer_or_copy(refer: Refer, value: object) -> Any:
    return to_copy(value) if (data := refer(value)) is None else Ext(_REFERENCE, data)


def _with_long_integers(value: object, hook: Callable[[object], Any]) -> bytes:
    """MessagePack stops at 64 bits. A longer one is written as text, which its note undoes."""

    def shorten(plain: Any) -> Any:
        if type(plain) is dict:
            return {shorten(key): shorten(each) for key, each in plain.items()}
        if type(plain) in (list, tuple):
            return tuple(map(shorten, plain))
        return hex(plain) if type(plain) is int and plain not in _INTEGERS else plain

    kept = (*_BINARY, datetime, Ext)
    return _encoder.encode(shorten(msgspec.to_builtins(value, builtin_types=kept, enc_hook=hook)))


def _note_for(value: object, plain: bytes, hook: Callable[[object], Any]) -> notes.Note:
    # A reference may be a key, and an `Ext` cannot be hashed.
    decoded = _decode(plain, lambda _, data: bytes(data))
    noter = notes.Noter(lambda part: _decode(_with_long_integers(part, hook), None), is_json=False)
    return noter.of(value, decoded)


def _decode(data: bytes, ext_hook: Callable[[int, memoryview], Any] | None) -> Any:
    """Without an annotation. msgspec cannot read a map whose keys are records, which are maps."""
    try:
        return msgspec.msgpack.decode(data, ext_hook=ext_hook)
    except msgspec.DecodeError as error:
        if "hashable" not in str(error):
            raise
    if head := _MAP_HEADS.get(data[0]):  # It is read as an array of keys and values.
        entries = int.from_bytes(data[1:head]) if head > 1 else data[0] & 0x0F
        data = _ARRAY_HEAD.pack(0xDD, 2 * entries) + data[head:]
    raw = msgspec.msgpack.decode(data, type=list[msgspec.Raw])
    parts = [_decode(bytes(each), ext_hook) for each in raw]
    return dict(zip(map(notes.as_key, parts[::2]), parts[1::2], strict=True)) if head else parts


def unpack(data: bytes, annotation: Any = Any, resolve: Resolve | None = None) -> Any:
    ext_hook = None if resolve is None else partial(_resolved, resolve)
    try:
        if data[:1] == _NOTED:
            needs_note, seal, data = _parts(data)
            if (note := notes.unsealed(seal, data)) is not None:
                read = partial(_decode, data, ext_hook)
                if annotation is Any:
                    return notes.restored(read(), note)
                with suppress(*() if needs_note else (CopyError,)):
                    return fit_given(read, note, annotation, lesser="int" if needs_note else None)
        if annotation is Any:
            return _decode(data, ext_hook)
        if adapter_for(annotation) is not None:
            return from_copy(annotation, _decode(data, ext_hook))
        return msgspec.msgpack.decode(data, type=annotation, dec_hook=from_copy, ext_hook=ext_hook)
    except (msgspec.DecodeError, TypeError) as error:
        raise CopyError(str(error)) from None


def _resolved(resolve: Resolve, code: int, data: memoryview) -> object:
    return resolve(bytes(data)) if code == _REFERENCE else Ext(code, bytes(data))


def fit_given(
    read: Callable[[], Any],
    note: notes.Note,
    annotation: Any,
    *,
    is_json: bool = False,
    lesser: str | None = None,
) -> Any:
    """Fits the value as it was given, and failing that with only one kind put right.

    An annotation may want a part in its plain form, as `str` does a UUID. That must not cost the
    times beside it their zones. Raises `CopyError`, upon which the plain form may yet fit.
    """

    def convert(given: Any, shape: Any) -> Any:
        kept = None if is_json else _BINARY
        return msgspec.convert(given, shape, str_keys=is_json, builtin_types=kept, dec_hook=custom)

    def custom(shape: Any, given: Any) -> Any:
        cls = get_origin(shape) or shape
        if cls not in notes.MAPPINGS.values():
            return from_copy(shape, given)
        keys, values, *_ = *get_args(shape), Any, Any
        return cls(convert(given, dict[keys, values]))  # type: ignore[valid-type]

    for only in (None, lesser or "datetime"):
        try:
            given = notes.restored(read(), note, only)
            if adapter_for(annotation) is not None:
                return from_copy(annotation, given)
            return convert(given, annotation)
        except Exception as error:  # A validator that expects text may raise anything.
            problem = str(error)
    raise CopyError(problem)


def split(packed: bytes) -> tuple[bytes, bytes | None]:
    """What an earlier release reads as it always has, and the note that `join` puts back.

    A value that such a release could not hold stays whole, so that it fails to decode there.
    """
    if packed[:1] != _NOTED:
        return packed, None
    needs_note, seal, plain = _parts(packed)
    return (packed, None) if needs_note else (plain, seal)


def join(plain: bytes, seal: bytes | None) -> bytes:
    if seal is None or plain[:1] == _NOTED:
        return plain
    return _HEAD.pack(_NOTED, False, len(seal)) + seal + plain


def without_note(packed: bytes) -> bytes:
    """For a node of an earlier release."""
    return split(packed)[0]


def plain_size(packed: bytes) -> int:
    """What counts against a limit. A note does not: it grows no faster than its value."""
    if packed[:1] != _NOTED:
        return len(packed)
    return len(packed) - _HEAD.size - int(_HEAD.unpack_from(packed)[2])


def _parts(packed: bytes) -> tuple[bool, bytes, bytes]:
    _, needs_note, length = _HEAD.unpack_from(packed)
    end = _HEAD.size + length
    return needs_note, packed[_HEAD.size : end], packed[end:]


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
