"""What Think's hooks are given, and what they may return."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

from agentsrt.agents.chat.messages.message import Message, ToolCallView
from agentsrt.agents.chat.results import ErrorStage
from agentsrt.agents.models.interface import FinishReason, Model, ModelMessage, Usage
from agentsrt.agents.tools.tool import Tool


@dataclass(frozen=True, kw_only=True)
class StepResult:
    step_number: int
    text: str
    reasoning: str
    tool_calls: list[ToolCallView]
    """Each with its result, unless it awaits a client."""
    finish_reason: FinishReason
    usage: Usage


@dataclass(frozen=True, kw_only=True)
class TurnContext:
    system: str
    messages: list[Message]
    tools: dict[str, Tool]
    model: Model
    continuation: bool
    body: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class StepConfig:
    """`None` leaves a thing as it is."""

    model: Model | None = None
    system: str | None = None
    messages: Sequence[ModelMessage] | None = None
    active_tools: Sequence[str] | None = None
    tool_choice: str | None = None
    provider_options: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class TurnConfig:
    """`None` leaves a thing as it is. Retries, timeouts and headers belong to the model."""

    model: Model | None = None
    system: str | None = None
    messages: Sequence[Message] | None = None
    tools: Sequence[Tool] = ()
    """Added to the rest."""
    active_tools: Sequence[str] | None = None
    tool_choice: str | None = None
    max_steps: int | None = None
    stop_when: Callable[[Sequence[StepResult]], bool] | None = None
    send_reasoning: bool | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    provider_options: Mapping[str, Any] | None = None
    output: object = None
    """A type. The reply must end in a value of it, which the turn's result holds as `output`."""


@dataclass(frozen=True, kw_only=True)
class StepContext:
    steps: list[StepResult]
    step_number: int
    model: Model
    messages: list[ModelMessage]


class _ReadWhenUsed:
    """A field that may be given a function, since most hooks never look at the whole history."""

    def __get__(self, holder: object, owner: type) -> list[Message]:
        if holder is None:
            raise AttributeError("messages")  # Or the dataclass would take this for a default.
        given = vars(holder)["messages"]
        return cast(list[Message], given() if callable(given) else given)

    def __set__(self, holder: object, given: list[Message] | Callable[[], list[Message]]) -> None:
        vars(holder)["messages"] = given


@dataclass(frozen=True, kw_only=True)
class ToolCallContext:
    tool_name: str
    tool_call_id: str
    input: dict[str, Any]
    messages: list[Message] = cast(Any, _ReadWhenUsed())  # noqa: RUF009


@dataclass(frozen=True, kw_only=True)
class ToolCallResult(ToolCallContext):
    duration: float
    """In seconds."""
    success: bool
    output: Any = None
    error: Exception | None = None


@dataclass(frozen=True)
class ToolDecision:
    """Make one with `allow`, `block` or `substitute`."""

    action: Literal["allow", "answer"]
    value: Any = None

    @classmethod
    def allow(cls, input: dict[str, Any] | None = None) -> "ToolDecision":
        return cls("allow", input)

    @classmethod
    def block(cls, reason: str = "The call was blocked.") -> "ToolDecision":
        """The model reads the reason as the result."""
        return cls("answer", reason)

    @classmethod
    def substitute(cls, output: object) -> "ToolDecision":
        return cls("answer", output)


@dataclass(frozen=True, kw_only=True)
class ChatErrorContext:
    request_id: str
    stage: ErrorStage

    @property
    def messages_persisted(self) -> bool:
        return self.stage in ("turn", "stream")
