from contextlib import suppress

from agentsrt import Agent, Message
from agentsrt.agents.chat.history.transcript import Transcript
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
