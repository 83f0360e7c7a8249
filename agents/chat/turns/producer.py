"""Calls `on_chat_message`, and feeds what it gives to the run."""

import math
from collections.abc import AsyncGenerator, AsyncIterable

import trio

from agentsrt.agents.chat.context import ChatContext
from agentsrt.agents.chat.failures import as_error
from agentsrt.agents.chat.loop.scope import TurnScope
from agentsrt.agents.chat.turns.recorder import record_run
from agentsrt.agents.chat.turns.run import Run
from agentsrt.agents.chat.turns.store import Store
from agentsrt.agents.chat.usage import UsageMeter
from agentsrt.runtime.aio.crossing import call_app, iterate_app
from agentsrt.runtime.context import part_of

# A producer may never await. Then these are what lets other agents run, and frames leave.
ITEMS_PER_PAUSE = 128
PAUSES_PER_SYNC = 16
_STEP_ENDS = ("text-end", "tool-approval-request", "finish-step", "finish")


class Stalled(Exception):
    """Nothing came within `chat_stream_stall_timeout`."""


async def produce(store: Store, run: Run, tools: trio.Nursery) -> Exception | None:
    """Returns what went wrong, rather than raising it into the tools' nursery."""
    patience = store.app.chat_stream_stall_timeout or math.inf
    try:
        record_run(store, run)
        await part_of(store.ctx, UsageMeter).catch_up()
        with trio.move_on_after(patience) as watchdog:
            context = ChatContext(TurnScope(store, run, tools))
            given = await call_app(store.app.on_chat_message, context)
            if isinstance(given, AsyncIterable):
                await _feed(store, run, iterate_app(given), watchdog, patience)
            elif isinstance(given, str | None):
                if given and not run.ended:
                    run.add(given)
            else:
                raise TypeError(
                    f"on_chat_message gave a {type(given).__name__}. "
                    "Make it an `async def` that yields text or chunks."
                )
    except BaseException as raised:
        return as_error(raised)
    return Stalled() if watchdog.cancelled_caught else None


async def _feed(
    store: Store,
    run: Run,
    items: AsyncIterable[object],
    watchdog: trio.CancelScope,
    patience: float,
) -> None:
    count, next_pause, pauses = 0, ITEMS_PER_PAUSE, 0
    try:
        async for item in items:
            count += 1
            # Not just before the end of a step, which belongs in the commit that ends the turn.
            overdue = count - next_pause
            if overdue >= 0 and (overdue >= len(_STEP_ENDS) or not _ends_a_step(item)):
                next_pause, pauses = count + ITEMS_PER_PAUSE, pauses + 1
                watchdog.deadline = math.inf
                await (trio.sleep(0) if pauses % PAUSES_PER_SYNC else store.ctx.storage.sync())
            if run.ended:
                return
            run.add(item)
            if patience != math.inf:
                watchdog.deadline = trio.current_time() + patience
    finally:
        if isinstance(items, AsyncGenerator):
            await items.aclose()


def _ends_a_step(item: object) -> bool:
    kind = item.get("type") if isinstance(item, dict) else None
    return kind in _STEP_ENDS
