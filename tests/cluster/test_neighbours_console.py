"""Nodes on one machine reach each other over loopback, and so would their tools."""

import json
import shutil
from pathlib import Path

APP = Path(__file__).parents[1] / "support/fetching_app.py"
QUESTION = json.dumps({"about": "agents"})


async def test_a_tool_on_one_node_cannot_use_the_console_of_another(cluster):
    shutil.copy(APP, cluster.folder / "app.py")
    owner = cluster.launch("a", "--no-console", no_proxy="*")
    other = cluster.launch("b", "--forward-only")
    assert owner.port and other.post("/_agentsrt/api/look", QUESTION)[0] == 200
    request = f"http://127.0.0.1:{other.port}/_agentsrt/api/look", "POST", {}, QUESTION
    for way in ("ctx.http", "httpx", "urllib", "aiohttp"):
        assert await owner.call("send", way, *request, path="/agents/fetcher/one") == 403
