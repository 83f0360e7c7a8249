"""A stored call: the name of one of the actor's methods, and a JSON payload for it."""

import re
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from inspect import Parameter
from typing import Any, Literal

import msgspec

from agentsrt.runtime.actor import Actor
from agentsrt.runtime.aio.crossing import call_app
from agentsrt.runtime.calls import json_values
from agentsrt.runtime.calls.copying import WHAT_TO_USE
from agentsrt.runtime.calls.pydantic_types import to_stored
from agentsrt.runtime.calls.signatures import Signature
from agentsrt.runtime.errors import CopyError, UnknownMethodError
from agentsrt.scheduler.jobs import Blocked
from agentsrt.scheduler.methods import find_method, former_names

Callback = str | Callable[..., object]


def to_json(value: object, order: Literal["sorted"] | None = None) -> str:
    """For our own records. An app's value goes through `json_values.dump`."""
    try:
        return msgspec.json.encode(value, order=order, enc_hook=to_stored).decode()
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError) as error:
        raise CopyError(f"Cannot store this value as JSON: {error}. {WHAT_TO_USE}") from None


def from_json(text: str | None) -> Any:
    return None if text is None else json_values.load(text)


def name_of(actor: Actor, callback: Callback) -> str:
    if isinstance(callback, str):
        return callback
    name = getattr(callback, "__name__", "")
    if getattr(actor, name, None) != callback or not callable(callback):
        raise UnknownMethodError(
            f"{callback!r} is not a method of this {type(actor).__name__}. A job outlives the "
            "instance, so only a method's name is stored: pass self.method, or its name."
        )
    return name


def all_names(actor: Actor, name: str) -> list[str]:
    """This name, then every other under which jobs reach the same method."""
    method = find_method(actor, name)
    current = name if callable(getattr(actor, name, None)) else getattr(method, "__name__", name)
    former = [old for cls in type(actor).__mro__ for old in former_names(vars(cls).get(current))]
    others = [each for each in (current, *former) if each != name]
    return [name, *(each for each in dict.fromkeys(others) if find_method(actor, each) == method)]


def check_call(actor: Actor, name: str, payload: str) -> None:
    """Find a mistake now, while there is a caller to tell."""
    if (method := find_method(actor, name)) is None:
        raise UnknownMethodError(f"{type(actor).__name__} has no method {name!r} to call back.")
    _arguments(method, payload, None)


def prepare_call(
    actor: Actor, name: str, payload: str | None, details: object, way_out: str
) -> Callable[[], Awaitable[object]]:
    """Raises `Blocked` if today's code cannot take it. `way_out` is the call that removes it."""
    if (method := find_method(actor, name)) is None:
        raise Blocked(
            name,
            f"{type(actor).__name__} has no method {name!r}. If you renamed it, put "
            f"@renamed_from({name!r}) above the method. To drop the job, call {way_out}.",
        )
    try:
        args, kwargs = _arguments(method, payload, details)
    except CopyError as error:
        raise Blocked(
            name,
            f"The stored payload no longer fits. {str(error).rstrip('.')}. Let the method take "
            f"the old shape too, as with defaults for new fields. To drop the job, call {way_out}.",
        ) from None
    return partial(call_app, method, *args, **kwargs)


def takes_schedule(parameters: Iterable[Parameter]) -> bool:
    """Whether a method that gets no payload asks for its schedule, by name or by annotation."""
    first = next(iter(parameters), None)
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        return False
    return first.name == "schedule" or re.search(r"\bSchedule\b", str(first.annotation)) is not None


def _arguments(
    method: Callable[..., object], payload: str | None, details: object
) -> tuple[Any, Any]:
    """As many of the payload and the details as the method takes."""
    signature = Signature.of_callable(method)
    if payload is None:
        only = [details] if takes_schedule(signature.parameters.values()) else []
        return signature.bind(only, {}, lambda value, annotation: value)
    takes = [
        each
        for each in signature.parameters.values()
        if each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD)
    ]
    given = [payload, details]
    if len(takes) == 1 and payload == "null" and takes[0].default is not takes[0].empty:
        given = []
    elif not any(each.kind is each.VAR_POSITIONAL for each in takes):
        given = given[: len(takes)]

    def load(value: object, annotation: Callable[[], Any]) -> object:
        if value is not payload:
            return value
        try:
            return json_values.load(payload, annotation())
        except (msgspec.ValidationError, TypeError) as error:
            raise CopyError(str(error)) from None

    return signature.bind(given, {}, load)
