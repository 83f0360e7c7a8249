"""Chat agents whose replies have as many chunks as the user's last message says."""

from collections import Counter

import msgspec
from starlette.responses import JSONResponse

from agentsrt import AIChatAgent, App, Message, Settings, Think, rpc, tool
from agentsrt.models import Finish, Text
from agentsrt.think import create_compact_function, workspace_tools

FOLDERS = 100
CYCLING_AWAKE = 32
starts = Counter()


class Wordy:
    async def stream(self, request):
        for _ in range(int(request.messages[-1].content[0].text)):
            yield Text("word ")
        yield Finish("stop")


class Chat(AIChatAgent):
    async def on_chat_message(self, ctx):
        for _ in range(int(self.last_user_message().text)):
            yield "word "

    async def on_request(self, request):
        """Runs turns with no tab open, since a stock tab is sent the whole history after each."""
        for _ in range(int(request.query_params["turns"])):
            await self.save_messages([Message.user("10")])
        return JSONResponse(len(self.messages))


class Place(msgspec.Struct):
    city: str = ""

    def __post_init__(self):
        """Through a method, whatever keeps this class keeps the whole module."""


class Thinker(Think[Place]):
    initial_state = Place()

    def get_model(self):
        return Wordy()

    @tool
    async def weather(self, place: Place) -> str:
        """Gives each version of this module a schema of its own."""
        return "fine"

    @rpc
    async def move(self, place: Place) -> None:
        self.set_state(place)

    @rpc
    async def use_files(self, count: int) -> int:
        """Writes, finds, searches, copies, moves and removes. Returns how many were found."""
        files = self.workspace
        for number in range(count):
            await files.write_file(f"/src/{number % FOLDERS}/{number}.txt", "some text\n" * 50)
            if number % FOLDERS == 0:
                await self.ctx.storage.sync()
        found = await files.glob("/src/**/*.txt")
        grep = next(each for each in workspace_tools(files) if each.name == "grep")
        assert "error" not in await grep.run({"query": "no such text"})
        await files.mv("/src/0", "/aside")  # One copy takes 10,000 entries, folders included.
        await files.cp("/src", "/copy", recursive=True)
        await files.mv("/copy", "/moved")
        await files.rm("/moved", recursive=True)
        return len(found)


async def summarise(prompt):
    return "word " * 500


class Veteran(Think):
    def get_model(self):
        return Wordy()

    def configure_session(self, session):
        compact = create_compact_function(summarise, tail_token_budget=2000)
        return session.on_compaction(compact).compact_after(5000)

    @rpc
    async def grow(self, count: int) -> int:
        """With a compaction for every 100 messages, as a chat of months would have had."""
        for _ in range(count // 100):
            parts = [{"type": "text", "text": "some words " * 20}]
            self.persist_messages(Message("", role, parts) for role in ["user", "assistant"] * 50)
            await self.session.compact()
        return len(self.session.get_history())


class Visited(Chat):
    max_persisted_messages = 2

    async def on_start(self):
        starts["visited"] += 1

    @rpc
    async def starts(self) -> int:
        return starts["visited"]


app = App(Chat, Thinker, Veteran)
sleepy = App(Veteran, settings=Settings(hibernate_after=0.05))
cycling = App(Visited, settings=Settings(max_awake=CYCLING_AWAKE))
