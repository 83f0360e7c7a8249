"""Reads vectors/chat_client.json, whose "about" gives the notation, and judges a client by it.

Each client's test plays `Case.inputs`, and reports what it sees after each one.
"""

import json
from pathlib import Path

from agentsrt.agents.chat.browser import frames

FILE = Path(__file__).parents[1] / "vectors" / "chat_client.json"
IDLE = {"type": frames.RESUME_NONE, "reason": "idle"}
OPENING = [{"connect": True}, {"probed": "idle"}, {"history": []}, {"probed": "idle"}]


class Case:
    def __init__(self, name, steps, tools=()):
        self.name = name
        self.tools = [{"name": each} for each in tools]
        self.inputs, self._checks = [], []
        for number, step in enumerate([*OPENING, *steps], 1 - len(OPENING)):
            if "expect" in step:
                self._checks.append((number, len(self.inputs), step))
            else:
                self.inputs += _inputs(step)

    def check(self, client, views):
        sent_from = 0
        for number, played, step in self._checks:
            expected = step["expect"] | step.get(client, {})
            seen = dict(views[played - 1])
            if "messages" in expected:
                expected["messages"] = _messages(expected["messages"])
            if "sent" in expected:
                sent = (frame for view in views[sent_from:played] for frame in view["sent"])
                seen["sent"] = [_readable(each) for each in sent if each["type"] != frames.PROBE]
                sent_from = played
            seen = {key: seen[key] for key in expected}
            assert seen == expected, f"Step {number}:\n    seen {seen}\nexpected {expected}"


def _inputs(step):
    (verb, value), *rest = step.items()
    fields = {key: each for key, each in rest if key != "why"}
    match verb:
        case "send":
            return [{"do": "send", "prompt": _message(value), "id": fields["id"]}]
        case "history":
            return [{"do": "history", "messages": _messages(value)}]
        case "probed":
            return [{"do": "probed", "frame": IDLE if value == "idle" else value}]
        case "frame":
            return [_take(value)]
        case "snapshot":
            return [_take({"type": frames.MESSAGES, "messages": _messages(value), **fields})]
        case "updated":
            return [_take({"type": frames.MESSAGE_UPDATED, "message": _message(value)})]
        case "stream":
            chunks = enumerate(fields.pop("chunks"), fields.pop("seq"))
            return [_response(value, seq=n, body=_body(each), **fields) for n, each in chunks]
        case "replayed":
            return [_response(value, replay=True, replayComplete=True, **fields)]
        case "end":
            return [_response(value, done=True, **fields)]
    return [{"do": verb, "value": value, **fields}]


def _take(frame):
    return {"do": "take", "frame": frame}


def _response(stream_id, **fields):
    return _take({"type": frames.RESPONSE, "id": stream_id, "body": "", "done": False, **fields})


def _body(chunk):
    is_text = isinstance(chunk, str)
    return json.dumps({"type": "text-delta", "id": "t", "delta": chunk} if is_text else chunk)


def _messages(written):
    return [_message(each) for each in written]


def _message(written):
    if isinstance(written, str):
        written = dict([written.split(": ", 1)])
    [(message_id, parts)] = [each for each in written.items() if each[0] != "metadata"]
    if message_id.startswith("u"):
        return {"id": message_id, "role": "user", "parts": [{"type": "text", "text": parts}]}
    parts = [_part(each) for each in ([parts] if isinstance(parts, str) else parts)]
    metadata = {"metadata": written["metadata"]} if "metadata" in written else {}
    return {"id": message_id, "role": "assistant", "parts": parts, **metadata}


def _part(written):
    if not isinstance(written, str):
        return written
    state = "streaming" if written.endswith("...") else "done"
    return {"type": "text", "text": written.removesuffix("..."), "state": state}


def _readable(frame):
    if frame["type"] != frames.REQUEST:
        return frame
    body = json.loads(frame["init"]["body"])
    return {"request": frame["id"], **body, "messages": [each["id"] for each in body["messages"]]}


CASES = [Case(**each) for each in json.loads(FILE.read_text())["cases"]]
