"""`agentsrt erase-class` and `agentsrt move-class` on folders. Clusters are in tests/cluster."""

import os
import shutil
import time
from itertools import count

import pytest
import trio

from agentsrt.runtime.backend.local import LocalBackend
from agentsrt.runtime.backend.real_disk import RealDisk
from agentsrt.runtime.errors import DataFolderError
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.node import open_node
from agentsrt.runtime.settings import Settings
from agentsrt.runtime.world import World
from support.archives import contents_of
from support.class_changes import (
    CLASSES,
    SECRET,
    Home,
    Letter,
    check_erased,
    check_moved,
    command,
    populate,
)

MOVE, ERASE = ["move-class", "Draft", "Letter"], ["erase-class", "Draft"]


def serve(folder, work, hours_ahead=0):
    async def main():
        world = World()
        world.now = lambda: time.time() + 3600 * hours_ahead
        backend = LocalBackend(RealDisk(folder), world.now)
        async with open_node(CLASSES, backend, world, Settings()) as node:
            return await work(node)

    Home.reminded.clear()
    return trio.run(main)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    serve(folder := tmp_path_factory.mktemp("original"), populate)
    (folder / "reserve").unlink()
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


def test_a_move_takes_data_facets_jobs_and_listings_along(folder):
    code, output = command(*MOVE, "--data", folder, input="y\n")
    assert code == 0
    assert "moves 3 agents of the class Draft" in output
    assert "Draft/top/Home/below -> Letter/top/Home/below" in output
    assert command(*MOVE, "--data", folder, "--yes")[0] == 0
    assert command("repair", "--data", folder, "--rebuild")[0] == 0
    serve(folder, check_moved, hours_ahead=2)


def test_erased_data_is_in_no_file(folder):
    assert command(*ERASE, "--data", folder, "--yes")[1].endswith("Erased Draft.\n")
    for path, content in contents_of(folder).items():
        assert SECRET.encode() not in (content or b""), path
        assert b"Draft" not in (content or b""), path
    code, output = command(*ERASE, "--data", folder, "--yes")
    assert (code, "Nothing to do" in output) == (0, True)
    serve(folder, check_erased, hours_ahead=2)


@pytest.mark.parametrize(
    ("arguments", "answer", "said"),
    [
        (ERASE, "", "add --yes"),
        (ERASE, "\n", "This erases 3 agents"),
        (MOVE, "n\n", "Nothing was changed"),
        (["erase-class", "darft", "--yes"], "", "Did you mean 'Draft'?"),
        (["move-class", "Draft", "Draft", "--yes"], "", "the same class"),
        (["move-class", "Draft", "", "--yes"], "", "give a class's stored name"),
        (["erase-class", "postgresql://me:word@db/x"], "", "give the URL as --cluster"),
    ],
)
def test_nothing_changes_without_consent_or_for_a_slip(folder, arguments, answer, said):
    before = contents_of(folder)
    code, output = command(*arguments, "--data", folder, input=answer)
    assert code != 0
    assert said in output
    assert contents_of(folder) == before


def test_a_move_never_overwrites(folder):
    serve(folder, lambda node: node.get(Letter, "top").note("mine"))
    before = contents_of(folder)
    code, output = command(*MOVE, "--data", folder, "--yes")
    assert (code, "would become 'Letter/top', which is taken" in output) == (1, True)
    assert contents_of(folder) == before


def test_a_folder_that_is_served_or_is_none_is_left_alone(folder):
    arguments = (*ERASE, "--data", folder, "--yes")
    code, output = serve(folder, lambda node: trio.to_thread.run_sync(command, *arguments))
    assert (code, "in use by another agentsrt process. Stop that one" in output) == (1, True)
    assert "not a data folder" in command(*ERASE, "--data", folder / "typo", "--yes")[1]
    assert not (folder / "typo").exists()


def test_a_lost_file_stops_a_move_midway_without_harm_but_can_be_erased(folder):
    (folder / f"actors/{ActorId('Draft', 'top').hex}.db").unlink()
    before = contents_of(folder)
    code, output = command(*MOVE, "--data", folder, "--yes")
    assert (code, "Draft/top has lost data" in output) == (1, True)
    assert contents_of(folder) == before
    assert command(*ERASE, "--data", folder, "--yes")[0] == 0
    serve(folder, check_erased)


class Killed(BaseException):
    pass


def is_killed_at(step, arguments, folder):
    """From that change to the folder on, none has any effect: not even those that tidy up."""
    steps = count()

    def mortal(function):
        def call(*args, **kwargs):
            if next(steps) >= step:
                raise Killed
            return function(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("unlink", "replace", "mkdir", "rmdir", "fsync"):
            patch.setattr(os, name, mortal(getattr(os, name)))
        try:
            assert command(*arguments, "--data", folder, "--yes")[0] == 0
        except Killed:
            return True
    return False


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("arguments", "check", "stride"), [(MOVE, check_moved, 2), (ERASE, check_erased, 3)]
)
def test_a_change_that_is_killed_is_finished_by_running_it_again(
    original, folder, arguments, check, stride
):
    def files(folder):
        return {path.name: path.read_bytes() for path in folder.glob("**/*.db*")}

    assert command(*arguments, "--data", folder, "--yes")[0] == 0
    before, after = files(original), files(folder)
    for step in count(1, stride):
        shutil.rmtree(folder)
        shutil.copytree(original, folder)
        if not is_killed_at(step, arguments, folder):
            break
        if files(folder) not in (before, after):
            with pytest.raises(DataFolderError, match="Run the same `agentsrt erase-class`"):
                serve(folder, check)
        if not (folder / "node.db").exists():
            other = command("erase-class", "Home", "--data", folder, "--yes")
            assert f"First run `agentsrt {' '.join(arguments)}`" in other[1]
        assert command(*arguments, "--data", folder, "--yes")[0] == 0
        assert files(folder) == after
    assert step > 20
