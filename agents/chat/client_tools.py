"""Keeps the tools that an untrusted client declares from standing in for the server's."""

from collections.abc import Iterable

from agentsrt.agents.chat.turns.store import Store
from agentsrt.agents.tools.tool import Tool
from agentsrt.agents.trust import Refusal, log_refusal, trusts_clients


def withdraw_stand_ins(store: Store, run_here: Iterable[str]) -> set[str]:
    """Forget each declared tool that has the name of one the server runs, and return those names.

    Call it before any of them runs: a client may give the result of any call that it has declared.
    """
    state = store.state
    if not state.now.client_tools or trusts_clients(store.ctx):
        return set()
    clashes = {each.name for each in state.now.client_tools}.intersection(run_here)
    if clashes:
        state.now.client_tools = [e for e in state.now.client_tools if e.name not in clashes]
        state.save()
        log_refusal(store.ctx, Refusal.TOOL, min(clashes))
    return clashes


def names_run_here(tools: Iterable[Tool]) -> set[str]:
    return {each.name for each in tools if not each.runs_in_client}
