"""Exceptions between nodes: same class, message, attributes and causes, and never by pickle.

What cannot be copied is left out. Neither function may raise: a call's reply depends on it.
"""

import traceback
from contextlib import suppress

from agentsrt.runtime.calls.copying import MAX_CAUSES
from agentsrt.runtime.cluster import values
from agentsrt.runtime.cluster.frames import Fault
from agentsrt.runtime.errors import CopyError

MAX_TRACE_FRAMES = 20


def describe(error: BaseException, causes_left: int = MAX_CAUSES) -> Fault:
    attributes = {name: _dumped(value) for name, value in vars(error).items()}
    cause = error.__cause__ if causes_left else None
    # An OSError keeps its file name outside `args`, but hands it over for copying.
    args = OSError.__reduce__(error)[1] if isinstance(error, OSError) else error.args
    return Fault(
        lineage=[values.name_of(cls) for cls in type(error).__mro__],
        message=_encodable(_message_of(error)),
        args=_dumped(args),
        attributes={name: value for name, value in attributes.items() if value is not None},
        trace=_encodable("".join(traceback.format_tb(error.__traceback__, -MAX_TRACE_FRAMES))),
        cause=None if cause is None else describe(cause, causes_left - 1),
    )


def rebuild(fault: Fault) -> Exception:
    cls = _class_of(fault)
    error = _instance_of(cls, fault)
    for name, value in fault.attributes.items():
        with suppress(CopyError):
            vars(error)[name] = values.load(value)
    if fault.trace:
        with suppress(TypeError):  # Its `__notes__` may be anything.
            error.add_note(f"Raised on another node:\n{fault.trace.rstrip()}")
    if fault.cause is not None:
        error.__cause__ = rebuild(fault.cause)
    return error


def _class_of(fault: Fault) -> type[Exception]:
    """If this node has not loaded the class, a stand-in with its name and nearest known base."""
    base: type[Exception] = Exception
    for depth, name in enumerate(fault.lineage):
        known = values.loaded_class(*name)
        # A group's members cannot be copied, and it cannot be made without them.
        if known and issubclass(known, Exception) and not issubclass(known, BaseExceptionGroup):
            if depth == 0:
                return known
            base = known
            break
    module, qualified = fault.lineage[0]
    members = {"__module__": module, "__str__": lambda _: fault.message}
    own_name = qualified.rpartition(".")[2]
    try:
        return type(own_name, (base,), members)
    except Exception:  # The base has rules for its subclasses.
        return type(own_name, (Exception,), members)


def _instance_of(cls: type[Exception], fault: Fault) -> Exception:
    args: tuple[object, ...] = (fault.message,)
    if fault.args is not None:
        with suppress(CopyError):
            args = values.load(fault.args)
    with suppress(Exception):
        error = cls(*args)
        if not isinstance(error, OSError):
            error.args = args
        return error
    # Its constructor does not take its own `args`.
    with suppress(Exception):
        error = cls.__new__(cls, *args)
        error.args = args
        return error
    return RuntimeError(f"{cls.__name__}: {fault.message}")


def _dumped(value: object) -> bytes | None:
    try:
        return values.dump(value)
    except CopyError:
        return None


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return type(error).__name__


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
