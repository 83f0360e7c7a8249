import json
import random
import unicodedata

import pytest

from agentsrt.think.workspace.edits import apply_edits
from agentsrt.think.workspace.files import WorkspaceError
from agentsrt.think.workspace.operations import state_functions
from agentsrt.think.workspace.text import MAX_TEXT_BYTES
from agentsrt.think.workspace.tools import workspace_tools
from support.workspaces import fails, in_agent, own_and_shared, run_inside

PYTHON = "def f(rows):\n    n = 0\n    for row in rows:\n        n += row\n    return n\n"
MAKE = "build:\n\tcc main.c\n"
TOOLS = {}


async def use(files, name, /, **input):
    """Making the tools costs more than running one, so they are made once for each workspace."""
    if TOOLS.get("files") is not files:
        TOOLS.update({each.name: each for each in workspace_tools(files)}, files=files)
    return await TOOLS[name].run(input)


async def edited(files, text, old, new, **options):
    """The file after the edit, or the error if it is untouched."""
    await files.write_file("f", text)
    result = await use(files, "edit", path="f", old_string=old, new_string=new, **options)
    after = await files.read_file("f")
    assert "error" not in result or after == text
    return result.get("error", after)


def nfd(text):
    return unicodedata.normalize("NFD", text)


@in_agent
async def test_a_loose_edit_takes_the_files_own_blanks(agent):
    for text, old, new, expected in [
        (MAKE, "    cc main.c", "    cc x.c\n    strip", "build:\n\tcc x.c\n\tstrip\n"),
        (
            PYTHON,
            "  for row in rows:\n    n += row",
            "  for row in rows:\n    n += row\n    log()\n  done()",
            PYTHON.replace("row\n", "row\n        log()\n    done()\n"),
        ),
        (PYTHON, "  n = 0", "  n = 0\n  m = 1", PYTHON.replace("0\n", "0\n    m = 1\n")),
        (PYTHON, "n = 0\n", "", PYTHON.replace("    n = 0\n", "")),
        ("a\tb\t1\n", "a b 1", "a b 2", "a\tb\t2\n"),
        ("a = 1  \r\nb = 2 \n", "a = 1\nb = 2", "a = 1\nb = 3", "a = 1  \r\nb = 3 \n"),
        ("pay\u00a05 now\n", "pay 5", "pay 6", "pay\u00a06 now\n"),
        (nfd("é 한 café = 1\n"), "한 café = 1", "한 café = 2", nfd("é 한 café = 2\n")),
    ]:
        assert await edited(agent.workspace, text, old, new) == expected


@in_agent
async def test_an_edit_that_would_spoil_indentation_is_refused_with_the_cure(agent):
    for text, old, new, cure in [
        (PYTHON, "  n = 0", "  if x:\n    n = 0", "The file has '    n = 0'"),
        (PYTHON, "  for row in rows:\n  n += row", "  pass", "nested differently"),
        (PYTHON, "n = 0", "n = 0\nm = 1", "start of the line"),
        (PYTHON, "    n = 0", "    n = 0\n\tm = 1", "indents with spaces"),
        (PYTHON, "    n = 0", "    if x:\n      n = 0", "each level in the file is 4 spaces"),
        (PYTHON, "    n = 0", "    n = 0\n  m = 1", "no block"),
        (MAKE, "main.c", "main.c\n    strip", "indents with tabs"),
        ("a\tb\n", "a b", "a b c", "should be tabs"),
        ("a\r\nb\r\n", "a\r\n", "a\n", "as_given"),
    ]:
        assert cure in await edited(agent.workspace, text, old, new)


@in_agent
async def test_ordinary_changes_of_indentation_go_through(agent):
    for text, old, new, options in [
        (PYTHON, "    n = 0", "    if x:\n        n = 0", {}),
        (PYTHON, "    n = 0", "    n = f(1,\n          2)", {}),
        (PYTHON, "return n", "return n\n\n\ndef g():\n    pass", {}),
        ("f() {\n\tx;\n}\n", "f() {", "/*\n * Why.\n */\nf() {", {}),
        ("build:\n    cc\n", "    cc", "\tcc", {}),
        (MAKE, "main.c", "main.c \\\n    b.c", {"reindent": True}),
    ]:
        assert await edited(agent.workspace, text, old, new, **options) == text.replace(old, new)


@own_and_shared
async def test_a_rewrite_at_another_indentation_needs_to_be_meant(files):
    page = "<ul>\n    <li>a</li>\n    <li>b</li>\n</ul>\n"
    state = state_functions(files)
    for text, content in [
        (MAKE, MAKE.replace("\t", "    ")),
        (PYTHON, PYTHON.replace("    ", "  ")),
        (page, page.replace("    ", "  ")),
    ]:
        await files.write_file("f", text)
        assert "as_given" in (await use(files, "write", path="f", content=content))["error"]
        with fails("EINVAL"):
            await state["apply_edits"]([{"path": "f", "content": content}])
        assert await files.read_file("f") == text
        await use(files, "write", path="f", content=content, as_given=["indentation"])
        assert await files.read_file("f") == content
    await files.write_file("f", MAKE)
    with fails("EINVAL"):
        await state["replace_in_files"]("*", "main.c", "main.c\n    strip")
    await state["replace_in_files"]("*", "\t", "  ")
    assert await files.read_file("f") == "build:\n  cc main.c\n"


@own_and_shared
async def test_line_ends_and_encoding_change_when_they_are_named(files):
    for as_given, content, expected in [
        ([], "é\nc", "\ufeffé\r\nc\r\n".encode("utf-16-le")),
        ([], "é\r\nb\nc\r\n", "\ufeffé\r\nb\r\nc\r\n".encode("utf-16-le")),
        (["line_ends"], "é\nc", "\ufeffé\nc".encode("utf-16-le")),
        (["encoding"], "é\nc", "é\r\nc\r\n".encode()),
        (["encoding", "line_ends"], "é\nc", "é\nc".encode()),
    ]:
        await files.write_file_bytes("f", "\ufeffé\r\nb\r\n".encode("utf-16-le"))
        read = await use(files, "read", path="f")
        assert read["format"] == "utf-16-le, byte-order mark, CRLF line ends"
        result = await use(files, "write", path="f", content=content, as_given=as_given)
        assert await files.read_file_bytes("f") == expected
        assert result["bytes_written"] == len(expected)
        assert ("note" in result) == (expected != content.encode())
    await use(files, "write", path="f", content="é\r\nc")
    assert await files.read_file("f") == "é\r\nc"


@in_agent
async def test_what_cannot_be_kept_is_refused(agent):
    files, state = agent.workspace, state_functions(agent.workspace)
    await files.write_file_bytes("f", before := b"caf\xe9 \x81\r\nb\r\n")
    assert "cp1252 by a guess" in (await use(files, "read", path="f"))["format"]
    for content in ("日本\n", "café \ufffd\ufffd\n", "a\rb\nc\n"):
        assert "error" in await use(files, "write", path="f", content=content)
    for search, new, regex in [("\r\n", "\n", False), ("\r", "", False), (r"\r$", "", True)]:
        with pytest.raises(WorkspaceError, match="as_given"):
            await state["replace_in_file"]("f", search, new, regex)
    assert await files.read_file_bytes("f") == before

    await files.write_file("f", "x" * 3000)
    shown = (await use(files, "read", path="f"))["content"].removeprefix("1\t")
    assert "would be lost" in (await use(files, "write", path="f", content=shown))["error"]
    await files.write_file_bytes("f", b"x" * (MAX_TEXT_BYTES + 1))
    assert "as_given" in (await use(files, "write", path="f", content="y"))["error"]
    await state["write_file"]("f", "y", as_given=["line_ends", "encoding"])
    assert await files.read_file("f") == "y"


@in_agent
async def test_a_new_text_keeps_its_final_newline_so_that_rows_can_follow(agent):
    state = state_functions(agent.workspace)
    await state["write_file"]("f", "a,b\n1,2\n3,4")
    await state["write_file"]("f", "a,b\n")
    await state["append_file"]("f", "5,6\n")
    assert await agent.workspace.read_file("f") == "a,b\n5,6\n"


@in_agent
async def test_a_program_stores_what_it_gives(agent):
    files = agent.workspace
    await files.write_file("f", "\ufeffa:\r\n\tb\r\n")
    await apply_edits(files, [{"path": "f", "content": "a:\n  b"}])
    assert await files.read_file("f") == "\ufeffa:\r\n  b"
    await files.write_file("f", "a\n")
    assert await files.read_file("f") == "a\n"


@in_agent
async def test_json_changes_only_where_its_value_does(agent):
    files, state = agent.workspace, state_functions(agent.workspace)
    for before, path, value, after in [
        ('{"a":1.50,"b":"\\u00e9"}', "c", ["ü"], '{"a":1.50,"b":"\\u00e9","c":["\\u00fc"]}'),
        ('{\r "a" : [1e3, 2],\r\n\n "b": 1\r}', "a[1]", 3, '{\r "a" : [1e3, 3],\r\n\n "b": 1\r}'),
        ('{\n\t"a": 1\n}\n\n', "b", [2], '{\n\t"a": 1,\n\t"b": [\n\t\t2\n\t]\n}\n\n'),
        ('{"a": 1, "a": 2, "b": 1}', "b", True, '{"a": 1, "a": 2, "b": true}'),
        ("{}\n", "a", 1, '{\n  "a": 1\n}\n'),
    ]:
        await files.write_file("j", before)
        whole = await state["update_json"]("j", [{"op": "set", "path": path, "value": value}])
        assert await files.read_file("j") == after
        await files.write_file("j", before)
        await state["write_json"]("j", whole)
        assert await files.read_file("j") == after


def any_json(chance, depth=3):
    kind = chance.randrange(3) if depth else 0
    if kind == 0:
        return chance.choice([None, True, 1, 1.5, "", 'é"]}, :'])
    items = [any_json(chance, depth - 1) for _ in range(chance.randrange(4))]
    return items if kind == 1 else dict(zip(chance.sample('ab"d', 4), items, strict=False))


@in_agent
async def test_json_written_over_any_other_reads_back_the_same(agent):
    state = state_functions(agent.workspace)
    for seed in range(60):
        chance = random.Random(seed)
        old, new = any_json(chance), any_json(chance)
        await agent.workspace.write_file("j", json.dumps(old, indent=chance.choice([None, 0, 3])))
        await state["write_json"]("j", new)
        assert json.dumps(await state["read_json"]("j")) == json.dumps(new), f"seed {seed}"


class SavedFile:
    """Random nested lines, saved in a random way."""

    def __init__(self, chance):
        self.mark, self.encoding = chance.choice(
            [("", "utf-8"), ("", "cp1252")]
            + [("\ufeff", each) for each in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")]
        )
        self.unit = chance.choice(["\t", "  ", "    "])
        kinds = chance.sample(["\n", "\r\n", "\r"], chance.choice([1, 1, 2, 3]))
        stray = "\udc81" if self.encoding == "cp1252" else ""
        self.lines, self.ends, depth = ["café:"], [chance.choice(kinds)], 1
        for n in range(chance.randint(2, 9)):
            opens = chance.random() < 0.3
            gap, note = chance.choice([" ", " ", "  ", "\t"]), chance.choice(["", " é", stray])
            tail = ":" if opens else chance.choice(["", "", " "])
            self.lines.append(f"{self.unit * depth}key{n}{gap}= old{n}{note}{tail}")
            self.ends.append(chance.choice(kinds))
            depth = depth + 1 if opens else chance.randint(0, depth)
        self.ends[-1] = chance.choice([self.ends[-1], ""])

    def saved(self, text):
        return (self.mark + text).encode(self.encoding, "surrogateescape")

    @property
    def text(self):
        return "".join(line + end for line, end in zip(self.lines, self.ends, strict=True))


async def change_somehow(files, chance, file, at, adds):
    """Changes one word, and perhaps adds a line above it. Says whether it may be refused."""
    state, word = state_functions(files), f"old{at - 1}"
    shown = (await use(files, "read", path="f"))["content"].split("\n")
    shown = [each.partition("\t")[2] for each in shown]
    line = shown[at]
    added = line[: line.index("key")] + "added\n" if adds else ""
    new_line = added + line.replace(word, "new")
    whole = "\n".join([*shown[:at], new_line, *shown[at + 1 :]]) + chance.choice(["", "\n"])
    way = chance.choice(["edit", "edit", "loose", "loose", "write", "code", "many", "plan", "all"])
    if way in ("edit", "loose"):
        above, below = shown[chance.randint(0, at) : at], shown[at + 1 : at + chance.randint(1, 3)]
        old, new = ("\n".join([*above, each, *below]) for each in (line, new_line))
        if way == "loose":
            unit = chance.choice(["\t", " ", "  ", "   ", "    "])
            old, new = (retyped(each, file.unit, unit) for each in (old, new))
        result = await use(files, "edit", path="f", old_string=old, new_string=new)
        assert way == "loose" or "error" not in result, result
        return "error" not in result
    if way == "write":
        assert "error" not in await use(files, "write", path="f", content=whole)
    elif way == "code":
        await state["write_file"]("f", whole)
    elif way == "all":
        await state["apply_edits"]([{"path": "f", "content": whole}])
    elif way == "many":
        await state["replace_in_files"]("*", line, new_line)
    else:
        instruction = {"kind": "replace", "path": "f", "search": line, "replacement": new_line}
        await state["apply_edit_plan"](await state["plan_edits"]([instruction]))
    return True


def retyped(text, unit, other):
    return "\n".join(
        other * ((len(line) - len(line.lstrip())) // len(unit)) + " ".join(line.split())
        for line in text.split("\n")
    )


@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 1500), marks=pytest.mark.exhaustive)], ids=str
)
def test_bytes_outside_the_meant_span_stay_or_the_change_is_refused(seeds):
    async def check(files, seed):
        chance = random.Random(seed)
        file = SavedFile(chance)
        at, adds = chance.randrange(1, len(file.lines)), chance.random() < 0.5
        await files.write_file_bytes("f", before := file.saved(file.text))
        if not await change_somehow(files, chance, file, at, adds):
            assert await files.read_file_bytes("f") == before
            return False
        line, allowed = file.lines[at], []
        for end in set(file.ends) - {""}:
            added = line[: line.index("key")] + "added" + end if adds else ""
            file.lines[at] = added + line.replace(f"old{at - 1}", "new")
            allowed.append(file.saved(file.text))
        assert (after := await files.read_file_bytes("f")) in allowed

        if len(set(file.ends) - {""}) == 1:
            await state_functions(files)["append_file"]("f", "é\n")
            more = f"é{file.ends[0]}".encode(file.encoding)
            assert await files.read_file_bytes("f") == after + more
        return True

    async def check_all(agent):
        made = 0
        for seed in seeds:
            try:
                made += await check(agent.workspace, seed)
            except Exception as error:
                error.add_note(f"Replay with seed {seed}.")
                raise
        assert made > len(seeds) * 0.9

    run_inside(check_all)
