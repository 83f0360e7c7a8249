"""What an earlier release or a dead node left in a cluster is erased without loss."""

import gzip

import pytest

from agentsrt.runtime.archive.file import new_archive
from agentsrt.runtime.instance.endings import Ending
from agentsrt.runtime.postgres import working_copy
from agentsrt.runtime.postgres.transfer import export_cluster
from support.erasing import secrets_in
from support.postgres_nodes import count, postgres_node, retire, until
from support.probe import Probe, id_of, inside

FILL = """
CREATE TABLE t (v);
WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200)
INSERT INTO t SELECT printf('%.*c zq%05dqz', 30000, 'x', i) FROM n
"""


def sql(node, statement):
    return inside(node.get(Probe, "a"), lambda ctx: ctx.storage.sql.exec(statement).raw())


@pytest.mark.parametrize("dies", [False, True])
async def test_an_earlier_releases_actor_shrinks_and_keeps_its_rowids_on_the_next_node(
    database_url, tmp_path, monkeypatch, dies
):
    with monkeypatch.context() as earlier:
        earlier.setattr(working_copy, "configure_erasing", lambda connection, is_new: None)
        earlier.setattr("agentsrt.runtime.instance.eraser.MAX_REBUILT_BYTES", 0)
        async with postgres_node(database_url, tmp_path / "a") as node:
            await sql(node, FILL)
    async with postgres_node(database_url, tmp_path / "b") as node:
        await sql(node, "DELETE FROM t WHERE rowid % 50")
        if dies:
            retire(database_url, node)
        else:
            await until(lambda: count(database_url, "snapshot_pages") < 50)
    async with postgres_node(database_url, tmp_path / "c") as node:
        assert await sql(node, "SELECT rowid FROM t") == [(50,), (100,), (150,), (200,)]
        assert await sql(node, "PRAGMA quick_check") == [("ok",)]
        await node.end_instance(id_of(node.get(Probe, "a")), Ending.HIBERNATE)
        assert count(database_url, "snapshot_pages") < 50


async def test_a_backup_holds_nothing_deleted_that_is_still_in_the_stored_log(
    database_url, tmp_path
):
    async with postgres_node(database_url, tmp_path) as node:
        await sql(node, FILL.replace("200", "9"))
        await sql(node, "DELETE FROM t WHERE rowid > 1")
        retire(database_url, node)
    assert count(database_url, "log") > 0
    with new_archive(tmp_path / "backup") as writer:
        await export_cluster(database_url, writer)
    assert secrets_in(gzip.decompress((tmp_path / "backup").read_bytes())) == {1}
