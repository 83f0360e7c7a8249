"""What an earlier release stored can be moved to another class, and cloned."""

import pytest
from upgrade import app
from upgrade.clients import OFFICE_REPORT, PLAIN_TEXTS
from upgrade.releases import COMMITS, unpack_folder

from agentsrt.testing import simulate
from support.class_changes import command


@pytest.mark.exhaustive
@pytest.mark.parametrize("release", COMMITS)
def test_an_earlier_releases_folder_is_whole_after_a_move_there_and_back(release, tmp_path):
    async def all_is_there(sim):
        assert await sim.get(app.Plain, "main").report() == PLAIN_TEXTS
        assert await sim.get(app.Office, "main").report() == OFFICE_REPORT

    unpack_folder(release, tmp_path)
    for old, new in [("Office", "A"), ("Clerk", "B"), ("A", "Office"), ("B", "Clerk")]:
        code, output = command("move-class", old, new, "--data", tmp_path, "--yes")
        assert (code, "Moved" in output) == (0, True)
    simulate(app.app, all_is_there, data=tmp_path)


def test_a_facet_of_the_first_format_is_cloned_whole(tmp_path):
    async def clone_the_clerk(office):
        office.clone_sub_agent(app.Clerk, "ada", "twin")
        return [
            await (await office.sub_agent(app.Clerk, name)).recall() for name in ("twin", "ada")
        ]

    async def scenario(sim):
        found = await sim.run_inside(sim.id_of(app.Office, "main"), clone_the_clerk)
        assert found == [OFFICE_REPORT["clerk"]] * 2

    unpack_folder("format_1", tmp_path)
    simulate(app.app, scenario, data=tmp_path)
