import json
import re

from hypothesis import given, settings, strategies as st

from agentsrt.think.workspace.diffs import unified_diff
from agentsrt.think.workspace.edits import apply_edit_plan, apply_edits, plan_edits
from agentsrt.think.workspace.files import Files
from support.workspaces import fails, in_agent, own_and_shared


def replace(path, search, replacement, **options):
    found = {"search": search, "replacement": replacement, "options": options}
    return {"kind": "replace", "path": path, **found}


def write(path, content):
    return {"kind": "write", "path": path, "content": content}


class OnlyFiles:
    """The sixteen methods, and nothing else of a workspace."""

    def __init__(self, files):
        vars(self).update({name: getattr(files, name) for name in vars(Files) if name[0] != "_"})


@own_and_shared
async def test_instructions_on_one_file_combine(files):
    await files.write_file("a", "\ufeffone\r\ntwo\r\n")
    await files.symlink("a", "alias")
    plan = await plan_edits(
        files,
        [
            replace("a", "one\n", "1\n1.5\n"),
            replace("/alias", r"^T(\w+)$", r"<\1>", regex=True, case_sensitive=False),
            replace("a", "absent", ""),
            write("new", "x"),
            replace("./new", "x", r"\1"),
            {"kind": "writeJson", "path": "j", "value": ["é"]},
        ],
    )
    assert (plan.total_changed, plan.total_instructions) == (5, 6)
    assert (await apply_edit_plan(files, plan, dry_run=True)).total_changed == 5
    assert not await files.exists("new")
    await apply_edit_plan(files, plan)
    assert await files.read_file("a") == "\ufeff1\r\n1.5\r\n<wo>\r\n"
    assert await files.read_file("new") == r"\1"
    assert json.loads(await files.read_file("j")) == ["é"]
    await apply_edits(files, [{"path": "a", "content": "x\ny\n"}])
    assert await files.read_file("a") == "\ufeffx\r\ny\r\n"


@own_and_shared
async def test_a_plan_is_refused_once_a_file_has_changed(files):
    plan = await plan_edits(files, [write("a", "1"), write("b", "2")])
    await files.write_file("b", "someone else's")
    with fails("ESTALE"):
        await apply_edit_plan(files, plan)
    assert not await files.exists("a")


@own_and_shared
async def test_a_failed_write_undoes_the_earlier_ones(files):
    await files.write_file("old", "kept")
    edits = [{"path": path, "content": "x"} for path in ("old", "new", "new/below")]
    for each in (files, OnlyFiles(files)):
        with fails("ENOTDIR"):
            await apply_edits(each, edits)
        assert (await files.read_file("old"), await files.read_file("new")) == ("kept", None)
    with fails("ENOTDIR"):
        await apply_edits(files, edits, rollback_on_error=False)
    assert await files.read_file("new") == "x"


@in_agent
async def test_bad_instructions_give_errors(agent):
    await agent.workspace.write_file("a", "x" * 20_000)
    for instruction, code in [
        (replace("absent", "x", "y"), "ENOENT"),
        (replace("a", "x+", r"\9", regex=True), "EINVAL"),
        (replace("a", "x", "y" * 10_000), "EFBIG"),
        (replace("a", "x+", r"\g<0>" * 100_000, regex=True), "EFBIG"),
        ({"kind": "rename", "path": "a"}, "EINVAL"),
        ({"kind": "writeJson", "path": "a", "value": float("nan")}, "EINVAL"),
    ]:
        with fails(code):
            await plan_edits(agent.workspace, [instruction])


def patched(old, diff):
    lines, out, done = old.splitlines(keepends=True), [], 0
    for line in re.findall(r".*\n(?:\\ No.*\n)?", diff)[2:]:
        line = line.removesuffix("\n\\ No newline at end of file\n")
        if hunk := re.match(r"@@ -(\d+),(\d+)", line):
            start = int(hunk[1]) - bool(int(hunk[2]))
            out, done = out + lines[done:start], start
            continue
        if line[0] != "+":
            assert lines[done] == line[1:]
            done += 1
        if line[0] != "-":
            out.append(line[1:])
    return "".join(out + lines[done:])


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("ab\n\n", max_size=60), st.text("ab\n\n", max_size=60))
def test_a_diff_turns_the_old_text_into_the_new(old, new):
    assert patched(old, unified_diff(old, new, "a", "b")) == new


def test_a_diff_is_short_when_it_can_be_and_right_when_it_cannot():
    old = "".join(f"{n}\n" for n in range(10_000))
    assert unified_diff(old, old.replace("\n5000\n", "\n"), "a", "b") == (
        "--- a\n+++ b\n@@ -4998,7 +4998,6 @@\n 4997\n 4998\n 4999\n-5000\n 5001\n 5002\n 5003\n"
    )
    new = old.replace("7", "seven")
    assert patched(old, unified_diff(old, new, "a", "b")) == new
    with fails("EFBIG"):
        unified_diff(old, old + "one more", "a", "b")
