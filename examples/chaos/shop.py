"""A checkout that can charge a card twice, and one that cannot."""

import msgspec

from agentsrt import Agent, App, rpc

CHARGES = "https://bank.test/charges"


class Order(msgspec.Struct):
    id: str
    cents: int


class Checkout(Agent[dict[str, str]]):
    """Its state is the status of each order."""

    initial_state = {}

    @rpc
    async def place(self, order: Order) -> None:
        if order.id not in self.state:  # A second click is harmless.
            self.set_state({**self.state, order.id: "placed"})
            self.queue(self.charge, order)

    async def charge(self, order: Order) -> None:
        if self.state[order.id] == "paid":  # A job may run again.
            return
        response = await self.ctx.http.post(
            CHARGES, json={"cents": order.cents}, headers={"Idempotency-Key": self.key_for(order)}
        )
        response.raise_for_status()
        self.set_state({**self.state, order.id: "paid"})

    def key_for(self, order: Order) -> str:
        return self.ctx.new_id()  # The bug: each attempt gets a new key.


class FixedCheckout(Checkout):
    def key_for(self, order: Order) -> str:
        return f"{self.name}/{order.id}"  # The same on every attempt, so the bank charges once.


app = App(Checkout, FixedCheckout, trust_clients=False)
