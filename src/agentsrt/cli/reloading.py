"""`--reload`: turns saved Python files into code updates.

Folders are watched one by one, since a recursive watch would take in virtualenvs and every
write to the data folder. The watcher only says when to look: what changed is read from the
files' stamps, so a save that lands while the watch is being set up is not missed.
"""

import os
from collections.abc import Callable
from contextlib import aclosing, suppress
from pathlib import Path

import trio
import watchfiles

from agentsrt.agents.app import App
from agentsrt.cli.app_source import AppSource
from agentsrt.cli.earlier_code import free_earlier_code
from agentsrt.cli.errors import CommandError
from agentsrt.cli.output import Output
from agentsrt.runtime.diagnostics.user_code import is_users

MAX_FOLDERS = 1000
"""Of the app's own folder, nearest first. Those it imports from are always watched."""
RECHECK_MS = 500
_NOT_SOURCE = {"__pycache__", "node_modules"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


class Reloader:
    """Make it before the app is first imported: it notices what is saved from then on."""

    def __init__(self, source: AppSource, data: Path, output: Output) -> None:
        self._source = source
        self._data = data
        self._output = output
        self._folders = self._own_folders()
        self._stamps = _stamps_in(self._folders)

    async def run(self, update_code: Callable[[App], object]) -> None:
        while True:
            try:
                await self._watch_until_folders_change(update_code)
            except FileNotFoundError:  # A folder went between listing it and watching it.
                await trio.sleep(RECHECK_MS / 1000)
                self._look(update_code)
            except (OSError, RuntimeError) as error:
                self._output.error(
                    "reload:stopped",
                    f"Cannot watch for changes: {error}. The server runs on without reloading; "
                    "set WATCHFILES_FORCE_POLLING=1 and restart it.",
                )
                return

    async def _watch_until_folders_change(self, update_code: Callable[[App], object]) -> None:
        watched = self._folders
        batches = watchfiles.awatch(
            *watched,
            recursive=False,
            watch_filter=lambda _, path: path.endswith(".py") or self._may_hold_source(Path(path)),
            ignore_permission_denied=True,
            rust_timeout=RECHECK_MS,
            yield_on_timeout=True,
        )
        is_first = True
        async with aclosing(batches):
            async for changes in batches:
                if changes or is_first:
                    self._look(update_code)
                is_first = False
                if self._folders != watched:
                    return

    def _look(self, update_code: Callable[[App], object]) -> None:
        own = self._own_folders()
        # Folders once imported from stay, or mending a broken edit in one could go unseen.
        self._folders = own | {folder for folder in self._folders if folder.is_dir()}
        stamps = _stamps_in(self._folders)
        changed = sorted({file for file, _ in stamps.items() ^ self._stamps.items()})
        self._stamps = stamps
        if changed:
            self._reload(changed, update_code)
        imported_from = {source.parent for source in self._source.users_modules().values()}
        added = {each for each in imported_from - self._folders if self._may_hold_source(each)}
        self._folders |= added
        self._stamps |= _stamps_in(added)

    def _reload(self, changed: list[Path], update_code: Callable[[App], object]) -> None:
        free_earlier_code()
        try:
            with self._source.load_afresh(changed) as app:
                update_code(app)
        except Exception as error:
            reason = error if isinstance(error, CommandError) else f"Cannot update: {error}"
            self._output.error("reload:failed", f"{reason} The old code is still serving.")
        else:
            names = [os.path.relpath(file, self._source.root) for file in changed]
            self._output.tell("reload:done", f"Reloaded: {', '.join(names)}", files=names)

    def _own_folders(self) -> set[Path]:
        folders = [self._source.root]
        for folder in folders:
            with suppress(OSError):
                folders += filter(self._may_hold_source, sorted(folder.iterdir()))
            if len(folders) >= MAX_FOLDERS:
                break
        return set(folders[:MAX_FOLDERS])

    def _may_hold_source(self, path: Path) -> bool:
        if path.name.startswith(".") or path.name in _NOT_SOURCE or path == self._data:
            return False
        try:
            is_folder = path.is_dir() and not path.is_symlink()
            is_environment = is_folder and any((path / m).exists() for m in _ENVIRONMENT_MARKS)
        except OSError:
            return False
        return is_folder and not is_environment and is_users(path)


def _stamps_in(folders: set[Path]) -> dict[Path, tuple[int, int, int]]:
    stamps = {}
    for folder in folders:
        with suppress(OSError):
            for file in folder.glob("[!.]*.py"):  # Editors' lock files start with a dot.
                with suppress(OSError):
                    status = file.stat()
                    stamps[file] = (status.st_mtime_ns, status.st_ctime_ns, status.st_size)
    return stamps
