"""Large media stays in the stored message, and clients are sent a link to it."""

import base64
import json

import pytest
from starlette.responses import Response

from agentsrt import Agent, App, Message, Settings, tool
from support.chat import PATH, Chat, call, calls_of, errors, of_type, outcomes, user
from support.hosting import hosting
from support.long_chat import (
    data_url,
    exchanges,
    file,
    held_by,
    paged_tab,
    photo,
    picture,
    plain,
    running,
)

either_trust = pytest.mark.parametrize("trusts", [True, False])


def nice(request):
    return "Nice."


def shown(tab):
    return of_type(tab.seen, "chat_messages")[-1]["messages"]


def link_in(message):
    return message["parts"][0]["url"]


async def fetch(chat, url, **headers):
    target = "/" + url.split("/", 3)[3] if "://" in url else f"{PATH}/{url}"
    pairs = [(name.replace("_", "-"), value) for name, value in headers.items()]
    return await chat.host.http(target, headers=pairs)


async def send(tab, id, messages, **body):
    tab.post(id, messages, **body)
    return await tab.frames(2)


async def stored(chat):
    return plain(await chat.do(lambda agent: agent.messages))


async def test_a_sender_gets_a_link_in_place_of_its_photo(machine):
    chat = Chat(machine, respond=nice)
    async with chat.running():
        tab = await chat.tab(f"{PATH}?_pk=mine&token=a%20b")
        await send(tab, "r", [photo("p")])
        link = link_in(shown(tab)[0])
        assert f"{PATH}/get-media/" in link and link.endswith("?token=a%20b")
        response = await fetch(chat, link)
        assert (response.body, response.headers["content-type"]) == (picture("p"), "image/png")
        assert (await stored(chat))[0] == photo("p")
        assert "token" not in link_in((await chat.history())[0])


async def test_small_media_and_an_agent_that_opts_out_get_no_links(machine):
    chat = Chat(machine, respond=nice)
    async with chat.running() as tab:
        small = photo("s", data_url(b"tiny"))
        await send(tab, "r", [small, photo("p")])
        assert (await chat.history())[0] == small
        chat.agent.max_inline_media_bytes = None
        assert (await chat.history())[1] == photo("p")


@either_trust
async def test_a_link_that_is_posted_back_is_the_media_again_wherever_it_is(machine, trusts):
    chat = Chat(machine, respond=nice)
    async with running(chat, trust_clients=trusts):
        tab = await chat.tab(f"{PATH}?token=secret")
        await send(tab, "r1", [photo("p")])
        first, reply = await chat.history()
        await send(tab, "r2", [first, reply, photo("moved", link_in(shown(tab)[0]))])
        captioned = {**first, "parts": [*first["parts"], {"type": "text", "text": "Mine."}]}
        tab.send("chat_messages", messages=[captioned])
        await tab.frames(1)
        kept = await stored(chat)
        assert link_in(kept[0]) == link_in(kept[2]) == link_in(photo("p"))
        assert kept[0]["parts"][1]["text"] == "Mine."
        assert "get-media" not in repr(chat.model.requests) + json.dumps(kept)


@either_trust
async def test_regenerating_from_a_link_keeps_the_photo(machine, trusts):
    chat = Chat(machine, "One.", "Two.")
    async with running(chat, trust_clients=trusts) as tab:
        await send(tab, "r1", [photo("p")])
        await send(tab, "r2", shown(tab)[:1], trigger="regenerate-message")
        assert await chat.texts() == ["", "Two."]
        assert (await stored(chat))[0] == photo("p")


async def test_media_goes_with_its_message_and_a_dead_link_is_never_stored(machine):
    chat = Chat(machine, respond=nice)
    async with chat.running() as tab:
        await send(tab, "r1", [photo("p")])
        stale = shown(tab)[0]
        await chat.do(lambda agent: agent.clear_messages())
        assert (await fetch(chat, link_in(stale))).status_code == 404
        assert "Attach it again" in errors(await send(tab, "r2", [stale]))[0]
        assert outcomes(await send(tab, "r3", [stale, user("next")])) == [("r3", "completed")]
        assert await chat.texts() == ["[This file has been deleted.]", "next", "Nice."]


async def test_a_stale_link_does_not_overwrite_the_file_that_replaced_it(machine):
    chat = Chat(machine, respond=nice)
    async with chat.running() as tab:
        await send(tab, "r1", [photo("p")])
        stale, newer = await chat.history(), photo("p", data_url(picture("newer")))
        await chat.do(lambda agent: agent.persist_messages([Message(**newer)]))
        await send(tab, "r2", [*stale, user("next")])
        assert (await stored(chat))[0] == newer


async def test_a_short_frame_of_links_cannot_store_without_bound(machine):
    chat = Chat(machine, respond=nice)
    app = App(chat.cls, settings=Settings(max_message_bytes=200_000))
    async with hosting(machine, app) as chat.host:
        tab = await chat.tab()
        await send(tab, "r1", [photo("p")])
        many = {**user("many"), "parts": [file(link_in(shown(tab)[0]))] * 50}
        assert "Send fewer at a time" in errors(await send(tab, "r2", [many]))[0]
        assert len(await stored(chat)) == 2


@pytest.mark.parametrize(
    ("kind", "served_as", "is_download"),
    [
        ("text/html", "text/html", True),
        ("image/svg+xml", "image/svg+xml", False),
        ("", "application/octet-stream", True),
        ("image/png;x=\r\nset-cookie: a", "image/png", False),
    ],
)
async def test_a_file_cannot_run_as_a_page(machine, kind, served_as, is_download):
    chat = Chat(machine, respond=nice)
    async with chat.running() as tab:
        await send(tab, "r", [photo("p", data_url(picture(1), kind))])
        headers = (await fetch(chat, link_in(shown(tab)[0]))).headers
        assert headers["content-type"] == served_as
        assert headers["content-security-policy"].startswith("sandbox;")
        assert headers["x-content-type-options"] == "nosniff"
        assert ("content-disposition" in headers) == is_download


async def test_a_file_is_served_in_ranges_and_revalidated(machine):
    chat = Chat(machine, respond=nice)
    async with chat.running() as tab:
        await send(tab, "r", [photo("p")])
        link = link_in(shown(tab)[0])
        part = await fetch(chat, link, range="bytes=2-5")
        assert (part.status_code, part.body) == (206, picture("p")[2:6])
        assert (await fetch(chat, link, if_none_match=part.headers["etag"])).status_code == 304


IMAGE = base64.b64encode(picture("shot")).decode()


@pytest.mark.parametrize(
    "output",
    [
        {"media": {"url": data_url(picture("shot")), "mediaType": "image/png"}},
        {"content": [{"type": "image", "mimeType": "image/png", "data": IMAGE}]},
    ],
)
async def test_a_tools_image_is_a_link_once_the_reply_is_stored(machine, output):
    @tool
    async def shoot(self):
        return output

    chat = Chat(machine, call("shoot", {}), "Done.", "Again.", shoot=shoot)
    async with chat.running() as tab:
        ours = await paged_tab(chat)
        await send(tab, "r1", [user("go")])
        await ours.frames()
        for messages in (shown(tab), held_by(ours)):
            (text,) = (each for each in json.dumps(messages).split('"') if "get-media" in each)
            assert (await fetch(chat, text)).body == picture("shot")
        await send(tab, "r2", [*shown(tab), user("more")])
        assert calls_of((await stored(chat))[1])[0]["output"] == output


async def test_plain_text_and_another_agents_link_reach_clients_as_the_tool_gave_them(machine):
    others = {
        "table": {"uri": "file:a.csv", "mimeType": "text/csv", "data": "a,b\n" * 20_000},
        "elsewhere": f"https://files.example/agents/bot/x/get-media/{'a' * 32}-cA",
    }
    output = others | {"shot": data_url(picture("shot"))}

    @tool
    async def shoot(self):
        return output

    chat = Chat(machine, call("shoot", {}), "Done.", "Again.", shoot=shoot)
    async with chat.running() as tab:
        await send(tab, "r1", [user("go")])
        sent = calls_of(shown(tab)[1])[0]["output"]
        assert {key: sent[key] for key in others} == others
        assert (await fetch(chat, sent["shot"])).body == picture("shot")
        await send(tab, "r2", [*shown(tab), user("more")])
        assert calls_of((await stored(chat))[1])[0]["output"] == output


async def test_a_link_in_a_clients_tool_result_is_the_media_too(machine):
    chat = Chat(machine, call("ask", {}), "Done.")
    async with chat.running() as tab:
        await send(tab, "r", [photo("p")])
        (asked,) = await chat.calls()
        await tab.answer(asked["toolCallId"], {"chosen": link_in(shown(tab)[0])})
        assert calls_of((await stored(chat))[1])[0]["output"] == {"chosen": link_in(photo("p"))}
        assert "base64" not in json.dumps(of_type(tab.seen, "message_updated"))


@pytest.mark.parametrize("tail", ["/a%20b%3F/sub/bot/c%2Fd", "/plain/sub/bot/kid/extra"])
async def test_a_sub_agents_links_lead_through_its_parent_and_the_apps_check(machine, tail):
    class Desk(Agent): ...

    async def check(request, agent):
        return None if request.query_params.get("token") == "t" else Response(status_code=401)

    chat = Chat(machine, respond=nice)
    app = App(Desk, chat.cls, prefix="api/v1", on_before_agent=check)
    async with hosting(machine, app) as chat.host:
        tab = await chat.tab(f"/api/v1/desk{tail}?token=t")
        await send(tab, "r", [photo("p")])
        link = link_in(shown(tab)[0])
        assert (await fetch(chat, link)).body == picture("p")
        assert (await fetch(chat, link.removesuffix("?token=t"))).status_code == 401


@either_trust
async def test_a_tab_that_posts_everything_back_always_has_room_and_deletes_nothing(
    machine, trusts
):
    limit = 20_000
    chat = Chat(machine, respond=lambda request: '"' * 500)
    app = App(chat.cls, settings=Settings(max_message_bytes=limit), trust_clients=trusts)
    async with hosting(machine, app) as chat.host:
        tab, held = await chat.tab(), []
        for number in range(15):
            held.append(user(f"u{number}"))
            assert len(json.dumps(json.dumps(held))) < limit
            frames = await send(tab, f"r{number}", held)
            snapshots = of_type(frames, "chat_messages")
            held = snapshots[-1]["messages"] if snapshots else held
            held += (await chat.history())[-1:] if held[-1]["role"] == "user" else []
        await send(tab, "again", held[:-1], trigger="regenerate-message")
        assert len(held) < len(await chat.history()) == 30


async def test_a_hook_that_mounts_late_is_told_to_hold_less_than_it_fetched(machine):
    chat = Chat(machine)
    app = App(chat.cls, settings=Settings(max_message_bytes=2000))
    async with hosting(machine, app) as chat.host:
        tab = await chat.tab()
        await chat.do(lambda agent: agent.persist_messages(exchanges(30)))
        snapshot, _ = await tab.probe()
        assert snapshot["connect"] and 0 < len(snapshot["messages"]) < 60
        assert len(await tab.probe()) == 1
