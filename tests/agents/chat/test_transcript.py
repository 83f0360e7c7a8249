import random
from contextlib import suppress

import trio

from agentsrt import Agent, Message
from agentsrt.agents.chat.history import path
from agentsrt.agents.chat.history.transcript import Transcript
from agentsrt.runtime.storage.sql import Table
from support.hosting import hosting


class Scribe(Agent):
    async def what_a_listener_reads(self) -> list[list[str]]:
        seen = []

        def read():
            seen.append([each.text for each in transcript.recent()])

        transcript = Transcript(
            self.ctx, "c", lambda: 1000, lambda *_: self.ctx.storage.when_kept(read)
        )
        for text, id in [("one", "a"), ("two", "b"), ("again", "a")]:
            transcript.put(Message.user(text, id))
        transcript.remove(["b"])
        transcript.clear()
        return seen

    async def after_a_listener_fails(self) -> list[str]:
        transcript = Transcript(self.ctx, "c", lambda: 1000, lambda *_: 1 / divisor)
        divisor = 1
        transcript.put(Message.user("kept", "a"))
        divisor = 0
        with suppress(ZeroDivisionError):
            transcript.put(Message.user("undone", "a"))
        with suppress(ZeroDivisionError):
            transcript.put(Message.user("undone", "b"))
        with suppress(ZeroDivisionError):
            transcript.remove(["a"])
        with suppress(ZeroDivisionError):
            transcript.clear()
        return [each.text for each in transcript.recent()]


async def test_whoever_is_told_of_a_write_reads_it(machine):
    async with hosting(machine, Scribe) as host:
        seen = await host.get(Scribe, "s").what_a_listener_reads()
    assert seen == [["one"], ["one", "two"], ["again", "two"], ["again"], []]


async def test_a_write_that_is_undone_leaves_nothing_in_memory(machine):
    async with hosting(machine, Scribe) as host:
        assert await host.get(Scribe, "s").after_a_listener_fails() == ["kept"]


class Historian(Agent):
    async def check_paths(self, seed: int) -> int:
        """Returns after how many changes a stored copy of the path was there to be used."""

        def opened():
            return Transcript(self.ctx, "c", lambda: 10**6, lambda *_: None)

        chance, transcript, copies = random.Random(seed), opened(), 0
        open_call = {"type": "tool-t", "toolCallId": "c", "state": "input-available"}
        for number in range(300):
            await trio.sleep(chance.choice([0, 1]))
            some = chance.choice(transcript.ids() or [None])
            role = chance.choice(["user", "assistant", "system"])
            new = Message(str(number), role, [open_call] * chance.randint(0, 2))
            match chance.randrange(20) if some else None:
                case 0:
                    transcript.put(new, before=some)
                case 1:
                    transcript.put(Message(some, role, new.parts))
                case 2:
                    transcript.remove([some])
                case 3:
                    transcript.move_to(chance.choice(transcript.ids()[-8:]))
                case _:
                    transcript.put(new)
            fresh = opened()
            assert facts_of(fresh) == facts_of(transcript)
            transcript = chance.choice([transcript, fresh])
            copies += bool(Table(self.ctx.storage.sql, "agentsrt_paths", "").read(ANY_COPY))
        transcript.clear()
        assert not Table(self.ctx.storage.sql, "agentsrt_paths", "").read(ANY_COPY)
        return copies


ANY_COPY = "SELECT 1 FROM agentsrt_paths"


def facts_of(transcript):
    entries = [(each.id, each.role, each.size) for each in transcript.entries()]
    return entries, transcript.system_positions(), set(transcript.ids_with_open_calls())


async def test_the_stored_copy_of_a_path_never_outlives_a_change_to_it(machine, monkeypatch):
    monkeypatch.setattr(path, "LEAST_BEYOND_COPY", 6)
    monkeypatch.setattr(path, "NEVER_COPIED", 3)
    async with hosting(machine, Historian) as host:
        assert await host.get(Historian, "a").check_paths(1) > 100
