"""`trueup apply`: make the server's objects what the files say, as one change."""

from pathlib import Path

import click
from msgspec.structs import replace

from trueup.cli import garbage, options
from trueup.cli.client import batch, changes, plan_files
from trueup.cli.client.connection import Connect, uses_api
from trueup.cli.client.files import Source
from trueup_schemas.plans import ChangeRequest


@click.command()
@options.files(required=False)
@options.recursive
@click.option(
    "--prune",
    is_flag=True,
    help="Also delete the objects that match -l and are no longer in the manifests.",
)
@options.prune_selector
@click.option(
    "--plan",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Apply a plan that `trueup plan --out` saved, unless it is out of date. "
    "A plan holds no Secret's data, so give its Secrets with -f.",
)
@options.dry_run
@options.namespace()
@uses_api
def command(
    files: tuple[Source, ...],
    recursive: bool,
    prune: bool,
    selector: str | None,
    plan: Path | None,
    dry_run: bool,
    namespace: str | None,
    connect: Connect,
) -> None:
    """Create or update objects from manifests.

    All the objects are stored as one change, which takes effect whole or not at all. If the
    manifests were exported from a cluster, the objects that a controller generated are skipped.
    """
    if not (files or plan):
        raise click.UsageError("give -f FILE_OR_DIR, -k DIR or --plan FILE")
    if plan and (prune or selector):
        raise click.UsageError("--prune and -l do not go with --plan; give them to `trueup plan`")
    garbage.collect_rarely()
    pruning = changes.pruning(prune, selector, namespace)
    saved = plan_files.read(plan) if plan else None
    manifests = batch.read(files, recursive) if files else []
    with connect() as client:
        sender = changes.Sender(client)
        if saved:
            secrets = [manifest for manifest in manifests if manifest.kind == "Secret"]
            if len(secrets) < len(manifests):
                client.warn("with --plan, only the Secrets that the plan names are taken from -f")
            if not (saved.edits or saved.secrets):
                client.warn("the plan changes no object")
            request = plan_files.request(saved, sender.edits(secrets, namespace))
        else:
            request = ChangeRequest(edits=sender.edits(manifests, namespace), prune=pruning)
        sender.apply(replace(request, dry_run=dry_run))
