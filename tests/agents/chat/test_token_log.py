"""A busy node's tokens are durable in one shared log, before their agents' own files have them."""

import struct
from random import Random

import pytest
import trio
from upgrade.releases import command_of

from agentsrt import App, Message, Settings, open_runtime
from agentsrt.runtime.archive.stopped_folder import copy_whole
from agentsrt.runtime.backend.interface import NEWEST_FORMAT
from agentsrt.runtime.backend.losses import MARK_BYTES
from agentsrt.runtime.backend.shared_log import TIDY_INTERVAL
from agentsrt.runtime.backend.token_log import FILE_NAME
from agentsrt.runtime.diagnostics.inspection import look
from agentsrt.runtime.errors import DataFolderError
from agentsrt.testing import simulate
from support import busy_node
from support.archives import run
from support.busy_node import MID_STREAM, PAUSE, TEXT, Counting, app, crowd, resumed_from, steps
from support.process import Server


def drive_of(sim):
    return sim._on_stage().host.drive


def was_logged(sim):
    return any(step.text == "tokens" for step in steps(sim, "sync"))


async def mid_stream(sim, app=app):
    sim.start(app)
    chats = await crowd(sim)
    await trio.sleep(MID_STREAM)
    assert was_logged(sim)
    return chats


def assert_resumed_after(seen):
    for number, text in enumerate(seen):
        assert text and resumed_from[f"c{number}"].startswith(text)


async def assert_whole(sim, chats):
    await sim.settle()
    assert [chat.text for chat in chats] == [TEXT] * len(chats)


async def test_many_agents_share_each_sync(sim):
    syncs = []
    chats = await mid_stream(sim)
    drive_of(sim).fails = lambda operation, name: operation == "sync" and syncs.append(name)
    seen = sum(len(chat.text.split()) for chat in chats)
    await trio.sleep(MID_STREAM)
    assert syncs and all(name.startswith(FILE_NAME) for name in syncs)
    assert sum(len(chat.text.split()) for chat in chats) - seen > 20 * len(syncs)


@pytest.mark.parametrize("seed", range(6))
async def test_a_seen_token_is_stored_once_however_the_power_is_cut(sim, seed):
    """Syncs take time, any part of what is unsynced survives, and the cuts come in a row."""
    chance = Random(seed)
    chats = await mid_stream(sim)
    drive_of(sim).sync_time = 0.004
    for _ in range(2):
        await trio.sleep(chance.uniform(0, 3 * PAUSE))
        seen = [chat.text for chat in chats]
        resumed_from.clear()
        drive_of(sim).lose_power(chance)
        sim.inject("kill")
        while len(resumed_from) < len(chats):
            await trio.sleep(PAUSE)
        assert_resumed_after(seen)
    await assert_whole(sim, chats)


@pytest.mark.parametrize("operation", ["write", "sync"])
async def test_while_the_log_fails_each_agent_commits_its_own_tokens(sim, operation):
    chats = await mid_stream(sim)
    drive_of(sim).fails = lambda tried, name: tried == operation and name.startswith(FILE_NAME)
    before = chats[0].text
    await trio.sleep(MID_STREAM)
    seen = [chat.text for chat in chats]
    assert len(seen[0].split()) >= len(before.split()) + 8
    assert [step.text for step in sim.trace if step.kind == "log"] == ["tokens:not_logged"]
    drive_of(sim).fails = lambda tried, name: False
    sim.inject("power_loss")
    await assert_whole(sim, chats)
    assert_resumed_after(seen)


async def test_a_reader_sees_every_token_that_a_client_has(sim):
    def read_log(connection):
        yield from ()
        return b"".join(
            piece for (piece,) in connection.execute("SELECT piece FROM agentsrt_run_log")
        )

    first, *_ = chats = await mid_stream(sim)
    last_seen = first.text.split()[-1]
    stored = await look(sim._on_stage().host.node, sim.id_of(Counting, "c0"), read_log)
    assert stored.count(f'"delta":"{last_seen} "'.encode()) == 1
    await assert_whole(sim, chats)


async def test_the_log_goes_soon_after_the_replies_end(sim):
    await assert_whole(sim, await mid_stream(sim))
    await sim.advance(TIDY_INTERVAL)
    assert FILE_NAME not in drive_of(sim).synced_names


async def test_a_destroyed_agent_leaves_no_trace_in_the_log(sim):
    _, *others = await mid_stream(sim)
    first = sim.id_of(Counting, "c0")
    assert first.hex.encode() in drive_of(sim).files[FILE_NAME].data
    await sim.run_inside(first, lambda agent: agent.destroy())
    await trio.sleep(PAUSE)
    assert first.hex.encode() not in drive_of(sim).synced_names[FILE_NAME].synced
    sim.inject("power_loss")
    await assert_whole(sim, others)


async def test_agents_are_destroyed_and_woken_while_the_log_fails(sim):
    _, *others = await mid_stream(sim)
    drive_of(sim).fails = lambda operation, name: name.startswith(FILE_NAME)
    await sim.run_inside(first := sim.id_of(Counting, "c0"), lambda agent: agent.destroy())
    await (await sim.chat(Counting, "new")).call("ping")
    assert sim.sql(first, "SELECT 1 FROM sqlite_schema WHERE name = 'agentsrt_messages'") == []
    assert sim.notices == []
    drive_of(sim).fails = lambda operation, name: False
    await assert_whole(sim, others)
    await sim.advance(TIDY_INTERVAL)
    assert FILE_NAME not in drive_of(sim).synced_names


async def test_a_conversations_id_may_be_of_a_subclass_of_str(sim):
    class Id(str):
        pass

    def ask(agent):
        agent.conversation(Id("side")).enqueue([Message.user("Count")])

    chats = await mid_stream(sim)
    await sim.run_inside(other := sim.id_of(Counting, "other"), ask)
    await assert_whole(sim, chats)
    last = await sim.run_inside(other, lambda agent: agent.conversation("side").messages[-1].text)
    assert last == TEXT


async def test_with_history_every_token_is_in_a_commit(sim):
    sim.start(App(Counting, settings=Settings(keep_history=60)))
    await assert_whole(sim, await crowd(sim))
    assert not was_logged(sim)


@pytest.fixture
def killed(tmp_path):
    """Fills the folder `data` as a kill leaves it mid-stream. Gives what each client had seen."""
    seen = []

    async def scenario(sim):
        seen.extend(chat.text for chat in await mid_stream(sim))
        (tmp_path / "data" / "actors").mkdir(parents=True)
        for name, file in drive_of(sim).files.items():
            (tmp_path / "data" / name).write_bytes(file.data)

    simulate(None, scenario)
    resumed_from.clear()
    return seen


def resume(data, count):
    async def scenario(sim):
        await sim.settle()
        chats = [await sim.chat(Counting, f"c{number}") for number in range(count)]
        await assert_whole(sim, chats)

    simulate(app, scenario, data=data)


def test_an_export_of_a_killed_folder_has_the_logged_tokens(tmp_path, killed):
    assert run(tmp_path, "export", "--data", "data", "archive")[0] == 0
    resume(tmp_path / "archive", len(killed))
    assert_resumed_after(killed)


def test_a_rebuilt_catalogue_keeps_the_logged_tokens(tmp_path, killed):
    (tmp_path / "data" / "node.db").unlink()
    assert run(tmp_path, "repair", "--data", "data", "--rebuild")[0] == 0
    resume(tmp_path / "data", len(killed))
    assert_resumed_after(killed)


def test_a_file_that_repair_accepts_gets_its_logged_tokens(tmp_path, killed):
    """Its own log is lost just after all of it was folded in."""
    for path in (tmp_path / "data" / "actors").glob("*.db"):
        copy_whole(path, tmp_path / "folded")
        path.write_bytes((tmp_path / "folded").read_bytes() + bytes(MARK_BYTES))
        path.with_name(f"{path.name}-wal").unlink()
    names = [f"Counting/c{number}" for number in range(len(killed))]
    code, output = run(tmp_path, "repair", "--data", "data", "--accept", *names)
    assert code == 0, output
    resume(tmp_path / "data", len(killed))
    assert_resumed_after(killed)


def test_a_moved_class_takes_its_logged_tokens_along(tmp_path, killed):
    for names in (("Counting", "Other"), ("Other", "Counting")):
        code, output = run(tmp_path, "move-class", *names, "--data", "data", "--yes")
        assert code == 0, output
        assert not (tmp_path / "data" / FILE_NAME).exists()
    resume(tmp_path / "data", len(killed))
    assert_resumed_after(killed)


def test_an_erased_class_leaves_no_tokens_behind(tmp_path, killed):
    assert run(tmp_path, "erase-class", "Counting", "--data", "data", "--yes")[0] == 0
    files = [path for path in (tmp_path / "data").rglob("*") if path.is_file()]
    assert [path.name for path in files if b"text-delta" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (b"garbage", "is damaged.*or delete it"),
        (b"agentsrt" + struct.pack(">I", NEWEST_FORMAT + 1), "Upgrade agentsrt"),
    ],
)
def test_a_log_that_cannot_be_read_is_refused_untouched(tmp_path, killed, start, message):
    async def open_folder():
        async with open_runtime(app, data=tmp_path / "data"):
            pass

    log = tmp_path / "data" / FILE_NAME
    log.write_bytes(content := start + log.read_bytes()[len(start) :])
    with pytest.raises(DataFolderError, match=f"{FILE_NAME}.*{message}"):
        trio.run(open_folder)
    code, output = run(tmp_path, "export", "--data", "data", "archive")
    assert code == 1 and FILE_NAME in output
    assert log.read_bytes() == content


@pytest.mark.exhaustive
def test_the_last_release_is_kept_out_until_a_clean_stop(tmp_path, killed):
    earlier = command_of("48f5009", tmp_path / "release")
    arguments = (busy_node.__file__, "--data", "data")
    with Server(tmp_path, *arguments, program=earlier) as server:
        assert server.wait() == 1
        assert "has data format 4" in server.output
    for program in ({}, {"program": earlier}):
        with Server(tmp_path, *arguments, **program) as server:
            assert server.port and server.stop() == 0, server.output
        assert not (tmp_path / "data" / FILE_NAME).exists()
