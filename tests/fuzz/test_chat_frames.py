import json

import pytest
from hypothesis import given, strategies as st

from agentsrt import App, Think, model
from agentsrt.channels import Gateway
from support import web_channel
from support.chaos_app import Helper
from support.fuzzing import messages_like, quickly, survives

pytestmark = pytest.mark.exhaustive


class Thinker(Think):
    charge, ask = Helper.charge, Helper.ask

    def get_model(self):
        return model("openai:any")


app = App(Helper, Thinker, routes=[Gateway(web_channel.Chatter, participant=lambda _: "ann")])


def message(id, role, *parts):
    return {"id": id, "role": role, "parts": list(parts), "metadata": {"seen": True}}


NUMBER = "<number>"
TEXT = {"type": "text", "text": "Hello", "state": "done", "providerMetadata": {"openai": {}}}
FILE = {"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,AAAA"}
CALL = {"type": "tool-charge", "toolCallId": "c1", "input": {"amount": 1}}
TOOLS = [{"name": "pick", "description": "Pick one.", "parameters": {"type": "object"}}]
HISTORY = [
    message("u1", "user", TEXT, FILE),
    message(
        "a1",
        "assistant",
        {"type": "step-start"},
        {"type": "reasoning", "text": "Hm."},
        {**CALL, "state": "approval-responded", "approval": {"id": "p1", "approved": True}},
        {**CALL, "toolCallId": "c0", "state": "output-available", "output": "paid"},
        {**CALL, "toolCallId": "c3", "state": "output-error", "errorText": "no"},
        {"type": "data-note", "id": "d", "data": [1]},
    ),
    message("u2", "user", TEXT),
]


def request(id, **body):
    return {"type": "cf_agent_use_chat_request", "id": id, "init": {"method": "POST", "body": body}}


FRAMES = [
    request("r", messages=HISTORY, trigger="submit-message", clientTools=TOOLS, tier="fast"),
    request("r", messages=HISTORY[:1], trigger="regenerate-message"),
    {"type": "cf_agent_chat_messages", "messages": HISTORY},
    {"type": "cf_agent_chat_request_cancel", "id": "r0"},
    {"type": "cf_agent_chat_clear"},
    {"type": "cf_agent_tool_approval", "toolCallId": "c1", "approved": True, "autoContinue": True},
    {
        "type": "cf_agent_tool_result",
        "toolCallId": "c2",
        "output": {"answer": 1},
        "state": "output-available",
        "errorText": "no",
        "autoContinue": True,
        "clientTools": TOOLS,
    },
    {"type": "cf_agent_stream_resume_request", "probeId": "p"},
    {"type": "cf_agent_stream_resume_ack", "id": "r0"},
    {"type": "cf_agent_state", "state": {"count": 1}},
    {"type": "rpc", "id": "1", "method": "listSessions", "args": [10, 0]},
]


def with_body_as_text(frame):
    init = frame.get("init") if isinstance(frame, dict) else None
    if isinstance(init, dict) and "body" in init:
        init["body"] = json.dumps(init["body"])
    if init is not None and isinstance(frame.get("id"), str) and frame["id"]:
        frame["id"] += NUMBER  # The invariants assume that a request's id is its own.
    return json.dumps(frame)


def event(kind, **fields):
    return {"type": "channels:event", "event": {"type": kind, "eventId": kind, **fields}}


WEB_FRAMES = [
    event("message", message=HISTORY[0], clientTools=[{"name": "pick", "inputSchema": {}}]),
    event("approval-response", turnId="go", approvalId="p1", approved=True),
    event("tool-result", turnId="go", toolCallId="c2", result={"ok": True, "output": 1}),
    event("cancel", turnId="go"),
    event("conversation-create"),
    event("conversation-fork"),
    event("conversation-reset", handoff=None),
    {"type": "channels:subscribe", "responseId": "go", "from": 0},
    {"type": "channels:list-conversations", "requestId": "l"},
]


def script(sim):
    charge = sim.model.call("charge", {"amount": 1}, id="c1")
    sim.model.reply(charge, sim.model.call("ask", {"question": "?"}, id="c2"))
    sim.model.respond_with(lambda request: "Fine.")


@quickly
@given(
    st.sampled_from([Helper, Thinker]),
    st.booleans(),
    st.lists(messages_like(FRAMES, with_body_as_text), min_size=1, max_size=4),
)
def test_no_chat_frame_harms_the_conversation(agent, is_mid_turn, frames):
    async def scenario(sim):
        script(sim)
        tab, stranger = await sim.chat(agent), await sim.connect(agent)
        if is_mid_turn:
            await tab.send("Pay.")
        for number, frame in enumerate(frames):
            await stranger.send_raw(frame.replace(NUMBER, str(number)))
        await sim.settle()
        assert stranger.is_connected
        await stranger.disconnect()
        sim.inject("abort")
        await sim.settle()
        await tab.send("Are you there?")
        await tab.send("And now?")
        assert (tab.error, tab.text) == (None, "Fine.")

    survives(app, scenario)


@quickly
@given(st.lists(messages_like(WEB_FRAMES), min_size=1, max_size=4))
def test_no_web_channel_frame_harms_the_conversation(frames):
    async def scenario(sim):
        script(sim)
        tab = await web_channel.Tab.open(sim)
        await tab.ask("go")
        for frame in frames:
            await tab.client.send_raw(frame)
        await sim.settle()
        await tab.ask("Are you there?")
        assert web_channel.texts(tab.messages)[-1] == "Fine."

    survives(app, scenario)
