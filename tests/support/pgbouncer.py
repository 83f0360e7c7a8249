"""A real PgBouncer on loopback, in front of one database."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from support.postgres import PASSWORD, USER, account_for, free_port
from support.process import wait_until

CONFIGURATION = """
[databases]
* = host=127.0.0.1 port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = {mode}
default_pool_size = {size}
; Whatever a client leaves in a session stays there, in every mode.
server_reset_query =
server_round_robin = 1
"""


@contextmanager
def running_pgbouncer(database_url, mode, size):
    """Yields the URL that leads through it."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "This needs PgBouncer, on PATH or in /usr/sbin."
    port, server_port = free_port(), urlsplit(database_url).port
    with tempfile.TemporaryDirectory(prefix="agentsrt-pgbouncer-") as name:
        folder = Path(name)
        (folder / "users").write_text(f'"{USER}" "{PASSWORD}"\n')
        settings = CONFIGURATION.format(server_port=server_port, port=port, mode=mode, size=size)
        (folder / "ini").write_text(settings)
        for file in folder.iterdir():
            file.chmod(0o644)
        with (folder / "log").open("w") as log:
            account = account_for(folder)
            process = subprocess.Popen([program, "ini"], cwd=folder, stderr=log, **account)

        def is_listening():
            assert process.poll() is None, (folder / "log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(is_listening)
            yield database_url.replace(f":{server_port}/", f":{port}/")
        finally:
            process.kill()
            process.wait()
