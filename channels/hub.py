"""Where an instance's channels meet its turn engines. Every operation here is synchronous."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from agentsrt.agents.chat.agent import AIChatAgent
from agentsrt.agents.chat.messages.message import Message, Part, tool_parts
from agentsrt.agents.chat.results import ClientTool
from agentsrt.agents.chat.turns.engine import Engine
from agentsrt.agents.chat.turns.queue import Turn
from agentsrt.channels.base import Channel, Endpoint
from agentsrt.channels.conversations import Conversations
from agentsrt.channels.identity import IDENTITY_KEY, Identity
from agentsrt.channels.responses import ResponseStream
from agentsrt.channels.seen_events import SeenEvents
from agentsrt.channels.sockets import ChannelSockets
from agentsrt.channels.tracker import Tracker
from agentsrt.channels.turns import ChannelTurn, ChannelTurns
from agentsrt.runtime.diagnostics.logs import log_error
from agentsrt.runtime.sockets import INTERNAL_ERROR, POLICY_VIOLATION
from agentsrt.runtime.web_socket import WebSocket, is_web_socket

MAX_ENDED_RESPONSES_KEPT = 16
"""Older ones are read as the saved messages that they became."""


class Hub:
    def __init__(self, agent: AIChatAgent[Any], channels: Mapping[str, Channel]) -> None:
        self.agent = agent
        self.ctx = ctx = agent.ctx
        self.turns = ChannelTurns(ctx)
        self.conversations = Conversations(ctx)
        self.seen_events = SeenEvents(ctx)
        self.sockets = ChannelSockets(ctx)
        self._responses: OrderedDict[tuple[str, str], ResponseStream] = OrderedDict()
        self._endpoints = {key: channel._open(self, key) for key, channel in channels.items()}
        agent._on_new_engine.append(self._watch)
        agent._after_start.append(lambda: self._tell(lambda endpoint: endpoint.started()))
        agent._agent_door.side_door = self

    # Reading.

    def messages(self, conversation_id: str) -> list[Message]:
        return self._engine(conversation_id).transcript.recent()

    def message_ids(self, conversation_id: str) -> list[str]:
        return self._engine(conversation_id).transcript.ids()

    def first_message(self, conversation_id: str) -> Message | None:
        transcript = self._engine(conversation_id).transcript
        return next(map(transcript.get, transcript.oldest(1)), None)

    def messages_with_open_calls(self, conversation_id: str) -> list[Message]:
        transcript = self._engine(conversation_id).transcript
        return [each for i in transcript.ids_with_open_calls() if (each := transcript.get(i))]

    def live_response(self, conversation_id: str) -> ResponseStream | None:
        run = self._engine(conversation_id).run
        return self.response(conversation_id, run.request_id) if run else None

    def response(self, conversation_id: str, response_id: str) -> ResponseStream | None:
        """`None` also for one that an earlier instance ran."""
        return self._responses.get((conversation_id, response_id))

    def waiting_messages(self, conversation_id: str) -> list[Message]:
        """Accepted, but not saved, since their turns have not started."""
        return [
            each for turn in self._engine(conversation_id).turns for each in turn.to_store or ()
        ]

    def open_calls(self, turn: ChannelTurn) -> list[Part]:
        """Those that await an approval or a client's result, streaming or saved."""
        engine = self._engine(turn.conversation_id)
        if engine.run is not None and engine.run.turn.id == turn.engine_turn:
            reply: Message | None = engine.run.fold.message()
        else:
            reply = engine.transcript.get(turn.message_ids[-1]) if turn.message_ids else None
        parts = tool_parts(reply) if reply and turn.is_open else []
        return [part for part in parts if engine.answers.awaits_client(part)]

    def awaits_client(self, conversation_id: str, call: Part) -> bool:
        return self._engine(conversation_id).answers.awaits_client(call)

    # Acting.

    def send_message(
        self,
        conversation_id: str,
        turn_id: str,
        message: Message,
        identity: Identity,
        client_tools: list[ClientTool] | None = None,
        sender: str | None = None,
    ) -> ChannelTurn:
        """Queue a turn. Raises `ValueError` for a bad message. `sender` is a socket's id."""
        engine = self._engine(conversation_id)
        (message,) = engine.store.checked([message])
        if message.role != "user" or engine.transcript.has_anywhere(message.id):
            raise ValueError("A channel can only add a user message, under a new id.")
        if self.turns.get(conversation_id, turn_id) is not None:
            raise ValueError("That turn id is taken.")
        queued = Turn(id=self.ctx.new_id(), kind="server", to_store=[message])
        queued.user_message_ids, queued.client_tools = [message.id], client_tools or []
        record = ChannelTurn(
            conversation_id=conversation_id,
            id=turn_id,
            engine_turn=queued.id,
            started_by=identity.participant,
            channel=identity.channel,
        )
        with self.ctx.storage.transaction():
            self.turns.put(record)
            self.conversations.touch(conversation_id)
            engine.intake.enqueue(queued)
        self._tell(lambda endpoint: endpoint.message_accepted(record, message, sender))
        self._tell(lambda endpoint: endpoint.turn_changed(record))
        return record

    def approve(self, turn: ChannelTurn, call_id: str, approved: bool) -> None:
        """The first answer counts. The model goes on once every call of the step has one."""
        self._engine(turn.conversation_id).answers.give_approval(call_id, approved, True, None)

    def give_result(self, turn: ChannelTurn, call_id: str, output: Any, error: str | None) -> None:
        self._engine(turn.conversation_id).answers.give_result(call_id, output, error, True, None)

    def cancel(self, turn: ChannelTurn) -> None:
        """Whether it is queued, running or awaiting input. No model call follows."""
        engine = self._engine(turn.conversation_id)
        current = self.turns.get(turn.conversation_id, turn.id)
        if current is None or not current.is_open:
            return
        was_waiting = current.awaits_input or (current.status == "queued" and current.message_ids)
        # A later turn has closed this one's calls already, and those now open are its own.
        is_overtaken = engine.run is not None or (
            engine.transcript.last_id("assistant") not in current.message_ids
        )
        if was_waiting and not is_overtaken:
            engine.facts.now.continuation = None
            engine.facts.save()
            engine.store.repair(None, ())
        if not engine.abort(current.engine_turn):
            current.status, current.outcome = "settled", "aborted"
            self._save(current)
            engine.viewer.queue_changed()
            engine.driver.note_change()

    def create(self, conversation_id: str) -> None:
        self.conversations.touch(conversation_id)
        self._tell(lambda endpoint: endpoint.conversations_changed())

    def fork(self, conversation_id: str, new_id: str) -> None:
        """A call that is open in the original is closed in the copy, so it cannot run twice."""
        source, copy = self._engine(conversation_id), self._engine(new_id)
        messages = [each for i in source.transcript.ids() if (each := source.transcript.get(i))]
        with self.ctx.storage.transaction():
            self.conversations.touch(new_id, parent=conversation_id)
            for message in messages:
                copy.transcript.put(message)
            copy.store.repair(None, ())
        self._tell(lambda endpoint: endpoint.conversations_changed())

    def reset(self, conversation_id: str) -> None:
        self._engine(conversation_id).clear()

    def soon(self, action: Callable[[], None]) -> None:
        """For an endpoint's callback to act on the engine. A crash first wakes the agent again."""
        release = self.agent._scheduler.keep_alive.hold("channel")

        async def act() -> None:
            try:
                action()
            finally:
                release()

        self.ctx.spawn(act, name="channel", keep_awake=False)

    # As the agent's side door.

    async def take_request(self, request: Request) -> Response | None:
        identity: Identity | None = request.scope.get(IDENTITY_KEY)
        if identity is None:
            return None
        if (endpoint := self._endpoints.get(identity.channel)) is None:
            return Response("No such channel", 404)
        if not is_web_socket(request):
            return await endpoint.request(request, identity)
        socket = self.sockets.accept(request, identity)
        try:
            endpoint.connected(socket)
        except Exception as error:
            self.report(error)
            socket.close(INTERNAL_ERROR, "The channel failed to open")
        return Response(status_code=101)

    async def message(self, socket: WebSocket, message: str | bytes) -> None:
        if (known := self.sockets.of(socket)) is None:
            return
        if (endpoint := self._endpoints.get(known.identity.channel)) is None:
            known.close(POLICY_VIOLATION, "No such channel")
        else:
            await endpoint.received(known, message)

    def closed(self, socket: WebSocket) -> None:
        known = self.sockets.of(socket)
        self.sockets.forget(socket)
        if known is not None and (endpoint := self._endpoints.get(known.identity.channel)):
            endpoint.disconnected(known)

    # For the trackers.

    def _engine(self, conversation_id: str) -> Engine:
        return self.agent.conversation(conversation_id)._engine

    def _watch(self, engine: Engine) -> None:
        Tracker(self, engine)

    def _save(self, turn: ChannelTurn) -> None:
        self.turns.put(turn)
        self._tell(lambda endpoint: endpoint.turn_changed(turn))

    def _saved(self, conversation_id: str, message: Message) -> None:
        self.conversations.touch(conversation_id)
        self._tell(lambda endpoint: endpoint.message_saved(conversation_id, message))

    def _keep(self, response: ResponseStream) -> None:
        self._responses[response.conversation_id, response.id] = response
        ended = [key for key, each in self._responses.items() if each.ending is not None]
        for key in ended[:-MAX_ENDED_RESPONSES_KEPT]:
            del self._responses[key]

    def _drop_responses(self, conversation_id: str) -> None:
        for key in [key for key in self._responses if key[0] == conversation_id]:
            del self._responses[key]

    def _tell(self, news: Callable[[Endpoint], None]) -> None:
        """One channel's fault must not reach the turn, or the other channels."""
        for endpoint in self._endpoints.values():
            try:
                news(endpoint)
            except Exception as error:
                self.report(error)

    def report(self, error: Exception) -> None:
        if self.ctx.has_ended:
            raise error
        log_error("channel:error", error, actor=str(self.ctx.id))
