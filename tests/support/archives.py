"""A set of actors to move about, and archives that `agentsrt export` would never write."""

import gzip
import json
import os
import subprocess
import time
from contextlib import closing

import apsw

from agentsrt.runtime.storage.schema import ACTOR_SCHEMA
from support.postgres_nodes import Ringer, until
from support.probe import Probe, inside
from support.process import AGENTSRT, PATIENCE

ODD_NAME = "../größe ☃\n'"
FAR_FUTURE = 4_000_000_000.5
AGENT_COUNT = 5


def run(folder, *arguments, env=None):
    """Returns the exit code, and all that it printed."""
    done = subprocess.run(
        [AGENTSRT, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout + done.stderr


def in_grandchild(node, script):
    def in_child(ctx):
        return inside(ctx.facets.get(Ringer, "grandchild"), script)

    return inside(
        node.get(Probe, "a"), lambda ctx: inside(ctx.facets.get(Probe, "child"), in_child)
    )


async def populate(node):
    def index(ctx):
        ctx.storage.sql.exec("CREATE VIRTUAL TABLE notes USING fts5(body)")
        ctx.storage.sql.exec("INSERT INTO notes VALUES ('durable agents')")
        ctx.storage.set_alarm(FAR_FUTURE)

    await inside(node.get(Probe, "a"), index)
    await node.get(Probe, ODD_NAME).put("big", bytes(range(256)) * 4000)
    await node.get(Probe, "only read").read("n")
    await node.get(Probe, "b").put("n", 1)
    await in_grandchild(
        node, lambda ctx: ctx.storage.set_alarm(FAR_FUTURE, after_reset=time.time())
    )
    Ringer.rung.clear()


async def check_population(node):
    def search(ctx):
        found = ctx.storage.sql.exec("SELECT body FROM notes WHERE notes MATCH 'durable'")
        return [dict(row) for row in found], ctx.storage.get_alarm()

    await until(lambda: Ringer.rung == ["grandchild"])  # Before anything has woken it.
    assert await inside(node.get(Probe, "a"), search) == ([{"body": "durable agents"}], FAR_FUTURE)
    assert await node.get(Probe, ODD_NAME).read("big") == bytes(range(256)) * 4000
    assert await node.get(Probe, "b").read("n") == 1
    await node.get(Probe, "only read").put("n", 2)


def database(folder, changes=""):
    path = folder / "handmade.db"
    with closing(apsw.Connection(str(path))) as connection:
        setup = f"PRAGMA journal_mode=wal; PRAGMA user_version=1; {ACTOR_SCHEMA} {changes}"
        connection.execute(setup).fetchall()
    content = path.read_bytes()
    path.unlink()
    return content


def actor(*names, content=b"", **fields):
    path = [["Probe", name] for name in names]
    line = {"type": "actor", "path": path, "created_at": 1, "wake_at": None, "size": len(content)}
    return json.dumps({**line, **fields}).encode() + b"\n" + content


def archive(*actors, version=1, count=None):
    header = json.dumps({"agentsrt_archive": version}).encode()
    end = json.dumps({"type": "end", "actors": len(actors) if count is None else count}).encode()
    return gzip.compress(b"".join([header, b"\n", *actors, end, b"\n"]))


def contents_of(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
