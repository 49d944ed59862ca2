"""`trueup logs`: print a node's journal, or the output of an image build."""

from urllib.parse import quote

import click

from trueup.cli.client.addresses import Address, addresses
from trueup.cli.client.connection import Client, Connect, uses_api
from trueup_schemas.columns import at
from trueup_schemas.node_logs import MAX_LINES
from trueup_schemas.nodes import Node
from trueup_schemas.os_images import MachineOSBuild, MachineOSConfig

NODE_SECONDS = 30
"""The API waits this long for a node to answer, so the client must wait that much longer."""


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="node/NAME|machineosbuild/NAME")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines.")
@click.option("-u", "--unit", help="For a node, print only the lines of this unit.")
@click.option(
    "--tail",
    type=click.IntRange(1, MAX_LINES),
    help="For a node, how many of the newest lines to print. The default is 200.",
)
@uses_api
def command(
    words: tuple[str, ...], follow: bool, unit: str | None, tail: int | None, connect: Connect
) -> None:
    """Print a node's journal, or the output of an image build.

    Given machineosconfig/NAME, it prints the output of that object's current build.
    """
    address, *more = addresses(words, "")
    if more or not address.name or address.kind not in (Node, MachineOSBuild, MachineOSConfig):
        raise click.UsageError("name one node/NAME, machineosbuild/NAME or machineosconfig/NAME")
    if (unit or tail) and address.kind is not Node:
        raise click.UsageError("--unit and --tail are for a node")
    given = {"follow": "true" * follow, "unit": unit, "lines": tail}
    query = {key: str(value) for key, value in given.items() if value}
    with connect() as client:
        if address.kind is Node:
            path = f"/trueup/v1/nodes/{quote(address.name)}/log"
        else:
            path = f"/trueup/v1/builds/{quote(_build_name(client, address))}/log"
        idle_seconds = None if follow else NODE_SECONDS * (address.kind is Node)
        with client.stream("GET", path, query=query, idle_seconds=idle_seconds) as response:
            for data in response.iter_bytes():
                click.echo(data, nl=False)


def _build_name(client: Client, address: Address) -> str:
    manifest = client.get(address)
    if address.kind is MachineOSBuild:
        return address.name
    if name := at("status", "machineOSBuild", "name")(manifest):
        return str(name)
    causes = (condition.get("message") for condition in at("status", "conditions")(manifest) or ())
    cause = next(filter(None, causes), "the builder has not seen it yet")
    raise click.ClickException(f"MachineOSConfig {address.name} has no build: {cause}")
