"""Warns of a server that strangers can reach, and that would believe them."""

from agentsrt.agents.app import App, is_trusting
from agentsrt.agents.origins import is_loopback
from agentsrt.cli.output import Output


def warn_if_exposed(output: Output, host: str, app: App) -> None:
    if is_trusting(app) and not is_loopback(host):
        output.warn(
            "server:trusts_clients",
            "The server listens beyond this machine and the app trusts its clients, so whoever "
            "connects can replace state, create sub-agents, and forge messages and tool results. "
            "Write App(..., trust_clients=False).",
        )
