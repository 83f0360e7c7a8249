"""A file that has gone is refused by name, or was not needed."""

import logging
from contextlib import suppress
from itertools import count
from random import Random

import pytest
import trio

from agentsrt.runtime.backend import real_disk
from agentsrt.runtime.errors import DataFolderError, PlatformError, UnreadableStorageError
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.instance.endings import Ending
from support.probe import Probe, id_of, inside

A = ActorId("Probe", "a")
CHILD = ActorId("Probe", "child", A)


def files_of(actor):
    return f"actors/{actor.hex}.db", f"actors/{actor.hex}.db-wal"


def call(node, actor, method, *args):
    if actor.parent is None:
        return getattr(node.get(Probe, actor.name), method)(*args)
    return inside(
        node.get(Probe, actor.parent.name),
        lambda ctx: getattr(ctx.facets.get(Probe, actor.name), method)(*args),
    )


async def fill(machine, value, *, kill=False):
    async with machine.run(Probe) as node:
        for actor in (A, CHILD, ActorId("Probe", "b")):
            await call(node, actor, "put", "k", value)
        if kill:
            machine.kill()


def contents(drive, names=None):
    return {n: bytes(f.data) for n, f in drive.files.items() if names is None or n in names}


def logs_on(drive):
    return [name for name in drive.files if name.endswith("-wal")]


@pytest.mark.parametrize("actor", [A, CHILD], ids=["agent", "sub-agent"])
@pytest.mark.parametrize("how", ["missing", "empty"])
@pytest.mark.parametrize(
    ("past", "gone"),
    [("stop", [0]), ("kill", [1]), ("stop kill", [0]), ("stop kill", [1]), ("stop kill", [0, 1])],
)
async def test_a_lost_file_is_refused_by_name_until_it_is_back(machine, actor, how, past, gone):
    for step in past.split():
        await fill(machine, step, kill=step == "kill")
    drive, names = machine.drive, [files_of(actor)[each] for each in gone]
    originals = contents(drive, names)
    drive.load(dict.fromkeys(names, b""))
    for name in names if how == "missing" else ():
        del drive.files[name]
    before = contents(drive, files_of(actor))
    async with machine.run(Probe) as node:
        for _ in range(2):
            with pytest.raises(UnreadableStorageError, match="agentsrt repair") as caught:
                await call(node, actor, "put", "k", "overwritten")
            assert f"{actor} has lost data: {names[0]} is {how}" in str(caught.value)
            await trio.sleep(60)
        assert await node.get(Probe, "b").read("k") == step
    assert contents(drive, files_of(actor)) == before
    drive.load(originals)
    async with machine.run(Probe) as node:
        assert await call(node, actor, "read", "k") == step


@pytest.mark.parametrize("past", ["awake", "asleep", "reset", "killed in an earlier run"])
async def test_a_clean_stop_leaves_whole_databases(machine, past):
    await fill(machine, "old", kill=True)
    async with machine.run(Probe) as node:
        if past != "killed in an earlier run":
            await call(node, CHILD, "put", "k", "old")
            await node.get(Probe, "only read").read("k")
        if past in ("asleep", "reset"):
            await node.end_instance(A, Ending.HIBERNATE if past == "asleep" else Ending.ABORT)
    assert logs_on(machine.drive) == []
    async with machine.run(Probe) as node:
        assert await call(node, CHILD, "read", "k") == await node.get(Probe, "b").read("k") == "old"


async def test_the_logs_that_a_kill_left_are_folded_in_the_background(machine):
    await fill(machine, 1, kill=True)
    async with machine.run(Probe):
        await trio.sleep(60)
        assert logs_on(machine.drive) == ["node.db-wal"]


async def test_reading_a_sleeping_actor_writes_and_syncs_nothing(machine):
    await fill(machine, 1)
    operations = []
    machine.drive.fails = lambda *operation: operations.append(operation)
    async with machine.run(Probe) as node:
        assert await node.get(Probe, "b").read("k") == 1
    assert operations == []


@pytest.mark.parametrize(("kill", "name"), [(True, "node.db-wal"), (False, "node.db")])
async def test_a_lost_catalogue_stops_the_start(machine, kill, name):
    await fill(machine, 1)
    async with machine.run(Probe) as node:
        await node.get(Probe, "b").wake_in(100)
        if kill:
            machine.kill()
    del machine.drive.files[name]
    with pytest.raises(DataFolderError, match=f"{name} is missing.*agentsrt repair --rebuild"):
        await fill(machine, 2)


async def test_an_older_catalogue_loses_no_actor_and_no_alarm(machine):
    rang = []

    class Bell(Probe):
        async def alarm(self, info):
            rang.append((self.ctx.id.name, self.ctx.storage.kv.get("k")))

    async def set_for(bell):
        await bell.put("k", 1)
        await bell.wake_in(500)

    async with machine.run(Bell) as node:
        await node.get(Bell, "listed").put("k", 0)
    backup = contents(machine.drive, ["node.db"])
    async with machine.run(Bell) as node:
        await set_for(node.get(Bell, "listed"))
        await set_for(node.get(Bell, "new"))
        await inside(node.get(Bell, "parent"), lambda ctx: set_for(ctx.facets.get(Bell, "child")))
    machine.drive.load(backup)
    async with machine.run(Bell):
        await trio.sleep(400)
        assert rang == []
        await trio.sleep(101)
    assert sorted(rang) == [("child", 1), ("listed", 1), ("new", 1)]


async def test_a_damaged_file_that_is_not_listed_is_not_wiped(machine):
    name, _ = files_of(A)
    async with machine.run(Probe) as node:
        await node.get(Probe, "b").put("k", 1)
    machine.drive.load({name: b"junk" * 4096})
    async with machine.run(Probe) as node:
        with pytest.raises(UnreadableStorageError, match=f"Probe/a: {name} is damaged"):
            await node.get(Probe, "a").put("k", 1)
    assert machine.drive.files[name].data == b"junk" * 4096


async def test_a_lost_actor_with_an_alarm_is_reported_ever_more_rarely(machine, caplog):
    async with machine.run(Probe) as node:
        await node.get(Probe, "a").wake_in(5)
    del machine.drive.files[files_of(A)[0]]
    async with machine.run(Probe):
        await trio.sleep(3600)
    assert 1 <= sum(each.levelno >= logging.ERROR for each in caplog.records) < 30


@pytest.mark.exhaustive
@pytest.mark.parametrize("how", ["kill", "power", "some power"])
async def test_no_crash_in_an_actors_whole_life_is_taken_for_a_loss(machine, how):
    """The process dies before each write and each sync in turn, from the first start on."""

    async def life(acknowledged):
        for value in (1, 2):
            async with machine.run(Probe) as node:
                for actor in (A, CHILD):
                    await call(node, actor, "put", "k", value)
                    acknowledged(actor, value)
                await call(node, A, "wake_in", 1000)
        async with machine.run(Probe) as node:
            acknowledged(CHILD, 0)
            await inside(node.get(Probe, "a"), lambda ctx: ctx.facets.delete(Probe, "child"))

    drive, known, crashes = machine.drive, {}, []

    def crash_a_copy(operation, name):
        copy = type(drive)()
        copy.files, copy.synced_names = drive.files, drive.synced_names
        chance = Random(len(crashes)) if how == "some power" else None
        copy.kill_process() if how == "kill" else copy.lose_power(chance)
        crashes.append((copy, dict(known)))

    drive.fails = crash_a_copy
    await life(known.__setitem__)
    assert len(crashes) > 100
    for machine.drive, acknowledged in crashes:
        async with machine.run(Probe) as node:
            for actor in (A, CHILD):
                assert (await call(node, actor, "read", "k") or 0) >= acknowledged.get(actor, 0)


@pytest.mark.parametrize("failing_step", range(6))
async def test_a_creation_that_is_cut_short_twice_is_not_taken_for_a_loss(machine, failing_step):
    async with machine.run(Probe) as node:
        await node.get(Probe, "a").nap(0)
        machine.lose_power()
    async with machine.run(Probe) as node:
        steps = count()
        machine.drive.fails = lambda operation, name: next(steps) == failing_step
        with suppress(PlatformError):
            await node.get(Probe, "a").put("k", 1)
        machine.drive.fails = lambda operation, name: False
        await node.get(Probe, "a").put("k", 2)


async def test_a_deleted_actors_name_is_gone_from_the_folder_after_a_stop(machine):
    async def make(ctx):
        for number in range(150):
            await ctx.facets.get(Probe, f"{'secret' if number % 3 else 'kept'} {number}").put(
                "k", 1
            )

    def delete(ctx):
        for number in range(150):
            ctx.facets.delete(Probe, f"secret {number}")

    for script in (make, delete):
        async with machine.run(Probe) as node:
            await inside(node.get(Probe, "a"), script)
    stored = contents(machine.drive)["node.db"]
    assert b"kept" in stored and b"secret" not in stored


async def test_deleting_an_actor_takes_the_same_steps_however_many_there_are(machine):
    async def steps_to_delete(node, name):
        await inside(node.get(Probe, name), lambda ctx: ctx.facets.get(Probe, "c").put("k", 1))
        await node.end_instance(actor := id_of(node.get(Probe, name)), Ending.HIBERNATE)
        steps = []
        connection.set_progress_handler(lambda: bool(steps.append(1)), 1)
        await node.backend.delete(ActorId("Probe", "c", actor))
        await node.backend.delete(actor)
        connection.set_progress_handler(None)
        return len(steps)

    async with machine.run(Probe) as node:
        listing = node.backend._catalogue
        connection = listing._file.connection
        few = await steps_to_delete(node, "first")
        for number in range(1000):
            await listing.add(ActorId("Probe", str(number)), 0)
        assert await steps_to_delete(node, "second") <= few + 10


def test_on_macos_a_sync_reaches_past_the_drives_cache(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(real_disk.sys, "platform", "darwin")
    monkeypatch.setattr(real_disk.fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(real_disk.fcntl, "fcntl", lambda _, command: calls.append(command))
    real_disk.sync_path(tmp_path)
    assert calls == [51]
