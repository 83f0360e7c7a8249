"""Giving back the room of deleted data, on a real server whose disk has little to spare."""

import shutil
from contextlib import closing

import apsw
import pytest

from agentsrt.runtime.identity import ActorId
from support.erasing import MIB, secret, secrets_in
from support.process import Server, wait_until, write_files
from support.small_disk import disk_of, take_all_room

pytestmark = pytest.mark.exhaustive

APP = """
import os, resource
from agentsrt import Agent, App, Settings, rpc
from agentsrt.runtime.instance import eraser

eraser.MAX_REBUILT_BYTES = int(os.environ["MAX_REBUILT_BYTES"])

class Box(Agent):
    @rpc
    async def run(self, statement: str) -> object:
        return self.ctx.storage.sql.exec(statement).raw()

    @rpc
    async def end(self) -> None:
        self.ctx.storage.delete_all()

    @rpc
    async def limit_files(self, size: int) -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

app = App(Box, settings=Settings(hibernate_after=100))
"""
ROWS = 200
FILL = f"""
WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {ROWS})
INSERT INTO t SELECT printf('%.*c zq%05dqz', 100000, 'x', i) FROM n
"""


@pytest.fixture
def disk(tmp_path):
    with disk_of(64 * MIB, tmp_path / "disk") as disk:
        yield disk


def serve(disk, max_rebuilt_bytes=256 * MIB):
    write_files(disk.parent, {"app.py": APP})
    env = {"MAX_REBUILT_BYTES": str(max_rebuilt_bytes)}
    return Server(disk.parent, "app.py", "--data", disk, env=env)


def file_in(disk):
    return disk / "actors" / f"{ActorId('Box', 'a').hex}.db"


async def ask(server, method, *args):
    return await server.call(method, *args, path="/agents/box/a")


async def store_20_mb(disk, *, as_an_earlier_release):
    with serve(disk) as server:
        await ask(server, "run", "CREATE TABLE t (v)")
        assert server.stop() == 0
    with closing(apsw.Connection(str(file_in(disk)))) as connection:
        if as_an_earlier_release:
            connection.execute("PRAGMA auto_vacuum=none; VACUUM")
        connection.execute(FILL)


async def test_deleting_scattered_rows_on_a_full_disk_gives_their_room_back(disk):
    await store_20_mb(disk, as_an_earlier_release=False)
    take_all_room(disk)
    with serve(disk) as server:
        await ask(server, "run", "DELETE FROM t WHERE rowid % 2")
        wait_until(lambda: file_in(disk).stat().st_size < 10 * MIB, lambda: server.output)
        assert await ask(server, "run", "SELECT count(*) FROM t") == [[ROWS // 2]]
        assert await ask(server, "run", "PRAGMA quick_check") == [["ok"]]


async def test_an_earlier_releases_file_is_not_rewritten_if_that_would_fill_the_disk(disk):
    await store_20_mb(disk, as_an_earlier_release=True)
    (disk / "other").write_bytes(bytes(shutil.disk_usage(disk).free - 8 * MIB))
    with serve(disk) as server:
        await ask(server, "run", "DELETE FROM t WHERE rowid > 140")
        server.wait_for("storage:not_shrunk")
        assert shutil.disk_usage(disk).free > 6 * MIB
        (disk / "other").unlink()
        assert server.stop() == 0
    assert secrets_in(file_in(disk).read_bytes()) == set(range(1, 141))


async def test_a_rewrite_that_the_system_refuses_does_not_fail_the_agents_writes(disk):
    await store_20_mb(disk, as_an_earlier_release=True)
    with serve(disk) as server:
        await ask(server, "limit_files", 8 * MIB)
        await ask(server, "run", "DELETE FROM t WHERE rowid > 140")
        server.wait_for("storage:not_shrunk")
        assert await ask(server, "run", "SELECT count(*) FROM t") == [[140]]


@pytest.mark.parametrize("call", [["end"], ["run", "DELETE FROM t"]])
async def test_a_file_too_large_to_rewrite_can_be_emptied_on_a_full_disk(disk, call):
    await store_20_mb(disk, as_an_earlier_release=True)
    with serve(disk, max_rebuilt_bytes=MIB) as server:
        await ask(server, "run", "SELECT 1")
        (disk / "other").write_bytes(bytes(shutil.disk_usage(disk).free - MIB))
        if call != ["end"]:  # The room is measured at each commit.
            await ask(server, "run", "INSERT INTO t VALUES (1)")
        await ask(server, *call)
        wait_until(lambda: file_in(disk).stat().st_size < MIB, lambda: server.output)


async def test_a_file_too_large_to_rewrite_has_its_deleted_pages_zeroed(disk):
    await store_20_mb(disk, as_an_earlier_release=True)
    with serve(disk, max_rebuilt_bytes=MIB) as server:
        await ask(server, "run", "DELETE FROM t WHERE rowid > 140")
        assert server.stop() == 0
    content = file_in(disk).read_bytes()
    assert secret(140).encode() in content and max(secrets_in(content)) == 140
