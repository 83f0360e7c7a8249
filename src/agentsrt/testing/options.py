"""What the command line asks of every simulation in this process."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agentsrt.runtime.diagnostics.logs import LOGGER_NAME
from agentsrt.testing.faults import Plan

if TYPE_CHECKING:
    from agentsrt.testing.explorer import Exploration


class Listener:
    """Follows each `crash_everywhere` as it goes."""

    wants_every_run = False
    """By default the search stops at its first failure."""

    def progressed(self, exploration: Exploration) -> None:
        """A run has ended."""

    def finished(self, exploration: Exploration) -> None: ...

    def noticed(self, text: str) -> None:
        """Something that fails no test, but should be known to whoever wrote it."""
        logging.getLogger(LOGGER_NAME).warning("%s", text)


@dataclass(slots=True)
class Options:
    seed: int | None = None
    replay: Plan | None = None
    jobs: int = 1
    listener: Listener = Listener()  # noqa: RUF009 (it has no state)


options = Options()
