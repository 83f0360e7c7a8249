import json
import ssl

import pytest
import trio
import trustme

from agentsrt import Actor, AnthropicModel, App, ModelError, OpenAICompatibleModel, open_runtime
from agentsrt.agents.models import retries
from agentsrt.agents.models.overflow import Overflow, overflow_of
from agentsrt.models import File, ModelMessage, ModelRequest, ToolCall, ToolResult
from support.provider import (
    HELLO,
    PNG,
    Refusal,
    anthropic_end,
    assistant,
    collect,
    delta,
    exchange,
    openai_end,
    providing,
    text_block,
    user,
)

FULL = "model_context_window_exceeded"
TOO_LONG = {"type": "invalid_request_error", "code": "context_length_exceeded", "message": "No."}


def chat(url):
    return OpenAICompatibleModel("m", base_url=url)


def claude(url):
    return AnthropicModel("m", base_url=url)


async def overflow_from(model, request=HELLO):
    with pytest.raises(ModelError) as raised:
        await collect(model, request)
    assert raised.value.kind == "context_overflow"
    return overflow_of(raised.value)


@pytest.mark.parametrize(
    ("make", "reply"),
    [
        (chat, Refusal(500, "the image prompt is too long", {"x-should-retry": "true"})),
        (chat, Refusal(429, "Request too large for m on tokens per min (TPM)")),
        (chat, [{"error": TOO_LONG}]),
        (chat, openai_end(FULL)),
        (claude, anthropic_end(FULL)),
    ],
)
async def test_an_overflow_is_not_sent_again(make, reply):
    request = ModelRequest(messages=[user("See", File(PNG, ""))])
    async with providing(reply) as provider:
        assert await overflow_from(make(provider.url), request) == Overflow("tokens")
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("make", "reply"),
    [
        (chat, [delta(content="Hi"), *openai_end(FULL)]),
        (claude, [*text_block("Hi"), *anthropic_end(FULL)]),
    ],
)
async def test_an_answer_that_reaches_the_end_of_the_window_is_kept_as_cut_off(make, reply):
    events, _ = await exchange(make, reply)
    assert events[-1].reason == "length"


async def test_too_many_images_never_cost_the_latest_message_its_own():
    photo = user("See", File(PNG, ""))
    refusal = Refusal(400, "At most 1 image(s) may be provided in one prompt.")
    async with providing(respond=lambda _: refusal) as provider:
        request = ModelRequest(messages=[photo, assistant("Nice."), user(*photo.content * 2)])
        assert await overflow_from(chat(provider.url), request) == Overflow("files", 1)
    assert [json.dumps(each.body).count(PNG) for each in provider.requests] == [3, 2]


class Uploader(Actor):
    async def upload(self, url: str) -> str:
        request = ModelRequest(messages=[user("x" * 12_000_000)])
        return (await overflow_from(chat(url), request)).kind


async def refuse_midway(stream):
    await stream.receive_some()
    await stream.send_all(b"HTTP/1.1 413 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
    await trio.aclose_forcefully(stream)


@pytest.mark.exhaustive
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_gateway_that_refuses_midway_through_an_upload_counts(
    scheme, tmp_path, monkeypatch
):
    monkeypatch.setattr(retries, "BASE_RETRY_DELAY", 0)
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    url = f"{scheme}://127.0.0.1:{listener.socket.getsockname()[1]}"
    if scheme == "https":
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        listener = trio.SSLListener(listener, context)
    async with trio.open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, refuse_midway, [listener])
        async with open_runtime(App(Uploader), data=tmp_path / "data") as runtime:
            assert await runtime.get(Uploader, "a").upload(url) == "bytes"
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize("calls", [1, 9, 10, 30])
async def test_claude_is_given_a_cache_mark_within_reach_of_the_previous_request(calls):
    made = [ToolCall(f"c{n}", "f", "{}") for n in range(calls)]
    results = ModelMessage("tool", [ToolResult(each.id, "f", "ok") for each in made])
    request = ModelRequest(messages=[user("Go"), assistant(*made), results])
    _, body = await exchange(claude, [*text_block("Hi"), *anthropic_end()], request)
    blocks = [block for message in body["messages"] for block in message["content"]]
    marks = [n for n, block in enumerate(blocks) if "cache_control" in block] + [len(blocks) - 1]
    assert body["cache_control"] and marks[0] < 20 and len(marks) <= 2
