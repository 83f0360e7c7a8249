"""Starts one subject on workerd and on `agentsrt serve`, each on loopback with its own disk."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

from interop.twin.subjects import CASES, HERE, module_of

WORKERD = HERE / "node_modules/workerd/bin/workerd"
COMPATIBILITY_DATE = "2026-12-01"

MAIN = """
import {{ serve }} from "./kit.mjs";
import {{ cases }} from "./cases/{subject}.mjs";
export {{ Host }} from "./kit.mjs";
export {{ {classes} }} from "./cases/{subject}.mjs";
export default serve(cases);
"""

CONFIG = """
using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  services = [
    (name = "twin", worker = (
      modules = [{modules}],
      compatibilityDate = "{date}",
      compatibilityFlags = {flags},
      globalOutbound = "no-network",
      durableObjectStorage = (localDisk = "data"),
      durableObjectNamespaces = [{namespaces}],
      bindings = [{bindings}],
    )),
    (name = "data", disk = (path = "data", writable = true)),
    (name = "no-network", network = (allow = [])),
  ],
  sockets = [(name = "http", http = (), service = "twin")],
);
"""


@contextmanager
def _running(command, folder, **options):
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
        )
    try:
        yield process
    finally:
        process.kill()  # When asked politely, both wait for their open sockets.
        process.wait()


def _write_worker(subject, folder):
    (folder / "data").mkdir(parents=True)
    (folder / "cases").mkdir()
    sources = [HERE / "kit.mjs", CASES / f"{subject}.mjs", *CASES.glob("_*.mjs")]
    modules = [str(source.relative_to(HERE)) for source in sources]
    for name in modules:
        shutil.copy(HERE / name, folder / name)
    exported = re.findall(r"^export class (\w+)(.*)", sources[1].read_text(), re.MULTILINE)
    classes = ["Host", *(name for name, rest in exported if "// no namespace" not in rest)]
    main = MAIN.format(subject=subject, classes=", ".join(name for name, _ in exported))
    (folder / "main.mjs").write_text(main)

    def listed(template, names):
        return ", ".join(template.format(name) for name in names)

    config = CONFIG.format(
        modules=listed('(name = "{0}", esModule = embed "{0}")', ["main.mjs", *modules]),
        date=COMPATIBILITY_DATE,
        flags=json.dumps(getattr(module_of(subject), "WORKERD_FLAGS", [])),
        namespaces=listed('(className = "{0}", uniqueKey = "{0}", enableSql = true)', classes),
        bindings=listed('(name = "{0}", durableObjectNamespace = "{0}")', classes),
    )
    (folder / "config.capnp").write_text(config)


@contextmanager
def workerd(subject, folder):
    """Yields the process, and a function that gives its port once it has one."""
    _write_worker(subject, folder)
    command = [WORKERD, "serve", "config.capnp", "--experimental", "--verbose"]
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        command.append(f"--socket-fd=http={descriptor}")
        with _running(command, folder, pass_fds=[descriptor]) as process:
            listener.close()  # Or a request would wait for ever on a workerd that has failed.
            yield process, lambda: port


@contextmanager
def ours(subject, folder):
    """The same for our server."""
    folder.mkdir(parents=True)
    command = [sys.executable, "-m", "agentsrt", "serve", HERE / "app.py", "--port=0"]
    env = os.environ | {"TWIN_SUBJECT": subject, "PYTHONPATH": str(HERE.parents[1])}

    def port():
        found = re.search(rb"Serving on http://127.0.0.1:(\d+)\D", (folder / "log").read_bytes())
        return found and int(found[1])

    with _running([*command, "--data=data"], folder, env=env) as process:
        yield process, port
