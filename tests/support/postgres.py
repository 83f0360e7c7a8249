"""A real PostgreSQL server on loopback, in a temporary folder."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

OLDEST_VERSION = 15
PATIENCE = 60
USER = "agents"
PASSWORD = "correct-horse-battery"
PROJECT = Path(__file__).parents[2]


def find_programs():
    """The folder that holds `postgres` and `initdb`."""
    on_path = shutil.which("postgres")
    candidates = [
        *([Path(on_path).resolve().parent] if on_path else []),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
        PROJECT / ".tools/postgres/bin",
    ]
    for folder in candidates:
        if (folder / "postgres").exists():
            banner = subprocess.check_output([folder / "postgres", "--version"], text=True)
            if int(banner.split()[2].split(".")[0]) >= OLDEST_VERSION:
                return folder
    raise SystemExit(
        f"This needs PostgreSQL {OLDEST_VERSION} or later: on PATH, in /usr/lib/postgresql "
        "or in .tools/postgres."
    )


def account_for(folder):
    """Arguments for `Popen`, since PostgreSQL and PgBouncer refuse to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, folder, primary=None):
        """With `primary`, it is a standby of that server, and goes by the name `standby` there."""
        self._programs = find_programs()
        self._folder = folder
        self._databases = count(1)
        self._process = None
        self._account = account_for(folder)
        self.port = free_port()
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        options = f"-D data -U {USER} --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
        make = [self._programs / "initdb", *options.split()]
        if primary is not None:
            source = f"{primary.url()}?application_name=standby"
            make = [self._programs / "pg_basebackup", "-d", source, "-D", "data", "-RN", "-cfast"]
        subprocess.run(make, cwd=folder, check=True, stdout=subprocess.DEVNULL, **self._account)

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"cluster_{next(self._databases)}"
        query(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        """Returns once it takes connections. Does nothing if it is running."""
        import psycopg

        if self._process is not None:
            return
        options = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories="
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [self._programs / "postgres", *options.split()],
                cwd=self._folder,
                stdout=log,
                stderr=log,
                **self._account,
            )
        deadline = time.monotonic() + PATIENCE
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError):
                query(self.url(), "SELECT 1")
                return
            time.sleep(0.05)
        raise RuntimeError(f"PostgreSQL did not start:\n{(self._folder / 'log').read_text()}")

    def stop(self, *, crash=False):
        """With `crash` it writes nothing more, and recovers from its log at the next start."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(PATIENCE)
            self._process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    @property
    def pid(self):
        return self._process.pid


def query(url, statement, parameters=None):
    """Run one statement on a connection of its own, and return its rows."""
    import psycopg

    with psycopg.connect(url, autocommit=True, connect_timeout=PATIENCE) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def running_postgres(primary=None):
    # Not under pytest's temporary folder, which an unprivileged user cannot enter.
    with tempfile.TemporaryDirectory(prefix="agentsrt-postgres-") as folder:
        server = Postgres(Path(folder), primary)
        try:
            server.start()
            yield server
        finally:
            server.stop(crash=True)


if __name__ == "__main__":
    print(find_programs())
