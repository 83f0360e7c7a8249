"""Deleted data leaves a cluster's rows and its nodes' working copies."""

import zlib

from agentsrt.runtime.instance.endings import Ending
from support.erasing import MIB, bytes_of, secret, secrets_in
from support.postgres import query
from support.postgres_nodes import count, postgres_node, until
from support.probe import Probe, id_of, inside


def stored_bytes(url):
    both = "SELECT data FROM agentsrt.snapshot_pages UNION ALL SELECT data FROM agentsrt.log"
    return b"".join(zlib.decompress(data) for (data,) in query(url, both))


async def test_a_sleeping_actors_rows_and_copy_hold_nothing_deleted(database_url, tmp_path):
    async with postgres_node(database_url, tmp_path / "a") as node:
        stub = node.get(Probe, "a")
        for number in range(100):
            await stub.put(str(number), secret(number) * (1 + number * 137 % 900))
        for number in range(1, 100):
            await inside(stub, lambda ctx, number=number: ctx.storage.kv.delete(str(number)))
        await node.end_instance(id_of(stub), Ending.HIBERNATE)
        assert secrets_in(stored_bytes(database_url)) == {0}
        assert secrets_in(bytes_of(tmp_path / "a")) == {0}
    async with postgres_node(database_url, tmp_path / "b") as node:
        assert await node.get(Probe, "a").read("0") == secret(0)


async def test_an_awake_actors_pages_go_after_a_large_deletion(database_url, tmp_path):
    async with postgres_node(database_url, tmp_path / "a") as node:
        stub = node.get(Probe, "a")
        for number in range(10):
            await stub.put(str(number), bytes(MIB))
        await stub.put("kept", "x" * 50_000)
        assert count(database_url, "snapshot_pages") > 1000
        await inside(stub, lambda ctx: [ctx.storage.kv.delete(str(n)) for n in range(10)])
        await until(lambda: count(database_url, "snapshot_pages") < 30)
    async with postgres_node(database_url, tmp_path / "b") as node:
        assert await node.get(Probe, "a").read("kept") == "x" * 50_000
