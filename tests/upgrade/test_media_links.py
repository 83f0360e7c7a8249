"""A tab may post a link to its photo, which only a release that made the link can follow."""

import pytest
from upgrade.releases import data_written_by

from agentsrt import AIChatAgent, App, Message, open_runtime
from support.long_chat import photo

RUN = """
import sys, trio
from agentsrt import AIChatAgent, App, Message, UnreadableStorageError, open_runtime

class Bot(AIChatAgent):
    async def write(self):
        self.persist_messages([Message.user("Old.", "old")])

async def main():
    async with open_runtime(App(Bot), data=sys.argv[1]) as runtime:
        {}

trio.run(main)
"""
WRITE = 'await runtime.get(Bot, "migrated").write()'
BE_REFUSED = """import pytest
        for name in ("migrated", "created"):
            with pytest.raises(UnreadableStorageError, match="The chat data .* Upgrade agentsrt"):
                await runtime.get(Bot, name).write()"""


class Bot(AIChatAgent):
    async def add_photo(self) -> None:
        self.persist_messages([Message(**photo("p"))])

    async def ids(self) -> list[str]:
        return [each.id for each in self.messages]


@pytest.mark.exhaustive
async def test_a_release_without_links_refuses_a_chat_that_may_have_sent_them(tmp_path):
    data = data_written_by("34296bc", RUN.format(WRITE), tmp_path)
    async with open_runtime(App(Bot), data=data) as runtime:
        assert await runtime.get(Bot, "migrated").ids() == ["old"]
        await runtime.get(Bot, "created").add_photo()
    data_written_by("34296bc", RUN.format(BE_REFUSED), tmp_path)
    async with open_runtime(App(Bot), data=data) as runtime:
        assert await runtime.get(Bot, "migrated").ids() == ["old"]
        assert await runtime.get(Bot, "created").ids() == ["p"]
