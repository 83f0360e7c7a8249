"""`agentsrt export` and `agentsrt import`."""

import os
import signal
from collections.abc import Awaitable, Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

import click

from agentsrt.cli.cluster_options import URL_VARIABLE
from agentsrt.cli.serve import _data_folder

F = TypeVar("F", bound=Callable[..., Any])

DEFAULT_DATA = ".agentsrt"


class _ArchivePath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if "://" in str(value):  # Other messages name the file, and a URL may hold a password.
            self.fail("it is a URL. Name a file, and give the URL as --cluster.", param, ctx)
        return super().convert(value, param, ctx)


def store_options(command: F) -> F:
    data = click.option(
        "--data", metavar="FOLDER", help=f"A data folder. [default: {DEFAULT_DATA}]"
    )
    cluster = click.option(
        "--cluster", metavar="URL", help=f"Or a cluster's database. [default: ${URL_VARIABLE}]"
    )
    return data(cluster(command))


@click.command("export")
@click.argument("file", type=_ArchivePath(dir_okay=False, path_type=Path))
@store_options
def export(file: Path, data: str | None, cluster: str | None) -> None:
    """Write every agent to FILE, a new archive.

    A cluster may be running. A folder's server must be stopped.
    """
    store = choose_store(data, cluster)

    async def main() -> str:
        from agentsrt.runtime.archive.file import new_archive
        from agentsrt.runtime.archive.folder import export_folder

        with new_archive(file) as archive:
            if isinstance(store, Path):
                await export_folder(store, archive)
            else:
                from agentsrt.runtime.postgres.transfer import export_cluster

                await export_cluster(store, archive)
        return f"Exported {count_agents(archive.count)} from {name_of(store)} to {name_of(file)}."

    run_command(main, store)


@click.command("import")
@click.argument("file", type=_ArchivePath(exists=True, dir_okay=False, path_type=Path))
@store_options
@click.option(
    "--only",
    multiple=True,
    metavar="PATTERN",
    help="Just the agents whose CLASS/NAME matches, such as 'Chat/acme-*'. May be repeated.",
)
def import_(file: Path, data: str | None, cluster: str | None, only: tuple[str, ...]) -> None:
    """Load the agents in FILE, all or none. Nothing is overwritten.

    A folder must be a new one. A cluster may be running, and may have other agents.
    """
    store = choose_store(data, cluster)

    def wanted(root: object) -> bool:
        return not only or any(fnmatchcase(str(root), pattern) for pattern in only)

    async def main() -> str:
        from agentsrt.runtime.archive.file import open_archive
        from agentsrt.runtime.archive.folder import import_folder

        with open_archive(file, wanted) as archive:
            if isinstance(store, Path):
                await import_folder(store, archive)
            else:
                from agentsrt.runtime.postgres.transfer import import_cluster

                await import_cluster(store, archive)
        return f"Imported {count_agents(archive.count)} into {name_of(store)}."

    run_command(main, store)


def choose_store(data: str | None, cluster: str | None) -> Path | str:
    """A folder, or a cluster's URL. Without options, the one that `serve` would use."""
    from agentsrt.cli.env_file import load_env_file
    from agentsrt.cli.errors import CommandError

    if data is not None and cluster is not None:
        raise click.UsageError("Give --data or --cluster, not both.")
    if data is not None:
        return _data_folder(data)
    try:
        for problem in load_env_file(Path(".env")):
            click.echo(problem, err=True)
    except CommandError as error:
        raise click.ClickException(str(error)) from None
    url = os.environ.get(URL_VARIABLE) if cluster is None else cluster
    return _data_folder(DEFAULT_DATA) if url is None else url.strip()


def name_of(store: Path | str) -> str:
    return click.format_filename(store) if isinstance(store, Path) else "the cluster"


def run_command(main: Callable[[], Awaitable[str]], store: Path | str) -> None:
    import apsw
    import trio

    from agentsrt.runtime.errors import AgentsrtError
    from agentsrt.runtime.postgres import require_driver

    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # To clean up.
    try:
        if isinstance(store, str):
            require_driver()
        click.echo(trio.run(main))
    except (AgentsrtError, apsw.Error) as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        place = f"{click.format_filename(error.filename)}: " if error.filename else ""
        raise click.ClickException(f"{place}{error.strerror or error}.") from None


def count_agents(count: int) -> str:
    return "1 agent" if count == 1 else f"{count:,} agents"
