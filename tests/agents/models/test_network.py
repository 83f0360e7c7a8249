"""Timeouts, hang-ups, retries and secrets, against a real server."""

import socket
import traceback
from contextlib import aclosing

import pytest
import trio

from agentsrt.agents.models.anthropic import AnthropicModel
from agentsrt.agents.models.history import CONTINUE
from agentsrt.agents.models.interface import (
    File,
    Finish,
    ModelError,
    ModelRequest,
    Reasoning,
    Text,
)
from agentsrt.agents.models.openai import OpenAICompatibleModel
from agentsrt.runtime.actor import Actor
from agentsrt.runtime.world import World
from support.machine import Machine
from support.provider import (
    CUT,
    HELLO,
    PNG,
    STALL,
    Refusal,
    anthropic_end,
    assistant,
    collect,
    delta,
    openai_end,
    providing,
    text_of,
    user,
)

HALF = delta(content="half")
FINE = [delta(content="fine"), *openai_end()]
SOON = {"retry-after-ms": "1"}


def at(provider, **options):
    return OpenAICompatibleModel("m", base_url=provider.url, **options)


async def failure(*replies, **options):
    async with providing(*replies) as provider:
        with pytest.raises(ModelError) as raised:
            await collect(at(provider, **options))
    return raised.value, len(provider.requests)


async def test_failures_before_any_output_are_retried():
    busy = [delta(role="assistant"), {"error": {"message": "Busy", "code": 503}}]
    async with providing(Refusal(429, headers=SOON), [CUT], FINE, busy, FINE) as provider:
        for _ in range(2):
            assert await collect(at(provider)) == [Text("fine"), Finish("stop")]


async def test_retries_run_out():
    error, requests = await failure(*[Refusal(503, headers=SOON)] * 3)
    assert (error.kind, error.status, requests) == ("transient", 503, 3)


@pytest.mark.parametrize("ending", [[CUT], [], ["[DONE]"], openai_end("error")])
async def test_an_answer_that_breaks_off_is_an_error_and_is_not_retried(ending):
    error, requests = await failure([HALF, *ending])
    assert (error.kind, requests) == ("transient", 1)


async def test_an_answer_that_had_finished_survives_a_broken_connection():
    async with providing([HALF, openai_end()[0], CUT]) as provider:
        assert await collect(at(provider)) == [Text("half"), Finish("stop")]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Refusal(401, {"error": {"message": "Bad key"}}), "status 401: Bad key"),
        (Refusal(429, "Later", {"retry-after": "3600"}), "Later"),
        (Refusal(200, {"error": "No such model"}), "No such model"),
        (Refusal(200, "<html>", {"content-type": "text/html"}), "not an event stream"),
        (Refusal(400, "x" * 1_000_000), r": x{1900,2000}… \[truncated, original length: \d+\]$"),
        (["{"], "cannot be read"),
        ([{"choices": 7}], "cannot be read"),
        ([b"event: error\ndata: It broke\n\n"], "It broke"),
    ],
    ids=range(8),
)
async def test_what_waiting_will_not_cure_fails_at_once(reply, message):
    async with providing(reply) as provider:
        with pytest.raises(ModelError, match=message):
            await collect(at(provider))
    assert len(provider.requests) == 1


@pytest.mark.parametrize("before", [[], [HALF]])
async def test_silence_times_out(before):
    error, _ = await failure([*before, STALL], timeout=0.2, max_retries=0)
    assert error.kind == "transient"
    assert "silent for 0.2 s" in str(error)


async def test_a_server_that_is_down_is_named():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"at {host} failed: Could not connect"):
            await collect(OpenAICompatibleModel("m", base_url=f"http://{host}", max_retries=0))


async def test_a_server_that_lingers_does_not_hold_up_the_answer():
    async with providing([*FINE, STALL]) as provider:
        assert text_of(await collect(at(provider))) == "fine"


async def read_then_cancel(model):
    with trio.CancelScope() as scope:
        async with aclosing(model.stream(HELLO)) as stream:
            async for _ in stream:
                scope.cancel()
    return scope.cancelled_caught


async def read_then_close(model):
    async with aclosing(model.stream(HELLO)) as stream:
        return await anext(stream) == Text("half")


class Asker(Actor):
    async def ask(self, url: str) -> str:
        return text_of(await collect(OpenAICompatibleModel("m", base_url=url)))

    async def leave(self, url: str, cancel: bool) -> bool:
        read = read_then_cancel if cancel else read_then_close
        return await read(OpenAICompatibleModel("m", base_url=url))


def networked_machine():
    machine = Machine()
    machine.world.open_network = World().open_network
    return machine


@pytest.mark.parametrize("read", [read_then_cancel, read_then_close])
async def test_leaving_early_hangs_up(read):
    async with providing([HALF, STALL]) as provider:
        assert await read(at(provider))
        await provider.requests[0].hung_up.wait()


@pytest.mark.parametrize("cancel", [True, False])
async def test_leaving_early_hangs_up_on_an_actors_shared_pool_too(cancel):
    async with providing([HALF, STALL]) as provider, networked_machine().run(Asker) as node:
        assert await node.get(Asker, "a").leave(provider.url, cancel)
        await provider.requests[0].hung_up.wait()


async def test_actors_reuse_a_connection():
    async with providing(FINE, FINE) as provider, networked_machine().run(Asker) as node:
        assert [await node.get(Asker, name).ask(provider.url) for name in "ab"] == ["fine"] * 2
    assert provider.requests[0].port == provider.requests[1].port


async def test_no_secret_reaches_an_error_or_a_log(caplog):
    caplog.set_level("INFO")
    echo = "Saw sk-very-secret, pass word and gateway-token."
    async with providing(Refusal(401, echo)) as provider:
        url = provider.url.replace("//", "//me:pass%20word@")
        headers = {"X-Gateway": "Bearer gateway-token"}
        model = AnthropicModel("m", base_url=url, api_key="sk-very-secret\n", headers=headers)
        with pytest.raises(
            ModelError, match=r"Saw \[hidden\], \[hidden\] and \[hidden\]"
        ) as raised:
            await collect(model)
    shown = "".join(traceback.format_exception(raised.value)) + caplog.text + repr(model)
    assert not any(secret in shown for secret in ("very-secret", "%20word", "gateway-token"))
    assert raised.value.__context__ is None
    sent = provider.requests[0].headers
    assert (sent["x-api-key"], sent["authorization"]) == (
        "sk-very-secret",
        "Basic bWU6cGFzcyB3b3Jk",
    )


async def test_refused_images_are_withdrawn_oldest_first():
    picture = user(File(PNG, "image/png"))
    request = ModelRequest(messages=[picture, assistant("A dot."), picture])
    blind = Refusal(400, "This model does not support image input")
    async with providing(blind, blind, FINE) as provider:
        assert text_of(await collect(at(provider, max_retries=0), request)) == "fine"
    assert [str(each.body).count(PNG) for each in provider.requests] == [2, 1, 0]


@pytest.mark.parametrize(
    ("objection", "cured"),
    [
        ("Unknown field stream_options", lambda body: "stream_options" not in body),
        ("Unsupported parameter: 'max_tokens'", lambda body: body["max_completion_tokens"] == 5),
        ("No prefill with this model", lambda body: body["messages"][-1]["content"] == CONTINUE),
        (
            "The reasoning_content must be passed back",
            lambda body: body["messages"][1]["reasoning_content"] == "",
        ),
    ],
)
async def test_an_objection_is_met_once(objection, cured):
    request = ModelRequest(messages=[user("go"), assistant("half")], max_tokens=5)
    async with providing(*[Refusal(400, objection)] * 2) as provider:
        with pytest.raises(ModelError, match=objection):
            await collect(at(provider, prefill=True), request)
    _, second = provider.requests
    assert cured(second.body)


async def test_a_signature_that_no_longer_holds_is_withdrawn():
    thought = Reasoning("hm", {"anthropic": {"signature": "stale"}})
    request = ModelRequest(messages=[user("go"), assistant(thought, "Done."), user("more")])
    refusal = Refusal(400, "Invalid `signature` in `thinking` block")
    async with providing(refusal, anthropic_end()) as provider:
        await collect(AnthropicModel("m", base_url=provider.url), request)
    assert ["stale" in str(each.body) for each in provider.requests] == [True, False]
