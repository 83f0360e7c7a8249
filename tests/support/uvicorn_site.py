"""A folder's `main:site` under a real uvicorn."""

import socket
import subprocess
import sys
from contextlib import contextmanager

from support.chaos import environment
from support.process import PATIENCE


@contextmanager
def under_uvicorn(folder, loop="uvloop"):
    """Gives its URL. Its output goes to the file `log`."""
    with socket.create_server(("127.0.0.1", 0)) as listener, (folder / "log").open("w") as log:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        process = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "main:site", "--fd", str(fd), "--loop", loop],
            cwd=folder,
            env=environment(PAYMENTS_URL=f"{url}/demo-payments", NO_PROXY="127.0.0.1"),
            pass_fds=[fd],
            stdout=log,
            stderr=log,
        )
        try:
            yield url
        finally:
            process.terminate()
            process.wait(PATIENCE)
