"""Applies a Web client's events, each at most once."""

import msgspec

from agentsrt.agents import wire
from agentsrt.agents.chat.browser.frames import checked_tools
from agentsrt.agents.chat.consent.authority import AnswerRefusedError
from agentsrt.agents.chat.conversation import answer_as
from agentsrt.agents.chat.messages.message import (
    APPROVAL_REQUESTED,
    INPUT_AVAILABLE,
    MAX_VALUE_DEPTH,
    Message,
)
from agentsrt.agents.chat.results import ClientTool
from agentsrt.agents.trust import Refusal, log_refusal
from agentsrt.channels.hub import Hub
from agentsrt.channels.sockets import ChannelSocket
from agentsrt.channels.turns import ChannelTurn
from agentsrt.channels.web import frames
from agentsrt.channels.web.spelling import from_user
from agentsrt.runtime.errors import CopyError, LimitError

DEFAULT_TOOL_ERROR = "The tool failed."


class Verdict(msgspec.Struct, frozen=True, omit_defaults=True):
    is_rejected: bool = False
    refusal: str | None = None
    """Why the sender may not answer a request for approval."""
    created: str | None = None
    """The id of the conversation that the sender is to follow."""


def apply_once(
    hub: Hub, socket: ChannelSocket, conversation_id: str, event: frames.Event
) -> Verdict:
    """Nothing here awaits, so an event and the record of it are in one commit."""
    # A create or fork moves its sender, so its repeat may come from either conversation.
    scope = None if isinstance(event, frames.Create | frames.Fork) else conversation_id
    key = wire.to_json([socket.identity.channel, scope, event.event_id])
    if (earlier := hub.seen_events.result_of(key)) is not None:
        return msgspec.json.decode(earlier, type=Verdict)
    try:
        verdict = Verdict(created=_apply(hub, socket, conversation_id, event))
    except AnswerRefusedError as error:
        verdict = Verdict(is_rejected=True, refusal=str(error))
    except (ValueError, LimitError, CopyError):
        verdict = Verdict(is_rejected=True)
    hub.seen_events.remember(key, wire.to_json(verdict))
    return verdict


def _apply(
    hub: Hub, socket: ChannelSocket, conversation_id: str, event: frames.Event
) -> str | None:
    created = None
    match event:
        case frames.NewMessage():
            tools = [ClientTool(*msgspec.structs.astuple(each)) for each in event.client_tools]
            hub.send_message(
                conversation_id,
                event.event_id,
                _users_message(hub, event.message),
                socket.identity,
                checked_tools(tools),
                socket.id,
            )
        case frames.ApprovalResponse():
            _approve(hub, socket, _turn(hub, conversation_id, event.turn_id), event)
        case frames.ToolResult():
            _give_result(hub, socket, _turn(hub, conversation_id, event.turn_id), event)
        case frames.Cancel():
            hub.cancel(_turn(hub, conversation_id, event.turn_id))
        case frames.Create():
            hub.create(created := hub.ctx.new_id())
        case frames.Fork():
            hub.fork(conversation_id, created := hub.ctx.new_id())
        case frames.Reset():
            if event.handoff:
                raise ValueError("A reset keeps nothing. Send the handoff as the next message.")
            hub.conversation(conversation_id).clear_messages()
    return created


def _users_message(hub: Hub, given: frames.UserMessage) -> Message:
    try:
        return from_user(given)
    except ValueError:
        log_refusal(hub.ctx, Refusal.PART)
        raise


def _turn(hub: Hub, conversation_id: str, turn_id: str) -> ChannelTurn:
    if (turn := hub.turns.get(conversation_id, turn_id)) is None:
        raise ValueError("This conversation has no such turn.")
    return turn


def _approve(
    hub: Hub, socket: ChannelSocket, turn: ChannelTurn, event: frames.ApprovalResponse
) -> None:
    for call in hub.open_calls(turn):
        if call["state"] == APPROVAL_REQUESTED and call["approval"]["id"] == event.approval_id:
            conversation = hub.conversation(turn.conversation_id)
            answer_as(socket.as_connection(), conversation, call["toolCallId"], event.approved)
            return
    raise ValueError("The turn is not waiting for that approval.")


def _give_result(
    hub: Hub, socket: ChannelSocket, turn: ChannelTurn, event: frames.ToolResult
) -> None:
    if turn.started_by is not None and turn.started_by.id != socket.identity.participant.id:
        raise ValueError("Only whoever started a turn runs its client tools.")
    waiting = [call for call in hub.open_calls(turn) if call["state"] == INPUT_AVAILABLE]
    if all(call["toolCallId"] != event.tool_call_id for call in waiting):
        log_refusal(hub.ctx, Refusal.ANSWER)
        raise ValueError("The turn is not waiting for that result.")
    result = event.result
    wire.check_depth(result.output, "A tool's output", MAX_VALUE_DEPTH)
    error = None if result.ok else result.error_text or DEFAULT_TOOL_ERROR
    hub.conversation(turn.conversation_id).give_result(event.tool_call_id, result.output, error)
