"""A node that is paused between a write and its commit tells its clients to come back."""

import pytest

from agentsrt.runtime.errors import PlatformError
from agentsrt.runtime.postgres import membership
from agentsrt.runtime.postgres.placement import LeaseTiming
from agentsrt.runtime.sockets import SERVICE_RESTART
from support.machine import Peer
from support.postgres_nodes import postgres_node
from support.probe import Probe, inside

UNAWARE = LeaseTiming(duration=600, renew_every=300)


async def test_sockets_close_with_1012_when_a_commit_is_first_to_meet_the_lapse(
    database_url, tmp_path, monkeypatch
):
    def write_then_pause(ctx):
        ctx.storage.kv.put("n", 2)
        clock = membership._clock
        monkeypatch.setattr(membership, "_clock", lambda: clock() + UNAWARE.duration)

    async with postgres_node(database_url, tmp_path, timing=UNAWARE) as node:
        stub = node.get(Probe, "a")
        await stub.put("n", 1)
        peer = await Peer.connect(stub.fetch)
        with pytest.raises(PlatformError):
            await inside(stub, write_then_pause)
        assert (await peer.closed())[0] == SERVICE_RESTART
