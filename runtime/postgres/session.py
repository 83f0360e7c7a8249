"""The settings under which statements run, with or without a pooler in between.

On a direct connection they are made once. A pooler may hand the session to another client after
any transaction, and cannot be asked whether it will. So behind every pooler each piece of work is
one transaction that makes the settings for itself, and no statement is prepared.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from agentsrt.runtime.postgres.placement import ClusterError

Row = tuple[Any, ...]

READ_ONLY = (
    "The cluster's URL leads to a standby, or to a database that is read-only. Name the primary "
    "in it. It may list several hosts, as in postgresql://USER:PASSWORD@HOST1,HOST2/DATABASE, "
    "and then needs no target_session_attrs."
)

# Every statement finds its rows by key, and a plan made while a table was small is kept.
# A name given when connecting would stay in a pooler's session, for clients that give none.
# Of the other values of synchronous_commit, each lets a failover or a crash lose a commit. It is
# set even if it is right, since the session would follow a reload of the server's configuration.
_SETTINGS = """
SELECT set_config(name, value, {is_local}) FROM (VALUES
    ('enable_seqscan', 'off'),
    ('jit', 'off'),
    ('application_name', coalesce(nullif(current_setting('application_name'), ''), 'agentsrt')),
    ('lock_timeout', '4s'),
    ('statement_timeout', '5min'),
    ('idle_in_transaction_session_timeout', '5s'),
    ('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply'
        ELSE 'on' END)
) setting (name, value)
"""
_FOR_SESSION, _FOR_TRANSACTION = (_SETTINGS.format(is_local=each) for each in ("false", "true"))


class UnfitServerError(ClusterError):
    """Something answers at the URL, but cannot hold a cluster."""


class Connection(psycopg.Connection[Row]):
    is_pooled = False
    _isolation = "read committed"
    _keeps_transaction = False

    def set_up(self, *, only_reads: bool) -> None:
        query = "SELECT pg_backend_pid(), current_setting('transaction_read_only')::boolean"
        ((process, is_read_only),) = self.execute(query)
        if is_read_only and not only_reads:
            raise UnfitServerError(READ_ONLY)
        if only_reads:
            self._isolation = "repeatable read"
        # A pooler greets a client before it has chosen a server process, so it makes a number up.
        self.is_pooled = process != self.info.backend_pid
        if self.is_pooled:
            self.prepare_threshold = None
        else:
            self.execute(f"SET default_transaction_isolation = '{self._isolation}'; {_FOR_SESSION}")

    @contextmanager
    def with_settings(self) -> Iterator[None]:
        """If the block raises, the connection must be closed."""
        if not self.is_pooled or self._keeps_transaction:
            yield
            return
        try:
            self.execute(f"BEGIN ISOLATION LEVEL {self._isolation}; {_FOR_TRANSACTION}")
        except psycopg.Error as error:
            if "statement pooling" not in str(error):
                raise
            raise UnfitServerError(
                "The cluster's URL leads to a pooler in statement mode, which allows no "
                "transactions. Set its pool_mode to transaction or session, or connect directly."
            ) from None
        yield
        if not self._keeps_transaction:
            self.execute("COMMIT")

    def keep_transaction(self) -> None:
        """Behind a pooler, that alone keeps a session ours, and ends it with our connection."""
        self._keeps_transaction = True
        # Coming last, this also ends the statement before it, whose snapshot would hold vacuum up.
        self.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
