"""Accepts turns, and decides what becomes of a request that overlaps another."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any, get_args

import msgspec
from msgspec.structs import replace

from agentsrt.agents.chat.messages.message import Message, Part
from agentsrt.agents.chat.results import ChatResult, ClientTool, Concurrency
from agentsrt.agents.chat.turns.listener import RequestEnd
from agentsrt.agents.chat.turns.queue import Turn
from agentsrt.agents.connections import Connection
from agentsrt.runtime.errors import LimitError
from agentsrt.runtime.waiting import Reply

if TYPE_CHECKING:
    from agentsrt.agents.chat.turns.engine import Engine

MAX_QUEUED_TURNS = 1000

ChangeMessages = Callable[[list[Message]], Iterable[Message] | Awaitable[Iterable[Message]]]


class ChatRequest(msgspec.Struct, frozen=True):
    id: str
    messages: list[Message]
    regenerate: bool
    body: dict[str, Any]
    client_tools: list[ClientTool]

    @property
    def user_message_ids(self) -> list[str]:
        trailing = takewhile(lambda message: message.role == "user", reversed(self.messages))
        return [message.id for message in trailing][::-1]


class Origin(msgspec.Struct):
    """What cannot be stored of whoever asked for a turn. A reset loses it."""

    sender: Connection | None = None
    seen_version: int | None = None
    """The transcript's version, if the sender holds exactly that one."""
    change: ChangeMessages | None = None
    result: Reply[ChatResult] = msgspec.field(default_factory=Reply)


class Intake:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.origins: dict[str, Origin] = {}

    def submit(self, request: ChatRequest, sender: Connection | None) -> bool:
        """Returns whether the sender's copy of the transcript now agrees with the stored one."""
        engine, transcript = self._engine, self._engine.transcript
        if engine.turns.find(request.id) is not None:
            return True  # Sent again after a reconnect.
        overlaps = len(engine.turns) > 0 and not request.regenerate
        strategy = self._strategy() if overlaps else "queue"
        if strategy == "drop":
            engine.viewer.request_ended(RequestEnd(request.id, request.user_message_ids, "skipped"))
            return False
        self._check_room()
        turn = Turn(
            id=request.id,
            kind="regenerate" if request.regenerate else "submit",
            body=request.body,
            client_tools=request.client_tools or (None if engine.keeps_branches else []),
            user_message_ids=request.user_message_ids,
            overlapped=overlaps,
            merges=strategy == "merge",
        )
        if strategy == "debounce":
            turn.not_before = engine.ctx.now() + engine.agent.message_debounce
        outdated = [each for each in engine.turns if strategy != "queue" and _is_waiting(each)]
        version = transcript.version
        with engine.ctx.storage.transaction():
            stored = engine.store.put_from_client(request.messages, is_edit=False)
            turn.anchor = stored[-1].id if stored else None
            turn.waiting_ids = [each for older in outdated for each in older.waiting_ids]
            new_ids = {each.id for each in stored if each.is_new}
            turn.brings_nothing_new = not new_ids
            turn.waiting_ids += [each for each in turn.user_message_ids if each in new_ids]
            engine.facts.now.terminal_error = None
            engine.facts.save()
            engine.accept(turn)
        engine.driver.start()
        engine.emit("message:request", {"requestId": turn.id})
        for older in outdated:
            engine.endings.end(older, "skipped")
        if transcript.version != version:
            engine.viewer.transcript_changed(without=sender)
        self.origins[turn.id] = Origin(sender, transcript.version)
        return self._holds_the_path(request.messages) and not engine.store.was_altered(stored)

    async def run_for_app(self, turn: Turn, change: ChangeMessages | None = None) -> ChatResult:
        self._engine.driver.refuse_to_wait_from_inside()
        return await self.enqueue(turn, change).wait()

    def enqueue(self, turn: Turn, change: ChangeMessages | None = None) -> Reply[ChatResult]:
        self._check_room()
        self._engine.accept(turn)
        origin = self.origins[turn.id] = Origin(change=change)
        self._engine.driver.start()
        return origin.result

    def report_outcome(self, message_id: str, call_id: str) -> None:
        """One waiting turn does for any number of outcomes, so a full queue need not refuse it."""
        engine = self._engine
        outcome = (message_id, call_id)
        waiting = (turn for turn in engine.turns if turn.outcomes and not turn.has_begun)
        if (turn := next(waiting, None)) is None:
            id = engine.ctx.new_id()
            engine.turns.add(Turn(id=id, kind="server", to_store=[], outcomes=[outcome]))
        elif outcome not in turn.outcomes:
            turn.outcomes = [*turn.outcomes, outcome]
            engine.turns.save(turn)
        engine.driver.start()

    async def messages_to_store(self, turn: Turn) -> list[Message] | None:
        """`None` if they were to come from a function, which went with an earlier instance."""
        origin = self.origins.get(turn.id)
        if origin is None or origin.change is None:
            return turn.to_store
        changed = origin.change(self._engine.messages())
        return self._engine.store.checked(
            await changed if inspect.isawaitable(changed) else changed
        )

    def merge_waiting_messages(self, turn: Turn) -> None:
        engine = self._engine
        waiting = [message for each in turn.waiting_ids if (message := engine.transcript.get(each))]
        if len(waiting) > 1:
            engine.transcript.note_rewrite(waiting[-1].id)
            engine.store.put(replace(waiting[-1], parts=_merged_parts(waiting)))
            engine.transcript.remove(message.id for message in waiting[:-1])
            engine.viewer.transcript_changed()

    def turn_ended(self, turn: Turn, result: ChatResult) -> None:
        if (origin := self.origins.pop(turn.id, None)) is not None:
            origin.result.resolve(result)

    def _strategy(self) -> Concurrency:
        strategy = self._engine.agent.message_concurrency
        if strategy not in get_args(Concurrency):
            choices = ", ".join(get_args(Concurrency))
            raise ValueError(f"message_concurrency is {strategy!r}. Set it to one of: {choices}.")
        return strategy

    def _check_room(self) -> None:
        if len(self._engine.turns) >= MAX_QUEUED_TURNS:
            raise LimitError(f"{MAX_QUEUED_TURNS} turns are already waiting. Try again later.")

    def _holds_the_path(self, posted: Sequence[Message]) -> bool:
        run = self._engine.run
        live_id = run.fold.id if run else None
        stored = [each for each in self._engine.transcript.ids() if each != live_id]
        return stored == [message.id for message in posted if message.id != live_id]


def _is_waiting(turn: Turn) -> bool:
    return turn.overlapped and turn.status == "queued"


def _merged_parts(messages: Sequence[Message]) -> list[Part]:
    text = "\n\n".join(message.text for message in messages if message.text)
    others = [part for message in messages for part in message.parts if part["type"] != "text"]
    return [{"type": "text", "text": text}, *others] if text else others
