"""Makes or upgrades the tables, and refuses those of a newer release."""

from importlib.resources import files

from agentsrt.runtime.postgres.connections import Connection
from agentsrt.runtime.postgres.placement import ClusterError

SCHEMA_VERSION = 2
"""The tables are those of version 1. It says that actors' files may have data format 2."""
OLDEST_SERVER = 15
_CREATION_LOCK = int.from_bytes(b"agentsrt")


def exists(connection: Connection) -> bool:
    """Raises `ClusterError` if they are there but too new."""
    query = "SELECT FROM pg_tables WHERE schemaname = 'agentsrt' AND tablename = 'format'"
    if not connection.execute(query).rowcount:
        return False
    check_version(connection)
    return True


def check_version(connection: Connection) -> None:
    for (version,) in connection.execute("SELECT version FROM agentsrt.format"):
        if version > SCHEMA_VERSION:
            raise ClusterError(
                f"The cluster's database has schema version {version}, but this agentsrt reads "
                f"versions up to {SCHEMA_VERSION}. Upgrade agentsrt; the data has not been changed."
            )


def prepare(connection: Connection) -> None:
    if (major := connection.info.server_version // 10_000) < OLDEST_SERVER:
        raise ClusterError(f"A cluster needs PostgreSQL {OLDEST_SERVER} or later, not {major}.")
    if exists(connection):
        # Nodes of an earlier release check this at each renewal, and give their agents up.
        upgrade = "UPDATE agentsrt.format SET version = %(new)s WHERE version < %(new)s"
        connection.execute(upgrade, {"new": SCHEMA_VERSION})
        return
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(%s)", (_CREATION_LOCK,))
        if not exists(connection):  # Nodes often start together.
            connection.execute(files(__package__).joinpath("schema.sql").read_bytes())
            connection.execute("INSERT INTO agentsrt.format VALUES (%s)", (SCHEMA_VERSION,))
