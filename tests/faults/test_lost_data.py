"""Lost files, killed commands and a full disk, against real processes."""

import os
import subprocess
import sys
from contextlib import suppress

import httpx2
import pytest
from trio_websocket import ConnectionClosed

from agentsrt.runtime.identity import ActorId
from support.archives import contents_of, run
from support.process import PATIENCE, Server, wait_until, write_files
from support.small_disk import disk_of, take_all_room

pytestmark = pytest.mark.exhaustive

APP = """
import os, resource
from agentsrt import Agent, App, rpc

class Box(Agent):
    @rpc
    async def add(self, size: int) -> int:
        self.sql("CREATE TABLE IF NOT EXISTS things (content)")
        self.sql("INSERT INTO things VALUES (?)", os.urandom(size))
        return await self.count()

    @rpc
    async def count(self) -> int:
        return self.sql("SELECT count(*) n FROM things")[0]["n"]

    @rpc
    async def end(self) -> None:
        await self.destroy()

    @rpc
    async def limit_files(self, size: int) -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

app = App(Box)
"""
MIB = 2**20


def serve(folder, data=".agentsrt"):
    write_files(folder, {"app.py": APP})
    return Server(folder, "app.py", "--data", data)


def file_of(folder, name, suffix=""):
    return folder / ".agentsrt" / "actors" / f"{ActorId('Box', name).hex}.db{suffix}"


async def ask(server, name, method, *args):
    """`None` if the agent fails."""
    with suppress(ConnectionClosed):
        return await server.call(method, *args, path=f"/agents/box/{name}")
    return None


async def add_to_each(folder, names, *, kill=False, size=10):
    with serve(folder) as server:
        for name in names:
            assert await ask(server, name, "add", size)
        assert kill or server.stop() == 0


def readiness(server):
    url = f"http://127.0.0.1:{server.port}/_agentsrt/ready"
    response = httpx2.get(url, timeout=PATIENCE, trust_env=False)
    return response.status_code, response.text.strip()


async def test_lost_agents_are_refused_by_name_and_can_be_restored_accepted_or_discarded(tmp_path):
    await add_to_each(tmp_path, "abcd")
    assert list(tmp_path.rglob("*-wal")) == []
    assert run(tmp_path, "export", "backup")[0] == 0
    await add_to_each(tmp_path, "abcd", kill=True)
    file_of(tmp_path, "a").unlink()
    file_of(tmp_path, "b", "-wal").unlink()
    for suffix in ("", "-wal"):
        file_of(tmp_path, "c", suffix).write_bytes(b"")
    with serve(tmp_path) as server:
        assert [await ask(server, name, "count") for name in "abcd"] == [None, None, None, 2]
        assert server.stop() == 0
        log = server.output
    for command in (["export", "second"], ["inspect", "Box/b"]):
        status, output = run(tmp_path, *command)
        assert status == 1 and " has lost data: " in output and "agentsrt repair" in output
    before = contents_of(tmp_path)
    status, output = run(tmp_path, "repair")
    assert status == 1 and "Box/d" not in output and contents_of(tmp_path) == before
    for name, suffix in [("a", " is missing"), ("b", "-wal is missing"), ("c", " is empty")]:
        message = f"Box/{name} has lost data: {file_of(tmp_path, name, suffix)}"
        assert message in output and message in log
    assert "has lost nothing" in run(tmp_path, "repair", "--restore", "backup", "Box/d")[1]
    assert run(tmp_path, "repair", "--restore", "backup", "Box/a")[0] == 0
    assert run(tmp_path, "repair", "--accept", "Box/b")[0] == 0
    assert run(tmp_path, "repair", "--discard", "Box/c")[0] == 0
    assert run(tmp_path, "repair") == (0, "Nothing is lost. Checked 3 agents.\n")
    with serve(tmp_path) as server:
        assert [await ask(server, name, "add", 1) for name in "abcd"] == [2, 2, 1, 3]


async def test_a_lost_catalogue_is_refused_and_can_be_rebuilt(tmp_path):
    await add_to_each(tmp_path, "a")
    await add_to_each(tmp_path, "ab", kill=True)
    (tmp_path / ".agentsrt" / "node.db-wal").unlink()
    with serve(tmp_path) as server:
        assert server.wait() == 1
        log = server.output
    for output in (log, run(tmp_path, "export", "backup")[1]):
        assert "node.db-wal is missing" in output and "agentsrt repair --rebuild" in output
    assert run(tmp_path, "repair", "--rebuild")[1].startswith("Listed 2 agents.")
    with serve(tmp_path) as server:
        assert [await ask(server, name, "count") for name in "ab"] == [2, 1]


DIE_AT_THE_SECOND_AGENT = """
import itertools, os, shutil
from agentsrt.cli import main

copy, calls = shutil.copyfile, itertools.count()

def copy_and_die(source, target):
    copy(source, target)
    if os.path.getsize(target) > 100_000 and next(calls):
        os.kill(os.getpid(), 9)
    return target

shutil.copyfile = copy_and_die
main()
"""


async def test_a_killed_export_leaves_nothing_and_a_killed_import_can_be_run_again(tmp_path):
    def killed(*arguments):
        command = [sys.executable, "-c", DIE_AT_THE_SECOND_AGENT, *arguments]
        env = os.environ | {"TMPDIR": str(tmp_path)}
        assert subprocess.run(command, cwd=tmp_path, env=env, timeout=PATIENCE).returncode == -9

    await add_to_each(tmp_path, "abc", size=200_000)
    before = contents_of(tmp_path)
    killed("export", "backup")
    assert sys.platform != "linux" or contents_of(tmp_path) == before
    assert run(tmp_path, "export", "backup")[0] == 0
    killed("import", "backup", "--data", "new")
    with serve(tmp_path, "new") as server:
        assert server.wait() == 1
        log = server.output
    for output in (log, run(tmp_path, "export", "other", "--data", "new")[1]):
        assert "Run the same `agentsrt import` again" in output
    assert run(tmp_path, "import", "backup", "--data", "new")[0] == 0
    with serve(tmp_path, "new") as server:
        assert [await ask(server, name, "count") for name in "abc"] == [1, 1, 1]


async def test_a_node_whose_writes_are_refused_is_not_ready_and_recovers_by_itself(tmp_path):
    with serve(tmp_path) as server:
        assert await ask(server, "a", "add", 10) == 1
        await ask(server, "a", "limit_files", MIB)
        assert await ask(server, "a", "add", 2 * MIB) is None
        assert readiness(server) == (503, "not ready: the disk is full")
        assert await ask(server, "a", "count") == 1
        await ask(server, "a", "limit_files", -1)
        assert readiness(server) == (200, "ok")
        assert await ask(server, "a", "add", 2 * MIB) == 2


@pytest.fixture
def small_disk(tmp_path):
    with disk_of(32 * MIB, tmp_path / "disk") as disk:
        yield disk


@pytest.mark.parametrize("then", ["running", "stopped", "killed"])
async def test_the_agent_that_filled_the_disk_can_be_read_and_destroyed(tmp_path, small_disk, then):
    async def clear(server):
        assert readiness(server) == (503, "not ready: the disk is full")
        assert await ask(server, "filler", "count") == count
        assert await ask(server, "other", "count") == 1
        await ask(server, "filler", "end")
        wait_until(lambda: readiness(server) == (200, "ok"), lambda: server.output)
        for expected in range(2, 8):
            assert await ask(server, "other", "add", 2 * MIB) == expected

    with serve(tmp_path, small_disk) as server:
        assert await ask(server, "other", "add", 10) == 1
        count = 0
        while await ask(server, "filler", "add", MIB):
            count += 1
        for _ in range(8):  # It does not get the room that was kept for clearing up.
            assert await ask(server, "filler", "add", MIB) is None
        if then == "running":
            return await clear(server)
        assert then == "killed" or server.stop() == 0
    take_all_room(small_disk)
    with serve(tmp_path, small_disk) as server:
        await clear(server)
