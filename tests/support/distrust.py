"""The chat of `support.chat`, in an app that does not trust its clients."""

from contextlib import asynccontextmanager

from agentsrt import App, Think, tool
from support.chat import PATH, Chat
from support.hosting import hosting

VIEWER = f"{PATH}?readonly"


def is_readonly(self, connection, request):
    return "readonly" in request.query_params


class WaryChat(Chat):
    trust_clients = False

    def __init__(self, *args, **members):
        super().__init__(*args, should_connection_be_readonly=is_readonly, **members)

    @asynccontextmanager
    async def running(self):
        app = App(self.cls, trust_clients=self.trust_clients)
        async with hosting(self.machine, app) as self.host:
            yield await self.tab()
        assert self.model.problems == []


class WaryThink(WaryChat):
    def _base(chat):
        class Recorded(Think):
            async def perform(self, action):
                await chat._action(self)

            def get_model(self):
                return chat.model

            @tool
            async def charge(self):
                return await chat._use("charge")

            @tool(needs_approval=True)
            async def mail(self):
                return await chat._use("mail")

            @tool(client=True)
            def ask(self): ...

        return Recorded


def refusals(caplog):
    """The fields of each line that the developer was given."""
    lines = [record.msg for record in caplog.records if isinstance(record.msg, dict)]
    return [line for line in lines if line["event"] == "client:refused"]


def refused(caplog):
    return [line["refused"] for line in refusals(caplog)]
