"""`trueup blame`: find who last changed a file on a node."""

import click
import msgspec

from trueup.cli import change_text, options
from trueup.cli.client import completing
from trueup.cli.client.addresses import one_object
from trueup.cli.client.connection import Connect, uses_api
from trueup.cli.printing import print_data
from trueup_schemas.changes import Blame


@click.command()
@click.argument("node", metavar="node/NAME", shell_complete=completing.one_object)
@click.argument("path")
@options.output()
@uses_api
def command(node: str, path: str, output: str | None, connect: Connect) -> None:
    """Show the config, change and person behind a node's file."""
    named = one_object((node if "/" in node else f"node/{node}",), None, "")
    if named["kind"] != "Node":
        raise click.UsageError("name a node, as in node/worker-0")
    with connect() as client:
        query = {"node": named["key"], "path": path}
        blame = msgspec.convert(client.request("GET", "/trueup/v1/blame", query=query), Blame)
    if output:
        print_data(blame, output)
    else:
        click.echo("\n".join(change_text.blame_lines(blame)))
