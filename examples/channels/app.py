"""One assistant that an editor and a web page can both talk to, in the same conversations."""

import os

from starlette.requests import Request

from agentsrt import App, Model, Think, model, tool
from agentsrt.channels import AcpChannel, Channels, Gateway, WebChannel


class Assistant(Think):
    channels = Channels(web=WebChannel(), acp=AcpChannel())

    def get_model(self) -> Model:
        return model(os.environ.get("AGENTSRT_MODEL", "ollama:llama3.2"))

    @tool(needs_approval=True)
    async def publish(self, text: str) -> str:
        """Publish a note. In this example it is only added to /published.txt."""
        await self.workspace.append_file("/published.txt", f"{text}\n")
        return "Published."


def participant(request: Request) -> str:
    """Believes whatever the caller says. Check a token here before others can reach the port."""
    return request.query_params.get("as", "me")


app = App(routes=[Gateway(Assistant, participant=participant)], trust_clients=False)
