"""`agentsrt chaos` as a real process."""

import os
import signal
import subprocess

from support.process import AGENTSRT, PATIENCE


def environment(**added):
    ours = ("PYTEST", "PYTHON", "FORCE_COLOR", "TTY_")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
    # pytest-asyncio warns in every project that has no setting for it.
    return inherited | {"PYTEST_ADDOPTS": "-p no:asyncio"} | added


def run_chaos(folder, *arguments, program=(AGENTSRT, "chaos"), **variables):
    return subprocess.run(
        [*program, *map(str, arguments)],
        cwd=folder,
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE,
        # A test run in the background would pass on its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
