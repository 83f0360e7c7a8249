"""`agentsrt serve`: its options, and what must happen before the app is imported."""

import os
import random
import resource
from pathlib import Path

import click

from agentsrt.cli.start_up import importing_for_good, tune_sqlite

OPEN_FILES_WANTED = (1_048_576, 65_536, 10_240)
"""Tried in turn: macOS reports no hard limit, yet refuses the larger ones."""
RANDOM_SEEDS = 1_000_000


class _ServeCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # The seed is optional, and click would take whatever follows --chaos for it, even APP.
        filled = list(args)
        for index, argument in enumerate(args[: args.index("--")] if "--" in args else args):
            if argument == "--chaos" and not "".join(args[index + 1 : index + 2]).isdecimal():
                filled[index] = f"--chaos={random.randrange(RANDOM_SEEDS)}"
        return super().parse_args(ctx, filled)


@click.command(cls=_ServeCommand, context_settings={"show_default": True})
@click.argument("app")
@click.option(
    "--host",
    default="127.0.0.1",
    help="The address to listen on. With 0.0.0.0, anyone who can reach the machine can connect.",
)
@click.option(
    "--port",
    default=8787,
    type=click.IntRange(0, 65535),
    help="The port to listen on. 0 picks a free one.",
)
@click.option(
    "--data",
    default=".agentsrt",
    metavar="FOLDER",
    help="The folder that stores the agents. It is created if missing, and only one server can "
    "use it at a time.",
)
@click.option(
    "--cluster",
    metavar="URL",
    help="Store agents in this PostgreSQL database, shared with other nodes; --data is then a "
    "cache. Set AGENTSRT_CLUSTER instead to keep the password out of the process list.",
)
@click.option(
    "--advertise",
    metavar="HOST[:PORT]",
    help="The address at which other nodes reach this one, if it is not where this one listens. "
    "Or set AGENTSRT_ADVERTISE.",
)
@click.option(
    "--forward-only",
    is_flag=True,
    help="Run no agents here, and forward everything to the cluster's other nodes.",
)
@click.option(
    "--cluster-cert",
    metavar="FILE",
    help="This node's PEM certificate for TLS between nodes, followed by any intermediate ones. "
    "Or set AGENTSRT_CLUSTER_CERT.",
)
@click.option(
    "--cluster-key",
    metavar="FILE",
    help="The certificate's private key, with no passphrase. Or set AGENTSRT_CLUSTER_KEY.",
)
@click.option(
    "--cluster-ca",
    metavar="FILE",
    help="The certificates of the authorities that sign nodes' certificates. Or set "
    "AGENTSRT_CLUSTER_CA.",
)
@click.option("--reload", is_flag=True, help="Load the new code whenever you save a Python file.")
@click.option(
    "--chaos",
    type=click.IntRange(0),
    metavar="[SEED]",
    help="Reset agents and drop connections at random. Never use it with real users.",
)
@click.option("--no-console", is_flag=True, help="Do not serve the console at /_agentsrt/.")
@click.option(
    "--log-format",
    default="text",
    type=click.Choice(["text", "json"], case_sensitive=False),
    help="Log readable text, or one JSON object on each line.",
)
@click.option(
    "--log-level",
    default="info",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    help="The lowest level of event to log.",
)
def serve(
    app: str,
    host: str,
    port: int,
    data: str,
    cluster: str | None,
    advertise: str | None,
    forward_only: bool,
    cluster_cert: str | None,
    cluster_key: str | None,
    cluster_ca: str | None,
    reload: bool,
    chaos: int | None,
    no_console: bool,
    log_format: str,
    log_level: str,
) -> None:
    """Serve an app's agents over HTTP and WebSocket.

    APP is a file (app.py) or a module (package.module). The server uses its variable `app`, or else
    its only App. Add :name to choose another variable, as in app.py:staging. A file can import the
    modules beside it and its own package. A module is imported from the current folder.

    The exit status is 0 after a clean stop, 1 if the server could not start or did not stop in
    time, 2 for a bad option, and 130 or 143 after a second Ctrl-C or SIGTERM. If C code holds
    Python's interpreter lock past the deadline for stopping, SIGALRM kills the process.
    """
    # Imported here so that --help and usage errors answer at once.
    with importing_for_good():
        tune_sqlite()
        from agentsrt.cli.app_source import AppSource
        from agentsrt.cli.cluster_options import read_cluster_options
        from agentsrt.cli.env_file import load_env_file
        from agentsrt.cli.errors import CommandError
        from agentsrt.cli.output import start_output
        from agentsrt.cli.serving import Options, serve_until_signalled
        from agentsrt.runtime.errors import DataFolderError

    output = start_output(as_json=log_format == "json", level=log_level)
    try:
        for problem in load_env_file(Path(".env")):
            output.warn("env:problem", problem)
        options = Options(
            host=host.strip("[]"),
            port=port,
            data=_data_folder(data),
            reload=reload,
            chaos_seed=chaos,
            console=not no_console,
            cluster=read_cluster_options(
                cluster, advertise, forward_only, (cluster_cert, cluster_key, cluster_ca)
            ),
        )
        os.environ["AGENTSRT_DATA"] = str(options.data)
        os.environ["AGENTSRT_HOST"] = options.host
        os.environ["AGENTSRT_HAS_CONSOLE"] = "1" if options.console else ""
        _check_public_url()
        _raise_open_file_limit()
        serve_until_signalled(AppSource(app), options, output)
    except (CommandError, DataFolderError) as error:
        output.error("server:failed", str(error))
        raise SystemExit(1) from None


def _data_folder(given: str) -> Path:
    if not given.strip():  # Most likely an unset shell variable, not a wish for the current folder.
        raise click.BadParameter("it is empty. Name a folder.", param_hint="--data")
    if "://" in given:  # Messages name the folder, and a URL may hold a password.
        raise click.BadParameter("it is a URL. Give it as --cluster.", param_hint="--data")
    return Path(os.path.realpath(os.path.expanduser(given)))  # noqa: PTH111 (Path's may raise)


def _check_public_url() -> None:
    from agentsrt.agents.public_url import configured_public_url
    from agentsrt.cli.errors import CommandError

    try:
        configured_public_url()
    except ValueError as error:
        raise CommandError(str(error)) from None


def _raise_open_file_limit() -> None:
    """Each socket and each awake agent holds files, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in OPEN_FILES_WANTED:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or soft >= allowed:
            return
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
        except (ValueError, OSError):
            continue
        return
