"""`agentsrt export` and `agentsrt import` on a cluster."""

import gzip
from itertools import count as count_up

import trio

from agentsrt.runtime.archive.file import ArchiveWriter, new_archive
from agentsrt.runtime.postgres.transfer import export_cluster
from support.archives import AGENT_COUNT, actor, archive, check_population, populate, run
from support.postgres import PASSWORD, query
from support.postgres_nodes import Ringer, count, postgres_node
from support.probe import Probe, real_node


async def test_a_folder_moves_into_a_running_cluster(database_url, tmp_path):
    async with real_node(tmp_path / ".agentsrt", Probe, Ringer) as node:
        await populate(node)
    assert run(tmp_path, "export", "backup")[0] == 0
    async with postgres_node(database_url, tmp_path) as node:
        await node.get(Probe, "resident").put("n", 7)
        arguments = ["import", "backup", "--cluster", database_url]
        outcome = await trio.to_thread.run_sync(run, tmp_path, *arguments)
        assert outcome == (0, f"Imported {AGENT_COUNT} agents into the cluster.\n")
        await check_population(node)
        assert await node.get(Probe, "resident").read("n") == 7


async def test_a_running_cluster_moves_to_a_folder_and_back_unchanged(
    postgres, database_url, tmp_path
):
    (tmp_path / ".env").write_text(f"AGENTSRT_CLUSTER={database_url}\n")
    async with postgres_node(database_url, tmp_path) as node:
        await populate(node)
        assert count(database_url, "log") > 0
        outcome = await trio.to_thread.run_sync(run, tmp_path, "export", "first")
        awake = AGENT_COUNT + 1  # The one that was only read is listed until it sleeps.
        assert outcome == (0, f"Exported {awake} agents from the cluster to first.\n")
    second_url = postgres.new_database()
    assert run(tmp_path, "import", "first", "--cluster", second_url)[0] == 0
    assert run(tmp_path, "export", "second", "--cluster", second_url)[0] == 0
    first, second = (
        gzip.decompress((tmp_path / each).read_bytes()) for each in ("first", "second")
    )
    assert first == second
    assert run(tmp_path, "import", "second", "--data", "folder")[0] == 0
    async with real_node(tmp_path / "folder", Probe, Ringer) as node:
        await check_population(node)


async def test_an_export_shows_one_moment_although_agents_write_on(
    database_url, tmp_path, monkeypatch
):
    names, rounds, add = "abc", count_up(1), ArchiveWriter.add

    async def write_all():
        value = next(rounds)
        for name in names:
            await node.get(Probe, name).put("n", value)

    def add_then_write(*arguments):
        add(*arguments)
        trio.from_thread.run(write_all)

    monkeypatch.setattr(ArchiveWriter, "add", add_then_write)
    async with postgres_node(database_url, tmp_path) as node:
        await write_all()
        with new_archive(tmp_path / "backup") as writer:
            await export_cluster(database_url, writer)
        assert await node.get(Probe, "a").read("n") == 4
    assert run(tmp_path, "import", "backup")[0] == 0
    async with real_node(tmp_path / ".agentsrt", Probe) as node:
        assert [await node.get(Probe, name).read("n") for name in names] == [1, 1, 1]


def test_a_refused_import_changes_nothing(database_url, tmp_path):
    def load(content):
        (tmp_path / "backup").write_bytes(content)
        return run(tmp_path, "import", "backup", "--cluster", database_url)

    code, output = load(archive(actor("a"), actor("b"))[:-4])
    assert (code, "is damaged" in output) == (1, True)
    assert query(database_url, "SELECT 1 FROM pg_namespace WHERE nspname = 'agentsrt'") == []
    assert load(archive(actor("b")))[0] == 0
    code, output = load(archive(actor("a"), actor("b")))
    assert (code, "already has 'Probe/b'" in output) == (1, True)
    assert count(database_url, "actors") == 1


def test_the_wrong_database_gives_no_archive_and_shows_no_password(database_url, tmp_path):
    for url, expected in [
        (database_url, "has never held a cluster"),
        (database_url.replace(PASSWORD, f"{PASSWORD}2"), "password authentication failed"),
    ]:
        code, output = run(tmp_path, "export", "backup", "--cluster", url)
        assert (code, expected in output, PASSWORD in output) == (1, True, False)
    assert not list(tmp_path.iterdir())
