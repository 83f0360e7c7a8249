"""The pure core, against a server that does only what the protocol demands."""

import json
import logging
from collections import deque

import pytest
from hypothesis import example, given, settings, strategies as st

from agentsrt.agents.chat.browser import frames
from agentsrt.agents.chat.messages.message import Message
from agentsrt.agents.client.chat_state import MAX_SENDS, ChatState
from agentsrt.agents.client.history import to_messages
from agentsrt.agents.client.reply import _Cursor
from agentsrt.agents.client.resume import Phase, Resume
from agentsrt.agents.client.turn import Stage, Turn

WORDS = ["one ", "two ", "three ", "four"]
SILENCE_TIMEOUT = 900


class SpareServer:
    """No snapshots for the requester, no message ids, and a repeated request runs again."""

    def __init__(self):
        self.store, self.to_client = [], deque()
        self.stream, self.chunks, self.is_continuation = None, [], False
        self.said = self.requests = self.crashes = 0
        self.is_muted = self.owes_recovery = self.ignores_requests = False

    def greet(self):
        self.is_muted = False
        if self.stream:
            self._offer({})
        elif self.owes_recovery:
            self.to_client.append({"type": frames.RECOVERING, "recovering": True})

    def take(self, frame):
        if frame["type"] == frames.REQUEST:
            self.requests += 1
            if not self.ignores_requests:
                self.store = json.loads(frame["init"]["body"])["messages"]
                self.stream, self.chunks = frame["id"], []
        elif frame["type"] == frames.PROBE:
            probe = {"probeId": frame["probeId"]}
            if self.stream:
                self._offer(probe)
            else:
                self.to_client.append({"type": frames.RESUME_NONE, "reason": "idle", **probe})
        elif frame["type"] == frames.ACK and frame["id"] == self.stream:
            self.is_muted = False
            self.to_client += [each | {"replay": True} for each in self.chunks]
            self.to_client.append(self._response(self.stream, replay=True, replayComplete=True))
        elif frame["type"] == frames.ACK:
            self.to_client.append(self._response(frame["id"], replay=True, done=True))

    def work(self):
        if self.owes_recovery:
            self.owes_recovery, self.is_continuation = False, self.said > 0
            self.stream, self.chunks = f"recovery {self.crashes}", []
            self.to_client.append({"type": frames.RECOVERING, "recovering": False})
        elif not self.stream:
            return
        elif not self.chunks:
            self._emit({"type": "start"} | ({} if self.is_continuation else {"messageId": "a"}))
        elif self.said < len(WORDS):
            self._emit({"type": "text-delta", "id": "t", "delta": WORDS[self.said]})
            self.said += 1
        else:
            if not self.is_muted:
                self.to_client.append(self._response(self.stream, done=True))
            self._save("done")

    def crash(self):
        if self.stream:
            self.crashes += 1
            self.owes_recovery = True
            self._save("streaming")

    def _save(self, state):
        part = {"type": "text", "text": "".join(WORDS[: self.said]), "state": state}
        self.store[1:] = [{"id": "a", "role": "assistant", "parts": [part]}] * bool(self.said)
        self.stream, self.is_muted = None, False

    def _offer(self, probe):
        self.is_muted = True
        self.to_client.append({"type": frames.RESUMING, "id": self.stream, **probe})

    def _emit(self, chunk):
        fields = {"seq": len(self.chunks), "continuation": self.is_continuation}
        self.chunks.append(self._response(self.stream, body=json.dumps(chunk), **fields))
        if not self.is_muted:
            self.to_client.append(self.chunks[-1])

    def _response(self, stream, **fields):
        return {"type": frames.RESPONSE, "id": stream, "body": "", "done": False, **fields}


class Scene:
    """A client that has been told to send one message. Each method is one thing that may happen."""

    def __init__(self):
        self.server, self.client = SpareServer(), ChatState([], SILENCE_TIMEOUT)
        self.turn = Turn("request", Message.user("Count", "u"), body={})
        self.to_server, self.loading = deque(), None
        self.cursor, self.told = _Cursor(), ""
        self.client.opened()
        self.client.add(self.turn)
        self.do("wait")

    def do(self, event):
        getattr(self, event)()
        self.client.advance()
        self.to_server += self.client.outbox
        self.client.outbox.clear()
        updates = self.cursor.advance(self.turn.messages(self.client.transcript))
        self.told += "".join(each.text for each in updates)

    def heal(self):
        for _ in range(60):
            for event in ("upload", "download", "download", "download", "load", "work", "wait"):
                self.do(event)

    def upload(self):
        if self.to_server:
            self.server.take(self.to_server.popleft())

    def download(self):
        if self.server.to_client:
            self.client.take(self.server.to_client.popleft())

    def load(self):
        if self.loading:
            self.client.loaded(*self.loading)
            self.loading = None
        elif wanted := self.client.transcript.wanted_load:
            self.loading = wanted, to_messages(self.server.store)

    def work(self):
        self.server.work()

    def wait(self):
        self.client.resume.now += 0.5

    def reconnect(self):
        self.to_server.clear()
        self.server.to_client.clear()
        self.client.closed()
        self.client.opened()
        self.server.greet()

    def crash(self):
        self.server.crash()
        self.reconnect()


PROGRESS = ["upload", "download", "download", "load", "work"]
EVENTS = st.lists(st.sampled_from([*PROGRESS * 3, "wait", "reconnect", "crash"]), max_size=120)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.integers(0, 8), EVENTS)
@example(6, ["crash", "work"])  # The recovery extends words that the client never saw.
@example(7, ["crash", "work"])  # It ends while the history is loading.
@example(7, ["crash", "upload", "work"])  # It starts while the history is loading.
def test_a_reply_tells_each_word_once_and_ends_equal_to_the_store(calm_rounds, events):
    scene = Scene()
    for event in PROGRESS * calm_rounds + events:
        scene.do(event)
        assert "".join(WORDS).startswith(scene.told)
    scene.heal()
    assert (scene.turn.stage, scene.turn.error, scene.server.requests) == (Stage.ENDED, None, 1)
    assert scene.told == "".join(WORDS)
    assert scene.client.messages == to_messages(scene.server.store)
    assert scene.client.status == "idle"


def test_a_request_that_is_ignored_ends_in_an_error():
    scene = Scene()
    scene.server.ignores_requests = True
    scene.heal()
    assert scene.server.requests == MAX_SENDS
    assert (scene.client.status, scene.turn.error.request_id) == ("error", "request")


def test_a_recovery_that_never_comes_ends_in_an_error():
    scene = Scene()
    while not scene.told:
        for event in PROGRESS:
            scene.do(event)
    scene.do("crash")
    scene.work = lambda: None
    scene.heal()
    assert scene.client.is_recovering and scene.turn.stage is Stage.WAITING
    scene.client.resume.now += SILENCE_TIMEOUT
    scene.do("wait")
    assert (scene.turn.stage, scene.turn.error.source) == (Stage.ENDED, "network")


def chunk(seq, replay=False):
    return {"id": "s", "body": "{}", "seq": seq, "replay": replay}


@settings(derandomize=True, deadline=None)
@given(st.lists(st.one_of(st.integers(0, 6), st.just("reconnect")), max_size=40))
def test_chunks_pass_once_and_in_order_whatever_is_lost_or_repeated(arrivals):
    sent, passed, newest = deque(), [], -1
    resume = Resume(sent.append)

    def receive(frame):
        if resume.admits(frame):
            passed.append(frame["seq"])

    for arrival in ["reconnect", *arrivals]:
        if arrival == "reconnect":
            resume.closed()
            resume.opened()
            resume.got_history()
        else:
            newest = max(newest, arrival)
            receive(chunk(arrival))
        while sent:
            if (asked := sent.popleft())["type"] == frames.PROBE:
                resume.take_answer(asked | {"type": frames.RESUMING, "id": "s"})
                continue
            for seq in range(newest + 1):
                receive(chunk(seq, replay=True))
            receive({"id": "s", "body": "", "replay": True, "replayComplete": True})
        assert (passed, resume.phase) == (list(range(newest + 1)), Phase.WATCHING)


def test_only_the_answer_to_the_latest_probe_counts_and_each_step_is_logged(caplog):
    caplog.set_level(logging.DEBUG, "agentsrt")
    sent = []
    resume = Resume(sent.append)
    resume.got_history()
    resume.probe()
    resume.probe()
    for probe, phase in zip(sent, [Phase.PROBING, Phase.IDLE], strict=True):
        resume.take_answer(probe | {"type": frames.RESUME_NONE, "reason": "idle"})
        assert resume.phase is phase
    assert "was='PROBING' now='IDLE'" in caplog.text


@pytest.mark.parametrize(
    ("order", "claims"),
    [
        ("u1 a1 a2 u2 a3", {"u1": ["a1", "a2"], "u2": ["a3"]}),
        ("u1 u2 a1 a2", {"u1": ["a1"], "u2": ["a2"]}),
        ("u1 a1 u2", {"u2": [], "u3": []}),
    ],
)
def test_answers_given_while_away_go_to_their_own_turns(order, claims):
    stored = [Message(e, "user" if e[0] == "u" else "assistant", []) for e in order.split()]
    for prompt_id, expected in claims.items():
        turn = Turn("request", Message.user("", prompt_id))
        turn.claim_missed(stored)
        assert turn.message_ids == expected
