"""Agents whose class is to be erased or moved, on any backend."""

from unittest.mock import patch

from click.testing import CliRunner

from agentsrt import Agent
from agentsrt.cli import main
from support.postgres_nodes import until

SECRET = "a secret of the old class"


class Home(Agent):
    reminded = []

    async def below(self, path: list[list[str]], method: str, *args):
        (class_name, name), *rest = path
        cls = next(each for each in self.ctx.classes if each.__name__ == class_name)
        child = await self.sub_agent(cls, name)
        return await (child.below(rest, method, *args) if rest else getattr(child, method)(*args))

    async def note(self, text: str | None = None):
        if text is not None:
            self.ctx.storage.kv.put("note", text)
        return self.ctx.storage.kv.get("note")

    async def children(self):
        return [f"{each.class_name}/{each.name}" for each in self.list_sub_agents()]

    async def remind_in(self, seconds: float):
        self.schedule(seconds, self.remind)

    async def remind(self):
        self.reminded.append(str(self.ctx.id))


class Draft(Home):
    pass


class Letter(Home):
    pass


CLASSES = (Home, Draft, Letter)


async def populate(node):
    """Their jobs fall due in an hour."""
    draft, home = node.get(Draft, "top"), node.get(Home, "home")
    await draft.note(SECRET)
    await draft.remind_in(3600)
    await draft.below([["Home", "below"]], "note", SECRET)
    await draft.below([["Home", "below"], ["Draft", "deep"]], "remind_in", 3600)
    await home.note("stays")
    await home.below([["Draft", SECRET]], "note", SECRET)
    await home.below([["Letter", "other"]], "note", "stays")
    await node.get(Home, "lister").below([["Draft", "empty"]], "note")
    Home.reminded.clear()


async def check_moved(node):
    """On a node whose clock is two hours ahead."""
    await until(lambda: len(Home.reminded) == 2)  # Before anything has woken them.
    assert sorted(Home.reminded) == ["Letter/top", "Letter/top/Home/below/Letter/deep"]
    letter, home = node.get(Letter, "top"), node.get(Home, "home")
    assert await letter.note() == await letter.below([["Home", "below"]], "note") == SECRET
    assert await letter.below([["Home", "below"]], "children") == ["Letter/deep"]
    assert await home.children() == [f"Letter/{SECRET}", "Letter/other"]
    assert await home.below([["Letter", SECRET]], "note") == SECRET
    assert await node.get(Home, "lister").children() == ["Letter/empty"]
    await _check_the_rest(node)


async def check_erased(node):
    assert await node.get(Home, "home").children() == ["Letter/other"]
    assert await node.get(Home, "lister").children() == []
    assert await node.backend.search("below", "", 9) == []
    await _check_the_rest(node)
    assert Home.reminded == []


async def _check_the_rest(node):
    assert await node.backend.search("Draft/", "", 9) == []
    assert await node.get(Draft, "top").note() is None
    assert await node.get(Home, "home").note() == "stays"
    assert await node.get(Home, "home").below([["Letter", "other"]], "note") == "stays"


def command(*arguments, input=""):
    """Runs it in this process, outside trio. Returns the exit code, and all that it printed."""
    with patch("agentsrt.cli.archive.signal"):
        result = CliRunner().invoke(main, list(map(str, arguments)), input, catch_exceptions=False)
    return result.exit_code, result.output
