"""A simulation that starts from a data folder or an archive, which it only ever reads."""

import shutil
import socket
import time
import uuid
from contextlib import closing, suppress
from datetime import UTC, datetime

import apsw
import msgspec
import pytest
import trio
from upgrade import app as released
from upgrade.clients import OFFICE_REPORT, PLAIN_TEXTS, YARD_REPORT
from upgrade.releases import HERE

from agentsrt import (
    Agent,
    AIChatAgent,
    App,
    DataFolderError,
    Message,
    migration,
    model,
    open_runtime,
    workflow,
)
from agentsrt.testing import InvariantViolation, crash_everywhere, simulate

DAY = 86_400
ARCHIVE = HERE / "format_2/agents.archive"


class Bank(Agent):
    async def open(self) -> None:
        self.set_state({"log": []})
        self.schedule(DAY, self.log, "due")
        self.workflows.start(self.clear, id="r1")
        await (await self.sub_agent(Bank, "branch")).log("opened")

    async def log(self, line: str) -> None:
        self.set_state({"log": [*(self.state or {"log": []})["log"], line]})

    async def lines(self) -> list[str]:
        return [*self.state["log"], *(await (await self.sub_agent(Bank, "branch")).own())]

    async def own(self) -> list[str]:
        return self.state["log"]

    async def ids(self) -> list[str]:
        return [self.ctx.new_id(), uuid.uuid4().hex]

    async def stamp(self, cron: str) -> None:
        self.schedule(cron, self.log, "tick")

    @workflow
    async def clear(self, step) -> None:
        await step.sleep("cool off", 2 * DAY)
        await step.run("log", self.log, "cleared")


APP = App(Bank)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    async def write():
        async with open_runtime(APP, data=folder) as runtime:
            await runtime.get(Bank, "main").open()

    folder = tmp_path_factory.mktemp("written")
    trio.run(write)
    return folder, time.time()


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written[0], tmp_path / "data")


def contents(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def saved(sim, folder):
    for name, file in sim._stage.host.drive.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(file.data)
    return folder


async def nothing(sim): ...


def test_its_agents_and_their_work_carry_on_in_every_run_and_the_source_is_unchanged(folder):
    @crash_everywhere(APP, data=str(folder), faults=["power_loss"])
    async def scenario(sim):
        @sim.check
        async def all_was_done():
            assert set(await sim.get(Bank, "main").lines()) == {"due", "cleared", "opened"}

        await sim.advance(3 * DAY)

    (folder / "lock").unlink()
    before = contents(folder)
    scenario()
    assert contents(folder) == before


async def test_the_clock_begins_just_after_the_data_was_written(sim, written, folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder.parent))
    sim.start(APP, data="~/data")
    assert written[1] - 60 < sim.now <= written[1] + 1
    await sim.advance(5)
    assert sim.now == time.time() == datetime.now(UTC).timestamp()
    assert await sim.get(Bank, "main").lines() == ["opened"]


def test_a_recurring_schedule_shows_how_late_it_is(tmp_path):
    async def a_month(sim):
        await sim.get(Bank, "main").stamp("0 8 * * *")
        await sim.advance(30 * DAY)

    async def a_day(sim):
        await sim.advance(DAY)
        assert len(await sim.get(Bank, "main").own()) == 31

    simulate(APP, a_day, data=saved(simulate(APP, a_month), tmp_path))


def test_ids_follow_from_the_seed_but_differ_from_those_of_the_run_that_wrote_the_data(tmp_path):
    drawn = []

    async def draw(sim):
        drawn.append(await sim.get(Bank, "main").ids())
        await sim.get(Bank, "main").log("drawn")

    data = saved(simulate(APP, draw), tmp_path)
    for _ in range(2):
        simulate(APP, draw, data=data)
    assert drawn[1] == drawn[2]
    assert not set(drawn[0]) & set(drawn[1])


def test_a_chat_goes_on_and_is_not_blamed_for_what_it_inherited(tmp_path):
    class Chat(AIChatAgent):
        def on_chat_message(self, ctx):
            return ctx.generate(model("ollama:llama3.2"))

        async def import_history(self) -> None:
            call = {"type": "tool-old", "toolCallId": "call_1", "state": "input-streaming"}
            self.persist_messages([Message("imported", "assistant", [call])])

    async def say(sim):
        sim.model.reply("Hello.")
        tab = await sim.chat(Chat, "a")
        before = len(tab.messages)
        await tab.send("Hi.")
        assert len(tab.messages) == before + 2

    data = saved(simulate(App(Chat), say), tmp_path / "said")
    simulate(App(Chat), say, data=data)

    async def store_a_dead_call(sim):
        await sim.get(Chat, "a").import_history()
        saved(sim, tmp_path / "dead")

    with pytest.raises(InvariantViolation, match="which is dead"):
        simulate(App(Chat), store_a_dead_call)
    simulate(App(Chat), lambda sim: sim.chat(Chat, "a"), data=tmp_path / "dead")


@pytest.mark.parametrize("release", ["format_1", "format_2"])
async def test_cut_off_turns_and_jobs_in_an_archive_finish_by_themselves(sim, release):
    sim.start(released.app, data=HERE / release / "agents.archive")
    await sim.settle()
    for cls in (released.Plain, released.Office):
        assert not sim.sql(sim.id_of(cls, "main"), "SELECT 1 FROM agentsrt_turns")
    tab = await sim.chat(released.Plain, "main")
    assert [each.text for each in tab.messages] == PLAIN_TEXTS
    assert await sim.get(released.Office, "main").report() == OFFICE_REPORT
    if release == "format_2":
        assert await sim.get(released.Yard, "main").report() == YARD_REPORT


def test_a_deploy_test_wakes_agents_that_the_scenario_never_touches(folder):
    class Careless(Bank):
        stored_name = "Bank"

        @migration(to=2)
        def first_line(self, state):
            assert state["log"] != ["opened"]

    with pytest.raises(InvariantViolation, match=r"Bank/main/Bank/branch: .*migration:failed"):
        simulate(APP, nothing, data=folder, deploy=App(Careless))


def test_the_new_app_given_twice_fails_on_a_loss_that_comes_before_the_deploy(folder):
    class Total(msgspec.Struct):
        total: int = 0

    class Forgetful(Bank):
        stored_name = "Bank"
        initial_state = Total()

        async def on_start(self) -> None:
            self.set_state(self.state)

        async def wake_branch(self) -> None:
            await (await self.sub_agent(Forgetful, "branch")).ids()

    async def wake_both(sim):
        await sim.get(Forgetful, "main").wake_branch()

    with pytest.raises(InvariantViolation, match="state:fields_dropped"):
        simulate(App(Forgetful), wake_both, data=folder, deploy=App(Forgetful))


def test_a_path_that_is_nearly_right_gets_the_cure(folder):
    packed = shutil.make_archive(f"{folder}.copy", "gztar", folder)
    for path, cure in [
        (folder.parent, f"Did you mean the data folder {folder}?"),
        (folder / "actors", f"Did you mean the data folder {folder}?"),
        (folder / "node.db", f"Did you mean the data folder {folder}?"),
        (packed, "unpack it"),
        ("postgresql://agents:secret@localhost/agents", "agentsrt export"),
    ]:
        with pytest.raises(DataFolderError) as caught:
            simulate(APP, nothing, data=path)
        assert cure in str(caught.value)
        assert "secret" not in str(caught.value)


def test_real_users_work_cannot_reach_the_network_unless_the_test_says_so(folder):
    async def connect(sim):
        with suppress(OSError), socket.socket() as client:
            client.connect(listener.getsockname())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        with pytest.raises(InvariantViolation, match="connect"):
            simulate(APP, connect, data=folder)
        simulate(APP, connect, data=folder, block_network=False)


def newer(path):
    with closing(apsw.Connection(str(path))) as connection:
        connection.pragma("user_version", 99)


def spoil_the_catalogue(folder):
    (folder / "node.db").write_bytes(b"junk" * 2000)


def an_agents(folder, suffix=""):
    return min((folder / "actors").glob("*.db")).with_suffix(f".db{suffix}")


@pytest.mark.parametrize(
    "harm, message",
    [
        (shutil.rmtree, "There is nothing at"),
        (lambda folder: (folder / "node.db").unlink(), r"node\.db is missing"),
        (lambda folder: newer(folder / "node.db"), "data format 99.*Upgrade agentsrt"),
        (lambda folder: newer(an_agents(folder)), "Bank/main.*data format 99.*Upgrade agentsrt"),
        (spoil_the_catalogue, r"node\.db: .* damaged"),
        (lambda folder: an_agents(folder).write_bytes(b""), r"has lost data: .*\.db is empty"),
        (lambda folder: an_agents(folder, "-wal").write_bytes(b"junk" * 99), r"\.db is damaged"),
    ],
)
def test_a_folder_that_cannot_be_used_is_refused(folder, harm, message):
    harm(folder)
    with pytest.raises(DataFolderError, match=message):
        simulate(APP, nothing, data=folder)


@pytest.mark.parametrize(
    "content, message",
    [(b"", "not an archive"), (b"text", "not an archive"), (ARCHIVE.read_bytes()[:-99], "damaged")],
    ids=["empty", "text", "cut short"],
)
def test_a_file_that_is_no_whole_archive_is_refused(tmp_path, content, message):
    (tmp_path / "backup").write_bytes(content)
    with pytest.raises(DataFolderError, match=message):
        simulate(released.app, nothing, data=tmp_path / "backup")


def test_work_for_a_class_that_the_app_lacks_is_refused():
    with pytest.raises(DataFolderError, match="the app has no class stored as"):
        simulate(APP, nothing, data=ARCHIVE)


async def test_a_folder_that_a_server_is_using_is_refused(folder):
    async with open_runtime(APP, data=folder):
        with pytest.raises(DataFolderError, match="in use"):
            await trio.to_thread.run_sync(lambda: simulate(APP, nothing, data=folder))
