"""Tells quickly that a value needs no notes, which is true of most.

A loop over the items would take ten times as long as encoding them. So a value is looked at one
level at a time, by functions that loop in C.
"""

import dataclasses
from collections.abc import Callable, Iterable
from enum import Enum
from gc import get_referents
from math import isfinite
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

_Reader = Callable[[Any], Iterable[object]]

_JSON_LEAVES = frozenset({str, int, float, bool, type(None)})
_LEAVES = _JSON_LEAVES | {bytes}
_JSON_KINDS = _JSON_LEAVES | {list, dict}
_KINDS = _LEAVES | {list, dict}
_TEXT = frozenset({str})

_readers = WeakKeyDictionary[type, _Reader | None]()
"""Weak, so that the classes of reloaded code can leave memory."""


class _Probe:
    def __init__(self) -> None:
        self.part = "seen"


def _parts_of_copies(*level: Any) -> list[Any]:
    return get_referents(*[each.copy() if type(each) is dict else each for each in level])


_probe = _Probe()  # Its dict is an ordinary one once it has gone.
parts_of = get_referents if "seen" in get_referents(vars(_probe)) else _parts_of_copies
"""Of lists and dicts. Early releases of Python 3.13 see nothing in a dict that `vars` gave."""


def is_plain(value: object, *, in_json: bool = False) -> bool:
    """Call it only once the value has been encoded, which shows that it has no cycle."""
    if type(value) is str or type(value) is int or value is None:
        return True
    leaves, known = (_JSON_LEAVES, _JSON_KINDS) if in_json else (_LEAVES, _KINDS)
    level: list[Any] = [value]
    if type(value) is list or (type(value) is dict and not in_json):
        level = parts_of(value)
    kinds: set[type] = set(map(type, level))
    while True:
        if in_json and not _suits_json(level, kinds):
            return False
        if kinds <= leaves:
            return True
        if kinds <= known:
            level = parts_of(*level)  # Items and values, and keys unless all are text.
        else:
            readers = {cls: _reader_of(cls) for cls in kinds - known}
            if None in readers.values():
                return False
            records, level = level, parts_of(*[each for each in level if type(each) in known])
            for each in records:
                if read := readers.get(type(each)):
                    level += read(each)
        kinds = set(map(type, level))


def _suits_json(level: list[Any], kinds: set[type]) -> bool:
    # A sum that overflows only sends the value the long way.
    if float in kinds and not isfinite(sum([each for each in level if type(each) is float])):
        return False
    if dict not in kinds:
        return True
    dicts = level if len(kinds) == 1 else [each for each in level if type(each) is dict]
    return _TEXT.issuperset(map(type, set().union(*dicts)))


def is_record(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")


def _reader_of(cls: type) -> _Reader | None:
    try:
        return _readers[cls]
    except KeyError:
        return _readers.setdefault(cls, _new_reader(cls))


def _new_reader(cls: type) -> _Reader | None:
    """Gives the parts of an object that is written as nothing but those."""
    if issubclass(cls, msgspec.Struct):
        return msgspec.structs.astuple
    if issubclass(cls, Enum):
        return lambda member: (member.value,)
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
        return lambda record: [getattr(record, name, None) for name in names]
    if hasattr(cls, "__pydantic_extra__"):
        return lambda model: (*vars(model).values(), model.__pydantic_extra__)
    return None
