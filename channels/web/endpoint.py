"""The Web channel inside one instance: who follows which conversation, and what they are sent."""

from agentsrt.agents import wire
from agentsrt.agents.chat.history.registry import DEFAULT_CONVERSATION
from agentsrt.agents.chat.messages.message import Message
from agentsrt.channels.base import Endpoint
from agentsrt.channels.history import page_of
from agentsrt.channels.hub import Hub
from agentsrt.channels.responses import ResponseStream
from agentsrt.channels.sockets import ChannelSocket
from agentsrt.channels.turns import ChannelTurn
from agentsrt.channels.web import frames
from agentsrt.channels.web.events import apply_once
from agentsrt.channels.web.spelling import present, spell_turn
from agentsrt.channels.web.view import View

MAX_CHUNKS_PER_FRAME = 256
OPERATIONS = ("conversation-create", "conversation-fork", "conversation-reset")


class WebEndpoint(Endpoint):
    def __init__(self, hub: Hub, key: str) -> None:
        self._hub = hub
        self._key = key
        self._view = View(hub)
        # Neither outlives a running response, which keeps the instance awake.
        self._cursors: dict[ResponseStream, dict[ChannelSocket, int]] = {}
        self._held_replies: dict[str, Message] = {}
        self._is_applying = False

    def connected(self, socket: ChannelSocket) -> None:
        self._send_snapshot(socket)

    def disconnected(self, socket: ChannelSocket) -> None:
        self._stop_reads(socket)

    async def received(self, socket: ChannelSocket, message: str | bytes) -> None:
        raw = wire.parse_frame(message)
        if raw is None or not raw["type"].startswith(frames.PREFIX):
            return
        match frame := frames.parse(raw):
            case frames.InvalidFrame():
                _send(socket, "ack", eventId=frame.event_id, error=f"Invalid frame: {frame.field}")
            case frames.SendEvent():
                self._take_event(socket, frame.event)
            case frames.Subscribe():
                self._subscribe(socket, frame)
            case frames.ListConversations():
                listed = self._view.conversations()
                _send(socket, "conversations", requestId=frame.request_id, conversations=listed)
            case frames.History():
                self._send_history(socket, frame)

    def turn_changed(self, turn: ChannelTurn) -> None:
        conversation_id = turn.conversation_id
        held = self._held_replies.get(conversation_id)
        if held is not None and not self._view.is_streaming(conversation_id, held.id):
            self._send_message(conversation_id, self._held_replies.pop(conversation_id))
        for socket in self._followers(conversation_id):
            _send(socket, "turn", turn=spell_turn(turn))

    def message_accepted(self, turn: ChannelTurn, message: Message, sender: str | None) -> None:
        self._send_message(turn.conversation_id, message, without=sender)

    def message_saved(self, conversation_id: str, message: Message) -> None:
        # A client would show a reply twice: as saved, and as built from its response.
        if self._view.is_streaming(conversation_id, message.id):
            self._held_replies[conversation_id] = message
            return
        held = self._held_replies.get(conversation_id)
        if held is not None and held.id == message.id:
            del self._held_replies[conversation_id]
        self._send_message(conversation_id, message)

    def response_changed(self, response: ResponseStream) -> None:
        cursors = self._cursors.get(response, {})
        for socket, cursor in cursors.items():
            cursors[socket] = self._send_chunks(socket, response, cursor)
        if response.ending is not None:
            for socket in self._cursors.pop(response, ()):
                _send(socket, "end", responseId=response.id, state=response.ending)

    def conversation_reset(self, conversation_id: str) -> None:
        self._held_replies.pop(conversation_id, None)
        for response in [each for each in self._cursors if each.conversation_id == conversation_id]:
            for socket in self._cursors.pop(response):
                _send(socket, "end", responseId=response.id, state="not-found")
        for socket in self._followers(conversation_id):
            self._send_snapshot(socket)

    def conversations_changed(self) -> None:
        # The sender of a create or fork gets its ack and snapshot first.
        if not self._is_applying and (sockets := self._hub.sockets.open(self._key)):
            listed = self._view.conversations()
            for socket in sockets:
                _send(socket, "conversations", conversations=listed)

    def _take_event(self, socket: ChannelSocket, event: frames.Event) -> None:
        self._is_applying = True
        try:
            verdict = apply_once(self._hub, socket, _followed_by(socket), event)
        finally:
            self._is_applying = False
        if verdict.created is not None:
            self._stop_reads(socket)
            socket.set_state(verdict.created)
        error = (verdict.refusal or "Event rejected") if verdict.is_rejected else None
        _send(socket, "ack", eventId=event.event_id, error=error)
        if verdict.refusal is not None:
            self._send_open_calls(socket)
        if verdict.created is not None:
            self._send_snapshot(socket)
            self.conversations_changed()

    def _send_open_calls(self, socket: ChannelSocket) -> None:
        """A client may have shown its own answer, which did not count."""
        conversation_id = _followed_by(socket)
        messages = [
            self._view.message(conversation_id, each)
            for each in self._hub.conversation(conversation_id).messages_with_open_calls()
            if not self._view.is_streaming(conversation_id, each.id)
        ]
        if messages:
            _send(socket, "messages", messages=messages)

    def _subscribe(self, socket: ChannelSocket, frame: frames.Subscribe) -> None:
        response = self._hub.response(_followed_by(socket), frame.response_id)
        if response is None:
            _send(socket, "end", responseId=frame.response_id, state="not-found")
        elif socket not in self._cursors.get(response, ()):
            cursor = self._send_chunks(socket, response, frame.start)
            _send(socket, "caught-up", responseId=response.id, cursor=cursor)
            if response.ending is None:
                self._cursors.setdefault(response, {})[socket] = cursor
            else:
                _send(socket, "end", responseId=response.id, state=response.ending)

    def _send_chunks(self, socket: ChannelSocket, response: ResponseStream, cursor: int) -> int:
        chunks = self._view.chunks(response)
        for start in range(cursor, len(chunks), MAX_CHUNKS_PER_FRAME):
            batch = chunks[start : start + MAX_CHUNKS_PER_FRAME]
            _send(socket, "chunks", responseId=response.id, chunks=batch, **{"from": start})
        return max(cursor, len(chunks))

    def _send_snapshot(self, socket: ChannelSocket) -> None:
        hub, conversation_id = self._hub, _followed_by(socket)
        page = page_of(hub.conversation(conversation_id), None, hub.agent.hydration_byte_budget)
        _send(
            socket,
            "snapshot",
            you=socket.identity.participant,
            operations=OPERATIONS,
            messages=self._view.messages(conversation_id, page.messages),
            earlier=page.earlier or None,
            turns=self._view.turns(conversation_id),
        )

    def _send_history(self, socket: ChannelSocket, frame: frames.History) -> None:
        conversation_id = _followed_by(socket)
        try:
            page = page_of(self._hub.conversation(conversation_id), frame.before)
        except LookupError as error:
            _send(socket, "history", requestId=frame.request_id, error=str(error))
            return
        spelled = [self._view.message(conversation_id, each) for each in page.messages]
        _send(socket, "history", requestId=frame.request_id, messages=spelled, earlier=page.earlier)

    def _send_message(
        self, conversation_id: str, message: Message, without: str | None = None
    ) -> None:
        if sockets := [each for each in self._followers(conversation_id) if each.id != without]:
            messages = [self._view.message(conversation_id, message)]
            for socket in sockets:
                _send(socket, "messages", messages=messages)

    def _stop_reads(self, socket: ChannelSocket) -> None:
        for cursors in self._cursors.values():
            cursors.pop(socket, None)

    def _followers(self, conversation_id: str) -> list[ChannelSocket]:
        sockets = self._hub.sockets.open(self._key)
        return [each for each in sockets if _followed_by(each) == conversation_id]


def _followed_by(socket: ChannelSocket) -> str:
    return socket.state or socket.identity.conversation_id or DEFAULT_CONVERSATION


def _send(socket: ChannelSocket, kind: str, **fields: object) -> None:
    frame = present(type=frames.PREFIX + kind, conversationId=_followed_by(socket), **fields)
    socket.send(wire.to_json(frame))
