import base64
import codecs

import trio

from agentsrt.agents.chat.messages.tool_states import bounded_output
from agentsrt.think.workspace import search
from agentsrt.think.workspace.files import FileInfo
from agentsrt.think.workspace.tools import MAX_MEDIA_BYTES, workspace_tools
from support.workspaces import in_agent, own_and_shared, use

PNG = b"\x89PNG\r\n\x1a\n"


async def error_of(files, tool, /, **input):
    return (await use(files, tool, **input))["error"].partition(":")[0]


def test_only_the_tools_that_change_nothing_may_be_repeated():
    tools = workspace_tools(None)
    assert [each.name for each in tools if each.idempotent] == ["read", "list", "find", "grep"]
    assert [each.name for each in tools if not each.idempotent] == ["write", "edit", "delete"]


@own_and_shared
async def test_the_tools_work_together(files):
    written = await use(files, "write", path="d/a.txt", content="one\nTwo é\nthree\n")
    assert written == {"path": "d/a.txt", "bytes_written": 17, "lines": 3}
    read = await use(files, "read", path="d/a.txt", offset=2, limit=1)
    assert read == {"path": "d/a.txt", "content": "2\tTwo é", "total_lines": 3, "next_offset": 3}
    assert (await use(files, "list", path="d"))["entries"] == ["a.txt (17 bytes)"]
    assert (await use(files, "find", pattern="**"))["files"] == ["/d/", "/d/a.txt"]
    assert (await use(files, "grep", query="^t.o", context_lines=1))["matches"] == [
        "/d/a.txt:1- one\n/d/a.txt:2: Two é\n/d/a.txt:3- three"
    ]
    assert (await use(files, "grep", query="t.o", fixed_string=True))["count"] == 0
    assert (await use(files, "grep", query="two", case_sensitive=True))["count"] == 0
    assert await error_of(files, "delete", path="d") == "ENOTEMPTY"
    assert await error_of(files, "read", path="d") == "EISDIR"
    assert await use(files, "delete", path="d", recursive=True) == {"deleted": "d"}
    assert await error_of(files, "read", path="d/a.txt") == "ENOENT"


@in_agent
async def test_results_are_bounded_and_say_so(agent):
    files = agent.workspace
    await files.write_file("wide", ("\x01" * 3000 + "needle\n") * 400)
    for n in range(201):
        await files.write_file(f"many/{n}", "hay")
    read = await use(files, "read", path="wide")
    assert bounded_output(read) is read
    assert read["next_offset"] == read["content"].count("[truncated]") + 1
    wide = await use(files, "grep", query="needle", include="many/0")
    assert wide == {"query": "needle", "count": 0, "matches": []}
    found = await use(files, "grep", query="hay")
    assert (found["count"], found["truncated"]) == (200, True)
    assert found.get("skipped_as_too_large") is None
    assert (await use(files, "grep", query="needle"))["skipped_as_too_large"] == ["/wide"]
    assert (await use(files, "find", pattern="many/*"))["truncated"]
    assert (await use(files, "list", path="many"))["next_offset"] == 200


@in_agent
async def test_images_become_media_and_other_binaries_an_error(agent):
    files, largest = agent.workspace, PNG.ljust(MAX_MEDIA_BYTES, b"\0")
    await files.write_file_bytes("misnamed.jpg", largest)
    await files.write_file_bytes("huge.png", largest + b"\0")
    await files.write_file_bytes("program", b"\x7fELF\0\xff")
    read = await use(files, "read", path="misnamed.jpg")
    url = "data:image/png;base64," + base64.b64encode(largest).decode()
    assert read == {"path": "misnamed.jpg", "media": {"url": url, "mediaType": "image/png"}}
    assert bounded_output(read) is read
    assert await error_of(files, "read", path="huge.png") == "EFBIG"
    assert await error_of(files, "read", path="program") == "EILSEQ"
    assert await error_of(files, "edit", path="program", old_string="E", new_string="") == "EILSEQ"
    assert (await use(files, "grep", query="ELF"))["count"] == 0


@in_agent
async def test_an_edit_needs_exactly_one_place(agent):
    async def edit(old, new):
        return await use(agent.workspace, "edit", path="a", old_string=old, new_string=new)

    assert (await edit("", "aaa\n\t x  =\t1   # why\n"))["created"]
    assert "EEXIST" in (await edit("", "again"))["error"]
    assert "2 times" in (await edit("aa", "b"))["error"]
    assert "not in the file" in (await edit("z", "b"))["error"]
    assert (await edit("x = 1", r"x = \1"))["fuzzy_match"]
    assert await agent.workspace.read_file("a") == "aaa\n\t x  =\t\\1   # why\n"


@in_agent
async def test_an_edit_keeps_line_ends_encoding_and_byte_order_mark(agent):
    files = agent.workspace
    for mark, encoding in [
        (b"", "utf-8"),
        (b"", "cp1252"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
    ]:
        for end in ("\n", "\r\n", "\r"):
            await files.write_file_bytes("a", mark + f"é{end}b{end}c".encode(encoding))
            assert (await use(files, "read", path="a"))["content"] == "1\té\n2\tb\n3\tc"
            await use(files, "edit", path="a", old_string="é\nb", new_string="€\n1\n2")
            expected = mark + f"€{end}1{end}2{end}c".encode(encoding)
            assert await files.read_file_bytes("a") == expected
    await files.write_file("mixed", "a\nb\r\nc\n")
    await use(files, "edit", path="mixed", old_string="b", new_string="1\n2")
    assert await files.read_file("mixed") == "a\n1\r\n2\r\nc\n"


@own_and_shared
async def test_edits_made_at_once_are_all_kept(files):
    async def edit(letter):
        await use(files, "edit", path="a", old_string=letter, new_string=letter.upper())

    await files.write_file("a", "abcdefgh")
    async with trio.open_nursery() as nursery:
        for letter in "abcdefgh":
            nursery.start_soon(edit, letter)
    assert await files.read_file("a") == "ABCDEFGH"


@in_agent
async def test_bad_patterns_give_errors(agent):
    files = agent.workspace
    await files.write_file("a" * 255, "a")
    for query in ["(", "", "(" * 900 + ")" * 900, "((a{999}){999}){999}", "(?x)a{9 999 999}"]:
        assert await error_of(files, "grep", query=query) == "EINVAL", query
    for pattern in ["{a,b}" * 30, "*" * 5000, "\0"]:
        assert "error" in await use(files, "find", pattern=pattern)
    assert (await use(files, "find", pattern="*a" * 100 + "b"))["count"] == 0


@in_agent
async def test_long_plain_text_is_found_but_a_long_pattern_is_refused(agent):
    text = "a" * 2500 + " (b) " * 500
    await agent.workspace.write_file("a", f"{text[:-1]}\nx{text}")
    found = await use(agent.workspace, "grep", query=text, fixed_string=True)
    assert [each[:5] for each in found["matches"]] == ["/a:2:"]
    assert await error_of(agent.workspace, "grep", query=text) == "EINVAL"


class OneFile:
    async def glob(self, pattern):
        return [FileInfo("/a", "a", "file", "text/plain", 61, 0, 0)]

    async def read_file_bytes(self, path):
        return b"a" * 60 + b"!"


async def test_other_work_goes_on_while_a_pattern_runs_out_of_time(monkeypatch):
    monkeypatch.setattr(search, "MAX_MATCH_SECONDS", 0.2)
    limiter, ran_meanwhile = trio.to_thread.current_default_thread_limiter(), []

    async def other_work():
        while not limiter.borrowed_tokens:
            await trio.lowlevel.checkpoint()
        ran_meanwhile.append(True)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(other_work)
        assert await error_of(OneFile(), "grep", query="(a|aa)+$") == "ETIMEDOUT"
        nursery.cancel_scope.cancel()
    assert ran_meanwhile
