"""A real file system that is small enough to fill."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest


@contextmanager
def disk_of(size, folder):
    if sys.platform != "linux":
        pytest.skip("Only Linux has tmpfs.")
    folder.mkdir()
    as_root = ["sudo", "--non-interactive"] if os.geteuid() else []
    mount = [*as_root, "mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
    assert subprocess.run(mount).returncode == 0, "This test must be able to mount a tmpfs."
    try:
        yield folder
    finally:
        subprocess.run([*as_root, "umount", folder], check=True)


def take_all_room(disk):
    with suppress(OSError), (disk / "other").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
