"""An agent that stores nothing leaves no row in a cluster."""

from support.postgres import query
from support.postgres_nodes import count
from support.process import wait_until

TABLES = ("actors", "owners", "snapshot_pages", "log")


def is_empty(cluster):
    return not any(count(cluster.database_url, table) for table in TABLES)


def test_requests_that_store_nothing_leave_no_rows(cluster):
    nodes = cluster.start("a", "b", hibernate_after=0.02)
    for number in range(60):
        assert nodes[number % 2].get(f"/agents/family/{number % 7}")[0] == 404
    wait_until(lambda: is_empty(cluster))


def test_the_empty_agents_of_a_killed_node_are_removed(cluster):
    (doomed,) = cluster.start("a", hibernate_after=600)
    assert doomed.get("/agents/family/one")[0] == 404
    doomed.kill()
    assert not is_empty(cluster)
    query(cluster.database_url, "UPDATE agentsrt.nodes SET expires_at = NULL")
    cluster.start("b", hibernate_after=0.02)
    wait_until(lambda: is_empty(cluster))
