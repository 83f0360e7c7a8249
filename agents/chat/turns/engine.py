"""One conversation's turn engine: its parts, and what stops or clears its turns.

Every change of state is synchronous, so it is atomic and needs no lock. Only the driver waits.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from agentsrt.agents.chat.history.state import FactStore
from agentsrt.agents.chat.history.transcript import Transcript
from agentsrt.agents.chat.history.writer import Store
from agentsrt.agents.chat.messages.message import Message
from agentsrt.agents.chat.recovery.recovery import Recovery
from agentsrt.agents.chat.results import Status
from agentsrt.agents.chat.turns.answers import Answers
from agentsrt.agents.chat.turns.driver import Driver
from agentsrt.agents.chat.turns.endings import Endings
from agentsrt.agents.chat.turns.intake import Intake
from agentsrt.agents.chat.turns.listener import Viewer, Watcher
from agentsrt.agents.chat.turns.queue import Turn, Turns
from agentsrt.agents.chat.turns.run import Run
from agentsrt.agents.chat.turns.run_log import RunLog
from agentsrt.agents.connections import Connection
from agentsrt.runtime.diagnostics.logs import log_error

if TYPE_CHECKING:
    from agentsrt.agents.chat.agent import AIChatAgent
    from agentsrt.agents.chat.conversation import Conversation

DEFAULT_CONVERSATION = "default"


class Engine:
    def __init__(self, agent: AIChatAgent[Any], conversation: str) -> None:
        self.agent = agent
        self.ctx = ctx = agent.ctx
        self.id = conversation
        self.viewer = Viewer()
        self.watchers: list[Watcher] = []
        self.keeps_branches = agent._keeps_branches
        """The one policy switch. With it the server owns the history and never deletes from it: a
        regenerated reply is a branch, and a tool continuation is a new message."""
        self.front: Conversation
        self.run: Run | None = None
        self.transcript = Transcript(ctx, conversation, lambda: agent.hydration_byte_budget)
        self.turns = Turns(ctx, conversation)
        self.facts = FactStore(ctx, conversation)
        self.log = RunLog(ctx, conversation)
        self.store = Store(self)
        self.intake = Intake(self)
        self.answers = Answers(self)
        self.recovery = Recovery(self)
        self.endings = Endings(self)
        self.driver = Driver(self)

    def emit(self, type: str, payload: dict[str, Any]) -> None:
        named = {} if self.id == DEFAULT_CONVERSATION else {"conversationId": self.id}
        self.agent.emit(type, payload | named)

    def accept(self, turn: Turn) -> None:
        self.turns.add(turn)
        for watcher in self.watchers:
            self.ctx.storage.when_kept(partial(watcher.turn_accepted, turn))

    def hidden_ids(self) -> Container[str]:
        """A turn does not see the messages that are waiting for turns of their own."""
        return self.turns.waiting_ids() if self.driver.is_calling() else ()

    def messages(self) -> list[Message]:
        return self.transcript.recent(self.hidden_ids())

    @contextmanager
    def logging_errors(self, event: str) -> Iterator[None]:
        """For a step that a turn's end must not depend on."""
        try:
            yield
        except Exception as error:
            if self.ctx.has_ended:
                raise
            log_error(event, error, actor=str(self.ctx.id))

    def abort(self, request_id: str) -> bool:
        if (turn := self.turns.find(request_id)) is None:
            return False
        self.emit("message:cancel", {"requestId": request_id})
        self.endings.end(turn, "aborted", skip_reason="user_cancelled")
        return True

    def reset(self) -> None:
        """End every turn, storing nothing more of any."""
        self.facts.now.continuation = None
        for turn in reversed(list(self.turns)):
            status: Status = "aborted" if turn.status == "running" else "skipped"
            self.endings.end(turn, status, skip_reason="conversation_changed", keep_reply=False)
        self.turns.delete_abandoned()
        self.log.clear()
        self.facts.save()
        self.viewer.queue_changed()
        self.driver.note_change()

    def clear(self, sender: Connection | None = None) -> None:
        # First, or a turn's last snapshot would bring the history back to the tab that cleared it.
        self.transcript.clear()
        self.reset()
        self.facts.now = self.facts.now.after_clear()
        self.facts.save()
        self.front._cleared()
        self.emit("message:clear", {})
        self.viewer.cleared(sender)
        for watcher in self.watchers:
            watcher.cleared()

    def transcript_edited(self, by: Connection | None = None) -> None:
        """An edit may answer a call, or bury the message that was to be continued."""
        self.viewer.transcript_changed(without=by)
        self.answers.recheck()
        self.driver.note_change()
