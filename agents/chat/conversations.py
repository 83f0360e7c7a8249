"""All of one agent's conversations: which exist, which are in memory, and who listens to them."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

from agentsrt.agents.chat.app import ChatApp, Policy
from agentsrt.agents.chat.consent.desk import Desk
from agentsrt.agents.chat.consent.requests import Request
from agentsrt.agents.chat.conversation import Conversation, engine_of
from agentsrt.agents.chat.history.registry import DEFAULT_CONVERSATION, Registry
from agentsrt.agents.chat.history.transcript import conversations_with_open_calls
from agentsrt.agents.chat.messages.message import MAX_ID_LENGTH
from agentsrt.agents.chat.turns.engine import Engine
from agentsrt.agents.chat.turns.handle import TurnHandle
from agentsrt.agents.chat.turns.held import close_browser_calls
from agentsrt.agents.chat.turns.listener import Listener
from agentsrt.agents.chat.turns.queue import conversations_with_turns
from agentsrt.agents.chat.turns.records import TurnRecords
from agentsrt.agents.chat.turns.store import Store, current_store
from agentsrt.runtime.context import instance_of
from agentsrt.runtime.errors import InvalidNameError
from agentsrt.scheduler.approval import Approval


class Conversations:
    def __init__(self, app: ChatApp, before_first: Callable[[], None]) -> None:
        """`before_first` is the last chance to add to `on_open`."""
        self._app = app
        self._before_first = before_first
        self.registry = Registry(app.ctx)
        self.records = TurnRecords(app.ctx)
        self.desk = Desk(app, self)
        self.on_open: list[Callable[[Conversation], Listener | None]] = []
        self.on_start: list[Callable[[], None]] = []
        self._policy = Policy()
        self._kind = Conversation
        self._owed_hooks: list[int] = []
        # One with turns is held by its driver. An idle one can be read again from storage.
        self._open: WeakValueDictionary[str, Conversation] = WeakValueDictionary()
        self._kept: dict[str, Conversation] = {}
        self._ended: OrderedDict[str, TurnHandle] = OrderedDict()
        self._instance = instance = instance_of(app.ctx)
        instance.holds.on_discard |= {"turn": self._discard_turns, "hook": self._discard_hooks}
        instance.suspects.on_pardon.append(lambda: app.ctx.storage.when_kept(self._resume))

    def specialise(self, kind: type[Conversation], policy: Policy) -> None:
        """For a subclass of the agent, in its constructor."""
        assert not self._open, "A conversation is open already."
        self._kind, self._policy = kind, policy
        if policy.replays_response_hook:
            self._owed_hooks = self.records.owing_hooks()

    @property
    def current_id(self) -> str:
        """The running turn's, or else the default one."""
        running = current_store.get()
        return running.id if running and running.app is self._app else DEFAULT_CONVERSATION

    def get(self, id: str | None = None) -> Conversation:
        """Without an id, the running turn's, or else the default one."""
        if id is None:
            id = self.current_id
        if not isinstance(id, str) or not 0 < len(id) <= MAX_ID_LENGTH:
            raise InvalidNameError(
                f"A conversation's id is a text of 1 to {MAX_ID_LENGTH} characters."
            )
        # As a plain `str`, since a subclass of the app's could not be stored.
        return self._open.get(id) or self._load(str.__str__(id))

    def watch(self, listener_for: Callable[[Conversation], Listener]) -> None:
        """For a part that is made late: it hears of those that are open already too."""
        self.on_open.append(listener_for)
        for conversation in list(self._open.values()):
            engine_of(conversation).store.listeners.append(listener_for(conversation))

    def keep(self, conversation: Conversation) -> None:
        """In memory until the instance ends, since it has changed in a way that is not stored."""
        self._kept[conversation.id] = conversation

    def copy(self, source_id: str, new_id: str) -> None:
        """Under the same message ids. The copy's open calls are closed, so none runs twice."""
        source, copy = (engine_of(self.get(each)).store for each in (source_id, new_id))
        messages = [each for i in source.transcript.ids() if (each := source.transcript.get(i))]
        with self._app.ctx.storage.transaction():
            self.registry.create(new_id, new_id, parent=source_id)
            for message in messages:
                copy.transcript.put(message)
            copy.writer.repair(None, ())

    def delete(self, id: str) -> bool:
        """Ends its turns too. Returns whether it was listed."""
        existed, conversation = self.registry.get(id) is not None, self.get(id)
        conversation.clear_messages()
        engine_of(conversation).store.listeners.tell(Listener.deleted)
        self.records.forget_conversation(id)
        self.registry.delete(id)
        self._app.ctx.storage.when_kept(partial(self._release, id))
        return existed

    def stop_now(self) -> None:
        """Ends the turns that the open transaction has asked to stop, without waiting for it."""
        for conversation in list(self._open.values()):
            engine_of(conversation).stop_now()

    def start(self) -> None:
        """After `on_start`, since recovery runs the app's hooks."""
        for id in conversations_with_turns(self._app.ctx):
            self.get(id)
        if self._instance.history.is_just_restored:
            for id in conversations_with_open_calls(self._app.ctx):
                engine = engine_of(self.get(id))
                close_browser_calls(engine.store, engine.answers)
        for started in self.on_start:
            started()

    async def replay_owed_hooks(self) -> None:
        """The count is on disk first, because a hook may be what kills the instance."""
        held = [each for each in self._owed_hooks if self._instance.holds.has("hook", str(each))]
        owed, self._owed_hooks = sorted(set(self._owed_hooks).difference(held)), held
        if counted := self.records.count_replays(owed):
            await self._app.ctx.storage.sync()
        for record, replays in counted:
            engine_of(self.get(record.conversation_id)).endings.replay_hook(record, replays)

    # For work that a restore has held.

    def _resume(self) -> None:
        if self._instance.started:
            for id in conversations_with_turns(self._app.ctx):
                engine_of(self.get(id)).drive()
            if self._owed_hooks:
                self._app.ctx.spawn(self.replay_owed_hooks)

    def _discard_turns(self, ids: list[str]) -> None:
        def end() -> None:
            for id in conversations_with_turns(self._app.ctx):
                engine_of(self.get(id)).held.discard(ids)

        self._app.ctx.storage.when_kept(end)  # A turn that has ended cannot be brought back.

    def _discard_hooks(self, positions: list[str]) -> None:
        for record, _ in self.records.count_replays([int(each) for each in positions]):
            self.records.hook_ran(record)

    # As the holder of calls that await approval.

    def holds(self, request: Request) -> bool:
        answers = engine_of(self.get(request.conversation_id)).answers
        return answers.awaiting_approval(request.message_id, request.call_id) is not None

    def carry_out(self, request: Request, answer: Approval) -> None:
        engine_of(self.get(request.conversation_id)).answers.carry_out(request, answer)

    def _release(self, id: str) -> None:
        self._kept.pop(id, None)

    def _load(self, id: str) -> Conversation:
        self._before_first()
        store = Store(
            self._app, id, self._policy, self.registry, self.records, self.desk, self._ended
        )
        engine = Engine(store)
        conversation = store.owner = self._open[id] = self._kind(engine)
        try:
            for watch in self.on_open:
                if (listener := watch(conversation)) is not None:
                    store.listeners.append(listener)
        except BaseException:
            del self._open[id]
            raise
        engine.start()
        return conversation
