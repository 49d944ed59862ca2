"""`trueup delete`: remove objects, named on the command line or by their manifests."""

import click

from trueup.api.http.errors import not_found
from trueup.cli import options
from trueup.cli.client import batch, changes, completing
from trueup.cli.client.addresses import addresses
from trueup.cli.client.connection import Connect, uses_api
from trueup.cli.client.files import Source
from trueup_schemas.plans import ChangeRequest


@click.command()
@click.argument("words", nargs=-1, metavar="[KIND NAME...]", shell_complete=completing.objects)
@options.files(required=False)
@options.recursive
@click.option("--ignore-not-found", is_flag=True, help="Succeed even if an object does not exist.")
@options.dry_run
@options.namespace()
@uses_api
def command(
    words: tuple[str, ...],
    files: tuple[Source, ...],
    recursive: bool,
    ignore_not_found: bool,
    dry_run: bool,
    namespace: str | None,
    connect: Connect,
) -> None:
    """Delete objects. Nodes undo what a deleted config did.

    The deletions are one change, so if the server refuses one, all the objects are kept.
    """
    if bool(words) == bool(files):
        raise click.UsageError("give either -f FILE_OR_DIR, -k DIR or KIND NAME")
    manifests = batch.read(files, recursive)[::-1] if files else []
    with connect() as client:
        wanted = [batch.address(manifest, namespace, client.namespace) for manifest in manifests]
        wanted = wanted or addresses(words, namespace or client.namespace)
        if not wanted[0].name:
            raise click.UsageError(f"name the {wanted[0].kind.api.plural} to delete")
        request = ChangeRequest(edits=changes.deletions(wanted), dry_run=dry_run)
        result = changes.Sender(client).apply(request)
    missing = [
        click.ClickException(str(not_found(changes.address_of(each).kind, each.name)))
        for each in result.objects
        if each.result == "absent"
    ]
    if missing and not ignore_not_found:
        raise ExceptionGroup("not found", missing)
