"""When a session is compacted, and what its history then looks like."""

from collections.abc import Awaitable, Callable, Container

import trio

from agentsrt.agents import wire
from agentsrt.agents.chat.history.registry import DEFAULT_CONVERSATION
from agentsrt.agents.chat.messages.message import Message
from agentsrt.agents.chat.turns.store import Store
from agentsrt.runtime.aio.crossing import call_app
from agentsrt.runtime.diagnostics.logs import log_error
from agentsrt.think.session.block_tools import blank_unloaded
from agentsrt.think.session.blocks import Blocks
from agentsrt.think.session.overlays import Overlay, Overlays, overlaid
from agentsrt.think.session.summarise import CompactFunction, Compaction
from agentsrt.think.session.tokens import message_tokens, text_tokens

TokenCounter = Callable[[list[Message], str], int | Awaitable[int]]

COMPACTION_TIMEOUT = 300
STATUS_FRAME = "cf_agent_session"
ERROR_FRAME = "cf_agent_session_error"


class Compactor:
    def __init__(self, store: Store, blocks: Blocks) -> None:
        self._store = store
        self._transcript = store.transcript
        self._blocks = blocks
        self._one_at_a_time = trio.Lock()
        self._is_check_due = False
        self._checked_version: int | None = None
        self.overlays = Overlays(store.ctx, store.id)
        self.has_news = False
        self.function: CompactFunction | None = None
        self.threshold: int | None = None
        self.counter: TokenCounter | None = None

    def history(self, path: list[str]) -> list[Message]:
        return self._messages(self._shown(path))

    def for_model(self, hidden: Container[str]) -> list[Message]:
        messages = self._messages(self._window(hidden))
        blank_unloaded(messages)
        return messages

    def check_soon(self) -> None:
        if self.threshold is not None and not self._is_check_due:
            with self._store.logging_errors("session:compaction:error"):
                self._store.ctx.spawn(self._check, name="compaction")
                self._is_check_due = True

    async def compact(self, *, forced: bool) -> bool:
        """A failure is logged and told to clients. The history is then as it was."""
        if self.function is None or (self.threshold is None and not forced):
            return False
        async with self._one_at_a_time:
            if not forced and self._checked_version == self._transcript.version:
                return False
            version, is_compacted = self._transcript.version, False
            try:
                with trio.move_on_after(COMPACTION_TIMEOUT) as deadline:
                    is_compacted = await self._attempt(self.function, forced)
                if deadline.cancelled_caught:
                    raise TimeoutError(f"The summary took over {COMPACTION_TIMEOUT} seconds.")
            except Exception as error:
                if self._store.ctx.has_ended or isinstance(error, MemoryError):
                    raise
                log_error("session:compaction:error", error, actor=str(self._store.ctx.id))
                self._tell({"type": ERROR_FRAME, "error": wire.error_text(error)})
            self._checked_version = version
            return is_compacted

    async def _check(self) -> None:
        async with self._one_at_a_time:  # However many appends come meanwhile, one check waits.
            self._is_check_due = False
        await self.compact(forced=False)

    async def _attempt(self, function: CompactFunction, forced: bool) -> bool:
        tokens, is_compacted = await self._tokens(), False
        try:
            if forced or (self.threshold is not None and tokens > self.threshold):
                self._tell_status("compacting", tokens)
                await self._store.ctx.storage.sync()  # The function may call the outside world.
                if is_compacted := await self._summarise(function):
                    tokens = await self._tokens()
        finally:
            self._tell_status("idle", tokens)
        return is_compacted

    async def _summarise(self, function: CompactFunction) -> bool:
        shown = self._window(self._store.queue.ids_after_head())
        before = self._messages(shown)
        if (result := await call_app(function, self._messages(shown))) is None:
            return False
        span = _span(result, [each.id for each in before])
        chosen = [
            (each, message)
            for each, message in zip(shown[span], before[span], strict=True)
            if message.role != "system"
        ]
        covered = [id for each, _ in chosen for id in _ids(each)]
        run = self._store.run
        if not covered or (run is not None and run.fold.id in covered):
            return False
        if not all(self._is_unchanged(*each) for each in chosen):
            return False
        with self._store.ctx.storage.transaction():
            self.overlays.add(wire.well_formed(result.summary), covered)
            self._blocks.thaw()
        self.has_news = True
        self._store.emit("session:compacted", {"messages": len(covered)})
        return True

    def _is_unchanged(self, shown: str | Overlay, message: Message) -> bool:
        if isinstance(shown, Overlay):
            return shown in self.overlays.newest_first()
        return self._transcript.get_anywhere(shown) == message

    async def _tokens(self) -> int:
        prompt = await self._blocks.prompt()
        messages = self.for_model(self._store.queue.ids_after_head())
        if self.counter is None:
            return message_tokens(messages) + text_tokens(prompt)
        return await call_app(self.counter, messages, prompt)

    def _shown(self, path: list[str]) -> list[str | Overlay]:
        return overlaid(path, self.overlays.newest_first(), self._is_system)

    def _window(self, hidden: Container[str]) -> list[str | Overlay]:
        """The active path, as far back as the agent's byte budget reaches."""
        shown = self._shown([each for each in self._transcript.ids() if each not in hidden])
        room = self._store.app.hydration_byte_budget
        for kept, each in enumerate(reversed(shown)):
            room -= self._transcript.size_of(each) if isinstance(each, str) else len(each.summary)
            if room < 0 and kept:
                return shown[-kept:]
        return shown

    def _is_system(self, message_id: str) -> bool:
        role = self._transcript.role_of(message_id)
        return (role or self._messages([message_id])[0].role) == "system"

    def _messages(self, shown: list[str | Overlay]) -> list[Message]:
        get = self._transcript.get_anywhere
        found = (get(each) if isinstance(each, str) else each.message() for each in shown)
        return [each for each in found if each is not None]

    def _tell_status(self, phase: str, tokens: int) -> None:
        counts = {"tokenEstimate": tokens, "tokenThreshold": self.threshold}
        self._tell({"type": STATUS_FRAME, "phase": phase, **counts})

    def _tell(self, frame: dict[str, object]) -> None:
        if self._store.id == DEFAULT_CONVERSATION and not self._store.ctx.has_ended:
            self._store.app.broadcast(wire.to_json(frame))


def _ids(shown: str | Overlay) -> list[str]:
    return [shown] if isinstance(shown, str) else shown.covered


def _span(result: Compaction, ids: list[str]) -> slice:
    if not isinstance(result, Compaction):
        raise TypeError("A compaction function must return a Compaction, or None.")
    if not isinstance(result.summary, str) or not result.summary.strip():
        raise ValueError("The summary is empty, so it cannot stand in for any message.")
    first, last = result.from_message_id, result.to_message_id
    if first not in ids or last not in ids[ids.index(first) :]:
        raise ValueError("A Compaction must name two of the messages that were given, in order.")
    return slice(ids.index(first), ids.index(last) + 1)
