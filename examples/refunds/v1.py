"""Version 1: one agent for each customer, whose refunds a manager must approve."""

from datetime import timedelta

import bank
from routes import routes_for

from agentsrt import Agent, App, StateSource, Steps, WorkflowRun, rpc, workflow


class Desk(Agent[dict[str, str]]):
    """Its state is the stage of each order's refund."""

    initial_state = {}

    @workflow
    async def refund(self, step: Steps, order: str, cents: int) -> str:
        hold = await step.run("reserve", bank.reserve, cents, undo=bank.release)
        approval = await step.wait_for_approval("manager", timeout=timedelta(days=3))
        await step.merge_state("show approval", {order: "approved"})
        await step.sleep("cool off", timedelta(seconds=20))
        await step.run("pay", bank.pay, hold)
        return f"Approved by {approval.by}."

    @rpc
    async def ask_for_refund(self, order: str, cents: int) -> None:
        if self.workflows.start(self.refund, order, cents, id=order).accepted:
            self.set_state({**self.state, order: "asked"})  # This commits with the run.

    async def decide(self, order: str, approved: bool) -> bool:
        """It has no `@rpc`, so only the server's own code can call it."""
        answer = self.workflows.approve if approved else self.workflows.reject
        return answer(order, by="the manager", step="manager")

    async def on_workflow_end(self, run: WorkflowRun) -> None:
        self.set_state({**self.state, run.id: "paid" if run.status == "completed" else "refused"})

    async def stage_of(self, order: str) -> str | None:
        return self.state.get(order)

    def validate_state_change(self, state: dict[str, str], source: StateSource) -> None:
        if source != "server":
            raise PermissionError("Only the desk changes a refund's stage.")


app = App(Desk, routes=routes_for(Desk), trust_clients=False)
