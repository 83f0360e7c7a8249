"""Opens the actors' files, refuses those that are lost, and puts them away. All of it blocks."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

import apsw

from agentsrt.runtime.backend.actor_file import file_name, ids_in, name_in, naming
from agentsrt.runtime.backend.disk import Disk
from agentsrt.runtime.backend.history_file import HistoryFile
from agentsrt.runtime.backend.interface import DAMAGE, damaged
from agentsrt.runtime.backend.losses import LostFileError, is_blank_import, is_unfinished, lost
from agentsrt.runtime.backend.room import NO_ROOM, Room, is_refused_write
from agentsrt.runtime.backend.token_log import TokenLog
from agentsrt.runtime.backend.wal_file import NewerFormatError, WalFile
from agentsrt.runtime.errors import UnreadableStorageError
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.storage.schema import ACTOR_SCHEMA


class Shelf:
    def __init__(
        self, disk: Disk, now: Callable[[], float] = time.time, *, only_looks: bool
    ) -> None:
        self._disk = disk
        self._only_looks = only_looks
        self._failed_syncs: set[str] = set()
        self.room = Room(disk)
        self.history = HistoryFile(disk, self.room, now)
        self.tokens = TokenLog(disk)

    def inherit(self) -> None:
        """Fills the empty files of an earlier release's import, which would pass for lost."""
        names = list(self._disk.actor_files())
        with_logs = set(ids_in([name for name in names if name.endswith("-wal")]))
        for name in (file_name(each) for each in ids_in(names) if each not in with_logs):
            if is_blank_import(self._disk, name):
                with (
                    suppress(apsw.Error, OSError),
                    closing(WalFile(self._disk, name, ACTOR_SCHEMA, is_expected=False)) as file,
                ):
                    file.put_away()

    def open(self, actor: ActorId, *, listed: bool) -> WalFile:
        if not self._only_looks:
            self.room.make()
        if not listed and self.room.is_short and not self._disk.exists(file_name(actor.hex)):
            raise self.room.refusal()
        file = self.open_by_id(actor.hex, actor, listed=listed)
        try:
            self.room.ration(file.connection)
        except BaseException:
            file.close()
            raise
        return file

    def open_by_id(self, actor_hex: str, actor: ActorId | None, *, listed: bool) -> WalFile:
        name, who = file_name(actor_hex), actor or "An agent that is not listed"
        schema = ACTOR_SCHEMA + (naming(actor) if actor else "")
        try:
            file = WalFile(self._disk, name, schema, is_expected=listed)
        except NewerFormatError as error:
            raise UnreadableStorageError(str(error)) from None
        except LostFileError as error:
            raise lost(who, error) from None
        except (OSError, apsw.IOError, apsw.FullError) as error:
            if is_refused_write(error):
                self.room.make(was_refused=True)
            elif listed:  # It may have been the sync of what a killed process left.
                self._failed_syncs.add(actor_hex)
            raise
        except DAMAGE as error:
            if listed or not is_unfinished(self._disk, name):
                raise damaged(f"{who}: {self._disk.describe(name)}", error) from error
            self.remove([actor_hex])
            file = WalFile(self._disk, name, schema, is_expected=False)
        file.before_fold = partial(self.history.keep, actor_hex, str(who))
        try:
            if actor_hex in self._failed_syncs:
                # The kernel may have dropped those pages and call them clean. Write them anew.
                file.checkpoint()
                file.sync()
                self._failed_syncs.discard(actor_hex)
            if self.tokens.holds_rows_of(actor_hex):
                self._take_in_tokens(actor_hex, file)
        except BaseException:
            file.close()
            raise
        return file

    def _take_in_tokens(self, actor_hex: str, file: WalFile) -> None:
        try:
            self.tokens.replay(actor_hex, file.connection)
        except apsw.Error as error:
            if is_refused_write(error):
                self.room.make(was_refused=True)
            elif isinstance(error, DAMAGE):
                raise damaged(self._disk.describe(file_name(actor_hex)), error) from error
            raise
        self._failed_syncs.add(actor_hex)
        file.sync()
        self._failed_syncs.discard(actor_hex)
        self.tokens.forget(actor_hex)

    def put_away(self, actor: ActorId, file: WalFile) -> bool:
        """Returns whether the database is whole. One that holds nothing may be deleted next."""
        if file.is_untouched:
            file.close()
            return False
        if self.tokens.holds_rows_of(actor.hex):  # After a reset. Opening it takes them in.
            file.sync()
            file.close()
            return False
        return self.fold(actor, file)

    def fold(self, actor: ActorId, file: WalFile) -> bool:
        connection = file.connection
        connection.authorizer = connection.exec_trace = None
        if file.has_commits and not self.room.is_short:
            # A file from an earlier release or a cluster learns its name. It can do without.
            with suppress(apsw.FullError, apsw.SQLError):
                if name_in(connection, actor.hex) is None:
                    connection.execute(naming(actor))
        return file.put_away(may_grow=not self.room.is_short)

    def abandon(self, actor_hex: str, file: WalFile) -> None:
        # Only when in doubt: rewriting a file that failed by being damaged would add to the harm.
        if not file.is_synced:
            self._failed_syncs.add(actor_hex)
        if not self._only_looks:
            with suppress(apsw.Error, OSError):
                self.room.make(was_refused=file.connection.system_errno in NO_ROOM)
        with suppress(apsw.Error, OSError):
            file.close(trim=self.room.is_short)

    def remove(self, actor_ids: list[str]) -> None:
        self.history.erase(actor_ids)
        with suppress(OSError):  # Deleting is the way to make room. Tidying the log is retried.
            self.tokens.erase(actor_ids)
        for name in map(file_name, actor_ids):
            self._disk.remove(f"{name}-wal")
            self._disk.remove(name)
        self._failed_syncs.difference_update(actor_ids)
        self._disk.sync_folder_of(file_name(actor_ids[0]))
