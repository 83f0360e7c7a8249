"""The model and tool loop: ask the model, run what it calls, and ask again."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from itertools import takewhile
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agentsrt.agents import wire
from agentsrt.agents.chat.loop import prompt
from agentsrt.agents.chat.loop.step import Step
from agentsrt.agents.chat.loop.tool_batch import ToolBatch
from agentsrt.agents.chat.messages.chunks import RawChunk
from agentsrt.agents.chat.messages.fold import Fold
from agentsrt.agents.chat.messages.message import (
    MAX_ID_LENGTH,
    Message,
    Part,
    is_settled,
    tool_parts,
)
from agentsrt.agents.models import stand_in
from agentsrt.agents.models.interface import Model, ModelError, ModelEvent, ModelRequest, Usage
from agentsrt.agents.tools.tool import Tool

if TYPE_CHECKING:
    from agentsrt.agents.chat.context import ChatContext


class Loop:
    """It folds its own chunks for the next prompt, since the app may change or drop them."""

    def __init__(
        self,
        context: ChatContext,
        model: Model,
        template: ModelRequest,
        tools: list[Tool],
        messages: Sequence[Message] | None,
    ) -> None:
        for each in tools:
            if not isinstance(each, Tool):
                raise TypeError(f"{each!r} is not a tool. Put @tool above its definition.")
        self._context = context
        self._engine = context._engine
        self._run = run = context._run
        self._model = model
        self._tools = {each.name: each for each in tools}
        self._given_template = template
        reply = run.fold.message()
        is_aside = messages is not None and all(each.id != reply.id for each in messages)
        self._fold = Fold(Message(reply.id, "assistant", []) if is_aside else reply)
        self._use_history(context.messages if messages is None else messages)

    async def chunks(self, max_steps: int) -> AsyncGenerator[RawChunk, None]:
        # This generator opens no nursery or cancel scope, so it is safe to yield from.
        yield {"type": "start"}  # Until a stream begins, other tabs look idle and cannot stop it.
        await self._run_earlier_calls()
        batch = self._owed_batch(tool_parts(self._fold.message()), self._run.fold.id)
        while (result := await batch.next_result()) is not None:
            yield self._folded(result)

        for number in range(max_steps):
            step = Step(self._choose_call_id)
            async with aclosing(self._answer(number, step)) as events:
                async for event in events:
                    for chunk in step.chunks(event):
                        yield self._folded(chunk)
            if step.finish is None:
                raise ModelError("The model's answer broke off before its end.", "transient")
            self._count(step.finish.usage)
            batch = self._new_batch()
            admitted = [chunk for call in step.calls for chunk in await batch.admit(call)]
            for chunk in [*step.close_part(), *admitted]:
                yield self._folded(chunk)
            batch.start()
            while (result := await batch.next_result()) is not None:
                yield self._folded(result)
            is_stopped = await self._step_ended(number, step)
            yield self._folded({"type": "finish-step"})
            if is_stopped or not step.calls or batch.awaits_client or number == max_steps - 1:
                reason = "tool-calls" if step.calls else step.finish.reason
                yield {"type": "finish", "finishReason": reason}
                return

    # A subclass may change these three.

    def _answer(self, number: int, step: Step) -> AsyncGenerator[ModelEvent, None]:
        return self._ask(self._model, self._request(number))

    async def _step_ended(self, number: int, step: Step) -> bool:
        """Returns whether to stop here."""
        return False

    def _history_changed(self) -> None:
        self._use_history(self._context.messages)

    async def _ask(self, model: Model, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        await self._engine.ctx.storage.sync()  # A model of the app's own may not be gated.
        self._engine.ctx._note("model", request)
        async with aclosing(stand_in.effective(model).stream(request)) as events:
            async for event in events:
                yield event

    def _use_history(self, messages: Sequence[Message]) -> None:
        history = list(takewhile(lambda message: message.id != self._run.fold.id, messages))
        self._history = prompt.model_messages(history)
        self._earlier_call_ids = {
            part["toolCallId"] for message in history for part in tool_parts(message)
        }
        self._template = replace(
            self._given_template,
            system=prompt.system_prompt(self._given_template.system, history),
            tools=[each._spec() for each in self._tools.values()],
        )

    async def _run_earlier_calls(self) -> None:
        if calls := self._run.earlier_calls():
            batch = self._owed_batch(calls, self._run.turn.follows_calls_of or "")
            while (result := await batch.next_result()) is not None:
                self._run.finish_earlier_call(result)
            self._history_changed()

    def _owed_batch(self, calls: list[Part], message_id: str) -> ToolBatch:
        batch, not_yet_run = self._new_batch(), self._context._calls_not_yet_run
        for part in calls:
            if part["toolCallId"] in not_yet_run and not is_settled(part):
                not_yet_run.remove(part["toolCallId"])
                batch.admit_owed(part, message_id)
        batch.start()
        return batch

    def _request(self, step_number: int) -> ModelRequest:
        messages = [*self._history, *prompt.model_messages([self._fold.message()])]
        request = replace(self._template, messages=messages)
        # Forcing a call at every step would leave the model no way to answer.
        has_been_forced = step_number > 0 and request.tool_choice != "none"
        return replace(request, tool_choice="auto") if has_been_forced else request

    def _new_batch(self) -> ToolBatch:
        return ToolBatch(self._engine, self._run, self._tools, self._context._nursery)

    def _folded(self, chunk: RawChunk) -> RawChunk:
        self._fold.apply(chunk)
        return chunk

    def _choose_call_id(self, given: str, name: str) -> str:
        """Some providers number their calls afresh in every response."""
        given = wire.well_formed(given)[:MAX_ID_LENGTH]
        is_taken = self._fold.call(given) is not None or self._run.fold.call(given) is not None
        # The npm client never runs a client tool for an id that it has answered before.
        for_client = name in self._tools and self._tools[name].runs_in_client
        is_taken |= self._run.turn.may_have_run(given)
        if not given or is_taken or (for_client and given in self._earlier_call_ids):
            return f"call_{self._engine.ctx.new_id()}"
        return given

    def _count(self, usage: Usage | None) -> None:
        if usage is not None:
            before = self._run.usage
            self._run.usage = Usage(
                before.input_tokens + usage.input_tokens, before.output_tokens + usage.output_tokens
            )
