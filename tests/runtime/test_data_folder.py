from contextlib import closing
from shutil import copytree

import apsw
import pytest

from agentsrt.runtime.backend import wal_file
from agentsrt.runtime.errors import DataFolderError, UnreadableStorageError
from support.probe import Probe, file_of, inside, real_node


def fold_log(path, statement="SELECT * FROM sqlite_schema"):
    with closing(apsw.Connection(str(path))) as connection:
        connection.execute(statement).fetchall()


def make_newer(path):
    fold_log(path, "PRAGMA user_version = 99")


def spoil_header(path):
    fold_log(path)
    path.write_bytes(b"junk" * 2048)


def spoil_rows(path):
    fold_log(path)
    with path.open("r+b") as file:
        file.seek(2 * 4096)  # After the schema and the pointer map.
        file.write(b"junk" * 1024)


def empty(path):
    path.write_bytes(b"")


async def populate(folder):
    async with real_node(folder, Probe) as node:
        for name in ["a", "b"]:
            await node.get(Probe, name).put("k", name)
        return folder / file_of(node.get(Probe, "a"))


@pytest.mark.parametrize("spoil", [make_newer, spoil_header, spoil_rows, empty])
async def test_an_unreadable_file_fails_only_its_actor_is_named_and_is_left_alone(tmp_path, spoil):
    path = await populate(tmp_path)
    spoil(path)
    before = path.read_bytes()
    async with real_node(tmp_path, Probe) as node:
        for _ in range(3):
            with pytest.raises(UnreadableStorageError) as caught:
                await node.get(Probe, "a").put("k", "overwritten")
            assert str(path) in str(caught.value)
        assert await node.get(Probe, "b").read("k") == "b"
    assert path.read_bytes() == before


@pytest.mark.parametrize("was_folded", [False, True])
async def test_a_log_that_was_overwritten_is_not_taken_for_an_empty_one(tmp_path, was_folded):
    live, tmp_path = tmp_path / "live", tmp_path / "killed"
    if was_folded:
        await populate(live)
    async with real_node(live, Probe) as node:
        await node.get(Probe, "a").put("other", 1)
        await node.get(Probe, "b").put("k", "b")
        path = copytree(live, tmp_path) / file_of(node.get(Probe, "a"))
    log = path.with_suffix(".db-wal")
    with log.open("r+b") as file:
        file.write(b"junk" * 8)
    before = path.read_bytes(), log.read_bytes()
    async with real_node(tmp_path, Probe) as node:
        with pytest.raises(UnreadableStorageError) as caught:
            await node.get(Probe, "a").put("k", "overwritten")
        assert str(path) in str(caught.value)
        assert await node.get(Probe, "b").read("k") == "b"
    assert (path.read_bytes(), log.read_bytes()) == before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(make_newer, "Upgrade agentsrt"), (spoil_header, "backup"), (empty, "is empty")],
)
async def test_an_unreadable_catalogue_stops_the_start_and_is_left_alone(tmp_path, spoil, message):
    await populate(tmp_path)
    spoil(path := tmp_path / "node.db")
    before = path.read_bytes()
    with pytest.raises(DataFolderError, match=message) as caught:
        await populate(tmp_path)
    assert str(path) in str(caught.value)
    assert path.read_bytes() == before


async def test_a_folder_serves_one_runtime_at_a_time(tmp_path):
    async with real_node(tmp_path, Probe) as node:
        with pytest.raises(DataFolderError, match="in use by another"):
            await populate(tmp_path)
        await node.get(Probe, "a").put("k", 1)
    assert (await populate(tmp_path)).exists()


async def test_a_file_cannot_be_the_data_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DataFolderError, match="Cannot use"):
        await populate(tmp_path / "file")


async def test_a_busy_actors_log_stays_short(tmp_path, monkeypatch):
    monkeypatch.setattr(wal_file, "CHECKPOINT_FRAMES", 10)
    async with real_node(tmp_path, Probe) as node:
        stub = node.get(Probe, "a")
        for number in range(60):
            await stub.put(str(number), number)
        assert (tmp_path / f"{file_of(stub)}-wal").stat().st_size < 20 * 4096
    async with real_node(tmp_path, Probe) as node:
        assert len(await inside(node.get(Probe, "a"), lambda ctx: ctx.storage.kv.list())) == 60
