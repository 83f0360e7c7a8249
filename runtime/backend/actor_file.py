"""What an actor's file says about itself, for when the catalogue cannot be trusted to."""

import re
from contextlib import closing
from functools import cache

import apsw
import msgspec

from agentsrt.runtime.backend.erasing import configure_erasing
from agentsrt.runtime.backend.interface import FORMAT_VERSION
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.storage.schema import ACTOR_SCHEMA

ACTOR_FOLDER = "actors"

_FILE = re.compile(r"([0-9a-f]{64})\.db(?:-wal)?")
_NAME = "SELECT value FROM _cf_meta WHERE key = 'path'"
_ANY_DATA = """
SELECT 1 FROM sqlite_schema WHERE tbl_name NOT IN ('_cf_kv', '_cf_meta')
UNION ALL SELECT 1 FROM _cf_kv UNION ALL SELECT 1 FROM _cf_meta WHERE key != 'path' LIMIT 1
"""
_ANY_WORK = "SELECT 1 FROM _cf_meta WHERE key IN ('alarm', 'facet_deletions')"
_FACET_CHANGES = "SELECT 1 FROM _cf_meta WHERE key = 'facet_deletions'"
_WAL_MODE = slice(18, 20)


def file_name(actor_hex: str) -> str:
    return f"{ACTOR_FOLDER}/{actor_hex}.db"


def ids_in(names: list[str]) -> list[str]:
    """The actors to which these names in the actors' folder belong."""
    return sorted({found[1] for name in names if (found := _FILE.fullmatch(name))})


def naming(actor: ActorId) -> str:
    """The statement that writes an actor's name into its file."""
    path = msgspec.msgpack.encode([(step.class_name, step.name) for step in actor.path])
    return f"INSERT OR REPLACE INTO _cf_meta VALUES ('path', x'{path.hex()}');"


def name_in(connection: apsw.Connection, actor_hex: str) -> ActorId | None:
    """`None` for a file of an earlier release, and for a copy of another actor's."""
    try:
        path = msgspec.msgpack.decode(connection.execute(_NAME).get, type=list[tuple[str, str]])
        actor = ActorId.from_steps(path)
    except (ValueError, TypeError):
        return None
    return actor if actor.hex == actor_hex else None


def holds_data(connection: apsw.Connection) -> bool:
    return bool(connection.pragma("user_version") and connection.execute(_ANY_DATA).fetchall())


def has_work(connection: apsw.Connection) -> bool:
    """Whether the actor has something to wake for."""
    return bool(connection.execute(_ANY_WORK).fetchall())


def has_facet_changes(connection: apsw.Connection) -> bool:
    """Whether it has deleted or cloned a facet, and the files have yet to follow."""
    return bool(connection.execute(_FACET_CHANGES).fetchall())


@cache
def blank() -> bytes:
    """The file of an actor that has never written. An empty file would be a lost one."""
    with closing(apsw.Connection(":memory:")) as connection:
        configure_erasing(connection, is_new=True)
        connection.execute(f"{ACTOR_SCHEMA} PRAGMA user_version = {FORMAT_VERSION}")
        return image_of(connection)


def image_of(connection: apsw.Connection) -> bytes:
    """A database in memory, as a file that uses a write-ahead log."""
    content = bytearray(connection.serialize("main"))
    content[_WAL_MODE] = b"\2\2"
    return bytes(content)
