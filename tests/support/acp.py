"""Agents with an ACP channel, and an editor to talk to them in the simulation."""

import json

import trio

from agentsrt import AIChatAgent, App, Message, model, tool
from agentsrt.channels import AcpChannel, Channels, Gateway
from agentsrt.testing import current_sim
from agentsrt.think import Think


class Abilities:
    @tool(needs_approval=True)
    async def charge(self, amount: int) -> str:
        """Take a payment."""
        current_sim().effects.record("charge", amount)
        await trio.sleep(1)
        return "paid"

    @tool(client=True)
    async def ask(self, question: str) -> str:
        """Ask the user."""

    async def say(self, conversation: str, text: str) -> None:
        await self.conversation(conversation).save_messages([Message.user(text)])

    async def sessions_in_memory(self) -> int:
        endpoint = self._agentsrt_hub._endpoints.get("acp")
        return len(endpoint._attachments._followers) + len(endpoint._narrator._cursors)


class Thinker(Abilities, Think):
    channels = Channels(acp=AcpChannel("/thinker"))
    include_workspace_tools = False

    def get_model(self):
        return model("openai:any")


class Chatter(Abilities, AIChatAgent):
    channels = Channels(acp=AcpChannel("/chatter"))

    async def on_chat_message(self, ctx):
        return ctx.generate(model("openai:any"))


AGENTS = (Thinker, Chatter)
INSTANCE = "participant:ann"

app = App(routes=[Gateway(each, participant=lambda request: "ann") for each in AGENTS])


class Editor:
    def __init__(self, client):
        self.client = client
        self._requests = 0

    @classmethod
    async def connect(cls, sim, agent):
        return cls(await sim.connect(f"/{agent.__name__.lower()}"))

    @property
    def frames(self):
        return [json.loads(text) for text in self.client.received]

    async def send(self, **fields):
        await self.client.send_raw({"jsonrpc": "2.0", **fields})

    async def start(self, method, **params):
        """Returns the request's id."""
        self._requests += 1
        await self.send(id=self._requests, method=f"session/{method}", params=params)
        return self._requests

    async def request(self, method, **params):
        return self.outcome(await self.start(method, **params))

    async def new(self, cwd="/project"):
        return (await self.request("new", cwd=cwd, mcpServers=[]))["sessionId"]

    async def join(self, method, session):
        return await self.request(method, sessionId=session, cwd="/project")

    async def prompt(self, session, text="go"):
        return await self.start(
            "prompt", sessionId=session, prompt=[{"type": "text", "text": text}]
        )

    async def cancel(self, session):
        await self.send(method="session/cancel", params={"sessionId": session})

    async def choose(self, question, option):
        outcome = {"outcome": "selected", "optionId": option}
        await self.send(id=question["id"], result={"outcome": outcome})

    def outcome(self, request_id):
        """The result, the error's code, or `None` while there is no reply."""
        replies = [f for f in self.frames if "method" not in f and f["id"] == request_id]
        assert len(replies) <= 1
        if not replies:
            return None
        return replies[0]["error"]["code"] if "error" in replies[0] else replies[0]["result"]

    def calls_of(self, method):
        return [frame for frame in self.frames if frame.get("method") == method]

    @property
    def questions(self):
        return self.calls_of("session/request_permission")

    @property
    def withdrawn(self):
        return [frame["params"]["requestId"] for frame in self.calls_of("$/cancel_request")]

    @property
    def updates(self):
        return [frame["params"]["update"] for frame in self.calls_of("session/update")]

    def text(self, kind="agent_message_chunk"):
        chunks = [each for each in self.updates if each["sessionUpdate"] == kind]
        return "".join(each["content"].get("text", "") for each in chunks)

    @property
    def tool_statuses(self):
        """Also checks that each call is announced once, before any change to it."""
        statuses = {}
        for update in self.updates:
            if "toolCallId" in update:
                assert (update["toolCallId"] in statuses) == (
                    update["sessionUpdate"] != "tool_call"
                )
                statuses[update["toolCallId"]] = update["status"]
        return list(statuses.values())
