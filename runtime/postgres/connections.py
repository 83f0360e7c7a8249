"""Talks to PostgreSQL from threads, never for longer than a stated time.

The driver's errors stay in here: they come out as text with no password in it.
"""

import os
import select
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
import trio
from psycopg.conninfo import conninfo_to_dict

from agentsrt.runtime.errors import ConnectionLostError, caused_by
from agentsrt.runtime.postgres.placement import ClusterError
from agentsrt.runtime.postgres.session import (
    READ_ONLY,
    Connection as Connection,
    Row as Row,
    UnfitServerError,
)

T = TypeVar("T")

STATEMENT_TIMEOUT = 5.0
QUEUE_TIMEOUT = 30.0
"""For a turn at a connection, while the statements ahead do get answers."""
_URL_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
_DEFAULTS = {
    "connect_timeout": "3",  # Leaves time for a second host within STATEMENT_TIMEOUT.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
}
_NOT_A_PRIMARY = ("session is read-only", "server is in hot standby mode")
"""What libpq says of a host that target_session_attrs rules out."""


class Server:
    """Where the database is. With `only_reads`, a URL that names just a standby will do."""

    def __init__(self, url: str, *, only_reads: bool = False) -> None:
        given = _parse(url)
        self.only_reads = only_reads
        self._parameters: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8"}
        self._secrets = [str(given[key]) for key in ("password", "sslpassword") if given.get(key)]
        has_choice = "," in f"{given.get('host')}{given.get('hostaddr')}"
        if (has_choice or not only_reads) and "PGTARGETSESSIONATTRS" not in os.environ:
            wanted = "primary" if only_reads else "read-write"
            self._parameters.setdefault("target_session_attrs", wanted)

    def connect(self) -> Connection:
        """Blocks."""
        with _as_drivers_error():
            return Connection.connect(autocommit=True, **self._parameters)

    def explain(self, error: Exception) -> ClusterError:
        if any(each in str(error) for each in _NOT_A_PRIMARY):
            return ClusterError(f"{READ_ONLY} If it lists the primary, check that that is running.")
        cure = "Check the URL, and that PostgreSQL is running."
        if isinstance(error, TimeoutError | psycopg.errors.ConnectionTimeout):
            cure += " If there is a pooler in between, check that it has a connection free."
        reason = str(error).strip().partition("\n")[0].removeprefix("connection failed: ")
        for secret in self._secrets:
            reason = reason.replace(secret, "***")
        return ClusterError(
            f"Cannot use the cluster's database: {' '.join(reason.split()).rstrip('.')}. {cure}"
        )


@contextmanager
def _as_drivers_error() -> Iterator[None]:
    """For want of a file descriptor, or for a host name that cannot be encoded."""
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise psycopg.OperationalError(str(error)) from None


def _parse(url: str) -> dict[str, Any]:
    # The driver's own complaints quote the URL. And with a bare / or @ in the password, part of
    # it would pass for the host, port or database, which later complaints name.
    with suppress(psycopg.Error, UnicodeError):
        if url.startswith(("postgresql://", "postgres://")):
            given = conninfo_to_dict(url)
            ports = str(given.get("port", "")).replace(",", "")
            place = f"{given.get('host', '')}{given.get('dbname', '')}"
            if "@" not in place and (not ports or ports.isdecimal()):
                return given
    raise ClusterError(
        f"The cluster's URL is not of the form {_URL_FORM}. "
        "In a password, write @ as %40, / as %2F and % as %25."
    )


class Pool:
    """Raises `ConnectionLostError`, with a `ClusterError` as its cause."""

    def __init__(self, server: Server, size: int) -> None:
        self.size = size
        self._server = server
        self._turns = trio.Semaphore(size)
        # A thread that was given up on may be stuck in a name look-up.
        self._threads = trio.CapacityLimiter(2 * size)
        self._idle: list[Connection] = []
        self._outage: ClusterError | None = None

    async def rows(
        self, statement: str, *parameters: Any, timeout: float = STATEMENT_TIMEOUT
    ) -> list[Row]:
        return await self.run(lambda connection: fetch(connection, statement, parameters), timeout)

    async def run(self, work: Callable[[Connection], T], timeout: float = STATEMENT_TIMEOUT) -> T:
        """If this fails or is cancelled, the work may still take effect, even much later."""
        earlier_outage = self._outage
        with trio.move_on_after(QUEUE_TIMEOUT) as queueing:
            await self._turns.acquire()
        if queueing.cancelled_caught:
            raise _lost(ClusterError("The cluster's database is not keeping up."))
        try:
            if self._outage is not None and self._outage is not earlier_outage:
                raise _lost(self._outage)  # Or each in the queue would wait out its own timeout.
            return await self._attempt(work, timeout)
        finally:
            self._turns.release()

    async def fill(self) -> None:
        """Open every connection. Call it before the pool is shared."""
        held = []
        try:
            for _ in range(self.size):
                await self.rows("SELECT")
                held.append(self._idle.pop())
        finally:
            self._idle += held

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def _attempt(self, work: Callable[[Connection], T], timeout: float) -> T:
        attempt = _Attempt(self._server, self._take_idle())
        problem: ClusterError
        try:
            with trio.fail_after(timeout):
                result = await trio.to_thread.run_sync(
                    attempt.run, work, abandon_on_cancel=True, limiter=self._threads
                )
        except trio.TooSlowError:
            silence = TimeoutError(f"no answer within {timeout:.0f} s")
            problem = self._outage = self._server.explain(silence)
        except UnfitServerError as error:
            problem = self._outage = error
        except psycopg.Error as error:
            problem = self._server.explain(error)
            if error.sqlstate is None:
                self._outage = problem
        else:
            self._idle.append(attempt.keep())
            return result
        finally:
            attempt.cut_off()
        raise _lost(problem)

    def _take_idle(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            # The server says nothing unasked but goodbye.
            poll = select.poll()
            poll.register(connection.fileno(), select.POLLIN)
            if not poll.poll(0):
                return connection
            connection.close()
        return None


class _Attempt:
    """A connection in a thread's hands, which the event loop can take away."""

    def __init__(self, server: Server, connection: Connection | None) -> None:
        self._server = server
        self._connection = connection
        self._lock = threading.Lock()
        self._in_use: socket.socket | None = None
        self._is_cut_off = False

    def run(self, work: Callable[[Connection], T]) -> T:
        is_new = self._connection is None
        connection = self._connection or self._server.connect()
        try:
            with self._lock:
                self._connection = connection
                if self._is_cut_off:
                    raise psycopg.OperationalError("given up")
                # A descriptor of our own, since the driver closes its one when it sees fit.
                with _as_drivers_error():
                    self._in_use = socket.socket(fileno=socket.dup(connection.fileno()))
            if is_new:
                connection.set_up(only_reads=self._server.only_reads)
            with connection.with_settings():
                return work(connection)
        finally:
            with self._lock:
                if self._in_use is not None:
                    self._in_use.close()
                    self._in_use = None
                if self._is_cut_off:
                    connection.close()

    def keep(self) -> Connection:
        connection, self._connection = self._connection, None
        assert connection is not None
        return connection

    def cut_off(self) -> None:
        with self._lock:
            self._is_cut_off = True
            if self._in_use is not None:
                with suppress(OSError):
                    self._in_use.shutdown(socket.SHUT_RDWR)
            elif self._connection is not None:
                self._connection.close()


def fetch(connection: Connection, statement: str, parameters: Sequence[Any] = ()) -> list[Row]:
    cursor = connection.execute(statement.encode(), parameters, binary=True)
    return [] if cursor.rownumber is None else cursor.fetchall()


def _lost(problem: ClusterError) -> ConnectionLostError:
    return caused_by(ConnectionLostError(), problem)
