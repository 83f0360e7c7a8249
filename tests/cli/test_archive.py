"""`agentsrt export` and `agentsrt import` on folders. Clusters are in tests/cluster."""

import gzip
import random
import signal

import pytest
from click.testing import CliRunner

from agentsrt.cli import main
from agentsrt.runtime.identity import ActorId
from support.archives import (
    AGENT_COUNT,
    actor,
    archive,
    check_population,
    contents_of,
    database,
    populate,
    run,
)
from support.postgres_nodes import Ringer
from support.probe import Probe, real_node


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    """Imports these bytes, checks that this failed and left nothing, and returns the message."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def attempt(content, *options):
        (tmp_path / "backup").write_bytes(content)
        before = contents_of(tmp_path)
        arguments = [str(tmp_path / "backup"), "--data", str(tmp_path / "new/data"), *options]
        result = CliRunner().invoke(main, ["import", *arguments], catch_exceptions=False)
        assert result.exit_code == 1
        assert contents_of(tmp_path) == before
        return result.output

    return attempt


async def test_data_facets_and_alarms_survive_a_backup(tmp_path):
    async with real_node(tmp_path / ".agentsrt", Probe, Ringer) as node:
        await populate(node)
    before = contents_of(tmp_path / ".agentsrt/actors")
    code, output = run(tmp_path, "export", "backup")
    assert (code, output.split(" from ")[0]) == (0, f"Exported {AGENT_COUNT} agents")
    assert contents_of(tmp_path / ".agentsrt/actors") == before
    assert (tmp_path / "backup").stat().st_mode & 0o077 == 0
    assert run(tmp_path, "import", "backup", "--data", "restored")[0] == 0
    assert sorted(each.name for each in tmp_path.iterdir()) == [".agentsrt", "backup", "restored"]
    async with real_node(tmp_path / "restored", Probe, Ringer) as node:
        await check_population(node)


async def test_only_takes_the_matching_agents_with_their_facets(tmp_path):
    actors = [actor("acme-1"), actor("acme-1", "notes"), actor("zeta"), actor("zeta", "acme-2")]
    (tmp_path / "backup").write_bytes(archive(*actors))
    code, output = run(tmp_path, "import", "backup", "--only", "*/acme-*")
    assert (code, output.split(" into ")[0]) == (0, "Imported 2 agents")
    async with real_node(tmp_path / ".agentsrt", Probe) as node:
        (root,) = await node.backend.stored(None, "", 9)
        (facet,) = await node.backend.stored(root.id, "", 9)
        assert str(facet.id) == "Probe/acme-1/Probe/notes"


async def test_nothing_is_overwritten_and_a_live_folder_is_left_alone(tmp_path):
    (tmp_path / "old").write_bytes(archive(actor("x")))
    async with real_node(tmp_path / ".agentsrt", Probe) as node:
        await node.get(Probe, "a").put("n", 1)
        assert "in use by another agentsrt process" in run(tmp_path, "export", "new")[1]
    before = contents_of(tmp_path)
    for arguments, expected in [
        (["export", "old"], "old exists already"),
        (["import", "old"], "is already a data folder"),
        (["export", "new", "--data", "typo"], "is not a data folder"),
        (["export", "new", "--data", "postgresql://me:secret@db/x"], "Give it as --cluster"),
    ]:
        code, output = run(tmp_path, *arguments)
        assert code != 0
        assert expected in output
    assert contents_of(tmp_path) == before
    assert not (tmp_path / "new").exists()


async def test_an_export_fails_rather_than_write_what_would_not_import(tmp_path):
    async with real_node(tmp_path / ".agentsrt", Probe) as node:
        await node.get(Probe, "a").put("big", bytes(1_000_000))
    file = tmp_path / f".agentsrt/actors/{ActorId('Probe', 'a').hex}.db"
    with file.open("r+b") as opened:
        opened.seek(20_000)
        opened.write(b"\xff" * 9000)
    code, output = run(tmp_path, "export", "backup")
    assert code == 1
    assert f"Probe/a ({file}) cannot be read: its data is damaged" in output
    assert [each.name for each in tmp_path.iterdir()] == [".agentsrt"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "is not an archive"),
        (b"SQLite format 3\0", "is not an archive"),
        (gzip.compress(b"[" * 5_000_000), "is not an archive"),
        (archive(version=2), "has archive format 2"),
        (archive(actor("a"), actor("a")), "'Probe/a' is in it twice"),
        (archive(actor("a", "f")), "the parent of 'Probe/a/Probe/f' is missing"),
        (archive(actor("a"), count=2), "its end does not match"),
        (archive(actor("a")) + archive(actor("b")), "its end does not match"),
        (archive(actor("a"), actor("")), "description is not valid"),
        (archive(actor("a\0")), "description is not valid"),
        (archive(actor("\ud800")), "description is not valid"),
        (archive(actor()), "description is not valid"),
        (archive(actor(*"a" * 100)), "description is not valid"),
        (archive(actor("a" * 2_000_000)), "description is not valid"),
        (archive(actor("a", size=-1)), "description is not valid"),
        (archive(actor("a", wake_at=float("nan"))), "description is not valid"),
        (archive(actor("a", size=10**18)), "has no room"),
        (archive(actor("a", size=4096)), "it is cut short"),
        (archive(actor("a", content=bytes(4096))), "not an agent's SQLite file"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_malformed_archive_is_refused(refusal, content, expected):
    assert expected in refusal(content)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ("PRAGMA user_version=99", "it has data format 99"),
        ("PRAGMA journal_mode=delete", "not an agent's SQLite file"),
        ("DROP TABLE _cf_meta; CREATE VIEW _cf_meta AS SELECT 1", "not an agent's SQLite file"),
        ("CREATE TRIGGER t AFTER INSERT ON _CF_KV BEGIN SELECT 1; END", "not an agent's SQLite"),
    ],
)
def test_a_database_that_the_runtime_could_not_trust_is_refused(
    refusal, tmp_path, changes, expected
):
    actors = [
        actor("good", content=database(tmp_path)),
        actor("bad", content=database(tmp_path, changes)),
    ]
    message = refusal(archive(*actors))
    assert "'Probe/bad'" in message
    assert expected in message


def test_a_pattern_that_matches_nothing_is_refused(refusal):
    assert "No agent in" in refusal(archive(actor("a")), "--only", "probe/a")


def test_any_cut_or_flipped_byte_is_noticed(refusal, tmp_path):
    gzip_header = 10
    whole = archive(actor("a", content=database(tmp_path)), actor("a", "f"))
    chance = random.Random(1)
    for place in [*chance.sample(range(gzip_header, len(whole) - 10), 12), len(whole) - 5]:
        flipped = whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :]
        for content in (whole[:place], flipped):
            assert "backup" in refusal(content)
