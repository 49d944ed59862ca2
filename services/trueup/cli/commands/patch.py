"""`trueup patch`: upgrade the packages of a pool's nodes, as a rollout."""

import click

from trueup.cli.client import completing, requests
from trueup.cli.client.addresses import addresses
from trueup.cli.client.connection import Connect, uses_api
from trueup_schemas.names import PATCH
from trueup_schemas.pools import MachineConfigPool


@click.command()
@click.argument(
    "words", nargs=-1, required=True, metavar="mcp/NAME", shell_complete=completing.one_object
)
@requests.cancel
@uses_api
def command(words: tuple[str, ...], cancel: bool, connect: Connect) -> None:
    """Upgrade the packages of a pool's nodes. An upgrade is not undone, even if it fails.

    Each node is drained and upgraded, and reboots if it needs to. The command returns at once;
    `trueup status --wait` waits for the nodes.
    """
    named = addresses(words, "")
    if not all(it.name and it.kind is MachineConfigPool for it in named):
        raise click.UsageError("name each pool as mcp/NAME")
    with connect() as client:
        for address in named:
            requests.annotate(client, address, PATCH, cancel=cancel)
            done = "patch run cancelled" if cancel else "will be patched"
            click.echo(f"{address} {done}; an upgrade is not undone")
