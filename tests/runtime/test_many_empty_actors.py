"""Removing the files of actors that stored nothing does not hold the node up."""

import trio

from agentsrt.runtime.instance.endings import Ending
from support.probe import Probe, file_of, id_of

COUNT = 40


async def test_empty_actors_that_leave_together_share_their_syncs(machine):
    async with machine.run(Probe, hibernate_after=1000) as node:
        await (kept := node.get(Probe, "kept")).put("k", 1)
        await node.end_instance(id_of(kept), Ending.HIBERNATE)
        empty = [node.get(Probe, str(number)) for number in range(COUNT)]
        for stub in empty:
            await stub.read("k")
        machine.drive.sync_time, began = 1, trio.current_time()
        async with trio.open_nursery() as nursery:
            for stub in empty:
                nursery.start_soon(node.end_instance, id_of(stub), Ending.HIBERNATE)
            await trio.sleep(0.5)
            assert await kept.read("k") == 1
        assert trio.current_time() - began < 10
        machine.drive.sync_time = 0
    assert [name for name in machine.drive.files if "actors/" in name] == [file_of(kept)]
