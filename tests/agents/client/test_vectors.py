"""The Python half of the shared vectors. tests/browser/test_client_vectors.py is the other."""

import msgspec
import pytest

from agentsrt.agents.chat.browser import frames
from agentsrt.agents.client.answers import tool_result
from agentsrt.agents.client.chat import SILENCE_TIMEOUT
from agentsrt.agents.client.chat_state import ChatState
from agentsrt.agents.client.history import to_messages
from agentsrt.agents.client.turn import Stage, Turn
from support.chat_vectors import CASES


class Player:
    """Stands in for `Chat` and its driver."""

    def __init__(self, tools):
        self.state = ChatState(tools, SILENCE_TIMEOUT)
        self.turns, self.probe_id = [], None

    def play(self, do, **fields):
        state = self.state
        getattr(self, do)(**fields)
        state.advance()
        sent = list(state.outbox)
        state.outbox.clear()
        for frame in sent:
            self.probe_id = frame.get("probeId", self.probe_id)
        is_recovering = state.is_recovering and state.status == "submitting"
        return {
            "messages": msgspec.to_builtins(state.messages),
            "status": "recovering" if is_recovering else state.status,
            "error": state.error and state.error.message,
            "pending": [call.id for call in state.answers.awaited_calls()],
            "running": [call.id for call in state.answers.running.values()],
            "sent": sent,
            "replies": {turn.id: self._reply(turn) for turn in self.turns},
        }

    def connect(self, value):
        self.state.opened()

    def disconnect(self, value):
        self.state.closed()

    def wait(self, value):
        self.state.resume.now += value

    def take(self, frame):
        self.state.take(frame)

    def probed(self, frame):
        if probe_id := self.probe_id:
            self.probe_id = None
            self.take(frame | {"probeId": probe_id})

    def history(self, messages):
        if load := self.state.transcript.wanted_load:
            self.state.loaded(load, to_messages(messages))

    def send(self, id, prompt):
        self.turns.append(Turn(id, *to_messages([prompt]), body={}))
        self.state.add(self.turns[-1])

    def approve(self, value, approved):
        [key] = [key for key, call in self.state.answers.open_calls() if call.id == value]
        frame = {"type": frames.TOOL_APPROVAL, "toolCallId": value, "approved": approved}
        self.state.answer(key, frame)
        turn = Turn("approval", self.state.transcript.last("user"), Stage.TOOLS, was_heard_of=True)
        turn.claim(key.message_id)
        self.state.add(turn)

    def ran(self, value, output):
        [(key, call)] = [each for each in self.state.answers.running.items() if each[1].id == value]
        self.state.answer(key, tool_result(call.id, call.name, output, None))

    def cancel(self, value):
        self.state.cancel()

    def clear(self, value):
        self.state.clear()

    def _reply(self, turn):
        if turn.stage is not Stage.ENDED:
            return "open"
        text = "".join(each.text for each in turn.final_messages)
        return ["error" if turn.error else turn.status, text]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_python_client_does_what_the_shared_vectors_say(case):
    player = Player(case.tools)
    case.check("python", [player.play(**each) for each in case.inputs])
