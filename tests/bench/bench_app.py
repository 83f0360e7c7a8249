"""The benchmark's fixtures (see README.md), on the public API with default settings."""

import msgspec
import trio

from agentsrt import Agent, AIChatAgent, App, rpc


class Count(msgspec.Struct):
    count: int = 0


class Counter(Agent[Count]):
    initial_state = Count()

    @rpc
    async def echo(self, value):
        return value

    @rpc
    async def increment(self) -> int:
        self.set_state(Count(self.state.count + 1))
        return self.state.count

    @rpc
    async def read(self) -> int:
        return self.state.count


class Chat(AIChatAgent):
    sleep = staticmethod(trio.sleep)

    async def on_chat_message(self, ctx):
        count, pause_ms = map(int, self.last_user_message().text.split())
        already_stored = self.last_assistant_message().text if ctx.continuation else ""
        for number in range(len(already_stored.split()), count):
            if pause_ms:
                await self.sleep(pause_ms / 1000)
            yield f"{number} "


app = App(Counter, Chat)
