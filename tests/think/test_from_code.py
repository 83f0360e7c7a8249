import json

import pytest
import trio

from agentsrt import App, Message, ModelError, rpc
from support.think_app import Base, Clerk, Lead, Researcher, app, call, forwarded_text, run_events

GO = [Message.user("go")]


async def test_a_parent_streams_a_childs_turn_through_a_recovery(sim):
    class Patient(Base):
        def classify_chat_error(self, error):
            return "transient"

    class Parent(Base):
        async def ask(self):
            heard = []
            child = await self.sub_agent(Patient, "p")
            result = await child.chat(
                "go",
                on_start=heard.append,
                on_event=lambda chunk: heard.append(json.loads(chunk).get("delta")),
                on_interrupted=lambda: heard.append("interrupted"),
            )
            return [each for each in heard if each], result.request_id, result.message.text

    sim.model.reply("One ", ModelError("blip")).reply("two.")
    sim.start(App(Parent, unlisted=[Patient]))
    heard, request_id, text = await sim.get(Parent, "p").ask()
    assert (heard, text) == ([request_id, "One ", "interrupted", "two."], "One two.")


async def test_a_chat_can_be_cancelled_by_its_request_id(sim):
    sim.model.reply("So far", 100, " more")
    sim.start(app)
    clerk = sim.get(Clerk, "c")

    async def cancel_soon(request_id):
        await trio.sleep(1)
        assert await clerk.cancel_chat(request_id)

    result = await clerk.chat("go", on_start=cancel_soon)
    assert (result.status, result.message.text) == ("aborted", "So far")


async def test_a_submission_reports_each_status_in_order(sim):
    statuses = []

    class Watched(Base):
        async def on_submission_status(self, submission):
            statuses.append((submission.submission_id, submission.status))

    sim.model.reply(5, "Done.").reply(ModelError("no"))
    sim.start(App(Watched))
    bot = sim.get(Watched, "w")
    for name in "abc":
        await bot.submit_messages([Message.user(name)], submission_id=name, metadata={"n": name})
    assert await bot.cancel_submission("b", "changed my mind")
    await sim.settle()
    assert [[status for key, status in statuses if key == name] for name in "abc"] == [
        ["pending", "running", "completed"],
        ["pending", "aborted"],
        ["pending", "running", "error"],
    ]
    c, b, a = await bot.list_submissions()
    assert (a.metadata, b.error, c.error) == ({"n": "a"}, "changed my mind", "no")
    assert a.created_at <= a.started_at < a.completed_at
    assert [each.text for each in await (await sim.chat(Watched, "w")).history()] == [
        "a",
        "Done.",
        "c",
    ]
    assert [each.submission_id for each in await bot.list_submissions(["error", "aborted"], 1)] == [
        "c"
    ]
    assert (await bot.delete_submission("a"), await bot.delete_submissions("error")) == (True, 1)
    assert await bot.delete_submissions(completed_before=0) == 0


async def test_a_known_submission_is_not_made_again_and_bad_ones_are_refused(sim):
    sim.model.reply(5, "Done.")
    sim.start(app)
    clerk = sim.get(Clerk, "c")
    assert (await clerk.submit_messages(GO, submission_id="s", idempotency_key="k")).accepted
    for names in ({"submission_id": "s"}, {"idempotency_key": "k"}):
        again = await clerk.submit_messages(GO, **names)
        assert (again.submission_id, again.accepted) == ("s", False)
    with pytest.raises(ValueError, match="do not name the same submission"):
        await clerk.submit_messages(GO, submission_id="other", idempotency_key="k")
    with pytest.raises(ValueError, match="at least one message"):
        await clerk.submit_messages([])
    assert (await clerk.delete_submission("s"), len(await clerk.list_submissions())) == (False, 1)


async def test_a_clear_skips_the_submissions_that_wait(sim):
    sim.model.reply(100, "Done.")
    sim.start(app)
    clerk, tab = sim.get(Clerk, "c"), await sim.chat(Clerk, "c")
    for name in "ab":
        await clerk.submit_messages(GO, submission_id=name)
    await tab.clear()
    assert [each.status for each in await clerk.list_submissions()] == ["skipped", "aborted"]


async def test_a_supersede_leaves_no_submission_without_a_driver(sim):
    sim.model.reply("One ", 5, "two.").reply("Three.")
    sim.start(app)
    for name in "ab":
        await sim.get(Clerk, "c").submit_messages([Message.user(name)], submission_id=name)
    sim.inject("supersede")
    await sim.advance(60)
    rows = sim.sql(sim.id_of(Clerk, "c"), "SELECT status FROM agentsrt_turn_records")
    assert rows == [{"status": "completed"}] * 2


async def test_a_parent_that_restarts_rejoins_the_same_child_run(sim):
    work = [step for number in range(20) for step in (f"{number} ", 5)]
    sim.model.reply(call("researcher", {"task": "dig"}, "c1")).reply(*work).reply("Told.")
    sim.start(app)
    tab = await sim.chat(Lead)
    await tab.send("ask", wait=False)
    await sim.advance(62)
    sim.inject("abort", sim.id_of(Lead, "default"))
    await sim.settle()
    whole = "".join(f"{number} " for number in range(20))
    assert (tab.messages[-1].tool_calls[0].output, tab.text) == (whole, "Told.")
    assert len(await sim.get(Lead, "default").children()) == 1
    events, latecomer = run_events(tab), await sim.connect(Lead)
    assert (forwarded_text(events), run_events(latecomer)) == (whole, events)
    assert {key: events[0][key] for key in ("agentType", "inputPreview", "display")} == {
        "agentType": "Researcher",
        "inputPreview": "dig",
        "display": {"name": "Research"},
    }
    frames = [json.loads(each) for each in latecomer.received if "agent-tool-event" in each]
    assert all(frame["replay"] and frame["parentToolCallId"] == "c1" for frame in frames)


async def test_stopping_the_parent_stops_the_child(sim):
    sim.model.reply(call("researcher", {"task": "dig"})).reply("Digging", 1000, " on")
    sim.start(app)
    tab = await sim.chat(Lead)
    await tab.send("ask", wait=False)
    await sim.advance(5)
    await tab.cancel()
    (name,) = await sim.get(Lead, "default").children()
    child = sim.id_of(Researcher, name, sim.id_of(Lead, "default"))
    assert sim.sql(child, "SELECT status FROM agentsrt_turn_records") == [{"status": "aborted"}]
    assert (run_events(tab)[-1]["kind"], sim.now % 86_400 < 100) == ("aborted", True)


@pytest.mark.parametrize(
    ("input", "childs_reply", "expected"),
    [
        ({"task": "dig"}, [ModelError("no spade")], ("error", "no spade", False)),
        ({"task": "dig"}, [5000], ("interrupted", "The agent made no progress.", True)),
    ],
)
async def test_a_childs_failure_is_a_result_that_the_model_reads(
    sim, input, childs_reply, expected
):
    sim.model.reply(call("researcher", input)).reply(*childs_reply).reply("Sorry.")
    sim.start(app)
    tab = await sim.chat(Lead)
    await tab.send("ask")
    output = tab.messages[-1].tool_calls[0].output
    assert (output["status"], output["error"], output["retryable"]) == expected
    assert (tab.text, run_events(tab)[-1]["kind"]) == ("Sorry.", expected[0])


async def test_bad_input_starts_no_child(sim):
    sim.model.reply(call("researcher", {})).reply("Sorry.")
    sim.start(app)
    tab = await sim.chat(Lead)
    await tab.send("ask")
    assert "'task' is a required property" in tab.messages[-1].tool_calls[0].error
    assert await sim.get(Lead, "default").children() == []


async def test_a_run_from_code_is_kept_under_its_id_until_it_is_cleared(sim):
    class Boss(Lead):
        @rpc
        async def delegate(self):
            return await self.run_agent_tool(Researcher, {"a": 1}, run_id="r")

    sim.model.reply("First.").reply("Second.")
    sim.start(App(Boss, unlisted=[Researcher]))
    boss = sim.get(Boss, "b")
    assert [(await boss.delegate())["summary"] for _ in range(2)] == ["First.", "First."]
    assert sim.model.requests[0].messages[0].content[0].text == '{"a":1}'
    assert await boss.clear_agent_tool_runs(older_than=60) == 0
    assert (await boss.clear_agent_tool_runs("completed"), await boss.children()) == (1, [])
    assert (await boss.delegate())["summary"] == "Second."
