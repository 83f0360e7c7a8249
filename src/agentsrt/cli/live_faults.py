"""`serve --chaos`: faults in a live server.

The seed decides the pauses and the faults. Whom they hit also depends on who is in memory.
"""

import logging
from random import Random

import trio

from agentsrt.agents.hosting import Runtime, node_of
from agentsrt.runtime.cell import Cell
from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.instance.endings import Ending
from agentsrt.runtime.sockets import ABNORMAL_CLOSURE

SHORTEST_PAUSE = 1
LONGEST_PAUSE = 10
DROP_CONNECTION = "drop_connection"
FAULTS = (*Ending, DROP_CONNECTION)


async def inject_faults(runtime: Runtime, seed: int) -> None:
    """Until cancelled."""
    chance = Random(seed)
    async with trio.open_nursery() as striking:
        while True:
            # All three are drawn each time, so that traffic cannot change what comes later.
            await trio.sleep(chance.uniform(SHORTEST_PAUSE, LONGEST_PAUSE))
            fault, pick = chance.choice(FAULTS), chance.random()
            if targets := _targets(runtime, fault):
                # A graceful ending waits for a busy agent, up to `drain_timeout`.
                striking.start_soon(_strike, runtime, fault, targets[int(pick * len(targets))])


def _targets(runtime: Runtime, fault: str) -> list[Cell]:
    cells = node_of(runtime).cells
    if fault == DROP_CONNECTION:
        return [cell for cell in cells if cell.sockets]
    return [cell for cell in cells if cell.live_instance is not None]


async def _strike(runtime: Runtime, fault: str, cell: Cell) -> None:
    is_deploy = fault in (Ending.CODE_UPDATE, Ending.SUPERSEDE)
    agent = cell.id.path[0] if is_deploy else cell.id  # A deploy reaches a whole family.
    log(logging.WARNING, "chaos:fault", fault=str(fault), agent=str(agent))
    if fault == DROP_CONNECTION:
        for socket in list(cell.sockets):
            socket.close(ABNORMAL_CLOSURE)
    elif not await runtime.end_instance(agent, fault):
        log(logging.WARNING, "chaos:too_busy", fault=str(fault), agent=str(agent))
