"""Behind PgBouncer a node works or says why not, and leaves nothing in the pooler's sessions."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest

from agentsrt.runtime.errors import ConnectionLostError
from agentsrt.runtime.postgres.connections import Pool, Server
from support.pgbouncer import running_pgbouncer
from support.postgres import query
from support.process import AGENTSRT, PATIENCE

LEFT_BEHIND = """
SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val
UNION ALL SELECT name FROM pg_prepared_statements
UNION ALL SELECT name FROM pg_cursors WHERE name <> ''
"""


def left_behind(url, size):
    """In every session of the pool, which are all held at once where the mode allows."""
    with ExitStack() as stack:
        clients = [
            stack.enter_context(psycopg.connect(url, autocommit=size == 1)) for _ in range(size)
        ]
        return [row for client in clients for row in client.execute(LEFT_BEHIND)]


@contextmanager
def other_clients(url, count):
    """Yields the values of `enable_seqscan` that they see."""
    seen, done = set(), threading.Event()

    def work():
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as client:
            while not done.is_set():
                statement = "SELECT current_setting('enable_seqscan'), pg_sleep(0.01)"
                seen.add(client.execute(statement).fetchone()[0])

    with ThreadPoolExecutor() as threads:
        running = [threads.submit(work) for _ in range(count)]
        try:
            yield seen
        finally:
            done.set()
        for each in running:
            each.result()


def run(*arguments, folder):
    command = [AGENTSRT, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize(
    ("mode", "size", "others"),
    [
        ("session", 14, 0),
        ("session", 17, 3),
        ("transaction", 10, 0),
        ("transaction", 3, 4),
        ("transaction", 1, 0),
    ],
)
def test_nodes_work_behind_a_pooler_and_its_other_clients_notice_nothing(
    cluster, mode, size, others
):
    with running_pgbouncer(cluster.database_url, mode, size) as url:
        cluster.database_url = url
        with other_clients(url, others) as seen, ThreadPoolExecutor(8) as threads:
            nodes = cluster.start("a", "b")
            list(threads.map(lambda n: nodes[n % 2].ledger(n % 20, f"append={n % 20}"), range(80)))
            assert nodes[0].stop() == 0
            assert [nodes[1].ledger(n)["last"] for n in range(20)] == list(map(str, range(20)))
            listed = run(
                "inspect", "--url", f"http://127.0.0.1:{nodes[1].port}", folder=cluster.folder
            )
            assert "Ledger/19" in listed.stdout
            assert nodes[1].stop() == 0
        assert seen <= {"on"}
        assert left_behind(url, size) == []
    assert "error" not in cluster.logs()


@pytest.mark.parametrize(
    ("mode", "size", "reason"),
    [
        ("statement", 1, "pooler in statement mode"),
        ("statement", 10, "pooler in statement mode"),
        ("session", 1, "the 7 connections that each node needs"),
        ("session", 6, "the 7 connections that each node needs"),
    ],
)
def test_a_pooler_that_cannot_serve_a_node_is_refused_at_start_up(cluster, mode, size, reason):
    with running_pgbouncer(cluster.database_url, mode, size) as url:
        node = cluster.launch("a", AGENTSRT_CLUSTER=url)
        assert node.wait() == 1
        [message] = node.output.splitlines()
        assert reason in message
        assert [row for _ in range(size) for row in left_behind(url, 1)] == []


def test_so_is_one_whose_every_connection_is_taken(cluster):
    with (
        running_pgbouncer(cluster.database_url, "transaction", 1) as url,
        psycopg.connect(url) as holder,
    ):
        holder.execute("SELECT")
        node = cluster.launch("a", AGENTSRT_CLUSTER=url)
        assert node.wait() == 1
        assert "check that it has a connection free" in node.output


async def test_statements_have_the_same_settings_with_a_pooler_as_without(database_url):
    name = database_url.split("/")[-1]
    query(database_url, f"ALTER DATABASE {name} SET synchronous_commit = local")
    query(database_url, f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
    names = ["synchronous_commit", "transaction_isolation", "enable_seqscan", "lock_timeout"]
    statement = "SELECT current_setting(name) FROM unnest(%s::text[]) name"
    with running_pgbouncer(database_url, "transaction", 2) as pooled:
        for url in (database_url, pooled):
            with closing(Pool(Server(url), 1)) as pool:
                for _ in range(10):
                    rows = await pool.rows(statement, names)
                    assert rows == [("on",), ("read committed",), ("off",), ("4s",)]


async def test_a_node_that_stalls_in_a_transaction_does_not_keep_its_locks(database_url):
    def stall(connection):
        connection.execute("SELECT pg_advisory_xact_lock(1)")
        query(f"{database_url}?options=-clock_timeout%3D60s", "SELECT pg_advisory_xact_lock(1)")

    with (
        running_pgbouncer(database_url, "transaction", 1) as url,
        closing(Pool(Server(url), 1)) as pool,
    ):
        with pytest.raises(ConnectionLostError) as caught:
            await pool.run(stall, PATIENCE)
        assert "no answer" not in str(caught.value.__cause__)
        assert await pool.rows("SELECT 1") == [(1,)]


@pytest.mark.parametrize("mode", ["session", "transaction", "statement"])
def test_export_and_import_work_or_refuse_as_a_node_does(cluster, postgres, mode):
    [node] = cluster.start("a")
    node.ledger("one", "append=moved")
    assert node.stop() == 0
    assert run("export", "whole", "--cluster", cluster.database_url, folder=cluster.folder).stdout
    cluster.database_url = postgres.new_database()
    with running_pgbouncer(cluster.database_url, mode, 1) as url:
        for command in (["import", "whole"], ["export", "again"]):
            outcome = run(*command, "--cluster", url, folder=cluster.folder)
            expected = "pooler in statement mode" if mode == "statement" else "ported 1 agent"
            assert expected in outcome.stdout + outcome.stderr
            assert left_behind(url, 1) == []
    if mode != "statement":
        assert cluster.start("b")[0].ledger("one")["last"] == "moved"
