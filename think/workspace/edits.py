"""Planned edits: see what would change, then change all of it or none."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec
import trio

from agentsrt.runtime.aio.crossing import any_library, calls_into
from agentsrt.think.workspace import json_layout, paths
from agentsrt.think.workspace.diffs import unified_diff
from agentsrt.think.workspace.files import Files, WorkspaceError, check_size, missing
from agentsrt.think.workspace.rewrites import FOR_PROGRAMS, Keeping
from agentsrt.think.workspace.search import Search, SearchOptions
from agentsrt.think.workspace.swaps import Swap, check_unchanged, fingerprint, swap
from agentsrt.think.workspace.text import MAX_TEXT_BYTES, Text, decode, load, require_text

T = TypeVar("T")

MAX_EDITS = 1000
MAX_PLAN_BYTES = 24 * 1024 * 1024


class _Instruction(msgspec.Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    path: str


class Write(_Instruction, frozen=True, tag="write"):
    content: str


class Replace(_Instruction, frozen=True, tag="replace"):
    search: str
    replacement: str
    options: SearchOptions = SearchOptions()


class WriteJson(_Instruction, frozen=True, tag="writeJson"):
    value: Any


Instruction = Write | Replace | WriteJson


class _Content(msgspec.Struct, frozen=True):
    path: str
    content: str


class Edit(msgspec.Struct, frozen=True):
    path: str
    changed: bool
    content: str
    diff: str
    based_on: str | None
    """The SHA-256 of the file before this edit, or `None` if there was no file."""
    instruction: Instruction | None = None


class EditPlan(msgspec.Struct, frozen=True):
    edits: list[Edit]
    total_changed: int
    total_instructions: int


class AppliedEdits(msgspec.Struct, frozen=True):
    dry_run: bool
    edits: list[Edit]
    total_changed: int


@any_library
async def plan_edits(files: Files, instructions: Sequence[Mapping[str, Any]]) -> EditPlan:
    """Writes nothing. Each instruction sees what those before it did."""
    return await planned(files, instructions, FOR_PROGRAMS)


async def planned(
    files: Files, instructions: Sequence[Mapping[str, Any]], keeping: Keeping
) -> EditPlan:
    draft = Draft(files)
    for each in shaped(instructions, list[Instruction]):
        before = await draft.read(each.path)
        if isinstance(each, Replace):
            if before is None:
                raise missing(each.path)
            search = Search(each.search, each.options)
            old = require_text(each.path, before)
            text, _ = await keeping.replaced(each.path, old, search, each.replacement)
        elif isinstance(each, Write):
            text = keeping.rewritten(each.path, _style_of(before), each.content)
        else:
            text = json_layout.holding(_style_of(before), each.value)
        await draft.write(each.path, text, each)
    return EditPlan(draft.edits, draft.total_changed, len(draft.edits))


@any_library
async def apply_edit_plan(
    files: Files,
    plan: EditPlan | Mapping[str, Any],
    *,
    dry_run: bool = False,
    rollback_on_error: bool = True,
) -> AppliedEdits:
    """Raises `ESTALE`, and writes nothing, if a file has changed since it was planned."""
    draft = Draft(files)
    for each in shaped(plan, EditPlan).edits:
        before = await draft.read(each.path)
        check_unchanged(each.path, each.based_on, before)
        text = _style_of(before).rewritten(each.content, own_line_ends=True)
        await draft.write(each.path, text, each.instruction)
    return await draft.apply(dry_run, rollback_on_error)


@any_library
async def apply_edits(
    files: Files,
    edits: Sequence[Mapping[str, str]],
    *,
    dry_run: bool = False,
    rollback_on_error: bool = True,
) -> AppliedEdits:
    """Write each `{path, content}`."""
    return await (await drafted(files, edits, FOR_PROGRAMS)).apply(dry_run, rollback_on_error)


async def drafted(files: Files, edits: Sequence[Mapping[str, str]], keeping: Keeping) -> "Draft":
    draft = Draft(files)
    for each in shaped(edits, list[_Content]):
        old = _style_of(await draft.read(each.path))
        await draft.write(each.path, keeping.rewritten(each.path, old, each.content))
    return draft


def shaped(value: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise WorkspaceError(f"EINVAL: the argument has the wrong shape: {error}.") from None


class Draft:
    """The files as they would be after the edits so far."""

    def __init__(self, files: Files) -> None:
        self._files = calls_into(files)
        self._real_paths: dict[str, str] = {}
        self._contents: dict[str, bytes | None] = {}
        self._swaps: list[Swap] = []
        self._size = 0
        self.edits: list[Edit] = []

    @property
    def total_changed(self) -> int:
        return len(self._swaps)

    async def read(self, path: str) -> bytes | None:
        if path not in self._real_paths:
            info = await self._files.stat(path)
            real = self._real_paths[path] = info.path if info else paths.normalise(path)
            if real not in self._contents:
                self._contents[real] = await load(self._files, path) if info else None
        return self._contents[self._real_paths[path]]

    async def forget(self, path: str) -> None:
        """Free the memory of a file that was read and will not be edited."""
        del self._contents[self._real_paths.pop(path)]
        await trio.lowlevel.checkpoint()

    async def write(self, path: str, text: Text, instruction: Instruction | None = None) -> None:
        if len(self.edits) == MAX_EDITS:
            raise WorkspaceError(f"E2BIG: at most {MAX_EDITS:,} edits go together. Split them up.")
        before, after = await self.read(path), text.encode()
        self._size += len(after)
        check_size(path, len(after), MAX_TEXT_BYTES)
        check_size("this set of edits", self._size, MAX_PLAN_BYTES)
        try:
            diff = unified_diff(_style_of(before).raw, text.raw, path, path)
        except WorkspaceError:
            diff = (
                f"{path} has too many lines for a diff, so none is shown. "
                "Compare its content before and after instead.\n"
            )
        based_on = fingerprint(before)
        self.edits.append(Edit(path, before != after, text.raw, diff, based_on, instruction))
        if before != after:
            self._swaps.append(Swap(path, based_on, after))
            self._contents[self._real_paths[path]] = after
        await trio.lowlevel.checkpoint()

    async def apply(self, dry_run: bool, rollback_on_error: bool) -> AppliedEdits:
        if not dry_run:
            for together in [self._swaps] if rollback_on_error else [[s] for s in self._swaps]:
                await swap(self._files, together)
        return AppliedEdits(dry_run, self.edits, self.total_changed)


def _style_of(data: bytes | None) -> Text:
    return decode(data or b"") or Text()
