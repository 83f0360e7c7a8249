"""The agents of client_app.py with long histories, a token, and a small limit on a frame."""

import base64
import random
import zlib

import client_app
from starlette.responses import PlainTextResponse

from agentsrt import App, Message, Settings, rpc


def png(side, seed):
    def chunk(kind, data):
        return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(side * 3) for _ in range(side))
    head = chunk(b"IHDR", side.to_bytes(4) * 2 + bytes([8, 2, 0, 0, 0]))
    return (
        b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")
    )


def text(number, words):
    role = "assistant" if number % 2 else "user"
    return Message(f"m{number}", role, [{"type": "text", "text": words}])


class Filling:
    @rpc
    async def fill(self, start: int, stop: int) -> None:
        self.persist_messages([text(n, f"say {n}") for n in range(start, stop)])

    @rpc
    async def rewrite(self, number: int, words: str) -> None:
        self.persist_messages([text(number, words)])

    @rpc
    async def add_photo(self, number: int, side: int) -> None:
        url = "data:image/png;base64," + base64.b64encode(png(side, number)).decode()
        message = text(2 * number, "say Nice.")
        message.parts.append({"type": "file", "mediaType": "image/png", "url": url})
        self.persist_messages([message, text(2 * number + 1, "Nice.")])


class Plain(Filling, client_app.Plain):
    pass


class Thinker(Filling, client_app.Thinker):
    pass


def check_token(request, *_):
    if request.query_params.get("token") != "open sesame":
        return PlainTextResponse("Unauthorized", 401)
    return None


app = App(
    Plain,
    Thinker,
    routes=client_app.ROUTES,
    on_before_agent=check_token,
    settings=Settings(max_message_bytes=2**18),
)
