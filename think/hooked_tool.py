"""A server tool with the app's `before_tool_call` and `after_tool_call` around it."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from agentsrt.agents.tools.running_call import current_tool_call
from agentsrt.agents.tools.tool import Input, Tool
from agentsrt.runtime.aio.crossing import call_app
from agentsrt.think.hooks import ToolCallContext, ToolCallResult, ToolDecision

if TYPE_CHECKING:
    from agentsrt.think.observers import Observers


class HookedTool(Tool):
    def __init__(self, tool: Tool, observers: Observers) -> None:
        super().__init__(tool.name, tool.description, None, tool.run, idempotent=tool.idempotent)
        self._tool = tool
        self._observers = observers

    @property
    def parameters(self) -> dict[str, Any]:
        return self._tool.parameters

    async def run(self, input: Input) -> Any:
        observers, ctx = self._observers, self._observers.agent.ctx
        call = ToolCallContext(
            tool_name=self.name,
            tool_call_id=current_tool_call().call_id,
            input=copy.deepcopy(input),
            messages=observers.agent.messages if observers.reads_tool_calls else [],
        )
        began = ctx.now()
        try:
            decision = await observers.before_tool_call(call) or ToolDecision.allow()
            if decision.action == "answer":
                output = decision.value
            else:
                await ctx.storage.sync()  # The hook may have written, or outlived its instance.
                given = input if decision.value is None else decision.value
                output = await call_app(self._tool.run, given)
        except Exception as error:
            failure = ToolCallResult(
                **vars(call), duration=ctx.now() - began, success=False, error=error
            )
            await observers.after_tool_call(failure)
            raise
        result = ToolCallResult(
            **vars(call), duration=ctx.now() - began, success=True, output=output
        )
        await observers.after_tool_call(result)
        return output

    def _checked(self, input: Input) -> Input:
        return self._tool._checked(input)

    async def _asks_first(self, input: Input) -> bool:
        return await self._tool._asks_first(input)
