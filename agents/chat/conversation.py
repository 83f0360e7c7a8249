"""A conversation, as an agent's own code uses it."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import trio

from agentsrt.agents.chat.browser.frames import checked_body
from agentsrt.agents.chat.messages.message import Message
from agentsrt.agents.chat.results import ChatResult
from agentsrt.agents.chat.turns.engine import Engine
from agentsrt.agents.chat.turns.intake import ChangeMessages
from agentsrt.agents.chat.turns.queue import Turn


class Conversation:
    """A transcript and a queue of turns. An agent may have many, which run side by side.

    Every message it gives is a copy. Inside a turn, those that wait for later turns are left out.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.id = engine.id

    @property
    def messages(self) -> list[Message]:
        """Oldest first, as far back as `hydration_byte_budget` reaches."""
        return self._engine.messages()

    def get_message(self, id: str) -> Message | None:
        return self._engine.transcript.get(id)

    def last_user_message(self) -> Message | None:
        return next(iter(self._last(1, "user")), None)

    def last_assistant_message(self) -> Message | None:
        return next(iter(self._last(1, "assistant")), None)

    def last_messages(self, count: int) -> list[Message]:
        """Oldest first."""
        return self._last(count, None)

    def persist_messages(self, messages: Iterable[Message]) -> None:
        """Add messages, or replace those of the same id, and show them to clients. No turn runs."""
        store = self._engine.store
        store.put_from_app(store.checked(_listed(messages)))

    async def save_messages(self, messages: Iterable[Message] | ChangeMessages) -> ChatResult:
        """Queue a turn that stores these messages and replies, and wait for its end.

        A function is given the messages as they are when the turn's time comes, and returns those
        to store. The turn runs on if the caller is cancelled.
        """
        engine = self._engine
        turn = Turn(id=engine.ctx.new_id(), kind="server")
        if callable(messages):
            return await engine.intake.run_for_app(turn, messages)
        turn.to_store = engine.store.checked(_listed(messages))
        return await engine.intake.run_for_app(turn)

    async def continue_last_turn(self, body: Mapping[str, Any] | None = None) -> ChatResult:
        """Have the last reply extended. Skipped if there is none."""
        engine = self._engine
        if engine.transcript.last_id("assistant") is None and not len(engine.turns):
            return ChatResult("", "skipped")
        given = None if body is None else checked_body(body)
        turn = Turn(id=engine.ctx.new_id(), kind="continue", body=given)
        return await engine.intake.run_for_app(turn)

    def has_pending_interaction(self) -> bool:
        """Whether a call awaits an approval or a client's result."""
        return self._engine.answers.has_pending_interaction()

    async def wait_until_stable(self, timeout: float | None = None) -> bool:
        """Wait until no turn is left and no client's answer is owed. False on timeout."""
        engine = self._engine
        engine.driver.refuse_to_wait_from_inside()

        def is_stable() -> bool:
            return not len(engine.turns) and not self.has_pending_interaction()

        with trio.move_on_after(math.inf if timeout is None else max(0, timeout)):
            await engine.driver.wait_until(is_stable)
        return is_stable()

    def abort_request(self, request_id: str) -> bool:
        """Stop a queued or running turn. What it has streamed is kept."""
        return self._engine.abort(request_id)

    def abort_all_requests(self) -> None:
        for turn in reversed(list(self._engine.turns)):
            self._engine.abort(turn.id)

    def reset_turn_state(self) -> None:
        """End every turn and drop any continuation. What is streaming is not kept."""
        self._engine.reset()

    def clear_messages(self) -> None:
        """`reset_turn_state`, then delete the whole history, for every client too."""
        self._engine.clear()

    def _cleared(self) -> None:
        """For a subclass that keeps more than messages."""

    def _replace_tool_output(
        self, message_id: str, call_id: str, output: object, *, go_on: bool
    ) -> None:
        """For a result that only said the work was paused. No other result ever changes."""
        engine = self._engine
        if engine.answers.replace_output(message_id, call_id, output) and go_on:
            engine.intake.report_outcome(message_id, call_id)

    def _last(self, count: int, role: str | None) -> list[Message]:
        transcript = self._engine.transcript
        ids = islice(transcript.newest_first(role, self._engine.hidden_ids()), max(0, count))
        return [message for each in list(ids)[::-1] if (message := transcript.get(each))]


def _listed(messages: Iterable[Message]) -> list[Message]:
    if isinstance(messages, str | Message):
        raise TypeError("Give a list of messages, such as [Message.user(text)].")
    return list(messages)
