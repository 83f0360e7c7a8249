"""What a value's plain form, in JSON or MessagePack, does not say about it.

The plain form is what browsers and earlier releases read. In it a set is a list, a date is a text
and a time has lost its zone. A note is the difference between the two: a tree that mirrors the
value, and has `None` wherever the plain form is right. It names only the kinds in this module, so
reading one imports nothing, and an app's own class comes back only through an annotation.
"""

import zlib
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain
from typing import Any
from uuid import UUID

import msgspec

from agentsrt.runtime.calls import zones
from agentsrt.runtime.calls.plainness import is_plain, is_record
from agentsrt.runtime.calls.pydantic_types import as_python, is_pydantic

Note = Any
"""`None`, or a kind, a detail, and the notes of the parts: a list by position, or a dict by key."""

_MANY = 8
"""With this many parts, it pays to look at them all at once."""
_ROW = ["tuple", None, None]
"""A tuple of plain data, of which a query's result has many."""
_COMPRESSED_FROM_BYTES = 128
_CHECKSUM_BYTES = 4
_ZLIB_MARK = b"\x78"

MAPPINGS: dict[str, Any] = {each.__name__: each for each in (OrderedDict, Counter)}
"""The detail of such a note is the order of the entries, and its one part is the dict's note."""
_COLLECTIONS: dict[str, Any] = {each.__name__: each for each in (tuple, set, frozenset)}
_TEXTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], object]]] = {
    "datetime": (datetime, zones.to_text, datetime.fromisoformat),
    "time": (time, zones.to_text, time.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "timedelta": (timedelta, msgspec.to_builtins, lambda text: msgspec.convert(text, timedelta)),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "int": (int, hex, lambda text: int(text, 16)),
}
_SCALARS = frozenset({str, int, float, bool, type(None), bytes})


class RecordKey(dict[Any, Any]):
    """The fields of a record that was a dict's key, which must be hashable."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def as_key(plain: Any) -> Any:
    if isinstance(plain, dict):
        return RecordKey({name: as_key(each) for name, each in plain.items()})
    return tuple(map(as_key, plain)) if type(plain) in (list, tuple) else plain


class Noter:
    """Finds the notes for one format. `plain_form` gives what a value is read as in it."""

    def __init__(self, plain_form: Callable[[object], Any], *, is_json: bool) -> None:
        self._plain_form = plain_form
        self._is_json = is_json

    def of(self, value: Any, plain: Any) -> Note:
        # Classes are tested, not objects: a stub answers for its actor's class and attributes.
        cls = type(value)
        if cls in _SCALARS and cls is type(plain) and value == plain:
            return None
        if cls in (list, dict) and len(value) >= _MANY and self._is_plain(value, plain):
            return None
        if issubclass(cls, Enum):
            return self.of(value.value, plain)
        if issubclass(cls, dict):
            return self._dict(value, plain) if cls is dict else self._mapping(value, plain)
        if issubclass(cls, (list, tuple, set, frozenset, deque)):
            kind = next((name for name, each in _COLLECTIONS.items() if issubclass(cls, each)), "")
            return self._sequence(kind, value, plain)
        if issubclass(cls, msgspec.Struct):
            return self._struct(value, plain)
        if is_pydantic(cls):
            dumped = as_python(value, like_stored=self._is_json)
            return None if type(dumped) is cls else self.of(dumped, plain)
        if is_record(cls) and isinstance(plain, dict):
            return self._fields(((name, getattr(value, name)) for name in plain), plain)
        return _leaf(value, plain)

    def _is_plain(self, value: object, plain: Any) -> bool:
        return is_plain(value, in_json=self._is_json) and bool(value == plain)

    def _sequence(self, kind: str, items: Any, plain: Any) -> Note:
        if type(plain) not in (list, tuple) or len(items) != len(plain):
            return None  # A model's serializer has given it a form of its own.
        if self._is_json and kind in ("set", "frozenset"):
            items = self._lined_up(list(items), plain)
        are_rows = len(items) >= _MANY and set(map(type, items)) == {tuple}
        if are_rows and self._is_plain(list(map(list, items)), plain):
            return kind, None, [_ROW] * len(items)
        parts = list(map(self.of, items, plain))
        if any(parts):
            return kind, None, parts
        return (kind, None, None) if kind else None

    def _lined_up(self, members: list[Any], plain: list[Any]) -> list[Any]:
        """A model's dump holds a copy of each set, whose members may come in another order."""
        if members == plain:
            return members
        with suppress(TypeError, KeyError):  # Only the model can write them.
            by_form = dict(zip(map(repr, self._plain_form(members)), members, strict=True))
            if len(by_form) == len(members):
                return [by_form[repr(each)] for each in plain]
        return members

    def _mapping(self, value: dict[Any, Any], plain: Any) -> Note:
        written = dict(dict.items(value))  # The encoder does not see what `move_to_end` did.
        note = self._dict(written, plain)
        kind = next((name for name, each in MAPPINGS.items() if isinstance(value, each)), None)
        if kind is None or type(plain) is not dict:
            return note
        places = {key: place for place, key in enumerate(written)}
        return kind, None if list(value) == list(written) else [places[k] for k in value], [note]

    def _dict(self, value: dict[Any, Any], plain: Any) -> Note:
        if type(plain) is not dict:
            return None
        if all(type(key) is str for key in value):
            return self._fields(value.items(), plain)
        given = _flat(value)
        # Two keys may have one plain form, as 1 and "1" have. The note then holds every entry.
        whole = None if len(plain) == len(value) else self._plain_form(given)
        parts = list(map(self.of, given, whole or _flat(plain)))
        return ("pairs", whole, parts) if whole or any(parts) else None

    def _struct(self, value: msgspec.Struct, plain: Any) -> Note:
        fields = msgspec.structs.astuple(value)
        if isinstance(plain, dict):
            return self._fields(zip(value.__struct_encode_fields__, fields, strict=True), plain)
        tag = value.__struct_config__.tag
        return self._sequence("", (fields if tag is None else (tag, *fields))[: len(plain)], plain)

    def _fields(self, fields: Iterable[tuple[str, object]], plain: dict[str, Any]) -> Note:
        parts = {}
        for name, each in fields:
            if name in plain and (note := self.of(each, plain[name])):
                parts[name] = note
        return ("", None, parts) if parts else None


def _leaf(value: Any, plain: Any) -> Note:
    """A detail holds the value itself only where the plain form cannot be parsed for it."""
    cls = type(value)
    if cls in (bytes, bytearray, memoryview):
        data = bytes(value)
        is_there = plain == (data if type(plain) is bytes else b64encode(data).decode())
        return "bytearray" if cls is bytearray else "bytes", None if is_there else data, None
    if cls in _SCALARS and cls is not int:
        return "is", value, None
    for kind, (base, to_text, _) in _TEXTS.items():
        if issubclass(cls, base):
            zone = zones.zone_of(value) if base in (datetime, time) else None
            text = to_text(value)
            if type(plain) is datetime and zone is None and text == to_text(plain):
                return None
            return kind, (None if text == plain else text, zone), None
    return None


def restored(plain: Any, note: Note, only: str | None = None) -> Any:
    """The value as it was given, or with only one kind put right. It may change `plain`."""
    if note is None:
        return plain
    kind, detail, parts = note
    if kind == "pairs":
        flat = [restored(*each, only) for each in zip(detail or _flat(plain), parts, strict=True)]
        keys = map(as_key, flat[::2]) if detail else flat[::2]
        return dict(zip(keys, flat[1::2], strict=True))
    if kind in MAPPINGS:
        entries = list(restored(plain, parts[0], only).items())
        if detail is not None and len(detail) == len(entries):
            entries = [entries[place] for place in detail]
        return MAPPINGS[kind](dict(entries))
    if type(parts) is dict:
        for name, part in parts.items():
            plain[name] = restored(plain[name], part, only)
    elif parts and parts.count(_ROW) == len(parts):
        plain = type(plain)(map(tuple, plain))
    elif parts is not None:  # The plain form of a key is a tuple.
        plain = type(plain)([restored(*each, only) for each in zip(plain, parts, strict=True)])
    return _as_kind(kind, detail, plain) if only in (None, kind) else plain


def _as_kind(kind: str, detail: Any, plain: Any) -> Any:
    if kind in _COLLECTIONS:
        with suppress(TypeError):  # Records are dicts here, which a set cannot hold.
            return _COLLECTIONS[kind](plain)
    elif kind in _TEXTS:
        text, zone = detail
        value: Any = _TEXTS[kind][2](plain if text is None else text)
        return value if zone is None else zones.in_zone(value, zone)
    elif kind in ("bytes", "bytearray"):
        if detail is None:
            detail = plain if type(plain) is bytes else b64decode(plain)
        return detail if kind == "bytes" else bytearray(detail)
    elif kind == "is":
        return detail
    return plain


def part_of(note: Note, index: int) -> Note:
    """Of one item in a list or a tuple."""
    return None if note is None or note[2] is None else note[2][index]


def _flat(entries: dict[Any, Any]) -> list[Any]:
    return list(chain.from_iterable(entries.items()))


def sealed(note: Note, plain: bytes) -> bytes:
    """With a checksum, since an earlier release may replace the plain form and leave the note."""
    data = msgspec.msgpack.encode(note)
    if len(data) >= _COMPRESSED_FROM_BYTES:
        data = zlib.compress(data, 1)
    return _checksum(data, plain) + data


def unsealed(seal: bytes, plain: bytes) -> Note:
    """`None` if it was not made for this plain form."""
    checksum, data = seal[:_CHECKSUM_BYTES], seal[_CHECKSUM_BYTES:]
    if not data or checksum != _checksum(data, plain):
        return None
    return msgspec.msgpack.decode(zlib.decompress(data) if data[:1] == _ZLIB_MARK else data)


def _checksum(data: bytes, plain: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(plain)).to_bytes(_CHECKSUM_BYTES)
