"""Ten times the messages cost about ten times the work, counted in calls."""

import sys

import pytest

from agentsrt import Message
from agentsrt.agents.chat.messages.reconcile import reconcile
from support.sessions import inside, say

ABOUT_TEN = 12


class Stored(dict):
    def holds_exactly(self, message):
        return self.get(message.id) == message

    def assistant_ids(self):
        return list(self)


def calls_made(work):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


def text(id, words):
    return say(id, "assistant", words)


def call(id, words):
    state = "output-available" if id.startswith("stored") else "input-available"
    part = {"type": "tool-look", "toolCallId": "call_0", "input": {"at": words}, "output": 1}
    return Message(id, "assistant", [part | {"state": state}])


@pytest.mark.parametrize("reply", [text, call])
@pytest.mark.parametrize("posts_known_too", [False, True])
def test_posting_unknown_replies(reply, posts_known_too):
    def cost(count):
        stored = Stored({f"stored{n}": reply(f"stored{n}", f"old {n}") for n in range(count)})
        posted = [reply(f"posted{n}", f"new {n}") for n in range(count)]
        posted = [*stored.values(), *posted] if posts_known_too else posted
        return calls_made(lambda: reconcile(posted, stored, is_edit=False))

    assert cost(200) < ABOUT_TEN * cost(20)


def delete_beside_a_branch(session, count):
    session.persist_messages(say(str(n)) for n in range(count))
    session.append_message(say("branch"), str(count // 2))
    session.delete_messages(str(n) for n in range(count - 1))
    assert [each.id for each in session.get_history(str(count - 1))] == [str(count - 1)]


def make_branches(session, count):
    for each in ["root", *map(str, range(count))]:
        session.append_message(say(each), "root")
    assert len(session.get_branches("root")) == count


@pytest.mark.parametrize("work", [delete_beside_a_branch, make_branches])
async def test_working_on_a_tree_of_messages(machine, work):
    def steps_of_sqlite(agent, count):
        connection, steps = agent.ctx.storage._database._connection, []
        connection.set_progress_handler(lambda: bool(steps.append(1)), 10)
        work(agent.conversation(str(count)), count)
        connection.set_progress_handler(None)
        return len(steps)

    def compare(agent):
        assert steps_of_sqlite(agent, 300) < ABOUT_TEN * steps_of_sqlite(agent, 30)

    await inside(machine, compare)


async def test_answering_many_open_calls(machine):
    def cost(session, count):
        def answer_all():
            for n in range(count):
                session.give_result(str(n), n)

        part = {"type": "tool-look", "input": {}, "state": "input-available"}
        session.persist_messages(
            Message(str(n), "assistant", [part | {"toolCallId": str(n)}]) for n in range(count)
        )
        calls = calls_made(answer_all)
        assert not session.messages_with_open_calls()
        return calls

    def compare(agent):
        assert cost(agent.conversation("a"), 200) < ABOUT_TEN * cost(agent.conversation("b"), 20)

    await inside(machine, compare)
