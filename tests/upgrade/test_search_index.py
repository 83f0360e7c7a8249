"""Text that the previous release indexed is found in any script. Its own code writes the data."""

import sqlite3
from contextlib import closing

import pytest
from upgrade.releases import data_written_by

from agentsrt import App, Think, open_runtime
from agentsrt.testing import explore
from agentsrt.think import AgentSearchProvider
from agentsrt.think.session import reindexing

pytestmark = pytest.mark.exhaustive

RELEASE = "34296bc"
TEXTS = ["我们订了渡轮船票", "We booked ferries.", "ฉันชอบกินข้าว", "मुझे किताब पसंद है", "鸚鵡"]
QUERIES = ["渡轮", "ferry", "ข้าว", "किताब", "鵡"]
WRITE = f"""
import sys, trio
from agentsrt import App, Message, Think, open_runtime
from agentsrt.think import AgentSearchProvider

class Bot(Think):
    async def write(self):
        for n, text in enumerate({TEXTS!r}):
            self.persist_messages([Message.user(text, str(n))])
            await AgentSearchProvider(self).set(f"第{{n}}条笔记", text)
        self.persist_messages([Message.user("x" * 200_001, "long")])
        return self.session.search("渡轮")

async def main():
    async with open_runtime(App(Bot), data=sys.argv[1]) as runtime:
        assert await runtime.get(Bot, "a").write() == []

trio.run(main)
"""


class Bot(Think):
    async def check(self) -> None:
        knowledge = AgentSearchProvider(self)
        for n, (text, query) in enumerate(zip(TEXTS, QUERIES, strict=True)):
            assert [(hit.id, hit.content) for hit in self.session.search(query)] == [(str(n), text)]
            assert await knowledge.search(f"笔记 {query}") == f"[第{n}条笔记]\n{text}"
        (note,) = await self.sessions.tools()[0].run({"query": "कातिब"})
        assert "message_id='long'" in note

    async def forget(self) -> None:
        self.session.delete_messages(["4"])
        await AgentSearchProvider(self).set("第4条笔记", "")


@pytest.fixture
def data(tmp_path):
    return data_written_by(RELEASE, WRITE, tmp_path)


async def test_old_text_is_found_and_erased_and_the_file_needs_none_of_our_code(data):
    async with open_runtime(App(Bot), data=data) as runtime:
        await runtime.get(Bot, "a").check()
        await runtime.get(Bot, "a").forget()
    (file,) = [each for each in data.rglob("*.db") if "渡".encode() in each.read_bytes()]
    assert "鸚".encode() not in file.read_bytes()
    with closing(sqlite3.connect(file)) as plain:
        for index in ("agentsrt_message_text", "agentsrt_knowledge_text"):
            plain.execute(f"INSERT INTO {index} ({index}) VALUES ('integrity-check')")


def test_a_crash_at_any_step_of_the_reindexing_loses_nothing(data, monkeypatch):
    monkeypatch.setattr(reindexing, "MAX_STEP_ROWS", 2)

    async def wake(sim):
        sim.check(lambda: sim.get(Bot, "a").check())
        await sim.get(Bot, "a").check()

    result = explore(App(Bot), wake, data=data, faults=["kill", "power_loss"])
    assert len(result.boundaries) > 6
