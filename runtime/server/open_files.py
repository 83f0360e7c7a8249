"""Shares the open-file limit between connections and awake actors.

As connections grow in number, fewer actors stay awake. Otherwise the sockets would take the last
descriptors, and the actors that they were opened for could not open their storage.
"""

import logging
import math

import trio

from agentsrt.runtime.backend.local import FILES_PER_ACTOR
from agentsrt.runtime.backend.real_disk import open_file_limit
from agentsrt.runtime.capacity import Capacity
from agentsrt.runtime.diagnostics.logs import log

FILES_OF_THE_PROCESS = 16
SHARE_FOR_THE_REST = 0.1
"""Outgoing requests, the app's own files, and actors that are still on their way out."""
LEAST_SHARE_FOR_ACTORS = 0.15
RETRY_DELAY = 0.1
WARNING_INTERVAL = 60


class OpenFiles:
    def __init__(self, capacity: Capacity) -> None:
        allowed = max(open_file_limit() - FILES_OF_THE_PROCESS, FILES_OF_THE_PROCESS)
        self._capacity = capacity
        self._most_awake = capacity.slots
        self._shared = int(allowed * (1 - SHARE_FOR_THE_REST))
        self._most_in_use = int(allowed * (1 - SHARE_FOR_THE_REST / 2))
        for_actors = min(int(allowed * LEAST_SHARE_FOR_ACTORS), capacity.slots * FILES_PER_ACTOR)
        self._most_connections = self._shared - for_actors
        self._connections = 0
        self._warned_at = -math.inf

    def note_connections(self, change: int) -> None:
        self._connections += change
        fitting = (self._shared - self._connections) // FILES_PER_ACTOR
        if fitting < self._most_awake or self._capacity.slots < self._most_awake:
            self._capacity.resize(max(1, min(fitting, self._most_awake)))

    async def wait_for_room(self) -> None:
        """For one more connection."""
        while self._connections >= self._most_connections:
            await self.pause(f"{self._connections} connections are open.")
        while self._connections + self._capacity.in_use * FILES_PER_ACTOR >= self._most_in_use:
            self.note_connections(0)  # Those that were busy may be idle by now.
            await trio.sleep(RETRY_DELAY)

    async def pause(self, cause: str) -> None:
        if trio.current_time() >= self._warned_at + WARNING_INTERVAL:
            self._warned_at = trio.current_time()
            cure = "New clients wait until others leave. Raise the limit with ulimit -n."
            log(logging.WARNING, "server:accept_paused", error=cause, hint=cure)
        await trio.sleep(RETRY_DELAY)
