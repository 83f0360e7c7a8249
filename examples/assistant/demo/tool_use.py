"""Scripts that call tools. The calls are real, and the answers are made from their results."""

import json

from .scene import Answer, Call, Play, Scene, quote

MAX_QUOTED_LENGTH = 2000
MAX_FILES_NAMED = 20

_PLAN = """\
# Launch plan

1. Write the agent.
2. Crash it at every step, in a test.
3. Ship it on a Friday.
"""
_CODE = """\
rows = []
for city in ["Lisbon", "Oslo", "Nairobi"]:
    report = await tools.getWeather(city=city)
    rows.append([city, report["temperature"], report["condition"]])
rows.sort(key=lambda row: -row[1])
lines = [f"{city},{degrees},{sky}" for city, degrees, sky in rows]
await state.write_file("/weather.csv", "\\n".join(lines) + "\\n")
rows
"""
_EXTENSION = """\
async def count(args, host):
    return {"words": len(args["text"].split())}

tools = {"count": {"description": "Count the words in a text.", "required": ["text"],
                   "parameters": {"text": {"type": "string"}}, "execute": count}}
"""


def weather(scene: Scene) -> Play:
    city = scene.detail("city", "Lisbon")
    report = yield Call("getWeather", {"city": city}, "There is a server tool for the weather.")
    sky = f"**{report['temperature']} °C** and {report['condition']}"
    said = scene.pick(f"It is {sky} in {city}.", f"In {city}, expect {sky}.")
    return Answer(f"{said} The tool makes its figures up, so do not pack by them.")


def timezone(scene: Scene) -> Play:
    clock = yield Call("getUserTimezone", {}, "Only the browser knows that, so I will ask it.")
    if not isinstance(clock, dict):
        return Answer(f"Your client answered:\n\n{quote(str(clock))}")
    return Answer(
        f"It is **{clock.get('localTime')}** in your time zone, `{clock.get('timezone')}`. "
        "That tool ran in your browser, not on the server."
    )


def calculate(scene: Scene) -> Play:
    a, b = float(scene.cue["a"]), float(scene.cue["b"])
    thought = "The calculator asks for approval if a number is beyond 1,000."
    done = yield Call("calculate", {"a": a, "b": b, "operator": scene.cue["operator"]}, thought)
    expression, result = f"`{done['expression']}`", f"**{done['result']:,.15g}**"
    return Answer(scene.pick(f"{expression} is {result}.", f"I make it {result}: {expression}."))


def write_file(scene: Scene) -> Play:
    path, content = scene.detail("path", "/launch-plan.md"), scene.cue.groupdict().get("text")
    thought = "Files go in the workspace, which every chat shares."
    yield Call("write", {"path": path, "content": content or _PLAN}, thought)
    return Answer(
        f"I wrote `{path}`. It is under **Files** now, in this chat and in all your others, "
        "in every tab."
    )


def read_file(scene: Scene) -> Play:
    path = scene.detail("path", "/")
    file = yield Call("read", {"path": path}, "I will read it from the workspace.")
    if not isinstance(file, dict) or "content" not in file:
        return Answer(f"`{path}` is not something that a script can show.")
    lines = [line.partition("\t")[2] for line in file["content"].splitlines()]
    return Answer(f"`{path}` says:\n\n" + quote("\n".join(lines)[:MAX_QUOTED_LENGTH]))


def list_files(scene: Scene) -> Play:
    found = yield Call("find", {"pattern": "**/*"}, "I will look through the workspace.")
    if not (paths := found["files"][:MAX_FILES_NAMED]):
        return Answer("The workspace is empty. Try *Write a launch plan to a file*.")
    return Answer("The workspace holds:\n\n" + "\n".join(f"- `{path}`" for path in paths))


def summarise(scene: Scene) -> Play:
    files = yield from list_files(scene)
    earlier = sum(message.role == "user" for message in scene.request.messages) - 1
    return Answer(f"**Summary.** Earlier requests in this chat: {earlier}. {files.text}")


def remember(scene: Scene) -> Play:
    fact = scene.detail("fact", "Nothing")
    input = {"label": "memory", "content": fact, "action": "append"}
    yield Call("set_context", input, "That belongs in the memory block.")
    return Answer(
        f"{scene.pick('Noted', 'Saved')}. It stays in this chat's memory even if you clear the "
        "messages. Ask *What do you remember?* to check."
    )


def save_and_search(scene: Scene) -> Play:
    note = "An idle agent hibernates: it leaves memory, and its sockets stay open."
    entry = {"label": "knowledge", "content": note, "metadata": {"title": "Hibernation"}}
    yield Call("set_context", entry, "Notes go in the knowledge block, which has a search index.")
    query = {"label": "knowledge", "query": "hibernating socket"}
    found = yield Call("search_context", query, "Other forms of the same words should find it.")
    return Answer(f"I saved a note, and a search for *hibernating socket* found:\n\n{quote(found)}")


def run_code(scene: Scene) -> Play:
    thought = "One short program can make all three calls and save the result."
    run = yield Call("execute", {"code": _CODE}, thought)
    rows = "\n".join(f"| {city} | {degrees} °C | {sky} |" for city, degrees, sky in run["result"])
    return Answer(
        "I ran Python in the sandbox, and saved its made-up figures as `/weather.csv`.\n\n"
        f"| City | Temperature | Sky |\n|---|---|---|\n{rows}"
    )


def build_extension(scene: Scene) -> Play:
    loaded = yield Call("list_extensions", {}, "First, whether I have it already.")
    if not any(each["name"] == "words" for each in loaded):
        about = {"name": "words", "version": "1", "description": "Counts words."}
        yield Call("load_extension", about | {"source": _EXTENSION}, "I will write it in Python.")
    return Answer(
        "From the next message on, I have a tool of my own making, `words_count`. It is listed "
        "under **Extensions**. Try *Count the words in: the quick brown fox*."
    )


def count_words(scene: Scene) -> Play:
    if not scene.tools("words_count"):
        return (yield from build_extension(scene))
    text = scene.detail("text", "the quick brown fox")
    counted = yield Call("words_count", {"text": text}, "My own extension does this.")
    return Answer(f"My extension counts **{counted['words']}** words.")


def roll_dice(scene: Scene) -> Play:
    return (yield from _use_mcp(scene, "roll_dice", {"count": 3}))


def call_mcp_tool(scene: Scene) -> Play:
    try:
        input = json.loads(scene.cue["input"] or "{}")
    except (ValueError, RecursionError):
        return Answer('Give the input as JSON, as in `Call roll_dice with {"count": 2}`.')
    return (yield from _use_mcp(scene, scene.cue["tool"], input))


def _use_mcp(scene: Scene, wanted: str, input: dict[str, object]) -> Play:
    """A script cannot tell what a stranger's tool does, so it calls only one that is named."""
    offered = {name.split("_", 2)[2]: name for name in scene.tools("tool_")}
    if not offered:
        return Answer("No MCP server is connected. Open **MCP**, add the sample, and ask again.")
    if wanted not in offered:
        names = ", ".join(f"`{name}`" for name in offered)
        return Answer(f"Your servers offer {names}. Name one: `Call TOOL with {{JSON}}`.")
    result = yield Call(offered[wanted], input, "One of your MCP servers has that tool.")
    said = result if isinstance(result, str) else json.dumps(result)
    return Answer(f"The MCP tool `{wanted}` answered:\n\n{quote(said[:MAX_QUOTED_LENGTH])}")
