"""Refuses a tool whose result could not be stored, before it has had its effect."""

import inspect
import typing
from collections.abc import Iterator
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec.inspect

from agentsrt.runtime.calls.copying import WHAT_TO_USE
from agentsrt.runtime.calls.pydantic_traits import traits_of
from agentsrt.runtime.calls.pydantic_types import adapter_for
from agentsrt.runtime.calls.signatures import Signature
from agentsrt.runtime.errors import CopyError

_COLLECTIONS = (dict, list, tuple, set, frozenset)


def check_result_type(tool: str, signature: Signature) -> None:
    """An annotation passes if it cannot be resolved, or if some real result could fit it."""
    try:
        annotation = signature.annotation("return")
    except (CopyError, TypeError, AttributeError):
        return
    for cls in _unfit_classes(annotation, set()):
        raise TypeError(
            f"The tool {tool} is declared to return {cls.__name__}, which cannot be turned into "
            f"JSON for the model. {WHAT_TO_USE}"
        )


def _unfit_classes(annotation: Any, seen: set[type]) -> Iterator[type]:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        found = [list(_unfit_classes(each, set(seen))) for each in parts if each is not NoneType]
        is_optional_field = bool(seen) and NoneType in parts
        if all(found) and not is_optional_field:
            yield from found[0]
    elif origin is not None:
        for each in () if origin is Literal else parts[:1] if origin is Annotated else parts:
            yield from _unfit_classes(each, seen)
    elif isinstance(annotation, type) and annotation not in seen:
        seen.add(annotation)
        if not _may_fit(annotation):
            yield annotation
        elif adapter_for(annotation) is None:
            for each in _field_types(annotation):
                yield from _unfit_classes(each, seen)


def _may_fit(cls: type) -> bool:
    if (adapter := adapter_for(cls)) is not None:
        return traits_of(adapter).has_serializers or not traits_of(adapter).has_arbitrary_types
    if issubclass(cls, _COLLECTIONS) or inspect.isabstract(cls) or vars(cls).get("_is_protocol"):
        return True
    with suppress(TypeError, NameError):  # It knows the class, and stumbled over a field.
        if isinstance(msgspec.inspect.type_info(cls), msgspec.inspect.CustomType):
            return any(map(_may_fit, type.__subclasses__(cls)))
    return True


def _field_types(cls: type) -> list[Any]:
    is_record = hasattr(cls, "__struct_fields__") or hasattr(cls, "__dataclass_fields__")
    with suppress(NameError, TypeError):
        if is_record or typing.is_typeddict(cls):
            hints = typing.get_type_hints(cls).values()
            return [each for each in hints if get_origin(each) is not typing.ClassVar]
    return []
