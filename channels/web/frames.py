"""What a Web client may send."""

import re
from typing import Annotated, Any, Literal

import msgspec

from agentsrt.agents.chat.messages.message import MAX_ID_LENGTH
from agentsrt.agents.wire import Frame

PREFIX = "channels:"

Id = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)]


class UserMessage(msgspec.Struct):
    id: Id
    role: Literal["user"]
    parts: list[dict[str, Any]]
    metadata: Any = None


class DeclaredTool(msgspec.Struct, rename="camel"):
    name: str
    description: str | None = None
    input_schema: dict[str, Any] | None = None


class Result(msgspec.Struct, rename="camel"):
    ok: bool
    output: Any = None
    error_text: str | None = None


class _Event(msgspec.Struct, rename="camel"):
    event_id: Id


class NewMessage(_Event, tag="message"):
    message: UserMessage
    client_tools: list[DeclaredTool] = []


class ToolResult(_Event, tag="tool-result"):
    turn_id: Id
    tool_call_id: str
    result: Result


class ApprovalResponse(_Event, tag="approval-response"):
    turn_id: Id
    approval_id: str
    approved: bool


class Cancel(_Event, tag="cancel"):
    turn_id: Id


class Create(_Event, tag="conversation-create"):
    pass


class Fork(_Event, tag="conversation-fork"):
    pass


class Reset(_Event, tag="conversation-reset"):
    handoff: str | None = None


Event = NewMessage | ToolResult | ApprovalResponse | Cancel | Create | Fork | Reset


class SendEvent(msgspec.Struct, tag=PREFIX + "event"):
    event: Event


class Subscribe(msgspec.Struct, tag=PREFIX + "subscribe", rename="camel"):
    response_id: Id
    start: Annotated[int, msgspec.Meta(ge=0)] = msgspec.field(default=0, name="from")


class ListConversations(msgspec.Struct, tag=PREFIX + "list-conversations", rename="camel"):
    request_id: Id


class History(msgspec.Struct, tag=PREFIX + "history", rename="camel"):
    request_id: Id
    before: Id


ClientFrame = SendEvent | Subscribe | ListConversations | History


class InvalidFrame(msgspec.Struct):
    field: str
    event_id: str


def parse(frame: Frame) -> ClientFrame | InvalidFrame:
    try:
        parsed: ClientFrame = msgspec.convert(frame, ClientFrame)
    except msgspec.ValidationError as error:
        event = frame.get("event")
        event_id = event.get("eventId") if isinstance(event, dict) else None
        return InvalidFrame(_field_in(str(error)), event_id if isinstance(event_id, str) else "")
    return parsed


def _field_in(complaint: str) -> str:
    place = re.search(r" - at `\$\.([\w.\[\]]+)`$", complaint)
    missing = re.match(r"Object missing required field `(\w+)`", complaint)
    return ".".join(found[1] for found in (place, missing) if found) or "type"
