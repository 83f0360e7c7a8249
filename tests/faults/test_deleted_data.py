"""What `agentsrt serve` leaves in its folder, and what a backup of that holds."""

import gzip
from contextlib import closing
from pathlib import Path

import apsw
import httpx2
import pytest
import trio

from support import erasing
from support.archives import run
from support.erasing import MIB, bytes_of, secrets_in, size_of
from support.process import PATIENCE, Server

pytestmark = pytest.mark.exhaustive

KEEPER = "/agents/keeper/one"


def serve(folder):
    return Server(folder, Path(erasing.__file__), "--data", folder / "data")


async def test_the_folder_shrinks_while_the_agent_is_in_use(tmp_path):
    with serve(tmp_path) as server:
        async with server.connect(KEEPER) as tab:
            await tab.call("write", 30)
            assert size_of(tmp_path / "data") > 30 * MIB
            await tab.call("remove")
            with trio.fail_after(PATIENCE):
                while size_of(tmp_path / "data") > 6 * MIB:
                    assert await tab.call("kept") == "kept"


@pytest.mark.parametrize("is_killed", [False, True])
async def test_neither_a_backup_nor_the_folder_holds_what_was_deleted(tmp_path, is_killed):
    with serve(tmp_path) as server:
        async with server.connect(KEEPER) as tab:
            for call in [
                ("fill", 0, 200),
                ("write", 1),
                ("forget",),
                ("remove",),
                ("fill", 500, 1),
            ]:
                await tab.call(*call)
        assert is_killed or server.stop() == 0
    assert run(tmp_path, "export", "backup", "--data", "data")[0] == 0
    backup = gzip.decompress((tmp_path / "backup").read_bytes())
    assert secrets_in(backup) == {500}
    assert len(backup) < MIB / 4
    assert run(tmp_path, "import", "backup", "--data", "restored/data")[0] == 0
    for folder in (tmp_path, tmp_path / "restored"):
        with serve(folder) as server:
            assert await server.call("kept", path=KEEPER) == "kept"
            assert server.stop() == 0
        assert secrets_in(bytes_of(folder / "data")) == {500}


async def look_around(server, names):
    async with httpx2.AsyncClient(timeout=PATIENCE, trust_env=False) as client:
        for name in names:
            for path in ("get", "get/nothing", "get/get-messages"):
                await client.get(f"http://127.0.0.1:{server.port}/agents/{name}/{path}")
            async with server.connect(f"/agents/{name}/socket") as tab:
                await tab.socket.get_message()
    assert await server.call("peek", path="/agents/plain/call") is None


def left_in(folder):
    with closing(apsw.Connection(str(folder / "data/node.db"))) as catalogue:
        listed = catalogue.execute("SELECT class_name, name FROM actors").fetchall()
    return [*listed, *(folder / "data/actors").iterdir()]


@pytest.mark.parametrize("is_killed", [False, True])
async def test_requests_that_store_nothing_leave_nothing(tmp_path, is_killed):
    with serve(tmp_path) as server:
        await look_around(server, ["plain", "counter", "chatter", "keeper"])
        assert is_killed or server.stop() == 0
    if is_killed:
        with serve(tmp_path) as server:
            assert server.port and server.stop() == 0
    assert left_in(tmp_path) == []
