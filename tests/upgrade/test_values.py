"""Values that are more than plain data, between this release and the earlier ones."""

import json
import subprocess
import sys

import pytest
from upgrade.releases import command_of, data_written_by

from support.process import AGENTSRT

pytestmark = pytest.mark.exhaustive

PROGRAM = """
import json, sys, trio
from datetime import date, datetime
from zoneinfo import ZoneInfo
from agentsrt import Agent, App, open_runtime

VALUE = {"at": datetime(2026, 7, 1, 0, 30, tzinfo=ZoneInfo("Europe/Berlin")), "days": {date.max}}

class Diary(Agent):
    async def job(self, payload): ...

    async def write(self):
        self.ctx.storage.kv.put("value", VALUE)
        self.ctx.storage.kv.put("pair", (1, 2))
        self.set_state(VALUE)
        self.schedule(10**6, self.job, VALUE)

    async def replace(self):
        self.ctx.storage.kv.put("pair", [1, 2, 3])

    async def read(self):
        kv, [job] = self.ctx.storage.kv, self.list_schedules()
        days = kv.get("value", type=dict[str, object])["days"]
        found = kv.get("value"), self.state, job.payload, days, kv.get("pair")
        print(json.dumps(list(map(repr, found))))

async def main():
    async with open_runtime(App(Diary), data=sys.argv[1]) as runtime:
        for method in sys.argv[2:] or ["write"]:
            await getattr(runtime.get(Diary, "a"), method)()

trio.run(main)
"""


def run(data, *methods, source=None):
    """What `read` found, on this release or on the one whose source is given."""
    program = f"import sys; sys.path.insert(0, {str(source)!r})\n{PROGRAM}" if source else PROGRAM
    return json.loads(subprocess.check_output([sys.executable, "-c", program, data, *methods]))


@pytest.mark.parametrize("release", ["format_1", "34296bc"])
def test_what_an_earlier_release_stored_reads_as_it_did_there(release, tmp_path):
    data = data_written_by(release, PROGRAM, tmp_path)
    there = run(data, "read", source=tmp_path / "release" / "src")
    assert "Berlin" not in str(there)
    assert run(data, "read") == there


def test_an_earlier_release_reads_our_values_as_it_reads_its_own(tmp_path):
    command_of("34296bc", tmp_path / "release")
    source, data = tmp_path / "release" / "src", tmp_path / "ours"
    its_own = run(tmp_path / "its", "write", "read", source=source)
    ours = run(data, "write", "read")
    assert str(ours).count("Berlin") == 3
    assert run(data, "read", "replace", source=source) == its_own
    assert run(data, "read") == [*ours[:-1], "[1, 2, 3]"]


def test_inspect_shows_plain_json_and_an_export_keeps_everything(tmp_path):
    def command(*arguments):
        return subprocess.check_output([AGENTSRT, *arguments], cwd=tmp_path, text=True)

    ours = run(tmp_path / "data", "write", "read")
    shown = json.loads(command("inspect", "Diary/a", "--data", "data", "--json"))
    assert shown["state"] == {"at": "2026-07-01T00:30:00+02:00", "days": ["9999-12-31"]}
    command("export", "archive", "--data", "data")
    command("import", "archive", "--data", "copy")
    assert run(tmp_path / "copy", "read") == ours
