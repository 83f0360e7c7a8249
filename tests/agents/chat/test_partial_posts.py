"""A client that holds only the end of a history deletes nothing of the rest."""

import pytest

from agentsrt import Settings
from support.chat import Chat, assistant, of_type, outcomes, user
from support.long_chat import exchanges, paged_tab, running

STORED = [each.id for each in exchanges(40)]


async def ids_after(machine, post, trusts=True):
    chat = Chat(machine, "New.")
    async with running(chat, settings=Settings(max_message_bytes=4000), trust_clients=trusts):
        await chat.do(lambda agent: agent.persist_messages(exchanges(40)))
        await post(chat)
        return [each["id"] for each in await chat.history() if each["id"] in STORED]


def regenerating(choose):
    async def post(chat):
        tab = await chat.tab()
        held = of_type(tab.seen, "chat_messages")[-1]["messages"]
        assert len(held) < 30
        tab.post("r", choose(held), trigger="regenerate-message")
        assert outcomes(await tab.frames(1)) == [("r", "completed")]

    return post


@pytest.mark.parametrize("trusts", [True, False])
@pytest.mark.parametrize("like_an_old_reply", [True, False])
async def test_a_message_that_a_page_puts_first_deletes_nothing(machine, trusts, like_an_old_reply):
    first = assistant("welcome", "Nice.") if like_an_old_reply else user("u0")
    kept = await ids_after(machine, regenerating(lambda held: [first, *held[:-1]]), trusts)
    assert [each for each in kept if each != "a39"] == STORED[:79]


async def test_what_a_tab_held_and_left_out_is_deleted_and_no_more(machine):
    post = regenerating(lambda held: [user("u0"), *held[-6:-3], held[-2]])
    assert await ids_after(machine, post) == [*STORED[:77], "u39"]


@pytest.mark.parametrize("trusts", [True, False])
async def test_a_reply_that_our_client_sends_is_not_taken_for_an_old_one(machine, trusts):
    async def post(chat):
        tab = await paged_tab(chat)
        tab.post("r", [assistant("mine", "Nice.")])
        assert outcomes(await tab.frames(1))

    assert await ids_after(machine, post, trusts) == STORED
