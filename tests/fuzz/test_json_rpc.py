import json

import pytest
from hypothesis import given, strategies as st

from support.acp import AGENTS, Editor, app
from support.fuzzing import messages_like, quickly, survives

pytestmark = pytest.mark.exhaustive

INTERNAL_ERROR = -32603
SESSION, QUESTION = "the session", "the question"
PROMPT = [
    {"type": "text", "text": "Go"},
    {"type": "image", "mimeType": "image/png", "data": "AAAA"},
    {"type": "resource_link", "uri": "file:///a", "name": "a"},
    {"type": "resource", "resource": {"uri": "file:///b", "text": "b"}},
    {"type": "resource", "resource": {"uri": "file:///c", "blob": "AAAA", "mimeType": "a/b"}},
]


def request(method, **params):
    return {"jsonrpc": "2.0", "id": "fuzz", "method": method, "params": params}


MESSAGES = [
    request("initialize", protocolVersion=1, clientCapabilities={}),
    request("session/new", cwd="/project", mcpServers=[]),
    request("session/list", cwd="/project", cursor=None),
    request("session/prompt", sessionId=SESSION, prompt=PROMPT),
    *(
        request(f"session/{method}", sessionId=SESSION, cwd="/project", mcpServers=[])
        for method in ("load", "resume", "fork", "close")
    ),
    {"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": SESSION}},
    {"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": "fuzz"}},
    {"jsonrpc": "2.0", "id": QUESTION, "error": {"code": -32800, "message": "Cancelled"}},
    {
        "jsonrpc": "2.0",
        "id": QUESTION,
        "result": {"outcome": {"outcome": "selected", "optionId": "allow"}},
    },
]


@quickly
@given(st.sampled_from(AGENTS), st.lists(messages_like(MESSAGES), min_size=1, max_size=4))
def test_no_message_from_an_editor_harms_its_connection(agent, messages):
    async def scenario(sim):
        sim.model.reply(sim.model.call("charge", {"amount": 1}))
        sim.model.respond_with(lambda request: "Fine.")
        editor = await Editor.connect(sim, agent)
        session = await editor.new()
        await editor.prompt(session)
        await sim.settle()
        question = json.dumps(editor.questions[0]["id"])
        for text in messages:
            await editor.client.send_raw(
                text.replace(SESSION, session).replace(f'"{QUESTION}"', question)
            )
        await sim.settle()
        assert all(frame["jsonrpc"] == "2.0" for frame in editor.frames)
        assert INTERNAL_ERROR not in [each.get("error", {}).get("code") for each in editor.frames]
        editor.client.received.clear()
        prompt = await editor.prompt(await editor.new())
        await sim.settle()
        assert editor.outcome(prompt) == {"stopReason": "end_turn"}

    survives(app, scenario)
