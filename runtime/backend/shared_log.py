"""A data folder's token log, as the event loop uses it."""

import logging
from collections.abc import Callable

import trio

from agentsrt.runtime.backend.catalogue import Catalogue
from agentsrt.runtime.backend.disk import Disk
from agentsrt.runtime.backend.interface import TOKEN_LOG_FORMAT
from agentsrt.runtime.backend.shelf import Shelf
from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.waiting import Nudge

TIDY_INTERVAL = 5
"""So this is about how long the log keeps a token that its actor's own file has."""


class LocalSharedLog:
    def __init__(self, disk: Disk, shelf: Shelf, catalogue: Callable[[], Catalogue]) -> None:
        self._disk = disk
        self._room = shelf.room
        self._tokens = shelf.tokens
        self._catalogue = catalogue
        self._is_guarded = False
        self._was_used = Nudge()
        self.add = shelf.tokens.add
        self.forget = shelf.tokens.forget

    @property
    def has_room(self) -> bool:
        return not self._room.is_short

    async def sync(self) -> None:
        self._was_used.give()
        if not self._is_guarded:
            await self._catalogue().upgrade(TOKEN_LOG_FORMAT)
            self._is_guarded = True
        await self._disk.run(self._tokens.sync)

    async def keep_tidy(self) -> None:
        while True:
            if not self._tokens.is_in_use:
                await self._was_used.wait()
            await trio.sleep(TIDY_INTERVAL)
            try:
                await self._disk.run(self._tokens.tidy)
            except Exception as error:  # No fault of the log's may end the node.
                log(logging.ERROR, "tokens:not_tidied", reason=str(error))
            self._tokens.report()
