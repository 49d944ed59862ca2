"""`trueup run`: run one service as its own process."""

import inspect
import socket
from functools import partial
from typing import Any

import anyio
import click

from trueup.cli import daemon, options, serving, wiring
from trueup.core.runtime import metrics
from trueup.core.runtime.logs import Log
from trueup.core.trust import service_keys
from trueup.core.trust.state import StateFolder

NATS = click.Option(
    ["--nats"],
    multiple=True,
    metavar="URL",
    envvar="TRUEUP_NATS",
    help="The NATS URL for this process, if it differs from the nodes' URL. May be repeated.",
)
LISTEN = click.Option(
    ["--listen"],
    type=daemon.host_and_port,
    metavar="HOST:PORT",
    default=f"0.0.0.0:{serving.API_PORT}",
    show_default=True,
    envvar="TRUEUP_LISTEN",
    help="Where to serve HTTPS.",
)


class _Services(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return wiring.names()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in wiring.names():
            return None

        def start(**values: Any) -> None:
            serving.run(partial(_serve, cmd_name, values))

        summary = inspect.getdoc(wiring.build_function(cmd_name))
        command = click.Command(cmd_name, callback=start, help=summary)
        options.state(
            "The directory that `trueup init` made. Any service but the API can instead be "
            "given only its own folder in it, services/SERVICE."
        )(command)
        command.params += [NATS, daemon.HEALTH, daemon.INSECURE_REGISTRY]
        command.params += [*([LISTEN] if cmd_name == "api" else []), *wiring.options(cmd_name)]
        return command


@click.group(cls=_Services, options_metavar="", subcommand_metavar="SERVICE [OPTIONS]")
def command() -> None:
    """Run one service of the control plane.

    Each flag can also be set by an environment variable, such as TRUEUP_STATE for --state.
    """


async def _serve(name: str, values: dict[str, Any]) -> None:
    state = StateFolder(values["state"].absolute())
    keys = service_keys.load(values["state"], name, wiring.declared(name))
    metrics.READY.labels(name)  # An alert needs a series to fire on while NATS is out of reach.

    def listen() -> socket.socket:
        return serving.listen(*values["listen"])

    async with (
        serving.service_context(state, keys, listen, values) as (context, checks),
        serving.services([name], context, values) as (_, connected),
    ):
        checks.append(connected)
        Log(name).info("ready")
        await anyio.sleep_forever()
