"""Takes the chat frames and the history request off an agent's sockets."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cached_property

from starlette.requests import Request
from starlette.responses import Response

from agentsrt.agents import paths, wire
from agentsrt.agents.chat.browser import frames
from agentsrt.agents.chat.browser.broadcast import Browsers
from agentsrt.agents.chat.messages.message import MAX_ID_LENGTH, MAX_VALUE_DEPTH, OUTPUT_ERROR
from agentsrt.agents.chat.messages.tool_states import DENIED
from agentsrt.agents.chat.turns.engine import Engine
from agentsrt.agents.chat.turns.listener import RequestEnd
from agentsrt.agents.connections import Connection
from agentsrt.runtime.diagnostics.logs import log, log_error

HISTORY_SEGMENT = "get-messages"


class ChatProtocol:
    """The frames address the default conversation."""

    def __init__(self, default_engine: Callable[[], Engine]) -> None:
        self._default_engine = default_engine

    @cached_property
    def _engine(self) -> Engine:
        return self._default_engine()

    @property
    def _browsers(self) -> Browsers:
        viewer = self._engine.viewer
        assert isinstance(viewer, Browsers)
        return viewer

    def greet(self, connection: Connection) -> None:
        # Whatever is wrong with the chat, state and RPC still work.
        with self._engine.logging_errors("chat:greeting:error"):
            self._browsers.handshake.greet(connection)

    def part(self, connection: Connection) -> None:
        self._browsers.forget(connection)

    async def take_request(self, request: Request) -> Response | None:
        tail = request.scope.get(paths.TAIL_KEY, paths.segments(request.scope["path"]))
        if tail[-1:] != [HISTORY_SEGMENT]:
            return None
        history = self._engine.transcript.as_json(whole=True)
        return Response(
            history, media_type="application/json", headers={"cache-control": "no-store"}
        )

    async def take_frame(self, connection: Connection, frame: wire.Frame) -> bool:
        if (handler := _HANDLERS.get(frame["type"])) is None:
            return False
        try:
            handler(self, connection, frame)
        except Exception as error:
            if self._engine.ctx.has_ended:
                raise
            self._refuse(connection, frame, error)
        return True

    def _refuse(self, connection: Connection, frame: wire.Frame, error: Exception) -> None:
        actor = str(self._engine.ctx.id)
        if isinstance(error, ValueError):
            log(logging.INFO, "chat:frame:refused", actor=actor, frame=frame["type"])
        else:
            log_error("chat:frame:error", error, actor=actor, frame=frame["type"])
        given = frame.get("id") if frame["type"] == frames.REQUEST else None
        request_id = given[: MAX_ID_LENGTH * 4] if isinstance(given, str) else ""
        reason = self._engine.agent._error_text(error, request_id, "parse")
        text = f"The {frame['type']} frame was refused: {reason}"
        connection.send(self._browsers.done_frame(RequestEnd(request_id, [], "error", text)))

    def _request(self, connection: Connection, frame: wire.Frame) -> None:
        request = frames.chat_request(frame)
        if request.id in self._engine.facts.now.ended_requests:
            connection.send(self._browsers.snapshot())
            self._browsers.handshake.ack(connection, request.id)
        elif not self._engine.intake.submit(request, connection):
            connection.send(self._browsers.snapshot())

    def _cancel(self, connection: Connection, frame: wire.Frame) -> None:
        self._engine.abort(frames.parsed(frame, frames.WithId).id)

    def _clear(self, connection: Connection, frame: wire.Frame) -> None:
        self._engine.clear(connection)

    def _messages(self, connection: Connection, frame: wire.Frame) -> None:
        engine, version = self._engine, self._engine.transcript.version
        if engine.keeps_branches:
            return
        with engine.ctx.storage.transaction():
            engine.store.put_from_client(frames.posted_messages(frame), is_edit=True)
        if engine.transcript.version != version:
            engine.transcript_edited(by=connection)

    def _tool_result(self, connection: Connection, frame: wire.Frame) -> None:
        result, facts = frames.parsed(frame, frames.ToolResult), self._engine.facts
        wire.check_depth(result.output, "A tool's result", MAX_VALUE_DEPTH)
        if result.client_tools is not None:
            facts.now.client_tools = frames.checked_tools(result.client_tools)
            facts.save()
        error = (result.error_text or DENIED) if result.state == OUTPUT_ERROR else None
        self._engine.answers.give_result(
            result.tool_call_id, result.output, error, bool(result.auto_continue), connection.id
        )

    def _tool_approval(self, connection: Connection, frame: wire.Frame) -> None:
        given = frames.parsed(frame, frames.ToolApproval)
        self._engine.answers.give_approval(
            given.tool_call_id, given.approved, bool(given.auto_continue), connection.id
        )

    def _probe(self, connection: Connection, frame: wire.Frame) -> None:
        self._browsers.handshake.probe(connection, frames.parsed(frame, frames.Probe).probe_id)

    def _ack(self, connection: Connection, frame: wire.Frame) -> None:
        self._browsers.handshake.ack(connection, frames.parsed(frame, frames.WithId).id)


_HANDLERS: dict[str, Callable[[ChatProtocol, Connection, wire.Frame], None]] = {
    frames.REQUEST: ChatProtocol._request,
    frames.CANCEL: ChatProtocol._cancel,
    frames.CLEAR: ChatProtocol._clear,
    frames.MESSAGES: ChatProtocol._messages,
    frames.TOOL_RESULT: ChatProtocol._tool_result,
    frames.TOOL_APPROVAL: ChatProtocol._tool_approval,
    frames.PROBE: ChatProtocol._probe,
    frames.ACK: ChatProtocol._ack,
}
