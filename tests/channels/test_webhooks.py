import hashlib
import hmac
import json
import time

import pytest

from agentsrt.channels import WebhookChannel
from support.web_channel import SECRET, Chatter, Tab, Thinker, app_of, texts

BODY = json.dumps({"id": "d1", "participant": "ann", "text": "ping"})


def signed(body, secret=SECRET, age=0):
    timestamp = str(int(time.time()) - age)
    digest = hmac.new(secret.encode(), f"{timestamp}.{body}".encode(), "sha256").hexdigest()
    return {"x-webhook-timestamp": timestamp, "x-webhook-signature": f"sha256={digest}"}


async def deliver(sim, body, headers):
    response = await sim.request("POST", "/webhooks?as=bob", content=body, headers=headers)
    await sim.settle()
    return response.status_code


@pytest.mark.parametrize("cls", [Thinker, Chatter])
async def test_a_delivery_is_one_turn_for_its_participant_however_often_it_comes(sim, cls):
    sim.start(app_of(cls))
    sim.model.reply("pong")
    tab = await Tab.open(sim)
    for _ in range(2):
        assert await deliver(sim, BODY, signed(BODY)) == 202
        await sim.advance(60)
    assert texts(tab.messages) == ["ping", "pong"]
    assert tab.turn["turnId"] == "sha256:" + hashlib.sha256(b'["hook","d1"]').hexdigest()
    await tab.event("conversation-reset")
    assert await deliver(sim, BODY, signed(BODY)) == 202
    assert tab.messages == []


async def test_a_bad_signature_gets_401_and_wakes_nothing(sim):
    sim.start(app_of(Chatter))
    for headers in (
        {},
        signed(BODY, secret="some other secret"),
        signed(BODY + " "),
        signed(BODY, age=3600),
        signed(BODY, age=-3600),
        signed(BODY) | {"x-webhook-timestamp": "9" * 5000},
        signed(BODY) | {"x-webhook-signature": b"\xe9"},
    ):
        assert await deliver(sim, BODY, headers) == 401
    assert not sim.is_awake(Chatter, "participant:ann")


async def test_a_bad_body_gets_400(sim):
    sim.start(app_of(Chatter))
    for body in ("{", "[]", '{"id": "d1"}', BODY.replace("ann", ""), BODY.replace("ping", "")):
        assert await deliver(sim, body, signed(body)) == 400
    assert (await sim.request("GET", "/webhooks")).status_code == 405


def test_the_secret_is_neither_weak_nor_shown():
    assert SECRET not in repr(vars(WebhookChannel(secret=SECRET)))
    with pytest.raises(ValueError, match="at least 16 bytes") as raised:
        WebhookChannel(secret="hunter2")
    assert "hunter2" not in str(raised.value)


async def test_a_delivery_that_finds_the_queue_full_gets_429_and_counts_when_it_comes_again(
    sim, monkeypatch
):
    monkeypatch.setattr("agentsrt.agents.chat.turns.intake.MAX_QUEUED_TURNS", 1)
    sim.start(app_of(Chatter))
    sim.model.reply(5, "Done.").reply("pong")
    tab = await Tab.open(sim)
    await tab.say("first")
    assert await deliver(sim, BODY, signed(BODY)) == 429
    assert {each["turn"]["turnId"] for each in tab.frames("turn")} == {"first"}
    assert await deliver(sim, BODY, signed(BODY)) == 202
    assert texts(tab.messages) == ["first", "Done.", "ping", "pong"]
