"""`trueup reboot`: reboot a pool or a node, as a rollout."""

import click

from trueup.cli.client import completing, requests
from trueup.cli.client.addresses import addresses
from trueup.cli.client.connection import Connect, uses_api
from trueup_schemas.names import REBOOT
from trueup_schemas.nodes import Node
from trueup_schemas.pools import MachineConfigPool


@click.command()
@click.argument(
    "words",
    nargs=-1,
    required=True,
    metavar="mcp/NAME|node/NAME",
    shell_complete=completing.one_object,
)
@requests.cancel
@uses_api
def command(words: tuple[str, ...], cancel: bool, connect: Connect) -> None:
    """Drain and reboot pools or nodes, within the budget.

    The command returns at once. A pool is not Updated until its nodes have all come back, so
    `trueup status --wait` waits for them.
    """
    named = addresses(words, "")
    if not all(it.name and it.kind in (MachineConfigPool, Node) for it in named):
        raise click.UsageError("name each pool or node as mcp/NAME or node/NAME")
    with connect() as client:
        for address in named:
            requests.annotate(client, address, REBOOT, cancel=cancel)
            click.echo(f"{address} {'reboot cancelled' if cancel else 'will reboot'}")
