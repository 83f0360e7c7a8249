"""What the console does to an agent, as opposed to what it only looks at."""

import logging

import trio
from starlette.requests import Request
from starlette.responses import Response

from agentsrt.agents import paths
from agentsrt.agents.hosting import Runtime, node_of
from agentsrt.agents.public_url import configured_public_url
from agentsrt.agents.router import response_to_failure
from agentsrt.console import live
from agentsrt.console.errors import ConsoleError
from agentsrt.runtime.calls.stubs import Route, Stub
from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.instance.endings import Ending
from agentsrt.runtime.requests import make_request

ENDING_TIMEOUT = 3
_DEPLOYS = (Ending.CODE_UPDATE, Ending.SUPERSEDE)
_ENDINGS = (Ending.HIBERNATE, Ending.EVICT, Ending.ABORT, *_DEPLOYS)
_CREDENTIALS = (b"authorization", b"cookie")


async def end(runtime: Runtime, actor: ActorId, name: str) -> bool:
    """Returns whether there was an instance to end."""
    if name not in _ENDINGS:
        raise ConsoleError(f"The ending must be one of: {', '.join(_ENDINGS)}.")
    target = actor.path[0] if name in _DEPLOYS else actor  # A deploy reaches a whole family.
    instance = node_of(runtime).live_instance(target)
    log(logging.INFO, f"console:{name}", actor=str(actor))
    with trio.move_on_after(ENDING_TIMEOUT):
        await runtime.end_instance(target, name)
    if instance is not None and instance.end_reason is None:
        reasons = ", ".join(live.presence(instance.cell)["kept_awake_by"])
        raise ConsoleError(f"It is still busy: {reasons}. Wait, or abort it.", 409)
    return instance is not None


async def retry_set_aside(runtime: Runtime, actor: ActorId) -> int:
    """Returns how much work was set aside. It does not wait for the app's start-up."""
    log(logging.INFO, "console:retry", actor=str(actor))
    instance = node_of(runtime).wake(actor)
    instance.start_soon()
    await instance.opened.wait()
    count = instance.suspects.pardon()
    await instance.pass_gate()
    return count


async def enter(runtime: Runtime, actor: ActorId, request: Request, rest: list[str]) -> Response:
    """Hand a request to an agent itself, past the app's routes and its ancestors' gates."""
    scope = paths.with_path(request.scope, rest)
    scope["headers"] = [each for each in scope["headers"] if each[0] not in _CREDENTIALS]
    scope["state"] = {"runtime": runtime}
    if (public_url := configured_public_url()) is not None:
        scope = public_url.applied_to(scope)
    node = node_of(runtime)
    try:
        stub = Stub(Route(node, actor), node.class_named(actor.class_name))
        return await stub.fetch(make_request(scope))
    except Exception as error:
        return response_to_failure(request, error)
