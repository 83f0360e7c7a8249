"""Asks the app's `authorize_approval` whether a client may answer."""

import inspect
import logging
import re
from typing import Any

from agentsrt.agents.chat.app import ChatApp
from agentsrt.agents.chat.consent.requests import PendingApproval
from agentsrt.agents.connections import Connection
from agentsrt.agents.overrides import check_hooks
from agentsrt.agents.rpc import is_rpc
from agentsrt.runtime.actor import Actor, stored_name
from agentsrt.runtime.aio.crossing import call_plain
from agentsrt.runtime.default_hooks import is_overridden
from agentsrt.runtime.diagnostics.logs import log, log_error
from agentsrt.runtime.errors import AgentsrtError

HOOK = "authorize_approval"
_ANYTHING = re.compile(r"(\w+\.)?Any|object|<class 'object'>")


class RefusedError(AgentsrtError, ValueError):
    """A client may not do what it asked. `call_id` is of the call that it tried to answer."""

    def __init__(self, text: str, call_id: str | None = None) -> None:
        super().__init__(text)
        self.call_id = call_id


class AnswerRefusedError(RefusedError):
    """A client's answer to a tool call does not count."""


def check_hook(cls: type[Actor]) -> None:
    if _is_hook(_bound(cls)):
        check_hooks(cls, [HOOK], ())


def may_answer(app: ChatApp, connection: Connection, call: PendingApproval) -> bool:
    hook: Any = getattr(app, HOOK)
    if not _is_hook(hook):
        if is_overridden(hook):
            cure = f"To guard approvals, write `def {HOOK}(self, connection, call)`."
            log(logging.WARNING, "chat:authorize:ignored", actor=str(app.ctx.id), cure=cure)
        return not _is_below_a_guard(app)
    try:
        verdict = call_plain(hook, connection, call)
        if inspect.isawaitable(verdict) or inspect.isasyncgen(verdict):
            if inspect.iscoroutine(verdict):
                verdict.close()
            raise TypeError(f"{HOOK} is never awaited. Make it a plain `def` that returns a bool.")
        return bool(verdict)
    except Exception as error:
        if app.ctx.has_ended:
            raise
        log_error("chat:authorize:error", error, actor=str(app.ctx.id))
        return False


def name_of(connection: Connection) -> str:
    """A client chooses its connection's id, so the prefix keeps it from passing for a person."""
    return connection.identity or f"connection:{connection.id}"


def _is_below_a_guard(app: ChatApp) -> bool:
    """A parent's clients can connect to its sub-agents, which must not be a way round its hook."""
    above = set()
    id = app.ctx.id
    while id.parent is not None:
        id = id.parent
        above.add(id.class_name)
    return any(stored_name(cls) in above and _is_hook(_bound(cls)) for cls in app.ctx.classes)


def _bound(cls: type) -> object:
    member = inspect.getattr_static(cls, HOOK, None)
    is_method = inspect.isfunction(member) or isinstance(member, staticmethod | classmethod)
    return member.__get__(cls, cls) if member is not None and is_method else member


def _is_hook(member: Any) -> bool:
    """The name is newer than some apps, which may use it for something else.

    One that speaks of a connection or a call is meant as the hook. If it is written wrongly it must
    fail, and so refuse, rather than be ignored.
    """
    if not callable(member) or not is_overridden(member):
        return False
    try:
        signature = inspect.signature(member)
        parameters = list(signature.parameters.values())
        if any(_is_the_hooks(each, at) for at, each in enumerate(parameters)):
            return True
        signature.bind(None, None)
    except (TypeError, ValueError):
        return False
    annotation = parameters[0].annotation
    takes_anything = annotation is signature.empty or _ANYTHING.fullmatch(str(annotation))
    return bool(takes_anything) and not (is_rpc(member) or inspect.iscoroutinefunction(member))


def _is_the_hooks(parameter: inspect.Parameter, position: int) -> bool:
    word, annotation = parameter.name.strip("_").rpartition("_")[2], str(parameter.annotation)
    if position == 0:
        return word in ("conn", "connection") or "Connection" in annotation
    return word == "call" or "PendingApproval" in annotation
