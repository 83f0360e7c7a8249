"""A provider with a hard window, a tokenizer of its own, and a gateway in front of it."""

import base64
import json
import random
from itertools import pairwise

from agentsrt import Message, ModelError, ScriptedModel
from agentsrt.agents.models.failures import provider_error
from agentsrt.agents.models.scripted import problem_in
from agentsrt.models import File, Finish, Text, Usage

SCRIPTS = {
    "english": "The ferry leaves at nine tomorrow. ",
    "russian": "Паром уходит завтра в девять. ",
    "chinese": "渡轮明天九点从北港出发",
    "thai": "เรือออกพรุ่งนี้เก้าโมง",
    "emoji": "🚢🎫🌊",
    "figures": "4711,0.25,2026-03-14\n",
}
WORDINGS = {
    "with figures": lambda used, limit: f"prompt is too long: {used} tokens > {limit} maximum",
    "with the limit": lambda used, limit: f"This model's maximum context length is {limit} tokens.",
    "vague": lambda used, limit: "The input is too long for the requested model.",
    "chinese": lambda used, limit: "输入内容超过了模型的上下文长度",
}
TOKENS_PER_PHOTO = 900


def parts_of(request):
    return [part for message in request.messages for part in message.content]


def text_of(part):
    return "".join(getattr(part, field, "") for field in ("text", "content", "arguments"))


def shown(request):
    return "\n".join(map(text_of, parts_of(request)))


def photo(size, seed=0):
    data = b"\x89PNG\r\n\x1a\n" + random.Random(seed).randbytes(size * 3 // 4)
    url = "data:image/png;base64," + base64.b64encode(data).decode()
    return {"type": "file", "mediaType": "image/png", "filename": f"{seed}.png", "url": url}


def with_photos(text, *photos):
    return Message("", "user", [{"type": "text", "text": text}, *photos])


class Windowed:
    """`respond` gives the text or the call with which a request that fits is answered."""

    def __init__(
        self,
        tokens,
        respond=lambda request: "Noted.",
        *,
        max_bytes=10**9,
        max_files=10**9,
        wording="vague",
        reports_usage=False,
        density=1,
    ):
        self.tokens, self.max_bytes, self.max_files = tokens, max_bytes, max_files
        self._respond, self._wording = respond, WORDINGS[wording]
        self._reports_usage, self._density = reports_usage, density
        self.taken, self.refused = [], 0

    def count(self, text):
        return int(len(text.encode()) * 0.27 * self._density)

    def text(self, script, tokens):
        words = SCRIPTS[script]
        return words * max(1, tokens // self.count(words * 100) * 100 or tokens // 30)

    def overhead(self, request):
        tools = [[each.name, each.description, each.parameters] for each in request.tools]
        return self.count((request.system or "") + json.dumps(tools))

    async def stream(self, request):
        assert problem_in(request.messages) is None
        files = [part for part in parts_of(request) if isinstance(part, File)]
        text = shown(request)
        used = self.overhead(request) + self.count(text) + len(files) * TOKENS_PER_PHOTO
        if error := self._refusal(used, len(text.encode()), files):
            self.refused += 1
            raise error
        self.taken.append(request)
        reply = self._respond(request)
        if isinstance(reply, ModelError):
            raise reply
        yield Text(reply) if isinstance(reply, str) else reply
        usage = Usage(used, 5) if self._reports_usage else None
        yield Finish("stop" if isinstance(reply, str) else "tool-calls", usage)

    def _refusal(self, tokens, text_bytes, files):
        if text_bytes + sum(len(each.url) for each in files) > self.max_bytes:
            return provider_error("<html><h1>413</h1></html>", 413)
        if len(files) > self.max_files:
            return provider_error("Too many images in the request.", 400)
        if tokens > self.tokens:
            return provider_error(self._wording(tokens, self.tokens), 400)
        return None


def call(name, input, number):
    return ScriptedModel.call(name, input, f"call_{number}")


def start_changes(requests):
    """How often a request does not begin with the whole of the one before it."""
    return sum(
        (after.system, after.tools, after.messages[: len(before.messages)])
        != (before.system, before.tools, before.messages)
        for before, after in pairwise(requests)
    )
