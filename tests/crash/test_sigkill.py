"""Kills a real server again and again under load.

AGENTSRT_KILLS sets how often. AGENTSRT_SEED repeats a run's plan of kills, though not what the
server happens to be doing at each.
"""

import os
from collections import Counter
from contextlib import closing
from random import Random, SystemRandom

import apsw
import pytest
import trio
from crash.chats import Chatter
from crash.life import Life, until
from crash.workloads import PADDING_BYTES, Employer, Family, Founder, Writer

from agentsrt.runtime.backend.token_log import FILE_NAME as TOKEN_LOG
from agentsrt.runtime.backend.wal_file import CHECKPOINT_FRAMES
from agentsrt.runtime.instance.batching import BUSY_STREAMS

pytestmark = pytest.mark.exhaustive

KILLS = int(os.environ.get("AGENTSRT_KILLS", "20"))
SEED = int(os.environ.get("AGENTSRT_SEED") or SystemRandom().randrange(10**9))

START_UP, RECOVERY, LOAD = "in start-up", "in recovery", "under load"
MAX_DELAY = {START_UP: 0.015, RECOVERY: 0.4, LOAD: 0.5}
"""Counted from the app's import, from the first open port, and from every client's first step."""
BUSY_DELAYS = (0.5, 2.0)
READY = "Serving on"
LAST_FRAMES_GRACE = 0.05
PAGE_BYTES = 4096
SIGNS_OF_LOAD = (
    "acknowledged writes",
    "agents created",
    "children created",
    "children deleted",
    "jobs accepted",
    "seen tokens",
    "interrupted turns",
)


def plan_kills(random):
    """The first hits the creation of the data folder. The last leaves work for no client to ask."""
    phases = [(LOAD, RECOVERY, LOAD, START_UP, LOAD)[each % 5] for each in range(KILLS - 2)]
    random.shuffle(phases)
    return [(each, random.uniform(0, MAX_DELAY[each])) for each in [START_UP, *phases, LOAD]]


async def live_and_die(life, workloads, phase, delay):
    await life.printed("Imported" if phase == START_UP else READY)
    async with trio.open_nursery() as clients:
        if phase != START_UP:
            pressing = [trio.Event() for _ in workloads]
            for workload, event in zip(workloads, pressing, strict=True):
                clients.start_soon(life.until_killed, workload.press, event)
        if phase == LOAD:
            for event in pressing:
                await event.wait()
        await trio.sleep(delay)
        life.strike()
        # What the server sent before it died counts as seen.
        clients.cancel_scope.deadline = trio.current_time() + LAST_FRAMES_GRACE


async def finish_and_audit(life, workloads):
    def owed():
        return [each for workload in workloads for each in workload.owed(life.folder)]

    await life.printed(READY)
    await until(lambda: not owed(), lambda: f"these jobs and turns, with no client: {owed()}")
    async with trio.open_nursery() as clients:
        for workload in workloads:
            clients.start_soon(workload.audit, life)


def integrity_of(path):
    with closing(apsw.Connection(str(path))) as database:
        return database.execute("PRAGMA integrity_check").fetchall()


async def kill_and_audit(folder, plan, workloads, tally):
    """Returns the databases."""
    for number, (phase, delay) in enumerate(plan):
        with Life(folder, number) as life:
            await live_and_die(life, workloads, phase, delay)
            life.wait()
            life.check_log()
            tally[f"kills {phase}"] += 1
            tally["suspects set aside"] += life.output.count("work:set_aside")
            tally["kills that left a token log"] += (folder / "data" / TOKEN_LOG).exists()
            tally["kills before the port opened"] += READY not in life.output
    with Life(folder, len(plan)) as life:
        await finish_and_audit(life, workloads)
        assert life.stop() == 0, life.output
        life.check_log()

    files = list((folder / "data").rglob("*.db"))
    assert [path for path in files if integrity_of(path) != [("ok",)]] == []
    print(*(f"{count:>9,} {what}" for what, count in sorted(tally.items())), sep="\n")
    print(f"{len(files):>9,} sound files")
    return files


async def test_a_killed_server_loses_nothing_that_a_client_saw(tmp_path):
    print(f"\nAGENTSRT_SEED={SEED} AGENTSRT_KILLS={KILLS}")
    random, tally = Random(SEED), Counter()
    writers = [Writer(f"busy-{number}", tally) for number in range(3)]
    workloads = [
        *writers,
        Founder(tally),
        Family("family", tally, random),
        Employer(tally, random),
        *(Chatter(tally, returns=returns) for returns in (True, True, True, False)),
    ]

    files = await kill_and_audit(tmp_path, plan_kills(random), workloads, tally)
    assert len(files) > tally["agents created"]
    assert [sign for sign in SIGNS_OF_LOAD if not tally[sign]] == []
    for writer in writers:
        assert writer.acknowledged * PADDING_BYTES > CHECKPOINT_FRAMES * PAGE_BYTES


async def test_a_busy_server_that_is_killed_loses_no_token_that_a_client_saw(tmp_path):
    print(f"\nAGENTSRT_SEED={SEED} AGENTSRT_KILLS={KILLS}")
    random, tally = Random(SEED), Counter()
    chatters = [Chatter(tally, returns=True) for _ in range(2 * BUSY_STREAMS)]
    plan = [(LOAD, random.uniform(*BUSY_DELAYS)) for _ in range(max(5, KILLS // 10))]
    await kill_and_audit(tmp_path, plan, chatters, tally)
    assert tally["kills that left a token log"] and tally["interrupted turns"]
