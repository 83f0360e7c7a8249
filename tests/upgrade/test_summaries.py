"""Summaries that an earlier release stored stand for the same messages afterwards."""

import pytest
from upgrade.releases import data_written_by

from agentsrt import App, Think, open_runtime

WRITE = """
import sys, trio
from agentsrt import App, Message, Think, open_runtime
from agentsrt.think import Compaction

class Bot(Think):
    async def write(self):
        session = self.session
        for id in "abSdefgh":
            role = "system" if id == "S" else "user"
            session.append_message(Message(id, role, [{"type": "text", "text": id}]))
        for first, last in ["bd", "be", "fh"]:
            async def compact(shown):
                return Compaction(shown[1].id if first == "b" else first, last, first + last)
            assert await session.on_compaction(compact).compact()
        session._transcript.put(Message.user("between", "x"), "g")

async def main():
    async with open_runtime(App(Bot), data=sys.argv[1]) as runtime:
        await runtime.get(Bot, "a").write()

trio.run(main)
"""


class Bot(Think):
    async def check(self) -> None:
        def shown(leaf=None):
            return " ".join(each.text for each in self.session.get_history(leaf))

        assert (shown(), shown("d")) == ("a be S f between g h", "a bd S")
        self.session.delete_messages(["g", "e"])
        assert shown() == "a bd S f between h"


@pytest.mark.exhaustive
@pytest.mark.parametrize("release", ["format_1", "34296bc"])
async def test_old_summaries_apply_as_they_did(release, tmp_path):
    async with open_runtime(App(Bot), data=data_written_by(release, WRITE, tmp_path)) as runtime:
        await runtime.get(Bot, "a").check()
