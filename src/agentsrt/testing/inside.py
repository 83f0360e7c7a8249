"""Runs a test's own function as an event of an actor."""

from collections.abc import Awaitable, Callable
from typing import Any

from agentsrt.runtime.aio.crossing import call_app
from agentsrt.runtime.calls.stubs import Route, do_nothing
from agentsrt.runtime.errors import LimitError
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.instance.instance import Instance
from agentsrt.runtime.node import Node
from agentsrt.runtime.waiting import Reply


async def run_inside(node: Node, actor: ActorId, function: Callable[[Any], Any]) -> Any:
    async def handle(instance: Instance) -> tuple[Any, Exception | None]:
        try:
            return await call_app(function, instance.actor), None
        except Exception as error:
            return None, error  # The mailbox would pass on a copy, without its traceback.

    if len(actor.path) > node.settings.max_facet_depth:
        raise LimitError(f"{actor} is nested deeper than Settings.max_facet_depth allows.")
    for step in actor.path:
        node.id_of(node.class_named(step.class_name), step.name, step.parent)
    for ancestor in actor.path[:-1]:  # Only an event of its own creates one.
        await _send(node, ancestor, "start", do_nothing)
    label = f"call {getattr(function, '__name__', 'function')}"
    result, error = await _send(node, actor, label, handle)
    if error is not None:
        raise error
    return result


async def _send(
    node: Node, actor: ActorId, label: str, handler: Callable[[Instance], Awaitable[Any]]
) -> Any:
    reply: Reply[Any] = Reply()
    Route(node, actor).send(label, handler, reply)
    return await reply.wait()
