"""Whether a client's write may have passed a state frame that was on its way to that client.

A client shows its own write at once, and then any state that arrives. So after such a crossing it
shows the older state, until it is sent its own write back. The npm client never says what it has
seen, and must not be sent a write that crossed nothing. So each socket carries the time until which
a write from it is in doubt. That outlasts hibernation, as a frame on its way does.
"""

from math import inf
from weakref import WeakKeyDictionary

import trio

from agentsrt.agents.connections import Connection, socket_under
from agentsrt.runtime.context import ActorContext, instance_of
from agentsrt.runtime.node import Node

GREETING_DOUBT = 5
"""Seconds. Writes that a client made while offline leave as soon as its socket opens."""
ANSWER_DOUBT = 30
"""Seconds. An answer can cross the next write in turn, so without an end all would be answered."""
MAX_REMEMBERED_CLIENTS = 10_000

_greeted: WeakKeyDictionary[Node, dict[int, None]] = WeakKeyDictionary()


def may_have_crossed(connection: Connection) -> bool:
    return trio.current_time() < socket_under(connection).in_doubt_until


def sent_anothers_write(connections: list[Connection]) -> None:
    for connection in connections:
        socket_under(connection).in_doubt_until = inf


def sent_greeting(connection: Connection) -> None:
    socket = socket_under(connection)
    socket.in_doubt_until = max(socket.in_doubt_until, trio.current_time() + GREETING_DOUBT)


def sent_answer(connection: Connection, *, is_numbered: bool) -> None:
    """A client that numbers its writes sees for itself when an answer is out of date."""
    until = -inf if is_numbered else trio.current_time() + ANSWER_DOUBT
    socket_under(connection).in_doubt_until = until


def has_come_back(ctx: ActorContext, connection: Connection) -> bool:
    """Whether this was asked of the same client before. It keeps its id when it reconnects."""
    greeted = _greeted.setdefault(instance_of(ctx).node, {})
    key = hash((ctx.id, connection.id))
    if key in greeted:
        return True
    if len(greeted) >= MAX_REMEMBERED_CLIENTS:
        del greeted[next(iter(greeted))]
    greeted[key] = None
    return False
