import pytest
import trio
import trio.testing
from hypothesis import given, settings, strategies as st

from agentsrt import App, Message, ScriptedModel, model
from agentsrt.agents.chat.loop.prompt import model_messages
from agentsrt.agents.models.scripted import problem_in
from agentsrt.testing import crash_everywhere
from agentsrt.think import Think
from agentsrt.think.session.compactor import COMPACTION_TIMEOUT
from agentsrt.think.session.summarise import MAX_QUOTED_TOKENS, Compaction, create_compact_function
from support.chat import FOREVER, of_type, said
from support.machine import Machine
from support.scenarios import had_model_fault, insist
from support.sessions import Thinker, fill, inside, say, texts


def keeping_ends(summarize):
    return create_compact_function(summarize, 1, tail_token_budget=0, min_tail_messages=1)


def compacting(summarize, after=10**6):
    return lambda session, _: session.on_compaction(keeping_ends(summarize)).compact_after(after)


async def test_a_later_summary_revises_the_earlier_and_other_branches_keep_theirs(machine):
    llm = ScriptedModel("first summary", "second summary")

    async def check(agent):
        session = agent.session
        fill(session, *"abcd")
        assert await session.compact() and not await session.compact()
        fill(session, *"ef")
        assert await session.compact()
        assert texts(session.get_history()) == ["a", "second summary", "f"]
        assert texts(session.get_history("d")) == ["a", "first summary", "d"]
        assert texts(session.get_history("b")) == ["a", "b"]
        assert texts(session.messages) == list("abcdef")
        session.delete_messages(["d"])
        assert texts(session.get_history()) == ["a", "first summary", "e", "f"]

    await inside(machine, check, compacting(llm))
    assert "[earlier summary]\nfirst summary\n\n[user]\nd" in said(llm.requests[1])[0]


async def test_passing_the_threshold_compacts_for_the_model_and_not_for_clients(machine):
    summariser = ScriptedModel(respond=lambda request: "gist")
    thinker = Thinker(machine, compacting(summariser, after=100), "word " * 200, "Fine.")
    async with thinker.running() as tab:
        await tab.say("one")
        statuses = of_type(await tab.say("two"), "session")
        assert len(await thinker.history()) == 4
    assert said(thinker.model.requests[1]) == ["one", "gist", "two"]
    busy, idle = statuses[:2]
    assert (busy["phase"], idle["phase"], idle["tokenThreshold"]) == ("compacting", "idle", 100)
    assert busy["tokenEstimate"] > 100 > idle["tokenEstimate"]


@pytest.mark.parametrize(
    ("reply", "error"), [(ValueError("down"), "down"), (" ", "is empty"), (FOREVER, "took over")]
)
async def test_a_failed_compaction_fails_no_append_and_is_not_retried_in_vain(
    machine, reply, error
):
    llm = ScriptedModel(reply)
    thinker = Thinker(machine, compacting(llm, after=1))
    async with thinker.running() as tab:
        await thinker.do(lambda agent: fill(agent.session, *"abc"))
        assert not await thinker.do(lambda agent: agent.session.compact_if_needed())
        frames = await tab.frames(COMPACTION_TIMEOUT)
        assert texts(await thinker.do(lambda agent: agent.session.get_history())) == list("abc")
    (failure,) = of_type(frames, "session_error")
    assert error in failure["error"] and of_type(frames, "session")[-1]["phase"] == "idle"
    assert len(llm.requests) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda session: session.update_message(say("b", text="edited")),
        lambda session: session.delete_messages(["c"]),
        lambda session: session.clear_messages(),
    ],
)
async def test_a_summary_of_messages_that_changed_meanwhile_is_thrown_away(machine, change):
    async def check(agent):
        async def summarize(prompt):
            change(agent.session)
            return "stale"

        fill(agent.session.on_compaction(keeping_ends(summarize)), *"abcd")
        assert not await agent.session.compact()
        assert "stale" not in texts(agent.session.get_history())

    await inside(machine, check)


async def test_a_turn_learns_of_a_summary_that_was_stored_in_the_background(machine):
    async def check(agent):
        fill(agent.session, *"abc")
        await trio.sleep(1)
        assert [await agent.session.compact_if_needed() for _ in range(2)] == [True, False]

    await inside(machine, check, compacting(ScriptedModel("gist"), after=1))


async def test_a_token_counter_replaces_the_estimate_and_a_backward_range_is_refused(machine):
    results = [Compaction("c", "a", "backward"), Compaction("a", "c", "gist")]

    async def compact(messages):
        return results.pop(0)

    async def check(agent):
        session = agent.session.on_compaction(compact)
        session.compact_after(2, lambda messages, prompt: len(messages))
        for each, expected in zip("abcd", (["a"], [*"ab"], [*"abc"], ["gist", "d"]), strict=True):
            fill(session, each)
            await session.compact_if_needed()
            assert texts(session.prompt_messages()) == expected

    await inside(machine, check)


async def test_the_request_for_a_summary_is_bounded_and_cuts_only_the_longest():
    llm = ScriptedModel("gist")
    await keeping_ends(llm)([say("a"), say("b", text="x" * 10**6), say("short"), say("d")])
    (prompt,) = said(llm.requests[0])
    assert len(prompt) < MAX_QUOTED_TOKENS * 4 and prompt.endswith("short")


KINDS = ("user", "assistant", "system", "tool", "open tool")
ACTIONS = ("append",) * 5 + ("compact",) * 3 + ("branch", "insert", "edit", "delete")


def message_of(id, kind, text):
    if "tool" not in kind:
        return say(id, kind, text)
    part = {"type": "tool-t", "toolCallId": id, "state": "input-available", "input": {}}
    done = {} if kind == "open tool" else {"state": "output-available", "output": 1}
    return Message(id, "assistant", [{"type": "text", "text": text}, part | done])


class Tree:
    """What the session should hold. Its summaries list the texts that they stand for."""

    def __init__(self):
        self.parents, self.messages, self.leaf = {}, {}, None

    def path(self, id):
        return [] if id is None else [*self.path(self.parents[id]), self.messages[id]]

    def add(self, message, parent):
        self.parents[message.id], self.messages[message.id] = parent, message

    def remove(self, id):
        parent = self.parents.pop(id)
        del self.messages[id]
        self.parents = {key: parent if old == id else old for key, old in self.parents.items()}
        self.leaf = parent if self.leaf == id else self.leaf


def split(messages):
    system = [each.text for each in messages if each.role == "system"]
    return system, " ".join(each.text for each in messages if each.role != "system")


async def play(agent, steps):
    session, tree = agent.session, Tree()
    for number, (action, kind, pick, length) in enumerate(steps):
        ids, path = list(tree.messages), tree.path(tree.leaf)
        target = ids[pick % len(ids)] if ids else None
        new = message_of(f"m{number}", kind, f"t{number}")

        async def compact(shown, pick=pick, length=length):
            span = shown[pick % len(shown) :][:length]
            return Compaction(span[0].id, span[-1].id, split(span)[1] or "none")

        if action == "append" or not path:
            session.append_message(new)
            tree.add(new, tree.leaf)
            tree.leaf = new.id
        elif action == "branch":
            session.append_message(new, target)
            tree.add(new, target)
            tree.leaf = new.id
        elif action == "insert":
            before = path[pick % len(path)].id
            session._store.writer.put(new, before)
            tree.add(new, tree.parents[before])
            tree.parents[before] = new.id
        elif action == "edit":
            tree.messages[target] = message_of(target, "user", new.text)
            session.update_message(tree.messages[target])
        elif action == "delete":
            session.delete_messages([target])
            tree.remove(target)
        else:
            await session.on_compaction(compact).compact()
        assert session.messages == tree.path(tree.leaf)
        assert split(session.prompt_messages()) == split(session.messages)
        assert problem_in(model_messages(session.prompt_messages())) is None
    for id, message in tree.messages.items():
        assert session.get_message(id) == message
        assert split(session.get_history(id)) == split(tree.path(id))
        assert [hit.id for hit in session.search(message.text)] == [id]
    assert agent.sessions.get("default").message_count == len(tree.messages)


STEP = st.tuples(
    st.sampled_from(ACTIONS), st.sampled_from(KINDS), st.integers(0, 30), st.integers(1, 6)
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(STEP, min_size=12, max_size=30))
def test_compaction_and_branching_lose_no_message_and_leave_a_valid_prompt(steps):
    async def main():
        await inside(Machine(), lambda agent: play(agent, steps))

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


class Forgetful(Think):
    def get_model(self):
        return model("ollama:llama3.2")

    def configure_session(self, session):
        async def summarize(prompt):
            await trio.sleep(1)
            return "gist"

        session.with_context("memory").with_cached_prompt()
        return session.on_compaction(keeping_ends(summarize)).compact_after(100)

    async def shown(self) -> list[str]:
        return texts(self.session.get_history())


@pytest.mark.exhaustive
@crash_everywhere(App(Forgetful))
async def test_a_compaction_survives_a_crash_anywhere(sim):
    long = "word " * 200
    sim.model.reply(long).reply("Fine.")
    tab = await sim.chat(Forgetful)
    await tab.send("one")
    await tab.send("two")
    await sim.settle()
    stored, shown = texts(await tab.history()), await insist(sim.get(Forgetful, "default").shown)
    if had_model_fault(sim):  # A reply may be short or missing, and then there is less to compact.
        assert [each for each in stored if each in ("one", "two")] == ["one", "two"]
        assert (shown[0], shown[-1]) == ("one", stored[-1])
        assert shown == stored or "gist" in shown
    else:
        assert stored == ["one", long, "two", "Fine."]
        assert shown == ["one", "gist", "two", "Fine."]
