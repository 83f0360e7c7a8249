"""`AIChatAgent`: the settings and hooks of chat, in front of one engine for each conversation."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakValueDictionary

from agentsrt.agents import wire
from agentsrt.agents.agent import Agent, State
from agentsrt.agents.chat.browser.broadcast import Browsers
from agentsrt.agents.chat.browser.protocol import ChatProtocol
from agentsrt.agents.chat.context import ChatContext
from agentsrt.agents.chat.conversation import Conversation
from agentsrt.agents.chat.messages.chunks import Chunk
from agentsrt.agents.chat.messages.message import MAX_ID_LENGTH, Message, Part
from agentsrt.agents.chat.messages.tool_states import INTERRUPTED, failed
from agentsrt.agents.chat.recovery.budget import ChatRecovery
from agentsrt.agents.chat.results import (
    ChatResult,
    Concurrency,
    ErrorStage,
    RecoveryContext,
    RecoveryOptions,
)
from agentsrt.agents.chat.turns.driver import current_engine
from agentsrt.agents.chat.turns.engine import DEFAULT_CONVERSATION, Engine
from agentsrt.agents.chat.turns.intake import ChangeMessages
from agentsrt.agents.chat.turns.queue import Turn, conversations_with_turns
from agentsrt.agents.models.interface import ErrorKind
from agentsrt.agents.overrides import check_hooks
from agentsrt.runtime.context import ActorContext
from agentsrt.runtime.errors import InvalidNameError
from agentsrt.runtime.settings import MIB

Produced = AsyncIterable[str | Chunk]
if TYPE_CHECKING:
    MessagesOrChange = Iterable[Message] | ChangeMessages
else:
    MessagesOrChange = list[Message]  # What a stub decodes. It passes a function by reference.

_SYNCHRONOUS = (
    "classify_chat_error",
    "repair_interrupted_tool_part",
    "sanitize_message_for_persistence",
)
_AWAITED = ("on_chat_recovery", "on_chat_response")


class AIChatAgent(Agent[State]):
    """An agent that `useAgentChat` talks to. Override `on_chat_message`.

    Its conversation methods mean the running turn's conversation, or else the default one.
    """

    message_concurrency: Concurrency = "queue"
    """What becomes of a message that is sent while a turn is under way."""
    message_debounce: float = 0.75
    max_persisted_messages: int | None = None
    """The oldest beyond this are deleted."""
    hydration_byte_budget: int = 32 * MIB
    """How much of the newest history is in `messages`, and in snapshots."""
    chat_stream_stall_timeout: float = 0
    """Seconds without a chunk, time in tools included, before a turn is recovered. 0 is off."""
    chat_recovery: ChatRecovery = ChatRecovery()
    wait_for_mcp_connections: float = 10
    """Seconds that a turn first waits for MCP servers that are still connecting."""
    _keeps_branches: ClassVar[bool] = False
    _attachments: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_hooks(cls, _SYNCHRONOUS, _AWAITED)

    def __init__(self, ctx: ActorContext) -> None:
        super().__init__(ctx)
        # An engine with turns is held by its driver. An idle one can be read again from storage.
        self.__engines: WeakValueDictionary[str, Engine] = WeakValueDictionary()
        self.__default: Engine | None = None
        self._on_new_engine: list[Callable[[Engine], None]] = []
        self._after_start: list[Callable[[], None]] = []
        self._agent_door.extensions.append(
            ChatProtocol(lambda: self.__engine(DEFAULT_CONVERSATION))
        )

    # Hooks.

    def on_chat_message(self, ctx: ChatContext) -> Produced | Awaitable[Produced | str | None]:
        """Produce the reply: write an `async def` that yields text or chunks."""
        raise NotImplementedError(
            f"{type(self).__name__} has no on_chat_message. Define it, and yield the reply."
        )

    async def on_chat_response(self, result: ChatResult) -> None:
        """Runs after a turn has ended and its reply is stored. It may start another."""

    async def on_chat_recovery(self, ctx: RecoveryContext) -> RecoveryOptions | None:
        """A turn was cut off. By default what it streamed is kept, and it carries on."""
        return None

    def classify_chat_error(self, error: Exception) -> ErrorKind | None:
        """A turn whose error is "transient" or "rate_limit" is recovered instead of failing."""
        return None

    def sanitize_message_for_persistence(self, message: Message) -> Message:
        """Sees a message before each write of it, so it must be safe to apply twice."""
        return message

    def repair_interrupted_tool_part(self, part: Part) -> Part:
        """Give a result to a call that will never get one of its own."""
        return failed(part, INTERRUPTED)

    # Conversations.

    def conversation(self, id: str | None = None) -> Conversation:
        """Any id names one; it is stored from its first message. Browsers see only "default"."""
        if id is None:
            running = current_engine.get()
            id = (
                running.id
                if running is not None and running.agent is self
                else DEFAULT_CONVERSATION
            )
        if not isinstance(id, str) or not 0 < len(id) <= MAX_ID_LENGTH:
            raise InvalidNameError(
                f"A conversation's id is a text of 1 to {MAX_ID_LENGTH} characters."
            )
        return self.__engine(id).front

    @property
    def messages(self) -> list[Message]:
        return self.conversation().messages

    def get_message(self, id: str) -> Message | None:
        return self.conversation().get_message(id)

    def last_user_message(self) -> Message | None:
        return self.conversation().last_user_message()

    def last_assistant_message(self) -> Message | None:
        return self.conversation().last_assistant_message()

    def last_messages(self, count: int) -> list[Message]:
        return self.conversation().last_messages(count)

    def persist_messages(self, messages: Iterable[Message]) -> None:
        self.conversation().persist_messages(messages)

    async def save_messages(self, messages: MessagesOrChange) -> ChatResult:
        return await self.conversation().save_messages(messages)

    async def continue_last_turn(self, body: Mapping[str, Any] | None = None) -> ChatResult:
        return await self.conversation().continue_last_turn(body)

    def has_pending_interaction(self) -> bool:
        return self.conversation().has_pending_interaction()

    async def wait_until_stable(self, timeout: float | None = None) -> bool:
        return await self.conversation().wait_until_stable(timeout)

    def abort_request(self, request_id: str) -> bool:
        return self.conversation().abort_request(request_id)

    def abort_all_requests(self) -> None:
        self.conversation().abort_all_requests()

    def reset_turn_state(self) -> None:
        self.conversation().reset_turn_state()

    def clear_messages(self) -> None:
        self.conversation().clear_messages()

    async def prepare_instance(self) -> None:
        self._attach()
        await super().prepare_instance()
        # After on_start, since recovery runs the app's hooks.
        for conversation in conversations_with_turns(self.ctx):
            self.__engine(conversation)
        for started in self._after_start:
            started()

    # What a subclass inside agentsrt may change. Each is called inside the commit that it is about.

    def _front_of(self, engine: Engine) -> Conversation:
        return Conversation(engine)

    def _turn_began(self, engine: Engine, turn: Turn) -> None: ...

    def _turn_ended(
        self, engine: Engine, turn: Turn, result: ChatResult, hook_follows: bool
    ) -> None: ...

    def _response_hook_ran(self, engine: Engine, result: ChatResult) -> None: ...

    def _error_text(self, error: Exception, request_id: str, stage: ErrorStage) -> str:
        return wire.error_text(error)

    def _attach(self) -> None:
        """Start what the class body declares, such as channels, before any turn is looked at."""
        for name in self._attachments:
            getattr(self, name)

    def _overrides(self, hook: str) -> bool:
        return getattr(getattr(self, hook), "__func__", None) is not getattr(AIChatAgent, hook)

    def __engine(self, conversation: str) -> Engine:
        if (engine := self.__engines.get(conversation)) is None:
            self._attach()
            engine = self.__engines[conversation] = Engine(self, conversation)
            if conversation == DEFAULT_CONVERSATION:
                engine.viewer = Browsers(engine)
                self.__default = engine
            try:
                engine.front = self._front_of(engine)
            except BaseException:
                del self.__engines[conversation]
                raise
            for adopt in self._on_new_engine:
                adopt(engine)
            engine.driver.start()
            engine.recovery.take_over()
        return engine
