"""Keeps deleted data from staying readable in a file."""

import apsw


def configure_erasing(connection: apsw.Connection, *, is_new: bool) -> None:
    """Call it before a new file's first write."""
    connection.pragma("secure_delete", "fast")
