"""A chat agent that keeps notes. Kill the server mid-answer: it carries on when it returns."""

import os

from agentsrt import AIChatAgent, App, ChatContext, model, tool

MODEL = os.environ.get("AGENTSRT_MODEL", "ollama:llama3.2")


class Notebook(AIChatAgent):
    initial_state = {"notes": []}

    async def on_chat_message(self, ctx: ChatContext):
        system = f"You keep the user's notes. Be brief. The notes so far: {self.state['notes']}"
        return ctx.generate(model(MODEL), system=system)

    @tool
    async def add_note(self, text: str) -> str:
        """Save a note."""
        self.set_state({"notes": [*self.state["notes"], text]})
        return "Saved."

    @tool(needs_approval=True)
    async def erase_notes(self) -> str:
        """Erase every note, for good."""
        self.set_state({"notes": []})
        return "Erased."


app = App(Notebook, trust_clients=False)
