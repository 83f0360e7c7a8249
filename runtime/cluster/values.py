"""Values that have no annotation to be decoded by: an error's attributes, a request's scope.

Each record is sent with the name of its class. Decoding imports nothing, and builds only what
msgspec can build from data.
"""

import sys
from typing import Any

import msgspec
from msgspec.msgpack import Ext

from agentsrt.runtime.calls.copying import pack_plain, unpack
from agentsrt.runtime.errors import CopyError

_COLLECTIONS = (tuple, set, frozenset)
"""The code of each is its place here."""
_RECORD = len(_COLLECTIONS)
_BROKEN_TEXT = _RECORD + 1
_PAIRS = _RECORD + 2
"""A dict with keys that need tags, which cannot be hashed."""
_PLAIN = (type(None), bool, int, float, bytes)


def name_of(cls: type) -> tuple[str, str]:
    return cls.__module__, cls.__qualname__


def loaded_class(module: str, name: str) -> type | None:
    found: object = sys.modules.get(module)
    for step in name.split("."):
        found = getattr(found, "__dict__", {}).get(step)
    return found if isinstance(found, type) else None


def dump(value: object) -> bytes:
    """Raises only `CopyError`."""
    try:
        return pack_plain(_tagged(value))
    except RecursionError:
        raise CopyError("Cannot copy this value: it contains itself.") from None
    except Exception as error:
        raise _as_copy_error(error) from None


def load(data: bytes) -> Any:
    """Raises only `CopyError`."""
    try:
        return _decoder.decode(data)
    except Exception as error:
        raise _as_copy_error(error) from None


def _as_copy_error(error: Exception) -> CopyError:
    """A record's class is the app's code, so copying one may raise anything."""
    if isinstance(error, CopyError):
        return error
    return CopyError(f"Cannot copy this value: {type(error).__name__}: {error}")


def _tagged(value: Any) -> Any:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is str:
        return _text(value)
    if kind is list:
        return [_tagged(each) for each in value]
    if kind is dict:
        pairs = [(_tagged(key), _tagged(each)) for key, each in value.items()]
        has_tagged_key = any(isinstance(key, Ext) for key, _ in pairs)
        return Ext(_PAIRS, pack_plain(pairs)) if has_tagged_key else dict(pairs)
    if kind in _COLLECTIONS:
        return Ext(_COLLECTIONS.index(kind), pack_plain([_tagged(each) for each in value]))
    return Ext(_RECORD, pack_plain([*name_of(kind), pack_plain(value)]))


def _text(text: str) -> str | Ext:
    try:
        text.encode()
    except UnicodeEncodeError:
        return Ext(_BROKEN_TEXT, text.encode(errors="surrogatepass"))
    return text


def _untagged(code: int, data: memoryview) -> Any:
    if code == _BROKEN_TEXT:
        return bytes(data).decode(errors="surrogatepass")
    if code == _PAIRS:
        return dict(load(bytes(data)))
    if code != _RECORD:
        return _COLLECTIONS[code](load(bytes(data)))
    module, name, packed = unpack(bytes(data))
    if (cls := loaded_class(module, name)) is None:
        raise CopyError(
            f"This node has no class {module}.{name}. Define it at the top level of a module "
            "that the app imports."
        )
    return unpack(packed, cls)


_decoder = msgspec.msgpack.Decoder(ext_hook=_untagged)
