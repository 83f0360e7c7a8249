"""Version 2: the state has a new shape, and the workflow a new name and a new last step."""

from datetime import timedelta

import bank
import msgspec
from routes import routes_for

from agentsrt import (
    Agent,
    App,
    StateSource,
    Steps,
    WorkflowRun,
    migration,
    renamed_from,
    rpc,
    workflow,
)


class Account(msgspec.Struct):
    stages: dict[str, str] = {}
    refunded_cents: int = 0


class Desk(Agent[Account]):
    initial_state = Account()

    @migration(to=2)
    def add_total(self, stages: dict[str, str] | None) -> Account:
        paid = self.workflows.list(status="completed", limit=1000)
        return Account(stages or {}, sum(run.input[1] for run in paid))

    @workflow
    @renamed_from("refund")
    async def repay(self, step: Steps, order: str, cents: int) -> str:
        hold = await step.run("reserve", bank.reserve, cents, undo=bank.release)
        approval = await step.wait_for_approval("manager", timeout=timedelta(days=3))
        await step.run("show approval", self.show, order, "approved")
        await step.sleep("cool off", timedelta(seconds=20))
        await step.run("pay", bank.pay, hold)
        await step.run("count", self.count, cents)
        return f"Approved by {approval.by}."

    def show(self, order: str, stage: str) -> None:
        self.set_state(Account({**self.state.stages, order: stage}, self.state.refunded_cents))

    def count(self, cents: int) -> None:
        """A step's last writes commit with its result, so this adds exactly once."""
        self.set_state(Account(self.state.stages, self.state.refunded_cents + cents))

    @rpc
    async def ask_for_refund(self, order: str, cents: int) -> None:
        if self.workflows.start(self.repay, order, cents, id=order).accepted:
            self.show(order, "asked")

    async def decide(self, order: str, approved: bool) -> bool:
        answer = self.workflows.approve if approved else self.workflows.reject
        return answer(order, by="the manager", step="manager")

    async def on_workflow_end(self, run: WorkflowRun) -> None:
        self.show(run.id, "paid" if run.status == "completed" else "refused")

    async def stage_of(self, order: str) -> str | None:
        return self.state.stages.get(order)

    def validate_state_change(self, state: Account, source: StateSource) -> None:
        if source != "server":
            raise PermissionError("Only the desk changes a refund's stage.")


app = App(Desk, routes=routes_for(Desk), trust_clients=False)
