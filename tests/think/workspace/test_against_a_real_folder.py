"""The same operations on a workspace and on a real folder have the same outcome."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import given, settings, strategies as st

from agentsrt.think.workspace.files import WorkspaceError
from support.workspaces import run_inside

names = st.sampled_from(["a", "b", "a0", "é.x"])
paths = st.lists(names, min_size=1, max_size=3).map("/".join)
texts = st.text("x\r\né", max_size=4)
operations = st.one_of(
    st.tuples(st.sampled_from(["write_file", "append_file"]), paths, texts),
    st.tuples(st.sampled_from(["mkdir", "rm"]), paths, st.booleans()),
    st.tuples(st.sampled_from(["mv", "symlink"]), paths, paths),
    st.tuples(st.just("cp"), paths, paths, st.booleans()),
)


class RealFolder:
    """The kernel decides. All that is added is the making of parents, undone on failure."""

    def __init__(self, root):
        self.root = root

    def attempt(self, name, *arguments):
        self._made = []
        try:
            getattr(self, name)(*arguments)
        except OSError:
            for folder in reversed(self._made):
                folder.rmdir()
            return False
        return True

    def _prepared(self, path, follow=False):
        path = self.root / path
        with suppress(FileNotFoundError):
            path.stat() if follow else path.lstat()
        real = Path(os.path.realpath(path if follow else path.parent))
        real = real if follow else real / path.name
        for folder in reversed(real.parents):
            if not folder.exists():
                folder.mkdir()
                self._made.append(folder)
        return real

    def write_file(self, path, text):
        self._prepared(path, follow=True).write_bytes(text.encode())

    def append_file(self, path, text):
        with self._prepared(path, follow=True).open("ab") as file:
            file.write(text.encode())

    def mkdir(self, path, recursive):
        (self._prepared(path) if recursive else self.root / path).mkdir(exist_ok=recursive)

    def rm(self, path, recursive):
        path = Path(os.path.realpath((self.root / path).parent, strict=True)) / Path(path).name
        if path.is_symlink() or not path.is_dir():
            path.unlink()
        elif recursive:
            shutil.rmtree(path)
        else:
            path.rmdir()

    def symlink(self, target, path):
        self._prepared(path).symlink_to(target)

    def mv(self, src, dest):
        (self.root / src).lstat()
        (self.root / src).rename(self._prepared(dest))

    def cp(self, src, dest, recursive):
        (self.root / src).lstat()
        source = self._prepared(src)
        if kind(source) == "directory" and not recursive:
            raise IsADirectoryError(src)
        copy = self._prepared(dest)
        pairs = [(each, copy / each.relative_to(source)) for each in [source, *below(source)]]
        for old, new in pairs:
            clash = kind(new) and (kind(old) == "directory") != (kind(new) == "directory")
            if clash or new.is_relative_to(source):
                raise OSError("cp refuses this")
        for old, new in pairs:
            if kind(old) == "directory":
                new.mkdir(exist_ok=True)
            else:
                new.unlink(missing_ok=True)
                shutil.copy(old, new, follow_symlinks=False)


def kind(path):
    if path.is_symlink():
        return "symlink"
    return "directory" if path.is_dir() else "file" if path.exists() else None


def below(folder):
    entries = sorted(folder.iterdir()) if kind(folder) == "directory" else []
    return [each for entry in entries for each in (entry, *below(entry))]


def real_view(root):
    def view(path):
        target = str(path.readlink()) if path.is_symlink() else None
        return kind(path), target, path.read_bytes() if path.is_file() else None

    return {f"/{each.relative_to(root)}": view(each) for each in below(root)}


async def our_view(files):
    seen = {}
    for each in await files.glob("**"):
        content = None
        with suppress(WorkspaceError):
            content = await files.read_file_bytes(each.path)
        assert each in await files.read_dir(each.path.rpartition("/")[0])
        assert each.size == (len(content) if each.type == "file" else 0)
        seen[each.path] = (each.type, each.target, content)
    return seen


START = [("write_file", "a/b", "one"), ("write_file", "a/a/a0", "two"), ("symlink", "a", "a0")]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(operations, min_size=10, max_size=25))
def test_a_workspace_behaves_like_a_real_folder(steps):
    async def compare(agent):
        for name, *arguments in [*START, *steps]:
            try:
                await getattr(agent.workspace, name)(*arguments)
                error = None
            except WorkspaceError as raised:
                error = raised
            assert real.attempt(name, *arguments) == (error is None), (name, arguments, error)
        assert await our_view(agent.workspace) == real_view(real.root)
        stored = agent.sql("SELECT sum(length(data)) AS n FROM agentsrt_file_pieces")[0]["n"]
        assert (stored or 0) == (await agent.workspace.get_workspace_info()).total_bytes

    with tempfile.TemporaryDirectory() as folder:
        real = RealFolder(Path(folder).resolve())
        run_inside(compare)
