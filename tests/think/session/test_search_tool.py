"""Whatever a search leaves out, it tells the model how to get."""

# ruff: noqa: RUF001
import re

import pytest

from agentsrt import Message
from agentsrt.think import AgentSearchProvider
from support.sessions import inside


async def search(agent, **arguments):
    (tool,) = agent.sessions.tools()
    found = await tool.run(arguments)
    notes = " ".join(each for each in found if isinstance(each, str))
    return [each for each in found if not isinstance(each, str)], notes


async def test_keywords_are_found_in_any_order_and_the_phrase_ranks_first(machine):
    async def check(agent):
        for id, text in [
            ("a", "tickets for the ferry"),
            ("b", "the ferry tickets here"),
            ("c", "x"),
        ]:
            agent.session.append_message(Message.user(text, id))
        agent.conversation("other").append_message(Message.user("渡轮的船票", "d"))
        hits, notes = await search(agent, query="ferry ticket")
        assert ([hit.id for hit in hits], notes) == (["b", "a"], "")
        hits, notes = await search(agent, query="船票，渡轮 日期")
        assert [hit.id for hit in hits] == ["d"] and "No message holds every word" in notes
        assert await search(agent, query="ferry", session_id="other") == ([], "")

    await inside(machine, check)


async def test_further_hits_are_announced_and_can_be_paged_through(machine):
    async def check(agent):
        agent.persist_messages([Message.user("ferry", f"m{n}") for n in range(20)])
        first, notes = await search(agent, query="ferry")
        assert "offset=10" in notes
        second, notes = await search(agent, query="ferry", offset=10)
        assert (len({hit.id for hit in first + second}), notes) == (20, "")

    await inside(machine, check)


@pytest.mark.parametrize(
    ("filler", "word"), [("Some words. ", "ferry"), ("一些文字，没有用。", "渡轮")]
)
async def test_a_long_hit_shows_its_match_and_can_be_read_to_its_end(machine, filler, word):
    text = f"{filler * 3000}{word} {filler * 23_000}the end"

    async def check(agent):
        agent.persist_messages([Message.user(text, "long"), Message.user("next", "after")])
        (hit,), notes = await search(agent, query=word)
        assert word in hit.content and len(hit.content) < 2200
        assert "message_id='long'" in hit.content
        assert "first 200000 characters" in notes and "message_id='long'" in notes
        assert (await search(agent, query="end"))[1] == notes
        read, notes = "", "offset=0"
        while offset := re.search(r"offset=(\d+)", notes):
            place = {"session_id": "default", "message_id": "long", "offset": int(offset[1])}
            (page,), notes = await search(agent, **place)
            read += page.content
        assert read == text and "message_id='after'" in notes

    await inside(machine, check)


async def test_a_wrong_argument_is_explained_and_makes_no_session(machine):
    async def check(agent):
        agent.session.append_message(Message.user("hi", "a"))
        for arguments, said in [
            ({}, "Give a query"),
            ({"query": "hi", "offset": -1}, "offset must"),
            ({"query": "hi", "session_id": "nope"}, "no session 'nope'"),
            ({"message_id": "a"}, "its session_id too"),
            ({"message_id": "b", "session_id": "default"}, "no message 'b'"),
            ({"message_id": "a", "session_id": "default", "offset": 3}, "has 2 characters"),
        ]:
            with pytest.raises((ValueError, LookupError), match=said):
                await search(agent, **arguments)
        assert len(agent.sessions.list()) == 1

    await inside(machine, check)


async def test_knowledge_names_the_entries_that_it_leaves_out_and_finds_each_by_its_key(machine):
    async def check(agent):
        knowledge = AgentSearchProvider(agent)
        await knowledge.set("boat", "ferry " + "and so on " * 50)
        for n in range(11):
            await knowledge.set(f"k{n}", "ferry boat boat")
        assert re.search(r"Only the best 10 .*: k\d+, boat\.\]$", await knowledge.search("ferry"))
        assert (await knowledge.search("boat")).startswith("[boat]\nferry and")

    await inside(machine, check)


async def test_a_long_finding_in_a_block_can_be_read_to_its_end(machine):
    async def check(agent):
        await AgentSearchProvider(agent)._for_label("k").set("a", "ferry " * 9000 + "the end")
        (tool,) = [each for each in await agent.session.tools() if each.name == "search_context"]
        assert (await tool.run({"label": "k", "query": "ferry"})).endswith("offset=50000.]")
        rest = await tool.run({"label": "k", "query": "ferry", "offset": 50_000})
        assert rest.endswith("the end")

    await inside(machine, check, lambda s, a: s.with_context("k", provider=AgentSearchProvider(a)))
