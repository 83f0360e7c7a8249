"""Carries out what `ChatState` decides: frames, timers, history loads and tools."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import trio

from agentsrt.agents import wire
from agentsrt.agents.chat.browser import frames, media
from agentsrt.agents.chat.browser.feed import MAX_PAGE_MESSAGES
from agentsrt.agents.chat.messages.message import Message, ToolCallView
from agentsrt.agents.client import history
from agentsrt.agents.client.answers import CallKey, tool_result
from agentsrt.agents.client.chat_state import ChatState
from agentsrt.agents.client.client import AgentClient
from agentsrt.agents.client.errors import ChatError, ClientConnectionError
from agentsrt.agents.tools.tool import Tool
from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.errors import LimitError
from agentsrt.runtime.sockets import MESSAGE_TOO_BIG

TICK = 0.25
TOOL_TIMEOUT = 600


class ChatDriver:
    def __init__(
        self,
        client: AgentClient[Any],
        nursery: trio.Nursery,
        tools: Sequence[Tool],
        silence_timeout: float,
        mode: frames.Mode,
    ) -> None:
        declared = [
            {"name": each.name, "description": each.description, "parameters": each.parameters}
            for each in tools
        ]
        self.state = ChatState(declared, silence_timeout, mode, self._with_usable_links)
        self.nursery = nursery
        self.changes = client._link.changes
        self.failure: ChatError | None = None
        """Why the chat has stopped for good."""
        self._inbox = client._inbox
        self._link = client._link
        self._tools = {each.name: each for each in tools}
        self._runs: dict[CallKey, trio.CancelScope] = {}

    def __enter__(self) -> Self:
        self._link.check()
        if self._inbox.chat is not None:
            raise RuntimeError("This client has a chat open. Share that, or connect again.")
        self._inbox.chat = self
        self._link.address.socket_query = {frames.MODE_PARAMETER: self.state.mode}
        self.nursery.start_soon(self._keep_time)
        self.nursery.start_soon(self._load_when_wanted)
        if self._link.is_open:
            with self.step():
                self.state.opened(missed_greeting=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._inbox.chat, self._link.address.socket_query = None, {}
        last_error = self.state.error
        self._fail("The chat is closed. Use it inside its `async with` block.")
        self.state.error = last_error

    @contextmanager
    def step(self) -> Iterator[None]:
        """Wraps each change to the state, and acts on what follows from it."""
        state = self.state
        state.resume.now = trio.current_time()
        yield
        if self.failure is None:
            state.advance()
            self._send_frames()
            self._match_tool_runs()
        self.changes.announce()

    def opened(self) -> None:
        with self.step():
            self.state.opened()

    def take(self, frame: wire.Frame) -> None:
        with self.step():
            try:
                self.state.take(frame)
            except ValueError as error:
                log(logging.WARNING, "client:bad_frame", type=frame["type"], error=str(error))

    def lost(self, error: ClientConnectionError) -> None:
        with self.step():
            if error.close_code == MESSAGE_TOO_BIG:
                self.state.refused_as_too_large(str(error))
            self.state.closed()
            if self._link.error is not None:
                self._fail(str(error))

    async def load_older(self, limit: int) -> list[Message]:
        """Adds a page to the mirror, and returns it. Raises `ChatError`."""
        state, address = self.state, self._link.address
        for _ in range(history.MAX_RESTARTS + 1):
            if (mirror := state.mirror) is None or not mirror.has_older:
                return []
            edge = mirror.edge
            page = await history.load_page(address, state.mode, mirror.oldest_id, limit)
            if page is None:  # The frame that says why is on its way.
                await trio.sleep(TICK)
            elif mirror is state.mirror and mirror.edge == edge:
                with self.step():
                    mirror.prepend(page)
                    state.show_older(len(page.messages))
                return mirror.messages[: len(page.messages)]
        raise history.kept_changing(address)

    def _with_usable_links(self, message: Message) -> Message:
        if self.state.mode == "whole":
            return message
        return media.with_full_links(message, self._link.address.http_url)

    async def _load(self) -> list[Message]:
        state, size = self.state, 0
        if state.mirror is None:
            return await history.load_history(self._link.address)
        state.fill_if_failed()
        try:
            while state.is_filling and size < history.MAX_HISTORY_BYTES:
                if not (older := await self.load_older(MAX_PAGE_MESSAGES)):
                    break
                size += len(wire.to_json(older))
        except ChatError:
            state.is_filling = False
            if state.mirror is not None:  # The newest messages are better than none.
                state.transcript.stored, state.has_older = list(state.mirror.messages), True
            raise
        state.is_filling = False
        return list(state.mirror.messages) if state.mirror else []

    def _fail(self, reason: str) -> None:
        if self.failure is None:
            self.failure = ChatError(reason, source="network")
            self.state.give_up(reason)
            self.changes.announce()

    def _send_frames(self) -> None:
        outbox = self.state.outbox
        try:
            for frame in outbox if self._link.is_open else ():
                self._link.send(wire.to_json(frame), outlives_socket=False)
        except LimitError as error:
            self.state.give_up(str(error))
        outbox.clear()

    async def _keep_time(self) -> None:
        while True:
            await self.changes.until(lambda: self.failure is None and self.state.needs_clock)
            await trio.sleep(TICK)
            with self.step():
                pass

    async def _load_when_wanted(self) -> None:
        transcript = self.state.transcript
        while True:
            await self.changes.until(lambda: transcript.wanted_load and self._link.is_ready)
            load = transcript.wanted_load or 0
            result: list[Message] | ChatError
            try:
                result = await self._load()
            except ChatError as error:
                result = error
            with self.step():
                self.state.loaded(load, result)
                # It answers neither a probe nor for its messages, so it is no chat agent.
                is_refusal = isinstance(result, ChatError) and result.source == "server"
                if is_refusal and not self.state.resume.answers:
                    self._fail(str(result))

    def _match_tool_runs(self) -> None:
        wanted = self.state.answers.running
        for key in self._runs.keys() - wanted.keys():
            self._runs.pop(key).cancel()
        for key, call in wanted.items():
            if key not in self._runs:
                self._runs[key] = trio.CancelScope()
                self.nursery.start_soon(self._run_tool, key, call, self._runs[key])

    async def _run_tool(self, key: CallKey, call: ToolCallView, scope: trio.CancelScope) -> None:
        frame = tool_result(call.id, call.name, None, f"The tool took over {TOOL_TIMEOUT} s.")
        with scope, trio.move_on_after(TOOL_TIMEOUT):
            try:
                output = await self._tools[call.name].run(call.input or {})
                frame = tool_result(call.id, call.name, output, None)
            except Exception as error:
                log(logging.INFO, "client:tool_failed", tool=call.name, exc_info=error)
                frame = tool_result(call.id, call.name, None, wire.error_text(error))
        if not scope.cancel_called:
            with self.step():
                try:
                    self.state.answer(key, frame)
                except LimitError as error:
                    self.state.answer(key, tool_result(call.id, call.name, None, str(error)))
