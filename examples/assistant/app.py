"""Serve this file. The browser never names an agent: the gate chooses the user's own."""

import os

from agentsrt import AgentRoute, App, browser_client

from . import pages, sample_mcp
from .chat import MyAssistant
from .directory import AssistantDirectory
from .gate import Gate, LocalGate
from .github import GitHubGate
from .settings import Settings, read_settings


def create_app(settings: Settings) -> App:
    gate: Gate = GitHubGate(settings.github) if settings.github else LocalGate(settings.local_user)
    return App(
        unlisted=[MyAssistant],
        routes=[
            AgentRoute("/chat", AssistantDirectory, gate.choose_directory),
            *gate.routes(),
            *pages.routes(gate, settings),
            browser_client(),
            sample_mcp.route,
        ],
        prefix=None,
        origins=[],  # Not even a page on another local port may act as the user.
        trust_clients=False,
    )


app = create_app(read_settings(os.environ))
