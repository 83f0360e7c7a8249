"""Reads an actor's database without waking it, running its code or keeping it awake.

An awake actor's committer does the reading. A sleeping one's storage is leased for the moment,
and given up at once if the actor is wanted: the reading then starts again in its instance.
"""

from __future__ import annotations

from contextlib import closing, suppress
from typing import TYPE_CHECKING, TypeVar

import trio

from agentsrt.runtime.diagnostics.readers import CutShortError, Reader, Reading
from agentsrt.runtime.errors import ConnectionLostError

if TYPE_CHECKING:
    from agentsrt.runtime.cell import Cell
    from agentsrt.runtime.identity import ActorId
    from agentsrt.runtime.instance.instance import Instance
    from agentsrt.runtime.node import Node

T = TypeVar("T")


async def look(node: Node, actor: ActorId, reading: Reading[T]) -> T | None:
    """`None` if the actor is not stored. The caller bounds the wait, by cancelling it."""
    while not node.stopping:
        await trio.lowlevel.checkpoint()
        cell = node.cell(actor)
        with suppress(CutShortError):
            if (instance := cell.live_instance) is not None:
                return await _read_awake(instance, reading)
            if (in_use_until := cell.storage_released) is None:
                return await _read_asleep(cell, reading)
            await in_use_until.wait()
    raise ConnectionLostError()


async def _read_awake(instance: Instance, reading: Reading[T]) -> T:
    await instance.opened.wait()
    if instance.end_reason is not None:
        raise CutShortError
    reply = instance.committer.readers.add(reading)
    instance.committer.nudge.give()
    try:
        return await reply.wait()
    finally:
        reply.reject(CutShortError())


async def _read_asleep(cell: Cell, reading: Reading[T]) -> T | None:
    cell.look = over = trio.Event()
    lease = None
    try:
        with trio.CancelScope(shield=True):
            lease = await cell.node.backend.acquire(cell.id, create=False)
        if lease is None:
            return None
        with closing(Reader(reading(lease.connection))) as reader:
            while not reader.reply.done and cell.instance is None and not cell.node.stopping:
                reader.advance()
                reader.deliver()
                await trio.lowlevel.checkpoint()
        return await reader.reply.wait()
    finally:
        try:
            if lease is not None:
                with trio.CancelScope(shield=True):
                    await lease.abandon()  # Nothing was written, and its wake time must stand.
        finally:
            cell.look = None
            over.set()
            cell.forget_if_unused()
