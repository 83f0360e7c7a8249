"""A conversation as a Web client is shown it."""

from functools import partial
from weakref import WeakKeyDictionary

from agentsrt.agents import wire
from agentsrt.agents.chat.history.registry import DEFAULT_CONVERSATION
from agentsrt.agents.chat.messages.message import INPUT_AVAILABLE, Message
from agentsrt.agents.chat.results import MAX_LISTED
from agentsrt.channels.hub import Hub
from agentsrt.channels.responses import ResponseStream
from agentsrt.channels.web.spelling import Json, present, spell_chunk, spell_message, spell_turn


class _Spelled:
    def __init__(self) -> None:
        self.chunks: list[Json] = []
        self.source_count = 0


class View:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._spelled: WeakKeyDictionary[ResponseStream, _Spelled] = WeakKeyDictionary()

    def message(self, conversation_id: str, message: Message) -> Json:
        return spell_message(message, partial(self._owner, conversation_id))

    def messages(self, conversation_id: str, saved: list[Message]) -> list[Json]:
        """Without what the running response adds, since the client applies its chunks on top."""
        hub = self._hub
        by_id = {each.id: each for each in saved}
        live = hub.live_response(conversation_id)
        if live is not None and self.is_streaming(conversation_id, live.message_id):
            if live.is_continuation:
                by_id[live.base.id] = live.base
            else:
                by_id.pop(live.message_id, None)
        by_id |= {each.id: each for each in hub.conversation(conversation_id).queued_messages()}
        return [self.message(conversation_id, each) for each in by_id.values()]

    def turns(self, conversation_id: str) -> list[Json]:
        return [spell_turn(turn) for turn in self._hub.turns.open(conversation_id)]

    def conversations(self) -> list[Json]:
        parents = {
            each.id: each.parent_session_id for each in self._hub.registry.page(MAX_LISTED, 0)
        }
        parents.setdefault(DEFAULT_CONVERSATION, None)
        return [
            present(id=id, parent=parent, busy=self._is_busy(id)) for id, parent in parents.items()
        ]

    def chunks(self, response: ResponseStream) -> list[Json]:
        """Numbered as on the wire, where some of the engine's chunks do not count."""
        spelled = self._spelled.setdefault(response, _Spelled())
        owner_of = partial(self._owner, response.conversation_id)
        for json in response.chunks[spelled.source_count :]:
            if (chunk := spell_chunk(wire.from_json(json), owner_of)) is not None:
                spelled.chunks.append(chunk)
            spelled.source_count += 1
        return spelled.chunks

    def is_streaming(self, conversation_id: str, message_id: str) -> bool:
        for turn in self._hub.turns.open(conversation_id):
            if turn.status == "running":
                live = self._hub.response(conversation_id, turn.response_ids[-1])
                return live is not None and live.ending is None and live.message().id == message_id
        return False

    def _is_busy(self, conversation_id: str) -> bool:
        return any(turn.status != "settled" for turn in self._hub.turns.open(conversation_id))

    def _owner(self, conversation_id: str, tool: str) -> str | None:
        call = {"type": f"tool-{tool}", "toolCallId": "", "state": INPUT_AVAILABLE}
        if not self._hub.conversation(conversation_id).awaits_client(call):
            return None
        begun = [turn for turn in self._hub.turns.open(conversation_id) if turn.response_ids]
        return begun[-1].started_by.id if begun and begun[-1].started_by else None
