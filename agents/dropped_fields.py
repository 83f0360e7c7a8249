"""Finds the fields of a stored state that its type would ignore, and so lose at the next write.

A field that is missing once the state has been loaded and written again is only a suspect: it may
have an alias, equal a default that is left out, or feed a validator. So the type itself is asked.
If the result is the same with nonsense in that field, and without the field, nothing reads it.
That works alike for every kind of record, with no knowledge of any.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from agentsrt.agents import wire
from agentsrt.runtime.calls.json_values import dump, keeping_unchanged
from agentsrt.runtime.calls.pydantic_types import schema_of

MAX_SUSPECTS = 200
"""Each costs up to two loads of the state. Alike items of a list or a dict count as one."""
MAX_KEYS_TRIED = 8
"""Once this many undeclared keys of one object have proved to be read, it is taken for a dict."""

_NONSENSE = "\0 nonsense"


def dropped_fields(stored: str, shape: Any) -> list[str]:
    """Paths such as `orders[*].note`. The keys of a dict are data, so they too show as `[*]`."""
    return _Search(stored, shape).paths()


class _Search:
    def __init__(self, stored: str, shape: Any) -> None:
        self._shape = shape
        self._stored = stored
        self._plain = wire.from_json(stored)
        self._kept, self._kept_again = self._reloaded(), self._reloaded()
        self._verdicts: dict[tuple[object, ...], bool] = {}

    def paths(self) -> list[str]:
        return sorted({path.removeprefix(".") for path in self._walk(self._plain, self._kept, "")})

    def _walk(self, stored: Any, kept: Any, path: str) -> Iterator[str]:
        if stored == kept or not isinstance(stored, dict | list):
            return
        kept = _by_key(kept) if type(kept) is type(stored) else {}
        tries_left = MAX_KEYS_TRIED
        for key, value in _by_key(stored).items():
            if key not in kept and tries_left:
                if self._is_ignored(stored, key, path, len(kept)):
                    yield f"{path}[{key}]" if isinstance(stored, list) else f"{path}.{key}"
                    continue
                tries_left -= isinstance(key, str) and key not in self._field_names
            if isinstance(value, dict | list) and value != kept.get(key):
                step = f".{key}" if key in self._field_names else "[*]"
                yield from self._walk(value, kept.get(key), path + step)

    def _is_ignored(self, holder: Any, key: str | int, path: str, kept_size: int) -> bool:
        if isinstance(holder, list):
            if not 0 < kept_size == key:  # Only a record that is stored as an array loses its end.
                return False
            suspect: tuple[object, ...] = (path, key)
        else:
            suspect = (path, key, *holder)
        if suspect not in self._verdicts and len(self._verdicts) < MAX_SUSPECTS:
            self._verdicts[suspect] = self._try_without(holder, key)
        return self._verdicts.get(suspect, False)

    def _try_without(self, holder: Any, key: str | int) -> bool:
        original = holder.copy()
        try:
            holder[key] = _NONSENSE
            if not _is_same(self._reloaded(), self._kept, self._kept_again):
                return False
            del holder[key]
            return _is_same(self._reloaded(), self._kept, self._kept_again)
        except Exception:  # The app's validators may raise anything at nonsense.
            return False
        finally:
            holder.clear()
            (holder.extend if isinstance(holder, list) else holder.update)(original)

    def _reloaded(self) -> Any:
        loaded = wire.load_stored(dump(keeping_unchanged(self._plain, self._stored)), self._shape)
        return wire.from_json(wire.to_json(loaded, to_load=True))

    @cached_property
    def _field_names(self) -> set[str]:
        try:
            return set(_properties_in(schema_of(self._shape)))
        except Exception:  # A type need not have a schema. Its paths are then only vaguer.
            return set()


def _by_key(holder: dict[str, Any] | list[Any]) -> dict[Any, Any]:
    return dict(holder) if isinstance(holder, dict) else dict(enumerate(holder))


def _is_same(tried: Any, kept: Any, kept_again: Any) -> bool:
    """Leaves out what differs between any two loads, such as a default that is a fresh id."""
    if kept == kept_again:
        return bool(tried == kept)
    if not isinstance(kept, dict | list) or type(kept_again) is not type(kept):
        return True
    if type(tried) is not type(kept):
        return False
    ours, first, second = _by_key(tried), _by_key(kept), _by_key(kept_again)
    return len(ours) == len(first) and all(
        _is_same(ours.get(key), first[key], second.get(key)) for key in first
    )


def _properties_in(schema: object) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(properties := schema.get("properties"), dict):
            yield from properties
        schema = list(schema.values())
    if isinstance(schema, list):
        for each in schema:
            yield from _properties_in(each)
