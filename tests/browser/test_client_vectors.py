"""The browser half of the shared vectors. tests/agents/client/test_vectors.py is the other."""

import json

import pytest

from agentsrt.web_client import FOLDER
from support.chat_vectors import CASES

# Stands in for `Chat`. Views cross as JSON, which drops undefined fields as the wire does.
PLAY = """async ([tools, inputs]) => {
  const { ChatState, toolResult } = await import("/chat-state.js");
  const frames = await import("/frames.js");
  const names = tools.map((tool) => tool.name);
  const state = new ChatState(names, tools.length ? { clientTools: tools } : {});
  const { answers, transcript } = state;
  let probeId = null;
  const player = {
    connect: () => state.opened(),
    disconnect: () => state.closed(),
    wait: ({ value }) => (state.resume.now += value * 1000),
    take: ({ frame }) => state.take(frame),
    probed({ frame }) {
      if (probeId) state.take({ ...frame, probeId });
      probeId = null;
    },
    history({ messages }) {
      if (transcript.wantedLoad) state.loaded(transcript.wantedLoad, messages);
    },
    send: ({ id, prompt }) => state.request({ id, prompt, fields: {} }),
    approve({ value, approved }) {
      const call = answers.openCalls().find((each) => each.id === value);
      state.answer(call.key, { type: frames.TOOL_APPROVAL, toolCallId: value, approved });
    },
    ran({ value, output }) {
      const call = [...answers.running.values()].find((each) => each.id === value);
      state.answer(call.key, toolResult(call, output));
    },
    cancel: () => state.stop(),
    clear: () => state.clear(),
  };
  return inputs.map((input) => {
    player[input.do](input);
    state.advance();
    const sent = state.outbox.splice(0);
    for (const frame of sent) probeId = frame.probeId ?? probeId;
    return JSON.stringify({
      messages: state.messages,
      status: state.status,
      error: state.error?.message ?? null,
      pending: answers.awaitedCalls().map((call) => call.id),
      running: [...answers.running.values()].map((call) => call.id),
      sent,
    });
  });
}"""


def serve(route):
    if name := route.request.url.rpartition("/")[2]:
        route.fulfill(path=FOLDER / name, content_type="text/javascript")
    else:
        route.fulfill(body="", content_type="text/html")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_browser_client_does_what_the_shared_vectors_say(page, case):
    page.route("**/*", serve)
    page.goto("http://127.0.0.1/")  # The route answers, so no server is needed.
    views = page.evaluate(PLAY, [case.tools, case.inputs])
    case.check("browser", [json.loads(each) for each in views])
