"""Durable commits on PostgreSQL, and the costs that a capacity estimate needs.

One node and a fresh PostgreSQL with its default settings, on this machine. Each call is a stub
call that stores a counter and waits for the answer, so each is one commit. It takes about a minute.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import trio

from agentsrt.runtime.actor import Actor
from agentsrt.runtime.instance.endings import Ending
from agentsrt.runtime.node import open_node
from agentsrt.runtime.postgres import postgres_backend
from agentsrt.runtime.settings import MIB, Settings
from agentsrt.runtime.world import World
from support.postgres import query, running_postgres

TARGET = 1000
AGENTS = 50
RESTORED_MIB = (0, 1, 10, 100)
WORDS = [random.Random(number).randbytes(3).hex() for number in range(2000)]


class Counter(Actor):
    async def increment(self) -> int:
        count = await self.count() + 1
        self.ctx.storage.kv.put("count", count)
        return count

    async def count(self) -> int:
        return self.ctx.storage.kv.get("count") or 0

    async def append(self, text: str) -> None:
        self.ctx.storage.sql.exec("CREATE TABLE IF NOT EXISTS texts (body)")
        self.ctx.storage.sql.exec("INSERT INTO texts VALUES (?)", text)


def prose(size):
    return " ".join(random.choices(WORDS, k=size // 7))


def node_on(url, folder):
    backend = postgres_backend(url, address="127.0.0.1:1", cache=folder)
    return open_node([Counter], backend, World(), Settings())


def cpu_of(server):
    """Seconds used by PostgreSQL's processes, living and ended. Linux only."""
    ticks = 0
    children = Path(f"/proc/{server.pid}/task/{server.pid}/children")
    with suppress(OSError):
        for pid in [server.pid, *children.read_text().split()]:
            with suppress(OSError):
                fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def totals(server, url):
    ((wal, transactions),) = query(
        url,
        "SELECT (pg_current_wal_lsn() - '0/0')::float8, pg_current_xact_id()::text::float8",
    )
    return [cpu_of(server), time.process_time(), wal, transactions]


async def load(server, folder, title, agents, seconds, call):
    """Returns commits a second."""
    url, latencies = server.new_database(), []

    async def drive(stub):
        while (began := time.perf_counter()) < end:
            await call(stub)
            latencies.append(time.perf_counter() - began)

    async with node_on(url, folder) as node:
        stubs = [node.get(Counter, str(number)) for number in range(agents)]
        for stub in stubs:
            await call(stub)
        before, start = totals(server, url), time.perf_counter()
        end = start + seconds
        async with trio.open_nursery() as nursery:
            for stub in stubs:
                nursery.start_soon(drive, stub)
        rate = len(latencies) / (time.perf_counter() - start)
        after = totals(server, url)
        ((stored, entry_bytes),) = query(
            url,
            "SELECT sum(version), (SELECT avg(length(data)) FROM agentsrt.log) "
            "FROM agentsrt.actors",
        )
    assert stored == len(latencies) + agents, "Each answered call is one stored commit."
    database_cpu, node_cpu, wal, transactions = (
        (now - then) / len(latencies) for then, now in zip(before, after, strict=True)
    )
    centiles = statistics.quantiles(latencies, n=100)
    print(title)
    show("commits a second", f"{rate:,.0f}")
    show("latency, median and p99", f"{centiles[49] * 1e3:.1f} ms, {centiles[98] * 1e3:.1f} ms")
    show("commits in a transaction", f"{1 / transactions:.1f}")
    show("log entry", f"{entry_bytes or 0:,.0f} bytes")
    show("PostgreSQL WAL a commit", f"{wal:,.0f} bytes")
    show("PostgreSQL CPU a commit", f"{database_cpu * 1e6:,.0f} µs" if database_cpu else "unknown")
    show("node CPU a commit", f"{node_cpu * 1e6:,.0f} µs")
    return rate


async def lifecycle(server, folder, agents=300):
    url = server.new_database()
    async with node_on(url, folder) as node:
        size = "SELECT pg_database_size(current_database())"
        before, empty = totals(server, url), query(url, size)[0][0]
        for number in range(agents):
            await node.get(Counter, str(number)).increment()
            await node.end_instance(node.id_of(Counter, str(number)), Ending.HIBERNATE)
        database_cpu = (cpu_of(server) - before[0]) / agents
        print("A small agent")
        show("PostgreSQL CPU to create, write, sleep", f"{database_cpu * 1e6:,.0f} µs")
        show("stored, asleep", f"{(query(url, size)[0][0] - empty) / agents:,.0f} bytes")


async def restores(server, folder):
    url, text = server.new_database(), prose(MIB)
    async with node_on(url, folder) as node:
        for size in RESTORED_MIB:
            await node.get(Counter, str(size)).increment()
            for _ in range(size):
                await node.get(Counter, str(size)).append(text)
    times = {size: [] for size in RESTORED_MIB}
    for _ in range(3):
        async with node_on(url, folder) as node:
            for size in RESTORED_MIB:
                began = time.perf_counter()
                assert await node.get(Counter, str(size)).count() == 1
                times[size].append(time.perf_counter() - began)
    print("First answer from a node with no copy, median of 3")
    for size, taken in times.items():
        show(f"{size} MiB of text", f"{statistics.median(taken) * 1e3:,.0f} ms")


def show(name, value):
    print(f"  {name:<42}{value}", flush=True)


async def main(seconds):
    def increment(stub):
        return stub.increment()

    def append(stub):
        return stub.append(prose(200))

    with running_postgres() as server, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ((version,),) = query(server.url(), "SHOW server_version")
        print(f"PostgreSQL {version}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
        rate = await load(server, folder, f"{AGENTS} agents, a counter", AGENTS, seconds, increment)
        await load(server, folder, f"{AGENTS} agents, 200-byte rows", AGENTS, seconds, append)
        await load(server, folder, "One agent, a counter", 1, seconds / 2, increment)
        await lifecycle(server, folder)
        await restores(server, folder)
    verdict = "met" if rate >= TARGET else "MISSED"
    print(f"Target of {TARGET:,} commits a second over {AGENTS} agents: {verdict}")
    return rate >= TARGET


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of each load over many agents")
    raise SystemExit(0 if trio.run(main, parser.parse_args().seconds) else 1)
