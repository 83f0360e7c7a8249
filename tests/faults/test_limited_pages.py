"""A low limit on each client's rate leaves room for a browser to load the product's own pages."""

import httpx

from agentsrt.console import pages
from support.process import COUNTER_APP, PATIENCE, Server, write_files

SETTINGS = "from agentsrt import Settings\napp = App(Counter, settings=Settings(max_client_rate=1))"


def test_every_file_of_the_console_and_the_browser_client_loads_at_once(tmp_path):
    write_files(tmp_path, {"app.py": COUNTER_APP + SETTINGS})
    paths = [
        f"{name}/{file.name}"
        for name, folder in pages.FOLDERS.items()
        for file in folder.iterdir()
        if file.suffix in (".js", ".css")
    ]
    with Server(tmp_path, "app.py") as server:
        url = f"http://127.0.0.1:{server.port}/_agentsrt/"
        with httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE, verify=False) as browser:
            assert {browser.get(path).status_code for path in ["", *paths]} == {200}
