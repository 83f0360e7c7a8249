import json
from urllib.parse import quote

import apsw
import pytest
import trio

from agentsrt import Agent, App
from agentsrt.runtime.backend import catalogue, local, shelf
from agentsrt.scheduler.events import LoggingObservability
from support.chat import Chat
from support.console_app import Counter, Helper
from support.machine import settle

ONE = "Counter/one"


async def test_an_agents_state_jobs_fibers_tables_and_connections_are_shown(machine, console_on):
    async with console_on(machine) as console:
        client = await console.host.client("/agents/counter/one?_pk=tab&key=secret")
        await client.call("note", "milk")
        await client.call("plan", 500)
        await client.call("work")
        stored = await console.look("stored", path=ONE)
        agent = await console.look("agent", path=ONE)
    assert stored["state"] == {"count": 0, "note": "milk"}
    assert any("ring" in job["data"] for job in stored["jobs"])
    assert [(e["name"], e["snapshot"]) for e in stored["fibers"]] == [("long haul", '{"step":1}')]
    assert stored["tables"][0] == {"name": "notes", "kind": "table", "rows": 1, "has_more": False}
    assert agent["status"] == "awake"
    assert any("long haul" in reason for reason in agent["kept_awake_by"])
    assert [(e["id"], e["path"]) for e in agent["connections"]] == [("tab", "/agents/counter/one")]
    assert "secret" not in json.dumps(agent)


async def test_blocked_and_failed_jobs_and_workflow_runs_are_shown(machine, console_on):
    async with console_on(machine) as console:
        await (await console.host.client("/agents/counter/one")).call("get_into_trouble")
        await trio.sleep(20)
        stored = await console.look("stored", path=ONE)
    assert "no method 'passing'" in stored["jobs"][0]["blocked"]
    assert [(e["callback"], e["attempts"]) for e in stored["failed_jobs"]] == [("charge", 1)]
    assert [(e["id"], e["waiting_for"]) for e in stored["runs"]] == [("r1", ["review"])]


async def test_a_cut_off_turn_is_shown_with_its_recovery_attempt(machine, console_on):
    slow_reply = ["Once", 500.0, " upon a time"]
    chat = Chat(machine, respond=lambda request: slow_reply, observability=LoggingObservability())
    async with console_on(machine, App(chat.cls)) as console:
        chat.host = console.host
        await (await chat.tab()).say("go", wait=3)
        (path,) = await console.paths()
        await console.post("end", path=path, ending="supersede")
        await trio.sleep(3)
        (turn,) = (await console.look("stored", path=path))["turns"]
        events = (await console.look("agent", path=path))["events"]
    assert (turn["kind"], turn["status"], turn["incident"]["attempt"]) == ("submit", "running", 1)
    assert {"console:supersede", "chat:recovery:attempt"} <= {each["event"] for each in events}


async def test_looking_wakes_nobody_and_leaves_an_alarm_standing(machine, console_on):
    async with console_on(machine) as console:
        counter = console.host.get(Counter, "one")
        await counter.adopt("kid")
        await counter.plan(500)
        await console.host.end(Counter, "one", "hibernate")
        starts = Counter.starts
        for path in (ONE, f"{ONE}/Helper/kid"):
            assert (await console.look("agent", path=path))["status"] == "hibernated"
            assert (await console.look("stored", path=path))["size"] > 0
            assert await console.rows("SELECT 1", path) == [[1]]
        assert (Counter.starts, machine.node._cells) == (starts, {})
        await trio.sleep(600)
        assert (await console.look("stored", path=ONE))["state"]["rang"]


async def test_looking_does_not_keep_an_agent_awake(machine, console_on):
    async with console_on(machine) as console:
        await console.host.get(Counter, "one").increment()
        for _ in range(int(machine.node.settings.hibernate_after) + 1):
            await console.look("stored", path=ONE)
            await trio.sleep(1)
        assert not console.host.is_awake(Counter, "one")


@pytest.mark.parametrize("steps", range(0, 40, 3))
@pytest.mark.parametrize("begins", ["awake", "asleep"])
async def test_a_call_or_reset_during_a_look_harms_neither(machine, console_on, begins, steps):
    async def look():
        assert (await console.look("stored", path=ONE))["state"]["count"] in (1, 2)

    async with console_on(machine) as console:
        await console.host.get(Counter, "one").increment()
        if begins == "asleep":
            await console.host.end(Counter, "one", "hibernate")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(look)
            nursery.start_soon(look)
            for _ in range(steps):
                await trio.lowlevel.checkpoint()
            if begins == "awake":
                await console.host.end(Counter, "one", "abort")
            assert await console.host.get(Counter, "one").increment() == 2


@pytest.mark.parametrize("steps", range(0, 30, 2))
async def test_a_look_does_not_bring_a_deleted_sub_agent_back(machine, console_on, steps):
    async def look():
        body = json.dumps({"about": "stored", "path": f"{ONE}/Helper/kid"}).encode()
        assert (await console.http("/_agentsrt/api/look", "POST", body)).status_code in (200, 404)

    async with console_on(machine) as console:
        counter = console.host.get(Counter, "one")
        await counter.adopt("kid")
        await console.host.end(Helper, "kid", "hibernate", console.host.id_of(Counter, "one"))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(counter.disown, "kid")
            for _ in range(steps):
                await trio.lowlevel.checkpoint()
            await look()
        await settle()
        assert await console.paths(parent=ONE) == []


async def test_an_agent_that_never_stops_writing_can_be_read(machine, console_on):
    class Busy(Agent[int]):
        initial_state = 0
        is_wanted = True

        async def write(self):
            while Busy.is_wanted:
                self.set_state(self.state + 1)
                await trio.lowlevel.checkpoint()

    async with console_on(machine, App(Busy)) as console, trio.open_nursery() as nursery:
        nursery.start_soon(console.host.get(Busy, "b").write)
        while not await console.paths():
            await trio.lowlevel.checkpoint()
        while not (await console.look("stored", path="Busy/b"))["state"]:
            pass
        ((count,),) = await console.rows("SELECT json FROM agentsrt_state", "Busy/b")
        Busy.is_wanted = False
    assert int(count) > 0


async def test_a_write_is_not_shown_until_it_is_durable(machine, console_on, monkeypatch):
    sync = local._LocalLease.make_durable

    async def slow_sync(lease):
        await trio.sleep(5)
        await sync(lease)

    async with console_on(machine) as console, trio.open_nursery() as nursery:
        await console.host.get(Counter, "one").increment()
        monkeypatch.setattr(local._LocalLease, "make_durable", slow_sync)
        began = trio.current_time()
        nursery.start_soon(console.host.get(Counter, "one").increment)
        await settle()
        assert (await console.look("stored", path=ONE))["state"] == {"count": 2}
        assert trio.current_time() - began >= 5


async def test_pages_hold_each_agent_once(machine, console_on, monkeypatch):
    monkeypatch.setattr(catalogue, "ROWS_SEARCHED_AT_ONCE", 4)
    names = [f"n{number}" for number in range(23)]
    async with console_on(machine) as console:
        for name in names:
            await console.host.get(Counter, name).increment()
        for kind in ({}, {"search": "COUNTER/N"}, {"awake": True}):
            seen, after = [], ""
            while after is not None:
                page = await console.look("agents", after=after, limit=5, **kind)
                seen += [each["name"] for each in page["agents"]]
                after = page["next"]
            assert sorted(seen) == sorted(names)


async def test_the_tree_has_levels_and_a_search_goes_through_them_all(machine, console_on):
    async with console_on(machine) as console:
        await console.host.get(Counter, "one").adopt("Émile")
        await console.host.get(Counter, "two").increment()
        await console.host.end(Counter, "one", "hibernate")
        roots = (await console.look("agents"))["agents"]
        assert [(e["name"], e["has_children"]) for e in roots] == [("one", True), ("two", False)]
        assert await console.paths(parent=ONE) == [f"{ONE}/Helper/Émile"]
        assert await console.paths(search="éMI") == [f"{ONE}/Helper/Émile"]
        assert await console.paths(search="%") == []
        assert await console.paths(awake=True) == ["Counter/two"]


@pytest.mark.parametrize("name", ["a/b", "..", "100%2F", "<b>é</b> ?#"])
async def test_any_name_can_be_looked_at_and_called(machine, console_on, name):
    async with console_on(machine) as console:
        await console.host.get(Counter, name).increment()
        (path,) = await console.paths()
        assert (await console.look("agent", path=path))["name"] == name
        assert await (await console.connect(path)).call("increment") == 2


@pytest.mark.parametrize(
    ("question", "status", "says"),
    [
        ({"about": "agent", "path": "Counter/typo"}, 404, "no agent Counter/typo"),
        ({"about": "stored", "path": "Counter"}, 400, "Class/name"),
        ({"about": "stored", "path": "Counter/%00"}, 400, "NUL"),
        ({"about": "agents", "limit": 0}, 400, "1 to 500"),
        ({"about": "agents", "after": "page two"}, 400, "cursor"),
        ({"about": "agents", "search": "x" * 201}, 400, "200 characters"),
        ({"about": "agents", "search": "\ud800"}, 400, "malformed"),
        ({"about": "weather"}, 400, "malformed"),
    ],
)
async def test_a_bad_question_is_explained(machine, console_on, question, status, says):
    async with console_on(machine) as console:
        assert says in await console.post("look", status, **question)
        assert await console.paths() == []


async def test_calls_reach_the_timeline_only_once_someone_looks(machine, console_on):
    async with console_on(machine) as console:
        client = await console.host.client("/agents/counter/one")
        await client.call("increment")
        before = (await console.look("agent", path=ONE))["events"]
        await client.call("increment")
        since = await console.look("agent", path=ONE, events_after=before[-1]["number"])
    assert [each["event"] for each in before] == ["connect"]
    assert sorted(each["event"] for each in since["events"]) == ["rpc", "state:update"]


async def test_the_chat_path_passes_the_apps_gate_and_creates_nothing(machine, console_on):
    async with console_on(machine) as console:
        await console.host.get(Counter, "one").adopt("kid")
        outsider = await console.host.connect("/agents/counter/one/sub/helper/kid")
        assert (await outsider.closed())[0] == 4403
        insider = await console.connect(f"{ONE}/Helper/kid")
        assert (await insider.frames("cf_agent_identity"))[0]["name"] == "kid"
        query = f"?_agent={quote(f'{ONE}/Helper/kid')}"
        history = f"/_agentsrt/agent/get-messages{query}"
        own_page = {"sec-fetch-site": "same-origin"}
        assert (await console.http(history, headers=own_page)).body == b"[]"
        assert (await console.http(f"/_agentsrt/agent/other{query}")).status_code == 404
        assert (await (await console.connect("Counter/typo")).closed())[0] == 4404
        assert await console.paths() == [ONE]


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("hibernate", None),
        ("evict", None),
        ("abort", 1006),
        ("code_update", 1012),
        ("supersede", 1012),
    ],
)
async def test_each_button_ends_the_instance_in_its_own_way(machine, console_on, ending, code):
    async with console_on(machine) as console:
        client = await console.host.client("/agents/counter/one")
        await console.host.get(Counter, "other").increment()
        assert await console.post("end", path=ONE, ending=ending) == {"was_awake": True}
        assert await console.paths(awake=True) == ["Counter/other"]
        assert ((await client.closed()) or [None])[0] == code


async def test_a_damaged_agent_is_reported_and_still_listed(machine, console_on, monkeypatch):
    def refuse(*_, **__):
        raise apsw.CorruptError("malformed")

    async with console_on(machine) as console:
        await console.host.get(Counter, "one").increment()
        await console.host.end(Counter, "one", "hibernate")
        monkeypatch.setattr(shelf, "WalFile", refuse)
        assert "is damaged" in await console.post("look", 503, about="stored", path=ONE)
        assert (await console.paths(), machine.node._cells) == ([ONE], {})


async def test_a_busy_agent_says_why_it_will_not_hibernate(machine, console_on):
    async with console_on(machine) as console:
        await console.host.get(Counter, "one").work()
        assert "long haul" in await console.post("end", 409, path=ONE, ending="hibernate")
        assert "one of" in await console.post("end", 400, path=ONE, ending="explode")
        assert console.host.is_awake(Counter, "one")
