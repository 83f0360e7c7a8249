import json
import re
import unicodedata

from agentsrt.agents.chat.loop.tool_results import model_result
from agentsrt.think.workspace.operations import state_functions
from agentsrt.think.workspace.search import MAX_SEARCHED_BYTES
from support.workspaces import in_agent, use


async def seen(files, tool, /, **input):
    """The result as the model gets it, which is JSON only if the loop has not cut it."""
    output = await use(files, tool, **input)
    part = {"type": f"tool-{tool}", "toolCallId": "1", "state": "output-available"}
    return json.loads(model_result(part | {"output": output})[0].content)


async def all_pages(files, tool, /, **input):
    pages = [await seen(files, tool, **input)]
    while "next_offset" in (last := pages[-1]):
        assert "next_offset" in list(last)[:2]
        rest = {key[5:]: value for key, value in last.items() if key.startswith("next_")}
        pages.append(await seen(files, tool, **input | rest))
    assert len(pages) > 1
    return pages


@in_agent
async def test_pages_of_lines_and_of_matches_add_up_to_the_whole(agent):
    lines = [f"{n} " + '"\\\x01' * 40 for n in range(450)]
    await agent.workspace.write_file("a", "\n".join(lines))
    await agent.workspace.write_file("b", "1 more")
    pages = await all_pages(agent.workspace, "read", path="a")
    assert "\n".join(each["content"] for each in pages).split("\n") == [
        f"{n}\t{line}" for n, line in enumerate(lines, 1)
    ]
    pages = await all_pages(agent.workspace, "grep", query=r"^\d")
    assert [match for each in pages for match in each["matches"]] == [
        *(f"/a:{n}: {line}" for n, line in enumerate(lines, 1)),
        "/b:1: 1 more",
    ]


@in_agent
async def test_pages_of_names_add_up_to_the_whole(agent):
    names = [f"{n:03}" + '"' * 250 for n in range(210)]
    for name in names:
        await agent.workspace.write_file_bytes(name, b"\0")
    pages = await all_pages(agent.workspace, "find", pattern="*")
    assert [path[1:] for each in pages for path in each["files"]] == names
    pages = await all_pages(agent.workspace, "list", limit=1000)
    assert [entry.split()[0] for each in pages for entry in each["entries"]] == names
    assert "of 210. Narrow include" in (await seen(agent.workspace, "grep", query="x"))["note"]


@in_agent
async def test_the_rest_of_a_long_line_can_be_read(agent):
    line = "".join(f'{n}"\x01😀' for n in range(20_000))
    await agent.workspace.write_file("a", f"short\n{line}")
    shown = (await seen(agent.workspace, "read", path="a", offset=2))["content"]
    start, offset, column = re.fullmatch(
        r"2\t(.*)\.\.\. \[truncated\] .*offset=(\d+), column=(\d+)\)", shown
    ).groups()
    pages = await all_pages(
        agent.workspace, "read", path="a", offset=int(offset), column=int(column)
    )
    assert start + "".join(each["content"].removeprefix("2\t") for each in pages) == line
    [match] = (await seen(agent.workspace, "grep", query="15000"))["matches"]
    assert match.count("read on with offset=2") == 2


@in_agent
async def test_a_match_is_shown_even_if_its_context_cannot_be(agent):
    wide = ("\x01" * 2000 + "\n") * 12
    await agent.workspace.write_file("a", f"{wide}needle\n{wide}")
    found = await seen(agent.workspace, "grep", query="needle", context_lines=50)
    assert found["matches"][0].startswith("/a:13: needle\n[Its context is too long")
    assert "cut to 10 lines" in found["note"]


@in_agent
async def test_a_search_names_what_it_skipped_and_can_be_sent_there(agent):
    files, state = agent.workspace, state_functions(agent.workspace)
    await files.write_file("d/[big]", ("x" * 1023 + "\n") * (MAX_SEARCHED_BYTES // 1024) + "needle")
    await files.write_file("d/export", "needle\0")
    await files.write_file("elsewhere", "needle")
    await files.symlink("/elsewhere", "d/link")
    found = await seen(files, "grep", query="needle", include="d/*")
    assert [found[f"skipped_as_{why}"] for why in ("too_large", "binary", "symlinks")] == [
        ["/d/[big]"],
        ["/d/export"],
        ["/d/link"],
    ]
    for path in ("/d/[big]", "/d/link"):
        assert (await seen(files, "grep", query="needle", include=path))["count"] == 1
    assert "No file matches" in (await seen(files, "grep", query="needle", include="d"))["note"]
    assert "NUL" in (await seen(files, "read", path="d/export"))["error"]
    replaced = await state["replace_in_files"]("d/{export,link}", "needle", "pin")
    assert (replaced["binary"], replaced["symlinks"]) == (["/d/export"], ["/d/link"])


@in_agent
async def test_a_search_finds_text_that_only_looks_the_same(agent):
    files, state = agent.workspace, state_functions(agent.workspace)
    text = "café 각 が"
    apart = unicodedata.normalize("NFD", text)
    await files.write_file("a", "\n".join([text, apart, text.replace(" ", "\u00a0")]))
    for query, fixed in [(text, True), (apart, True), (r"(?P<é>CAFÉ)+ [^ ]+ が$", False)]:
        assert (await seen(files, "grep", query=query, fixed_string=fixed))["count"] == 3
    assert await state["search_text"]("a", "가") == []
    assert await state["replace_in_file"]("a", "café", "tea") == {"replaced": 3}
    assert await state["replace_in_file"]("a", " ", "_") == {"replaced": 4}


@in_agent
async def test_an_encoding_that_was_guessed_is_called_a_guess(agent):
    files = agent.workspace
    export = "Café menu\nZoë pays for a crème brûlée.\0\n\n\tretries = 1\nlast line\n"
    for data, query in [
        ("Привет, мир\n".encode("cp1251"), "мир"),
        (export.encode("cp1252"), "pay"),
    ]:
        await files.write_file_bytes("a", data)
        assert "by a guess" in (await seen(files, "read", path="a"))["format"]
        assert (await seen(files, "grep", query=query))["encoding_guessed"] == ["/a"]


@in_agent
async def test_code_is_told_where_a_list_goes_on(agent):
    state = state_functions(agent.workspace)
    await state["write_file"]("d/e/a", "x\n" * 1001)
    await state["write_file"]("z", "")
    assert (await state["search_text"]("d/e/a", "x"))[-1]["next_offset"] == 1000
    [last] = await state["search_text"]("d/e/a", "x", offset=1000)
    assert (last["line"], last.get("next_offset")) == (1001, None)
    assert (await state["search_files"]("**", "x"))["next_offset"] == 1000
    assert (await state["search_files"]("**", "x", offset=1000))["hits"] == {"/d/e/a": [last]}
    assert [each.get("next_offset") for each in await state["read_dir"](limit=1)] == [1]
    assert [each.get("next_offset") for each in await state["read_dir"](limit=2)] == [None, None]
    tree = await state["walk_tree"](max_depth=1)
    assert [each.get("truncated") for each in tree["children"]] == [True, None]
