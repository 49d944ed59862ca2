"""`trueup render`: what the render service would make of some manifests, with no server."""

from pathlib import Path

import click

from trueup.cli import _garbage, _manifests, _options
from trueup.cli._printing import print_data, warn
from trueup.domain import builtin, inputs
from trueup.domain.fields import suggest
from trueup.domain.generated.configs import Source, failure
from trueup.domain.rendering import render
from trueup.domain.view import Draft
from trueup_schemas.configs import MachineConfig
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import ObjectMeta


@click.command()
@_options.files()
@_options.recursive()
@click.option("--pool", "name", required=True, help="master, worker, or a pool in the manifests.")
@_options.output(default="yaml")
def command(files: tuple[Path, ...], recursive: bool, name: str, output: str) -> None:
    """Print a pool's rendered MachineConfig. It needs no server."""
    _garbage.collect_rarely()
    resources = _manifests.resources(_manifests.served(files, recursive))
    view = Draft(records=[*builtin.RESOURCES, *resources])
    pools = view.all(MachineConfigPool)
    if name not in pools:
        remedy = f"add its MachineConfigPool to the manifests, or {suggest(name, pools)}"
        raise click.ClickException(f"there is no pool {name!r}; {remedy}")
    for each in resources:
        if isinstance(each, Source) and (problem := failure(view, each)):
            warn(f"{type(each).__name__}/{each.key}: {problem}")
    if not (configs := inputs.selected(view, pools[name])):
        warn(f"the pool {name} selects none of these configs")
    rendered = render(name, configs)
    head = MachineConfig(metadata=ObjectMeta(name=rendered.rendering.target.config))
    print_data(head.manifest() | {"spec": rendered.spec}, output)
