"""What our own code must survive. Each also meets the harness's built-in invariants."""

from agentsrt import ConnectionLostError, PlatformError, RpcError, ScriptedModel, Settings
from support.chaos_app import Counter, Fragile, Helper, Home, Trip, Worker

call = ScriptedModel.call
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


async def insist(action):
    """As a user would, for an action that is safe to repeat."""
    for _ in range(5):
        try:
            return await action()
        except (PlatformError, RpcError):
            continue
    raise ConnectionLostError()


def had_model_fault(sim):
    return any(step.kind == "fault" and step.text.startswith("model") for step in sim.trace)


def assert_reply(sim, tab, text):
    """Only a failing model may leave it short, and then the tab says so."""
    if had_model_fault(sim):
        assert text.startswith(tab.text)
        assert tab.text == text or tab.error
    else:
        assert (tab.text, tab.error) == (text, None), f"it shows {tab.text!r}, {tab.error!r}"


def states(tab):
    return [each.state for message in tab.messages for each in message.tool_calls]


@scenario
async def counter(sim):
    client = await sim.connect(Counter)
    acknowledged = [0]

    @sim.check
    def nothing_acknowledged_is_lost_or_doubled():
        assert acknowledged[0] <= client.state <= acknowledged[0] + 1

    for _ in range(2):
        acknowledged[0] = await client.call("increment")


@scenario
async def plain_answer(sim):
    sim.model.reply("One ", "two ", "three.").reply("Again.")
    tab = await sim.chat(Helper)
    await tab.send("count")
    assert_reply(sim, tab, "One two three.")
    before = await tab.history()
    await tab.send_raw({"type": "cf_agent_chat_messages", "messages": tab.messages})
    assert await tab.history() == before, "reposting a transcript must change nothing"


@scenario
async def server_tool(sim):
    sim.model.reply("Sending. ", call("send_mail", {"to": "ann"})).reply("Done.")
    tab = await sim.chat(Helper)
    await tab.send("mail ann")
    assert sim.effects.count("mail") <= 1
    assert tab.pending == [], "a dead server tool must cause no wait"
    assert_reply(sim, tab, "Sending. Done.")
    if states(tab) == ["output-available"]:
        assert sim.effects.count("mail") == 1


@scenario
async def idempotent_tool(sim):
    sim.model.reply(call("look_up", {"word": "a"}), call("send_mail", {"to": "ann"})).reply("Done.")
    tab = await sim.chat(Helper)
    await tab.send("both")
    assert sim.effects.count("mail") <= 1
    assert_reply(sim, tab, "Done.")
    if any(step.kind == "tool started" for step in sim.trace):
        assert states(tab)[0] == "output-available", "it must be run again, not given up on"


@scenario
async def parallel_client_tools(sim):
    sim.model.reply(call("ask", {"question": "a"}, "a"), call("ask", {"question": "b"}, "b"))
    sim.model.reply("Thanks.")
    tab = await sim.chat(Helper)
    await tab.send("survey")
    if len(tab.pending) < 2:
        assert sim.faults_struck
        return
    asked = len(sim.model.requests)
    await tab.answer("second", "b")
    assert len(sim.model.requests) == asked, "the model must wait for the whole batch"
    await tab.answer("first", "a", wait=False)
    repeat = {"type": "cf_agent_tool_result", "toolCallId": "a", "output": "late"}
    await tab.send_raw(repeat | {"autoContinue": True})
    await sim.settle()
    assert [each.output for each in tab.messages[-1].tool_calls] == ["first", "second"]
    assert_reply(sim, tab, "Thanks.")
    assert len(sim.model.requests) - asked <= 1 + sim.faults_struck


@scenario
async def approval(sim):
    sim.model.reply(call("charge", {"amount": 5})).reply("Paid.")
    tab = await sim.chat(Helper)
    await tab.send("pay")
    waiting = len(tab.pending)
    await sim.advance(86_400)
    assert (len(tab.pending), sim.effects.count("charge")) == (waiting, 0)
    assert not sim.is_awake(Helper, "default"), "waiting for a person must cost nothing"
    assert await tab.approve() == waiting
    assert sim.effects.count("charge") <= waiting
    assert_reply(sim, tab, "Paid.")
    if not sim.faults_struck:
        assert (states(tab), sim.effects.count("charge")) == (["output-available"], 1)


@scenario
async def denial(sim):
    sim.model.reply(call("charge", {"amount": 5})).reply("Not paid.")
    tab = await sim.chat(Helper)
    await tab.send("pay")
    await tab.approve(approved=False)
    assert sim.effects.count("charge") == 0
    assert_reply(sim, tab, "Not paid.")


@scenario
async def cancel(sim):
    sim.model.reply("So far", 600, " and the rest").reply("Fresh.")
    tab = await sim.chat(Helper)
    await tab.send("go", wait=False)
    await sim.advance(10)
    shown = tab.text
    await tab.cancel()
    assert tab.text.startswith(shown)
    assert sim.faults_struck or tab.text == "So far"
    await tab.send("again")
    assert [each.text for each in tab.messages if each.role == "user"] == ["go", "again"]


@scenario
async def clear(sim):
    sim.model.reply("Old", 600, " rest").reply("New.")
    tab = await sim.chat(Helper)
    await tab.send("old", wait=False)
    await sim.advance(10)
    await tab.clear()
    await sim.advance(3600)
    assert (tab.messages, await tab.history(), tab.error) == ([], [], None)
    await tab.send("new")
    assert tab.messages[0].text == "new"


@scenario
async def two_tabs(sim):
    sim.model.reply("First ", 10, "answer.").reply("Second.")
    one = await sim.chat(Helper)
    await one.send("one", wait=False)
    await sim.advance(5)
    two = await sim.chat(Helper)
    await two.send("two")
    assert [each.text for each in one.messages if each.role == "user"] == ["one", "two"]
    if not sim.faults_struck:
        assert [each.text for each in two.messages] == ["one", "First answer.", "two", "Second."]


@scenario
async def regenerate(sim):
    sim.model.reply("Draft.").reply("Final.")
    tab = await sim.chat(Helper)
    await tab.send("write")
    await tab.regenerate()
    assert [each.role for each in tab.messages] in (["user", "assistant"], ["user"])
    assert sim.faults_struck or tab.text == "Final."


@scenario
async def recovery_that_raises(sim):
    tab = await sim.chat(Fragile)
    await tab.send("go")
    assert tab.text == "Half and half." or "could not recover" in (tab.error or "")


@scenario
async def sub_agent_chat(sim):
    sim.model.reply("Hel", "lo.")
    await insist(lambda: sim.get(Home, "h").create("c"))
    tab = await sim.chat("/agents/home/h/sub/helper/c")
    await tab.send("hi")
    assert_reply(sim, tab, "Hello.")


@scenario
async def sub_agent_deletion(sim):
    home = sim.get(Home, "h")
    await insist(lambda: home.hire("kept", "kept"))
    await insist(lambda: home.hire("gone", "gone"))
    await insist(lambda: home.dismiss("gone"))
    await sim.advance(120)
    await sim.settle()
    assert await insist(home.children) == ["kept"]
    assert (sim.effects.count("kept") >= 1, sim.effects.count("gone")) == (True, 0)


@scenario
async def schedule(sim):
    """It has no client, so only the stored alarm can wake the agent."""
    was_acknowledged = False

    @sim.check
    async def it_ran():
        assert not was_acknowledged or await sim.get(Worker, "w").finished() == ["bell"]

    await sim.get(Worker, "w").plan("bell", 0)
    was_acknowledged = True


@scenario
async def queue(sim):
    await insist(lambda: sim.get(Worker, "w").enqueue("a", "b"))
    await sim.settle()
    assert sorted(await insist(sim.get(Worker, "w").finished)) == ["a", "b"]


@scenario
async def job_that_calls_another_agent(sim):
    await insist(lambda: sim.get(Worker, "w").relay("note"))
    await sim.settle()
    if not any(step.text in ("abort", "memory_reset") for step in sim.trace):
        assert await insist(sim.get(Worker, "colleague").finished) == ["note"]


@scenario
async def fiber(sim):
    await insist(lambda: sim.get(Worker, "w").work(2))
    await sim.settle()
    assert await insist(sim.get(Worker, "w").finished) == ["step 2", "step 1"]


async def trip_ends(sim, name):
    """With no client to wake it. Gives the run's status, and the steps whose writes were kept."""
    await insist(lambda: sim.get(Trip, "t").begin(name))
    await sim.advance(120)
    if any(step.text == "work:set_aside" for step in sim.trace):  # Three kills hit one step.
        await sim.advance(Settings.set_aside_for)
    keys = {(each.name, each.data) for each in sim.effects}
    assert len(keys) == len(dict(keys)), "a step had two idempotency keys"
    return await insist(sim.get(Trip, "t").outcome)


@scenario
async def workflow(sim):
    status, written = await trip_ends(sim, "book")
    assert status == "completed" and written in (["seat", "mail"], ["seat"])
    assert sim.effects.count("mail") <= 1 and (sim.faults_struck or "mail" in written)


@scenario
async def workflow_that_is_undone(sim):
    sim.expect_error(ConnectionRefusedError)
    assert await trip_ends(sim, "overbook") == ("failed", ["seat", "undo:seat"])
