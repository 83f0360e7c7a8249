"""A stored call: the name of one of the actor's methods, and a JSON payload for it."""

import logging
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from agentsrt.runtime.actor import Actor
from agentsrt.runtime.aio.crossing import call_app
from agentsrt.runtime.calls.copying import WHAT_TO_USE, decode_json
from agentsrt.runtime.calls.pydantic_types import to_stored
from agentsrt.runtime.calls.signatures import Signature
from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.errors import CopyError, UnknownMethodError

Callback = str | Callable[..., object]


def to_json(value: object, order: Literal["sorted"] | None = None) -> str:
    try:
        return msgspec.json.encode(value, order=order, enc_hook=to_stored).decode()
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError) as error:
        raise CopyError(f"Cannot store this value as JSON: {error}. {WHAT_TO_USE}") from None


def from_json(text: str | None) -> Any:
    return None if text is None else msgspec.json.decode(text)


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


def check_call(actor: Actor, name: str, payload: str) -> None:
    """Find a mistake now, while there is a caller to tell."""
    method = getattr(actor, name, None)
    if not callable(method):
        raise UnknownMethodError(f"{type(actor).__name__} has no method {name!r} to call back.")
    _arguments(method, payload, None)


async def call_back(actor: Actor, name: str, payload: str, details: object) -> None:
    method = getattr(actor, name, None)
    if not callable(method):
        cure = "Jobs outlive code updates: if you renamed the method, keep its old name too."
        log(logging.WARNING, "job:missing_callback", actor=str(actor.ctx.id), method=name, fix=cure)
        return
    args, kwargs = _arguments(method, payload, details)
    await call_app(method, *args, **kwargs)


def _arguments(method: Callable[..., object], payload: str, details: object) -> tuple[Any, Any]:
    """As many of the payload and the details as the method takes."""
    signature = Signature.of_callable(method)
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
            return decode_json(payload, annotation())
        except (msgspec.ValidationError, TypeError) as error:
            raise CopyError(str(error)) from None

    return signature.bind(given, {}, load)
