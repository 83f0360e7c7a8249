"""Streams and passed stubs between real nodes, and beside a release that has neither."""

import json
import shutil
from pathlib import Path

from upgrade.releases import command_of

from support.process import wait_until

WITHOUT_STREAMS = "34296bc"


def start(cluster, *names):
    shutil.copy(Path(__file__).with_name("streaming_app.py"), cluster.folder / "app.py")
    return cluster.start(*names)


def attempt(node, name, what, on=""):
    status, text = node.get(f"/agents/peer/{name}?try={what}&on={on}")
    assert status == 200, text
    return json.loads(text)


def living_on(node, through):
    names = (f"{node.name}{number}" for number in range(100))
    return next(name for name in names if attempt(through, name, "where") == node.name)


def test_stubs_and_streams_cross_nodes_and_end_with_either(cluster):
    a, b, c = start(cluster, "a", "b", "c")
    on_a, on_b, on_c = (living_on(node, node) for node in (a, b, c))
    assert attempt(c, on_a, "send_stubs", on_b) == ["a", "b"]
    assert attempt(c, on_a, "get_stub", on_b) == "b"

    assert attempt(a, on_a, "read", on_b) == list(range(50))
    assert attempt(a, on_b, "streams")
    attempt(a, on_a, "stop")
    wait_until(lambda: not attempt(a, on_b, "streams"))

    assert attempt(c, on_c, "read", on_b) == list(range(50))
    c.kill()
    wait_until(lambda: not attempt(a, on_b, "streams"))

    assert attempt(a, on_a, "read", on_b) == list(range(50))
    b.kill()
    assert attempt(a, on_a, "read_on") == "ConnectionLostError: Network connection lost."


def test_beside_an_earlier_release_calls_work_and_what_is_new_fails_clearly(cluster, tmp_path):
    (new,) = start(cluster, "new")
    old = cluster.launch("old", program=command_of(WITHOUT_STREAMS, tmp_path / "release"))
    wait_until(lambda: old.is_ready)
    on_new, on_old = living_on(new, new), living_on(old, old)
    for caller, callee, refused in [
        (on_new, on_old, ["send_stubs", "read", "answer_with_stub"]),
        (on_old, on_new, ["get_stub", "get_stub_by_callback"]),
    ]:
        for what in refused:
            said = attempt(new, caller, what, callee)
            assert said.startswith("CopyError") and "Upgrade every node" in said
        for entry in (old, new):
            assert attempt(entry, caller, "call", callee) == ["2030-01-02", 7]
    assert attempt(old, on_old, "read", on_new).startswith("UnknownMethodError")
    assert "link:error" not in cluster.logs()
    assert old.stop() == 0
    assert attempt(new, on_new, "read", on_old) == list(range(50))
