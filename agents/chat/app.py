"""All that the turn engine asks of the agent that it serves."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from agentsrt.agents import wire
from agentsrt.agents.chat.messages.message import Message, Part
from agentsrt.agents.chat.recovery.budget import ChatRecovery
from agentsrt.agents.chat.results import (
    ChatResult,
    Concurrency,
    ErrorStage,
    RecoveryContext,
    RecoveryOptions,
)
from agentsrt.agents.connections import Connection
from agentsrt.agents.mcp.client import McpClient
from agentsrt.agents.models.interface import ErrorKind
from agentsrt.runtime.context import ActorContext


class ChatApp(Protocol):
    """The settings and hooks of `AIChatAgent`, where each is described."""

    ctx: ActorContext
    message_concurrency: Concurrency
    message_debounce: float
    max_persisted_messages: int | None
    hydration_byte_budget: int
    chat_stream_stall_timeout: float
    chat_recovery: ChatRecovery
    wait_for_mcp_connections: float

    @property
    def mcp(self) -> McpClient: ...
    def on_chat_message(self, ctx: Any) -> object: ...
    async def on_chat_response(self, result: ChatResult) -> None: ...
    async def on_chat_recovery(self, ctx: RecoveryContext) -> RecoveryOptions | None: ...
    def classify_chat_error(self, error: Exception) -> ErrorKind | None: ...
    def sanitize_message_for_persistence(self, message: Message) -> Message: ...
    def repair_interrupted_tool_part(self, part: Part) -> Part: ...
    def emit(self, type: str, payload: dict[str, Any]) -> None: ...
    def get_connection(self, id: str) -> Connection | None: ...
    def get_connections(self, tag: str | None = None) -> list[Connection]: ...
    def broadcast(
        self, message: str | bytes, without: Collection[str | Connection] = ()
    ) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Where Think's turns differ from those of `AIChatAgent`, whose ways are the defaults."""

    server_owns_history: bool = False
    """What clients post can add messages but never delete any, and they get every snapshot."""
    regenerates_as_branch: bool = False
    """The earlier reply is kept beside the new one."""
    continues_in_new_message: bool = False
    """After a tool's answer the model writes a new message, rather than extending the last."""
    inherits_client_tools: bool = False
    """A request that declares no tools keeps those of the request before it."""
    replays_response_hook: bool = False
    """An `on_chat_response` that a crash cut off is called again."""
    declined_recovery_error: str | None = None
    """With this, a recovery that the app declines ends as an error rather than as aborted."""
    explain: Callable[[Exception, str, ErrorStage], str] = lambda error, *_: wire.error_text(error)
    """What clients are told of an error in the request with this id."""
