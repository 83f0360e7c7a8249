"""A primary with a real synchronous standby."""

from contextlib import closing

import pytest

from agentsrt.runtime.postgres.connections import Pool, Server
from support.archives import run
from support.cluster import Cluster
from support.postgres import query, running_postgres
from support.process import wait_until


def configure(server, name, value):
    query(server.url(), f"ALTER SYSTEM SET {name} = '{value}'")
    query(server.url(), "SELECT pg_reload_conf()")
    wait_until(lambda: query(server.url(), f"SHOW {name}") == [(value,)])


@pytest.fixture
def pair():
    with running_postgres() as primary, running_postgres(primary) as standby:
        configure(primary, "synchronous_commit", "local")
        configure(primary, "synchronous_standby_names", "standby")
        states = "SELECT sync_state FROM pg_stat_replication"
        wait_until(lambda: query(primary.url(), states) == [("sync",)])
        yield primary, standby


def url_of(first, second):
    return first.url().replace(f":{first.port}/", f":{first.port},127.0.0.1:{second.port}/")


def test_no_write_is_acknowledged_before_the_standby_has_it(pair, tmp_path):
    primary, standby = pair
    with Cluster(tmp_path, primary.url()) as cluster:
        [node] = cluster.start("a")
        node.ledger("one", "append=first")
        standby.stop()
        assert node.get("/agents/ledger/one?append=second")[0] == 503


def test_a_url_of_several_hosts_leads_to_the_primary_before_and_after_a_failover(pair, tmp_path):
    primary, standby = pair
    with Cluster(tmp_path, url_of(standby, primary)) as cluster:
        [node] = cluster.start("a")
        node.ledger("one", "append=kept")
        primary.stop(crash=True)
        query(standby.url(), "SELECT pg_promote()")
        wait_until(lambda: node.get("/agents/ledger/two?append=after")[0] == 200)
        node.lose_machine()
        assert cluster.start("b")[0].ledger("one")["last"] == "kept"


def test_a_url_that_leads_only_to_a_standby_is_refused(pair, tmp_path):
    primary, standby = pair
    urls = [
        standby.url(),
        f"{standby.url()}?target_session_attrs=any",
        f"{url_of(primary, standby)}?target_session_attrs=standby",
    ]
    with Cluster(tmp_path, None) as cluster:
        for url in urls:
            node = cluster.launch("a", AGENTSRT_CLUSTER=url)
            assert node.wait() == 1
            [message] = node.output.splitlines()
            assert "leads to a standby" in message


@pytest.mark.parametrize("default", ["off", "local", "remote_write", "on", "remote_apply"])
async def test_commits_are_never_weaker_than_on_or_than_the_databases_default(
    database_url, default
):
    name = database_url.split("/")[-1]
    query(database_url, f"ALTER DATABASE {name} SET synchronous_commit = {default}")
    with closing(Pool(Server(database_url), 1)) as pool:
        expected = "remote_apply" if default == "remote_apply" else "on"
        assert await pool.rows("SHOW synchronous_commit") == [(expected,)]


async def test_a_reload_of_the_servers_configuration_does_not_weaken_them():
    with running_postgres() as server, closing(Pool(Server(server.url()), 1)) as pool:
        await pool.rows("SELECT")
        configure(server, "synchronous_commit", "local")
        assert await pool.rows("SHOW synchronous_commit") == [("on",)]


def test_a_standby_can_be_exported_but_not_imported_into(pair, tmp_path):
    primary, standby = pair
    configure(primary, "synchronous_commit", "remote_apply")
    with Cluster(tmp_path, primary.url()) as cluster:
        cluster.start("a")[0].ledger("one", "append=kept")
    assert run(tmp_path, "export", "backup", "--cluster", standby.url())[0] == 0
    status, message = run(tmp_path, "import", "backup", "--cluster", standby.url())
    assert status == 1 and "leads to a standby" in message
