"""The programs in each release's manual still run, on today's code."""

import shutil
import sys

import pytest
from upgrade.releases import COMMITS, unpack_source

from support.chaos import run_chaos


@pytest.mark.exhaustive
@pytest.mark.parametrize("release", COMMITS)
def test_its_examples_run(release, tmp_path):
    unpack_source(release, tmp_path)
    shutil.rmtree(tmp_path / "src")
    (tmp_path / "tests/conftest.py").unlink()
    ran = run_chaos(
        tmp_path, "tests/test_docs.py", "-kexamples_run", program=(sys.executable, "-m", "pytest")
    )
    assert (ran.returncode, " passed" in ran.stdout) == (0, True), ran.stdout
