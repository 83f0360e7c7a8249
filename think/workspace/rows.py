"""The workspace's two tables.

An entry is keyed by its real path, so finding one is a single look-up and a folder's descendants
are one range of the index. Content is cut into pieces, which lets a file be larger than a row and
an append leave the rest alone.
"""

from typing import Any

from agentsrt.runtime.context import ActorContext
from agentsrt.runtime.storage.sql import SqlValue, Table
from agentsrt.think.workspace import paths
from agentsrt.think.workspace.files import EntryType, FileInfo

MAX_PIECE_BYTES = 256 * 1024
MAX_TOPPED_UP_BYTES = 4096
FOLDER_MIME_TYPE = "inode/directory"

_ENTRIES = """
CREATE TABLE agentsrt_files (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    namespace TEXT NOT NULL,
    path TEXT NOT NULL,
    parent TEXT NOT NULL,
    type TEXT NOT NULL,
    mime_type TEXT NOT NULL,
    size INTEGER NOT NULL,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    target TEXT,
    UNIQUE (namespace, path)
);
CREATE INDEX agentsrt_files_by_parent ON agentsrt_files (namespace, parent, path)
"""
_PIECES = """
CREATE TABLE agentsrt_file_pieces (
    file INTEGER NOT NULL,
    start INTEGER NOT NULL,
    data BLOB NOT NULL,
    UNIQUE (file, start)
)
"""
_COLUMNS = "path, type, mime_type, size, created_at, updated_at, target, id"
_AT = "namespace = ?1 AND path = ?2"
# "0" is the character after "/".
_BELOW = "namespace = ?1 AND path > ?2 || '/' AND path < ?2 || '0'"
# For each entry below ?2: where its copy below ?3 goes, and what is there now.
_COPIES = f"""
WITH copies AS (
    SELECT source.*, there.id AS id_there, there.type AS type_there FROM (
        SELECT *, ?3 || substr(path, length(?2) + 1) AS new_path FROM agentsrt_files WHERE {_BELOW}
    ) source
    LEFT JOIN agentsrt_files there ON there.namespace = ?1 AND there.path = new_path
)"""
_IN_THE_WAY = f"{_COPIES} SELECT id_there FROM copies WHERE type_there != 'directory'"
_COPY_ENTRIES = f"""{_COPIES}
INSERT INTO agentsrt_files SELECT NULL, ?1, new_path,
    coalesce(nullif(?3 || substr(parent, length(?2) + 1), ''), '/'),
    type, mime_type, size, ?4, ?4, target
FROM copies WHERE id_there IS NULL
"""
_COPY_PIECES = f"""{_COPIES}
INSERT INTO agentsrt_file_pieces SELECT id_there, start, data
FROM copies CROSS JOIN agentsrt_file_pieces ON file = copies.id
"""


class Entry(FileInfo, frozen=True):
    id: int = 0
    """Never reused, and new each time the content is replaced."""

    def info(self) -> FileInfo:
        return FileInfo(*(getattr(self, field) for field in FileInfo.__struct_fields__))


_ROOT = Entry(paths.ROOT, "", "directory", FOLDER_MIME_TYPE, 0, 0.0, 0.0)


class Rows:
    def __init__(self, ctx: ActorContext, namespace: str) -> None:
        self._now = ctx.now
        self._namespace = namespace
        self._piece_bytes = min(MAX_PIECE_BYTES, ctx.settings.max_row_bytes // 2)
        self._entries = Table(ctx.storage.sql, "agentsrt_files", _ENTRIES)
        self._pieces = Table(ctx.storage.sql, "agentsrt_file_pieces", _PIECES)

    def get(self, path: str) -> Entry | None:
        return _ROOT if path == paths.ROOT else next(iter(self._select(_AT, path)), None)

    def children(self, folder: str, limit: int, offset: int = 0) -> list[Entry]:
        where = "namespace = ? AND parent = ? ORDER BY path LIMIT ? OFFSET ?"
        return self._select(where, folder, limit, offset)

    def children_after(self, folder: str, after: str, limit: int) -> list[Entry]:
        where = "namespace = ? AND parent = ? AND path > ? ORDER BY path LIMIT ?"
        return self._select(where, folder, after, limit)

    def longest_path_below(self, folder: str) -> int:
        query = f"SELECT max(length(path)) FROM agentsrt_files WHERE {_BELOW}"
        return self._entries.read(query, self._namespace, folder)[0][0] or 0

    def totals(self) -> dict[str, tuple[int, int]]:
        """The count and the bytes of each type of entry."""
        query = "SELECT type, count(*), sum(size) FROM agentsrt_files WHERE namespace = ?"
        rows = self._entries.read(f"{query} GROUP BY type", self._namespace)
        return {kind: (count, size) for kind, count, size in rows}

    def insert(
        self,
        path: str,
        kind: EntryType,
        mime_type: str,
        *,
        size: int = 0,
        target: str | None = None,
        created_at: float | None = None,
    ) -> int:
        paths.check_new(path)
        now = self._now()
        place = (self._namespace, path, paths.parent_of(path))
        times = (now if created_at is None else created_at, now)
        query = "INSERT INTO agentsrt_files VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id"
        return int(self._entries.write(query, *place, kind, mime_type, size, *times, target)[0][0])

    def delete(self, entry: Entry) -> None:
        """With all that is below it."""
        for where in (_AT, _BELOW) if entry.type == "directory" else (_AT,):
            doomed = f"FROM agentsrt_files WHERE {where}"
            pieces = f"DELETE FROM agentsrt_file_pieces WHERE file IN (SELECT id {doomed})"
            self._pieces.read(pieces, self._namespace, entry.path)
            self._entries.change(f"DELETE {doomed}", self._namespace, entry.path)

    def rename(self, old: str, new: str) -> None:
        paths.check_new(new)
        itself = f"UPDATE agentsrt_files SET path = ?3, parent = ?4 WHERE {_AT}"
        self._entries.write(itself, self._namespace, old, new, paths.parent_of(new))
        below = (
            "UPDATE agentsrt_files SET path = ?3 || substr(path, ?4), "
            f"parent = ?3 || substr(parent, ?4) WHERE {_BELOW}"
        )
        self._entries.write(below, self._namespace, old, new, len(old) + 1)

    def content(self, file: Entry) -> bytes:
        query = "SELECT data FROM agentsrt_file_pieces WHERE file = ? ORDER BY start"
        return b"".join(data for (data,) in self._pieces.read(query, file.id))

    def piece_from(self, file: Entry, position: int) -> bytes:
        """Some of the bytes from `position` on. Empty if there are none."""
        start, data = self._piece_around(file.id, position)
        return data[position - start :]

    def store(self, file: int, start: int, data: bytes) -> None:
        query = "INSERT OR REPLACE INTO agentsrt_file_pieces VALUES (?, ?, ?)"
        for at in range(0, len(data), self._piece_bytes):
            self._pieces.write(query, file, start + at, data[at : at + self._piece_bytes])

    def append(self, file: Entry, data: bytes, mime_type: str) -> None:
        start, last = self._piece_around(file.id, file.size)
        if len(last) <= MAX_TOPPED_UP_BYTES:
            self.store(file.id, start, last + data)
        else:
            self.store(file.id, file.size, data)
        query = "UPDATE agentsrt_files SET size = ?, mime_type = ?, updated_at = ? WHERE id = ?"
        self._entries.write(query, file.size + len(data), mime_type, self._now(), file.id)

    def copy_content(self, source: int, dest: int) -> None:
        pieces = "SELECT ?, start, data FROM agentsrt_file_pieces WHERE file = ?"
        self._pieces.read(f"INSERT INTO agentsrt_file_pieces {pieces}", dest, source)

    def plan_copy(self, folder: str, dest: str, limit: int) -> list[tuple[Any, ...]]:
        """For each entry below `folder`: its new path, its type, the type there now, its size."""
        query = f"{_COPIES} SELECT new_path, type, type_there, size FROM copies ORDER BY path"
        places = (self._namespace, folder, dest.rstrip("/"))
        return self._entries.read(f"{query} LIMIT ?4", *places, limit)

    def copy_below(self, folder: str, dest: str) -> None:
        """Folders merge and the rest is replaced, in four statements: the event loop waits."""
        places = (self._namespace, folder, dest.rstrip("/"))
        pieces = f"DELETE FROM agentsrt_file_pieces WHERE file IN ({_IN_THE_WAY})"
        self._pieces.read(pieces, *places)
        self._entries.write(f"DELETE FROM agentsrt_files WHERE id IN ({_IN_THE_WAY})", *places)
        self._entries.write(_COPY_ENTRIES, *places, self._now())
        self._pieces.read(_COPY_PIECES, *places)

    def _piece_around(self, file: int, position: int) -> tuple[int, bytes]:
        query = "SELECT start, data FROM agentsrt_file_pieces WHERE file = ? AND start <= ?"
        rows = self._pieces.read(f"{query} ORDER BY start DESC LIMIT 1", file, position)
        return rows[0] if rows else (0, b"")

    def _select(self, where: str, *bindings: SqlValue) -> list[Entry]:
        query = f"SELECT {_COLUMNS} FROM agentsrt_files WHERE {where}"
        return [_entry(*row) for row in self._entries.read(query, self._namespace, *bindings)]


def _entry(path: str, *rest: Any) -> Entry:
    return Entry(path, paths.name_of(path), *rest)
