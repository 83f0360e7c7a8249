import runpy
import subprocess
import sys

import pytest
from click.testing import CliRunner

from agentsrt.cli import main
from support.process import AGENTSRT, PATIENCE, Server

FILES = {".gitignore", "README.md", "app.py", "test_app.py"}


@pytest.fixture
def new(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AGENTSRT_MODEL", raising=False)
    return lambda name, *options: CliRunner().invoke(main, ["new", *options, "--", name])


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE, **options)


def names_in(folder):
    return {path.name for path in folder.iterdir()}


@pytest.mark.parametrize("library", ["trio", "asyncio"])
def test_the_agent_chats_with_no_key_and_remembers_after_a_kill(new, tmp_path, library):
    assert "/agents/trip-planner/me" in new("trip-planner", "--async-library", library).output
    assert f'async_library="{library}"' in (tmp_path / "trip-planner/app.py").read_text()
    for number in (1, 2):
        with Server(tmp_path / "trip-planner", "app.py") as server:
            url = f"http://127.0.0.1:{server.port}/agents/trip-planner/me"
            chat = run(AGENTSRT, "chat", url, input="Pack socks\n")
        assert chat.stdout.startswith(f"Saved as note {number}. (This reply is scripted.")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("model", "library"), [("", "trio"), ("", "asyncio"), ("anthropic:no-key-is-set", "trio")]
)
def test_its_test_passes_and_notices_a_lost_note(new, tmp_path, monkeypatch, model, library):
    monkeypatch.setenv("AGENTSRT_MODEL", model)
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    new("test", "--async-library", library)
    pytest_there = (
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-Werror",
        "-pno:asyncio",
        tmp_path / "test",
    )
    passed = run(*pytest_there)
    assert "1 passed" in passed.stdout, passed.stdout

    app = tmp_path / "test" / "app.py"
    app.write_text(app.read_text().replace("self.set_state(", "print("))
    assert "1 failed" in run(*pytest_there).stdout


@pytest.mark.parametrize(
    ("name", "class_name", "url_class"),
    [
        ("My bot_2", "MyBot2", "my-bot2"),
        ("TripPlanner", "TripPlanner", "trip-planner"),
        ("FAQ", "Faq", "faq"),
        ("deep/er/app/", "MyApp", "my-app"),
        ("none", "MyNone", "my-none"),
    ],
)
def test_the_folder_names_the_class_and_the_url(new, tmp_path, name, class_name, url_class):
    assert f"/agents/{url_class}/me" in new(name).output
    assert names_in(tmp_path / name) == FILES
    app = runpy.run_path(tmp_path / name / "app.py")["app"]
    assert [cls.__name__ for cls in app.classes] == [class_name]
    assert app.describe_routes() == [f"/agents/{url_class}/{{name}}"]


@pytest.mark.parametrize("name", ["", " ", "9lives", "-x", "a.py", "café", 'a"b', "a\n", "a" * 65])
def test_a_bad_name_is_refused_with_a_good_one(new, tmp_path, name):
    result = new(name)
    assert (result.exit_code, names_in(tmp_path)) == (2, set())
    assert "trip-planner" in result.output


def test_nothing_is_overwritten_or_half_written(new, tmp_path):
    (tmp_path / "bot").mkdir()
    (tmp_path / "bot" / "README.md").write_text("mine")
    result = new("bot")
    assert result.exit_code == 1
    assert "already has README.md, so nothing was written" in result.output
    assert names_in(tmp_path / "bot") == {"README.md"}
    assert (tmp_path / "bot" / "README.md").read_text() == "mine"


def test_a_file_in_the_way_is_reported(new, tmp_path):
    (tmp_path / "bot").write_text("mine")
    result = new("bot")
    assert result.exit_code == 1
    assert "Cannot write" in result.output


def test_a_dot_fills_the_current_folder(new, tmp_path, monkeypatch):
    (tmp_path / "shop" / ".git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "shop")
    assert "/agents/shop/me" in new(".").output
    assert names_in(tmp_path / "shop") == FILES | {".git"}
