"""The two examples that bring their own libraries, run as their READMEs say."""

import asyncio
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from agentsrt import connect
from support.chaos import run_chaos
from support.process import AGENTSRT, PATIENCE, Server, wait_until
from support.uvicorn_site import under_uvicorn

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
PYTEST = (sys.executable, "-m", "pytest", "-Werror")
REQUESTS = 80
"""The pool has five connections."""


def copy_of(name, tmp_path):
    leftovers = shutil.ignore_patterns(".agentsrt", "orders.db*")
    return shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=leftovers)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "file"), [("support_desk", "desk.py"), ("with_pydantic_ai", "agent.py")]
)
def test_its_crash_test_passes_and_fails_without_the_idempotency_key(tmp_path, name, file):
    folder = copy_of(name, tmp_path)
    passed = run_chaos(folder, ".", "--jobs", "2")
    assert passed.returncode == 0, passed.stdout + passed.stderr
    source, count = re.subn(r"headers = \{.*\}", "headers = {}", (folder / file).read_text())
    (folder / file).write_text(source)
    failed = run_chaos(folder, program=PYTEST)
    assert (count, failed.returncode) == (1, 1)
    assert "AssertionError: 2 refunds for" in failed.stdout, failed.stdout


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@pytest.mark.exhaustive
def test_the_desk_shares_the_sites_pool_under_more_requests_than_connections(tmp_path, loop):
    async def complain_about_everything(url):
        async with httpx.AsyncClient(base_url=url, timeout=PATIENCE, trust_env=False) as client:
            numbers = range(1, REQUESTS + 1)
            answers = await asyncio.gather(
                *(client.post(f"/orders/{n}/complaints", json={"reason": "Late"}) for n in numbers),
                *(client.get(f"/orders/{n}") for n in numbers),
            )
        async with connect(f"{url}/desk/agents/ticket/1") as tab:
            assert tab.state["complaint"] == {"reason": "Late"}
        return {each.status_code for each in answers}

    folder = copy_of("support_desk", tmp_path)
    with under_uvicorn(folder, loop) as url, httpx.Client(base_url=url, trust_env=False) as client:
        assert asyncio.run(complain_about_everything(url)) == {200}
        for number in range(1, REQUESTS + 1):
            wait_until(lambda n=number: client.get(f"/orders/{n}").json()["refunded"])
        assert client.post("/orders/999/complaints", json={"reason": "Late"}).status_code == 404
        assert client.get("/desk/_agentsrt/ready").text == "ok\n"
    log = (folder / "log").read_text()
    assert log.count("POST /demo-payments/refunds") == REQUESTS
    assert "Application shutdown complete" in log and "Traceback" not in log, log


def test_the_pydantic_ai_agent_chats_with_no_key_and_asks_before_it_refunds(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, folder = f"http://127.0.0.1:{port}", copy_of("with_pydantic_ai", tmp_path)
    variables = {"PAYMENTS_URL": f"{url}/demo-payments", "MODEL": "test", "NO_PROXY": "127.0.0.1"}
    with Server(folder, "app.py", "--port", port, env=variables) as server:
        assert server.port == port
        command = ("chat", f"{url}/agents/support/ann")
        chat = subprocess.run(
            [AGENTSRT, *command],
            input="Refund it.\ny\n",
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert "Order 0 is refunded." in chat.stdout, chat.stderr + server.output
