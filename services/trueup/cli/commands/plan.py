"""`trueup plan`: what `apply` or `delete` would change, and what that would disrupt."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import click
from msgspec.structs import replace

from trueup.api.rules.admission.manifests import Manifest
from trueup.api.rules.plan.planner import Planner
from trueup.cli import offline_checks, options, plan_text
from trueup.cli.client import batch, changes, exports, plan_files
from trueup.cli.client.connection import Connect, uses_api
from trueup.cli.client.files import Source
from trueup.cli.printing import print_data, warn
from trueup.core.domain import builtin
from trueup.core.domain.view import Draft
from trueup.core.objects.stamping import stamp
from trueup_schemas.plans import PlanRequest
from trueup_schemas.resource import Resource

CHANGES = 2
"""The exit status, under --detailed-exitcode, when some object would change."""


class _Command(click.Command):
    """Exits with 1 for a usage error, because click's usual 2 means here that there are changes."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            raise click.ClickException(f"{error.format_message()} See --help.") from None


@click.command(cls=_Command)
@options.files()
@options.recursive
@click.option("--delete", is_flag=True, help="Plan deleting the objects, not applying them.")
@click.option(
    "--against",
    multiple=True,
    metavar="FILE_OR_DIR",
    type=click.Path(exists=True, path_type=Path),
    help="Compare with these manifests instead of with a server. May be repeated.",
)
@click.option(
    "--prune",
    is_flag=True,
    help="Also plan to delete the objects that are no longer in the manifests. "
    "It needs -l or --against.",
)
@options.prune_selector
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the plan to this file, for `apply --plan`.",
)
@options.show_private
@click.option("--detailed-exitcode", is_flag=True, help="Exit with 2 if any object would change.")
@options.output()
@options.namespace()
@uses_api
def command(
    files: tuple[Source, ...],
    recursive: bool,
    delete: bool,
    against: tuple[Path, ...],
    prune: bool,
    selector: str | None,
    out: Path | None,
    show_private: bool,
    detailed_exitcode: bool,
    output: str | None,
    namespace: str | None,
    connect: Connect,
) -> None:
    """Show what applying manifests would change and disrupt. It changes nothing.

    It exits with 1 if the change would be refused, or would leave a pool degraded.
    """
    if prune and delete:
        raise click.ClickException("--prune does not go with --delete")
    if against and (selector or out):
        raise click.ClickException("-l and --out need a server, so they do not go with --against")
    if out:
        plan_files.check_destination(out)
    manifests = offline_checks.served(files, recursive)
    if against:
        present = _present(against, recursive, namespace)
        planner = _offline_planner(manifests, present, namespace, delete, prune)
        plan = planner.plan(datetime.now(UTC), show_private=show_private)
        for warning in plan.warnings:
            warn(warning)
    else:
        pruning = changes.pruning(prune, selector, namespace)
        with connect() as client:
            sender = changes.Sender(client)
            if delete:
                found = (batch.address(each, namespace, client.namespace) for each in manifests)
                edits = changes.deletions(found)[::-1]
            else:
                edits = sender.edits(manifests, namespace)
            plan = sender.plan(
                PlanRequest(edits=edits, prune=pruning, show_private=show_private, save=bool(out))
            )
    if output:
        print_data(replace(plan, saved=None), output)
    else:
        click.echo("\n".join(plan_text.lines(plan)))
    if degraded := [pool.name for pool in plan.pools if pool.errors]:
        raise click.ClickException(f"this would leave the pool {', '.join(degraded)} degraded")
    if out:
        plan_files.write(out, plan)
    if detailed_exitcode and plan.objects:
        raise click.exceptions.Exit(CHANGES)


def _offline_planner(
    manifests: list[Manifest],
    present: list[Resource],
    namespace: str | None,
    delete: bool,
    prune: bool,
) -> Planner:
    planner = Planner(Draft(records=[*builtin.RESOURCES, *present]), {}, offline=True)
    if delete:
        for manifest in reversed(_offline(manifests)):
            address = batch.address(manifest, namespace, "default")
            planner.delete(address.kind, address.key)
    else:
        wanted = offline_checks.resources(_offline(manifests), namespace)
        _apply(planner, wanted, present if prune else ())
    return planner


def _offline(manifests: list[Manifest]) -> list[Manifest]:
    # With no server, exported Nodes are all that says which fleet the plan is for.
    return exports.applicable(manifests, is_own=lambda manifest: manifest.kind == "Node")


def _present(paths: Sequence[Path], recursive: bool, namespace: str | None) -> list[Resource]:
    # An empty folder stands for a new fleet. In Git it holds a hidden file, such as .gitkeep.
    filled = [path for path in paths if not path.is_dir() or any(path.glob("[!.]*"))]
    manifests = offline_checks.served(filled, recursive) if filled else []
    found = offline_checks.resources(_offline(manifests), namespace, quiet=True)
    return [stamp(None, resource, now=None) for resource in found]


def _apply(planner: Planner, wanted: Sequence[Resource], prunable: Sequence[Resource]) -> None:
    for resource in wanted:
        planner.put(resource)
    kept = {(type(resource), resource.key) for resource in wanted} | builtin.PERMANENT
    for resource in reversed(prunable):
        # Nodes in --against only describe the fleet. The manifests in -f never hold them.
        if (type(resource), resource.key) not in kept and not resource.api.made_by:
            planner.delete(type(resource), resource.key)
