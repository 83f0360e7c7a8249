"""An assistant with a memory, files, a Python sandbox and a colleague to hand research to."""

import os

from agentsrt import App, Model, model, tool
from agentsrt.think import (
    Session,
    SharedWorkspace,
    Think,
    agent_tool,
    create_compact_function,
    create_execute_tool,
)

MODEL = os.environ.get("AGENTSRT_MODEL", "ollama:llama3.2")


class Researcher(Think):
    """Works in its parent's files, with a history of its own."""

    async def on_start(self) -> None:
        self.workspace = SharedWorkspace(self)

    def get_model(self) -> Model:
        return model(MODEL)

    def get_system_prompt(self) -> str:
        return "Read the files that the task needs, and report in a few sentences."


class Assistant(Think):
    def get_model(self) -> Model:
        return model(MODEL)

    def configure_session(self, session: Session) -> Session:
        return (
            session.with_context("memory", "What you know about the user", max_tokens=2000)
            .on_compaction(create_compact_function(model(MODEL)))
            .compact_after(50_000)
        )

    def get_tools(self):
        return [
            create_execute_tool([self.send_mail], state=self.workspace),
            agent_tool(Researcher, "Reads files and reports on them."),
        ]

    @tool(needs_approval=True)
    async def send_mail(self, to: str, body: str) -> str:
        """Send an email. In this example it is only added to /outbox.txt."""
        await self.workspace.append_file("/outbox.txt", f"To {to}: {body}\n")
        return "Sent."


app = App(Assistant, unlisted=[Researcher], trust_clients=False)
