"""The pragmas with which an actor changes how its statements behave, until its instance ends."""

import re

import apsw

FLAGS = {
    "case_sensitive_like": False,
    "defer_foreign_keys": False,
    "foreign_keys": True,
    "ignore_check_constraints": False,
    "legacy_alter_table": False,
    "recursive_triggers": False,
    "reverse_unordered_selects": False,
}
"""With the value that each has at first."""

_TRUE = re.compile(r"on|yes|true|0*[1-9].*", re.IGNORECASE)
_UNSETTLED = "foreign keys cannot be turned off while a deferred one is broken; mend that row first"


class Flags:
    """Follows their values, so that a transaction can be run again under those that it had."""

    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self._now = self._marked = FLAGS
        self._has_foreign_keys = True

    def note(self, pragma: str | None, value: str | None) -> str | None:
        """For the authorizer. Returns why the pragma is refused, if it is."""
        if value is not None and (name := (pragma or "").lower()) in FLAGS:
            is_on = _TRUE.fullmatch(value) is not None
            is_broken = self._connection.status(apsw.SQLITE_DBSTATUS_DEFERRED_FKS)[0]
            if name == "foreign_keys" and is_broken and not is_on:
                return _UNSETTLED  # SQLite would not see it mended, and fail the commit.
            self._now = self._now | {name: is_on}
        return None

    def settle(self) -> None:
        """SQLite ignores `PRAGMA foreign_keys` inside a transaction, and one is always open."""
        if self._has_foreign_keys != self._now["foreign_keys"]:
            self._has_foreign_keys = not self._has_foreign_keys
            self._connection.config(apsw.SQLITE_DBCONFIG_ENABLE_FKEY, self._has_foreign_keys)

    def mark(self) -> None:
        self._marked = self._now

    def restore(self) -> None:
        """Go back to the mark, after a rollback."""
        now, self._now = self._now | {"defer_foreign_keys": False}, self._marked
        for name, is_on in self._marked.items():
            if is_on != now[name]:
                self._connection.execute(f"PRAGMA {name} = {int(is_on)}", can_cache=False)
        self.settle()

    def end_transaction(self) -> None:
        if self._now["defer_foreign_keys"]:
            self._now = self._now | {"defer_foreign_keys": False}
        self._marked = self._now
