"""Values that are stored as JSON: state, payloads, and what workflows and fibers keep.

JSON has no place for a note but the white space after it, so one is written there, in base 4. The
text thus stays the same JSON to SQLite, to the console and to an earlier release, and a note can
never be stored, replaced or deleted apart from its value. Plain data has no note.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec

from agentsrt.runtime.calls import notes
from agentsrt.runtime.calls.copying import WHAT_TO_USE, decode_json, fit_given
from agentsrt.runtime.calls.plainness import is_plain
from agentsrt.runtime.calls.pydantic_types import to_stored
from agentsrt.runtime.errors import CopyError

_BLANKS = " \t\n\r"
_FROM_HEX = {ord(f"{n:x}"): _BLANKS[n // 4] + _BLANKS[n % 4] for n in range(16)}
_TO_DIGITS = str.maketrans(_BLANKS, "0123")

_encoder = msgspec.json.Encoder(enc_hook=to_stored)
_noter = notes.Noter(lambda value: msgspec.json.decode(_encoder.encode(value)), is_json=True)


def dump(value: object, *, loaded_from: str | None = None) -> str:
    """Raises `CopyError`. A value that is still what `loaded_from` gave keeps that text's note."""
    try:
        text = _encoder.encode(value).decode()
        if loaded_from is not None and text == plain_json(loaded_from):
            return loaded_from
        if is_plain(value, in_json=True):
            return text
        return _with_note(text, _noter.of(value, msgspec.json.decode(text)))
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError) as error:
        raise CopyError(f"Cannot turn this value into JSON: {error}. {WHAT_TO_USE}") from None


def load(
    text: str, annotation: Any = Any, read_plain: Callable[[str, Any], Any] = decode_json
) -> Any:
    """`read_plain` decides what fits the annotation, and what is raised if it does not."""
    if text[-1:] not in _BLANKS or (note := _note_in(text)) is None:
        return read_plain(text, annotation)
    if annotation is Any:
        return notes.restored(msgspec.json.decode(text), note)

    def as_given() -> Any:
        return fit_given(lambda: msgspec.json.decode(text), note, annotation, is_json=True)

    try:
        value = read_plain(text, annotation)
    except (CopyError, msgspec.ValidationError):
        if _is_needed(note):
            with suppress(CopyError):
                return as_given()
        raise
    with suppress(CopyError):
        return as_given()
    return value


def plain_json(text: str) -> str:
    """Without the note, as a client is sent it."""
    return text.rstrip(_BLANKS)


def items_of(text: str) -> list[str]:
    """The text of each item in a list or a tuple, so that each can have its own annotation."""
    note, items = _note_in(text), msgspec.json.decode(text, type=list[msgspec.Raw])
    return [
        _with_note(bytes(each).decode(), notes.part_of(note, index))
        for index, each in enumerate(items)
    ]


def keeping_unchanged(new: Any, before: str | None) -> Any:
    """For an edited plain form of `before`. Parts that it leaves alone are as they were given."""
    if before is None or (note := _note_in(before)) is None:
        return new
    return _kept(new, msgspec.json.decode(before), note)


def _kept(new: Any, old: Any, note: notes.Note) -> Any:
    if note is None:
        return new
    if new == old and any(form(new) == form(old) for form in (_encoder.encode, _form)):
        return notes.restored(old, note)
    kind, whole, parts = note
    if kind in notes.MAPPINGS:
        entries = _kept(new, old, parts[0])
        return notes.MAPPINGS[kind](entries) if type(entries) is dict else entries
    if type(new) is dict and kind == "pairs" and whole is None:
        known = dict(zip(old, zip(parts[::2], parts[1::2], strict=True), strict=True))
        entries = ((key, each, *known.get(key, (None, None))) for key, each in new.items())
        return {
            notes.restored(key, of_key): _kept(each, old.get(key), of_value)
            for key, each, of_key, of_value in entries
        }
    if type(new) is dict and type(parts) is dict:
        return {key: _kept(each, old.get(key), parts.get(key)) for key, each in new.items()}
    if type(new) is list and type(old) is list and parts is not None:
        return _kept_items(new, old, parts)
    return new


def _kept_items(new: list[Any], old: list[Any], parts: list[notes.Note]) -> list[Any]:
    """An item that has only moved is found by its JSON. The rest are paired in order."""
    places = defaultdict[bytes, deque[int]](deque)
    for place, each in enumerate(old):
        places[_form(each)].append(place)
    found = [same.popleft() if (same := places[_form(each)]) else None for each in new]
    edited = iter(sorted(chain.from_iterable(places.values())))
    origins = [next(edited, None) if place is None else place for place in found]
    return [
        each if place is None else _kept(each, old[place], parts[place])
        for each, place in zip(new, origins, strict=True)
    ]


def _form(plain: Any) -> bytes:
    """Equal for data that a browser cannot tell apart, as 1 and 1.0, but not for 1 and `True`."""
    return _encoder.encode(_canonical(plain))


def _canonical(plain: Any) -> Any:
    if type(plain) is dict:
        return {str(key): _canonical(plain[key]) for key in sorted(plain, key=str)}
    if type(plain) is list:
        return list(map(_canonical, plain))
    return int(plain) if type(plain) is float and plain.is_integer() else plain


def with_sets_sorted(text: str) -> Any:
    """The plain form, the same in any process. The order of a set of texts is not."""
    return _sorted(msgspec.json.decode(text), _note_in(text))


def _sorted(plain: Any, note: notes.Note) -> Any:
    if note is None:
        return plain
    kind, whole, parts = note
    if kind in notes.MAPPINGS:
        return _sorted(plain, parts[0])
    if type(plain) is list:
        items = list(map(_sorted, plain, parts)) if parts else plain
        return sorted(items, key=_form) if kind in ("set", "frozenset") else items
    if type(plain) is dict and whole is None:
        by_key = dict(zip(plain, parts[1::2], strict=True)) if kind == "pairs" else parts
        return {key: _sorted(each, by_key.get(key)) for key, each in plain.items()}
    return plain


def _is_needed(note: notes.Note) -> bool:
    """NaN and the infinities are null in JSON, and msgspec makes no `Counter` of an object."""
    if note is None:
        return False
    kind, detail, parts = note
    inner = parts.values() if type(parts) is dict else parts or ()
    return type(detail) is float or kind in notes.MAPPINGS or any(map(_is_needed, inner))


def _with_note(text: str, note: notes.Note) -> str:
    if note is None:
        return text
    text = plain_json(text)
    return text + notes.sealed(note, text.encode()).hex().translate(_FROM_HEX)


def _note_in(text: str) -> notes.Note:
    plain = plain_json(text)
    digits = text[len(plain) :].translate(_TO_DIGITS)
    if not digits or len(digits) % 4:
        return None
    return notes.unsealed(int(digits, 4).to_bytes(len(digits) // 4), plain.encode())
