"""Whether a client's write may have passed a state frame that was on its way to that client.

A client shows its own write at once, and then any state that arrives. So after such a crossing it
shows the older state, until it is sent its own write back. The npm client never says what it has
seen, and must not be sent a write that crossed nothing. So each socket carries the time until which
a write from it is in doubt. That outlasts hibernation, as a frame on its way does.

That client also shows an answer that is out of date, which would undo the keys typed since. So it
is answered only when its writes pause.
"""

from math import inf
from weakref import WeakKeyDictionary

import trio

from agentsrt.agents.connections import Connection, socket_under
from agentsrt.runtime.context import ActorContext, instance_of
from agentsrt.runtime.node import Node
from agentsrt.runtime.sockets import Socket

GREETING_DOUBT = 5
"""Seconds. Writes that a client made while offline leave as soon as its socket opens."""
ANSWER_DOUBT = 30
"""Seconds. An answer can cross the next write in turn, so without an end all would be answered."""
FIRST_PAUSE = 1
MAX_PAUSE = 30
"""Seconds without a write. Every answer may cross the next key, so each of a run waits longer."""
RACE_WINDOW = 1
RACE_PAUSE = 0.1
"""Seconds. A write this soon after another's has most likely crossed it, and is shown wrongly."""
MAX_REMEMBERED_CLIENTS = 10_000

_greeted: WeakKeyDictionary[Node, dict[int, None]] = WeakKeyDictionary()


def may_have_crossed(connection: Connection) -> bool:
    return trio.current_time() < socket_under(connection).in_doubt_until


def is_owed_an_answer(connection: Connection) -> bool:
    return socket_under(connection).owed_answer is not None


def sent_anothers_write(connections: list[Connection]) -> None:
    raced_until = trio.current_time() + RACE_WINDOW
    for socket in map(socket_under, connections):
        socket.in_doubt_until, socket.raced_until = inf, raced_until
        if socket.owed_answer is not None:
            _withdraw_answer(socket)


def sent_greeting(connection: Connection) -> None:
    socket = socket_under(connection)
    socket.in_doubt_until = max(socket.in_doubt_until, trio.current_time() + GREETING_DOUBT)


def answer_now(connection: Connection, frame: str) -> None:
    """A client that numbers its writes sees for itself when an answer is out of date."""
    socket = socket_under(connection)
    connection.send(frame)
    _withdraw_answer(socket)
    socket.in_doubt_until = -inf


def answer_after_pause(
    ctx: ActorContext, connection: Connection, frame: str, *, is_refusal: bool
) -> None:
    """The wait is the node's, so that it neither keeps the agent awake nor ends when it sleeps."""
    socket, instance = socket_under(connection), instance_of(ctx)
    node, wait = instance.node, trio.CancelScope()
    follows_an_answer = trio.current_time() < socket.in_doubt_until < inf
    if is_refusal or not (follows_an_answer or is_owed_an_answer(connection)):
        socket.answer_count = 0
    pause = min(FIRST_PAUSE * 2**socket.answer_count, MAX_PAUSE)
    if is_race := trio.current_time() < socket.raced_until:
        pause, socket.raced_until = RACE_PAUSE, -inf

    async def answer() -> None:
        with wait:
            await trio.sleep(pause)
        if socket.owed_answer is wait:
            socket.owed_answer = None
            socket.in_doubt_until = trio.current_time() + ANSWER_DOUBT
            socket.answer_count += pause < MAX_PAUSE and not is_race
            node.check_lease()
            socket.send(frame)

    def start() -> None:
        if socket.owed_answer is wait and not socket.closing:
            node.start_task(answer)

    _withdraw_answer(socket)
    socket.owed_answer = wait
    instance.send_out(start)  # Only a write that is durable may be shown.


def _withdraw_answer(socket: Socket) -> None:
    if socket.owed_answer is not None:
        socket.owed_answer.cancel()
        socket.owed_answer = None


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
