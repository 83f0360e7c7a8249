"""The sweeper removes files that hold nothing. A kill meanwhile must not make one look lost."""

import pytest
import trio

from agentsrt.runtime.backend.shelf import Shelf
from agentsrt.runtime.identity import ActorId
from agentsrt.testing.virtual.disk import MemoryDisk
from support.probe import Probe


@pytest.mark.parametrize("removals", [1, 2])
async def test_a_kill_while_a_half_made_actor_is_removed_leaves_its_name_usable(
    machine, monkeypatch, caplog, removals
):
    async with machine.run(Probe):
        pass
    with (disk := MemoryDisk(machine.drive)).claim():  # Its file is made, but it is not listed.
        Shelf(disk, only_looks=False).open(ActorId("Probe", "a"), listed=False).close()

    remove, removed = MemoryDisk.remove, []

    def remove_and_die(disk, name):
        is_there = name.startswith("actors/") and disk.exists(name)
        remove(disk, name)
        removed.extend([name] * is_there)
        if is_there and len(removed) == removals:
            machine.kill()

    with monkeypatch.context() as patch:
        patch.setattr(MemoryDisk, "remove", remove_and_die)
        async with machine.run(Probe):
            await trio.sleep(1)
    assert len(removed) >= removals

    async with machine.run(Probe) as node:
        await trio.sleep(1)
        assert [name for name in machine.drive.files if name.startswith("actors/")] == []
        await node.get(Probe, "a").put("n", 1)
    assert "storage:unreadable" not in caplog.text
