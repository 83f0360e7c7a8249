"""`agentsrt acp`: what an editor launches to talk to an agent."""

import os
from functools import partial
from pathlib import Path

import click
import trio

from agentsrt.agents.app import App, routing_of
from agentsrt.agents.client.errors import ClientConnectionError
from agentsrt.agents.client.waiting import background
from agentsrt.agents.hosting import open_runtime
from agentsrt.channels.acp.bridge.editor import Editor
from agentsrt.channels.acp.bridge.embedded import connect_embedded
from agentsrt.channels.acp.bridge.relay import Relay
from agentsrt.channels.acp.bridge.target import Target
from agentsrt.cli.errors import CommandError
from agentsrt.cli.remote import BROKEN_PIPE, INTERRUPTED, harmless
from agentsrt.runtime.errors import DataFolderError

DEFAULT_DATA = ".agentsrt"


def _to_headers(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in each for each in given):
        raise click.BadParameter("write it as NAME=VALUE.")
    return {name.strip(): value for name, _, value in (each.partition("=") for each in given)}


@click.command(context_settings={"allow_extra_args": True})
@click.argument("agent", metavar="URL|APP")
@click.option("--as", "participant", metavar="NAME", help="Sent as the query parameter `as`.")
@click.option(
    "--header",
    "headers",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_to_headers,
    help="With a URL: send this header. May be repeated.",
)
@click.option("--allow-plaintext", is_flag=True, help="With a URL: send credentials over ws://.")
@click.option("--data", metavar="FOLDER", help=f"With an APP: its data.  [default: {DEFAULT_DATA}]")
def acp(
    agent: str,
    participant: str | None,
    headers: dict[str, str],
    allow_plaintext: bool,
    data: str | None,
) -> None:
    """Speak the Agent Client Protocol on stdin and stdout, for an editor.

    Give the URL of a running agent's ACP channel, or an APP (app.py, or package.module:name)
    to run in this process.
    """
    # click's own complaint would quote them, and half of an unquoted header is a secret.
    if click.get_current_context().args:
        raise click.UsageError("Give one URL or APP, and quote values that hold spaces.")
    if "://" in agent or "?" in agent:
        if data is not None:
            raise click.UsageError("--data goes with an APP. A server has its own data folder.")
        run = partial(_bridge, _target(agent, participant, headers, allow_plaintext))
    elif headers or allow_plaintext:
        raise click.UsageError("--header and --allow-plaintext go with a URL, not with an APP.")
    else:
        run = partial(_embed, agent, participant, DEFAULT_DATA if data is None else data)

    status = 0
    try:
        run(Relay(Editor.take_standard_streams()))
    except* (ClientConnectionError, CommandError, DataFolderError) as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        click.echo(f"Error: {harmless(str(error))}", err=True)
        status = 1
    except* KeyboardInterrupt:
        status = INTERRUPTED
    except* (BrokenPipeError, ConnectionResetError):
        status = BROKEN_PIPE
    raise SystemExit(status)


def _target(
    url: str, participant: str | None, headers: dict[str, str], allow_plaintext: bool
) -> Target:
    try:
        target = Target(url, participant, headers)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if target.exposes_credentials and not allow_plaintext:
        raise click.UsageError(
            f"{target} is not encrypted, and headers, a user name or a query may hold secrets. "
            "Use wss://, or pass --allow-plaintext."
        )
    return target


def _bridge(target: Target, relay: Relay) -> None:
    from agentsrt.channels.acp.bridge.remote import connect_remote

    trio.run(relay.run, connect_remote(target))


def _embed(source: str, participant: str | None, data: str, relay: Relay) -> None:
    # Imported here so that a bridge to a URL does not wait for them.
    from agentsrt.cli.app_source import AppSource
    from agentsrt.cli.env_file import load_env_file
    from agentsrt.cli.output import start_output
    from agentsrt.cli.serve import _data_folder
    from agentsrt.cli.serving import CLOSING_TIMEOUT
    from agentsrt.cli.stopping import Watchdog

    output = start_output(as_json=False, level="info")
    folder = _data_folder(data)

    async def talk(app: App, path: str, watchdog: Watchdog) -> None:
        watchdog.start()
        async with background() as nursery:

            async def stop_when_signalled() -> None:
                await watchdog.stop.wait()
                talking.cancel()

            talking = trio.CancelScope()
            nursery.start_soon(stop_when_signalled)
            async with open_runtime(app, data=folder) as runtime:
                with talking:
                    await relay.run(connect_embedded(runtime, path, participant))

    try:
        for problem in load_env_file(Path(".env")):
            output.warn("env:problem", problem)
        os.environ["AGENTSRT_DATA"] = str(folder)
        app = AppSource(source).load()
        path = _acp_path(app, source)
        watchdog = Watchdog(output, app.settings.shutdown_timeout + CLOSING_TIMEOUT)
        try:
            trio.run(talk, app, path, watchdog)
        finally:
            watchdog.listen()  # Python still waits for the app's threads.
    except (CommandError, DataFolderError) as error:
        trio.run(relay.fail_requests, str(error))  # Editors show this, but often hide stderr.
        raise


def _acp_path(app: App, source: str) -> str:
    from agentsrt.channels import AcpChannel, Channels

    for route in routing_of(app).agent_routes:
        if isinstance(channels := getattr(route.agent, "channels", None), Channels):
            for channel in channels._by_key.values():
                if isinstance(channel, AcpChannel) and channel.path == route.path:
                    return channel.path
    raise CommandError(
        f"{source} has no ACP channel. Give the agent `channels = Channels(acp=AcpChannel())`, "
        "and add a Gateway for it to the App's routes."
    )
