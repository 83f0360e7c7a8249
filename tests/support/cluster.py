"""Real `agentsrt serve --cluster` processes on one database, serving tests/cluster/app.py."""

import json
import shutil
import signal
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from support.process import AGENTSRT, PATIENCE, Server, wait_until

APP = Path(__file__).parents[1] / "cluster/app.py"
SECRET = "a secret for the tests only"
EXPIRE_LEASES = "UPDATE agentsrt.live_nodes SET expires_at = NULL"
LIVE_NODES = "SELECT address FROM agentsrt.live_nodes"

_http = build_opener(ProxyHandler({}))


class ClusterNode(Server):
    def __init__(self, name, folder, *arguments, env, program):
        self.name = name
        self.disk = folder / name
        super().__init__(
            folder, "app.py", "--data", self.disk, *arguments, env=env, program=program
        )

    def get(self, path):
        """The status and the text."""
        return self._send(path, None, {})

    def post(self, path, body, headers=None):
        return self._send(path, body.encode(), headers or {})

    def _send(self, path, body, headers):
        request = Request(f"http://127.0.0.1:{self.port}{path}", body, headers)
        try:
            response = _http.open(request, timeout=PATIENCE)
        except HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def ledger(self, name, query=""):
        status, text = self.get(f"/agents/ledger/{name}?{query}")
        assert status == 200, text
        return json.loads(text)

    @property
    def is_ready(self):
        return self.get("/_agentsrt/ready")[0] == 200

    def metric(self, series):
        lines = self.get("/_agentsrt/metrics")[1].splitlines()
        return float(dict(line.rsplit(" ", 1) for line in lines)[series])

    def lose_machine(self):
        self.kill()
        shutil.rmtree(self.disk)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


class Cluster(ExitStack):
    def __init__(self, folder, database_url):
        super().__init__()
        self.folder = folder
        self.database_url = database_url
        self.nodes = {}
        """By name, the dead ones too."""
        shutil.copy(APP, folder)

    def launch(self, name, *arguments, program=(AGENTSRT,), **variables):
        """Does not wait for it. A variable that is `None` is left unset."""
        env = {
            "NODE": name,
            "MARKS": str(self.folder),
            "AGENTSRT_CLUSTER": self.database_url,
            "AGENTSRT_CLUSTER_SECRET": SECRET,
        } | variables
        env = {key: value for key, value in env.items() if value is not None}
        node = ClusterNode(name, self.folder, *arguments, env=env, program=program)
        self.nodes[name] = self.enter_context(node)
        return node

    def start(self, *names, **settings):
        nodes = [self.launch(name, SETTINGS=json.dumps(settings)) for name in names]
        for node in nodes:
            wait_until(lambda node=node: node.is_ready)
        return nodes

    def release(self, number):
        """Nodes started from now on run other code."""
        code = APP.read_text().replace("RELEASE = 1", f"RELEASE = {number}  # Edited.")
        (self.folder / "app.py").write_text(code)

    def marks(self, file):
        with suppress(FileNotFoundError):
            return (self.folder / file).read_text().splitlines()
        return []

    def logs(self):
        return "\n".join(f"--- {name}\n{node.output}" for name, node in self.nodes.items())
