"""Whoever watches a conversation: the browser protocol, or anything else that reads its runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import msgspec

from agentsrt.agents.chat.messages.message import Message
from agentsrt.agents.chat.results import ChatResult, Status
from agentsrt.agents.chat.turns.queue import Turn
from agentsrt.agents.connections import Connection

if TYPE_CHECKING:
    from agentsrt.agents.chat.turns.run import Run

Outcome = Status | Literal["recovering"]


class RequestEnd(msgspec.Struct, frozen=True):
    request_id: str
    user_message_ids: list[str]
    outcome: Outcome
    error: str | None = None
    run: Run | None = None


class Watcher:
    """Follows turns, where a `Viewer` follows requests. It is called inside each one's commit."""

    def turn_accepted(self, turn: Turn) -> None: ...

    def run_began(self, run: Run) -> None: ...

    def run_advanced(self, run: Run) -> None: ...

    def turn_ended(self, turn: Turn, result: ChatResult, run: Run | None) -> None: ...

    def cleared(self) -> None: ...


class Viewer:
    """By itself it ignores everything, which suits a conversation that nobody watches."""

    def transcript_changed(self, without: Connection | None = None) -> None: ...

    def message_updated(self, message: Message) -> None: ...

    def run_advanced(self, run: Run) -> None:
        """There are more of `run.chunks`. Read them from your own cursor."""

    def request_ended(self, end: RequestEnd) -> None:
        """Any reply is stored by now."""

    def recovering(self, turn: Turn, is_recovering: bool) -> None: ...

    def queue_changed(self) -> None:
        """A turn, or a continuation that was expected, has gone."""

    def cleared(self, without: Connection | None) -> None: ...
