"""`trueup render`: what the render service would make of some manifests, with no server."""

import click

from trueup.cli import garbage, offline_checks, options
from trueup.cli.client.files import Source
from trueup.cli.printing import print_data, warn
from trueup.core.documents.fields import suggest
from trueup.core.domain import builtin
from trueup.core.domain.view import Draft
from trueup.render.rules import host_configs, inputs
from trueup.render.rules.generated import configs as generated
from trueup.render.rules.rendering import render
from trueup_schemas.configs import MachineConfig
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import ObjectMeta


@click.command()
@options.files()
@options.recursive
@click.option(
    "--pool",
    "name",
    required=True,
    help="The pool to render: master, worker, or one in the manifests.",
)
@options.output(default="yaml")
def command(files: tuple[Source, ...], recursive: bool, name: str, output: str) -> None:
    """Print a pool's rendered MachineConfig. It needs no server."""
    garbage.collect_rarely()
    resources = offline_checks.resources(offline_checks.served(files, recursive))
    view = Draft(records=[*builtin.RESOURCES, *resources])
    pools = view.all(MachineConfigPool)
    if name not in pools:
        remedy = f"add its MachineConfigPool to the manifests, or {suggest(name, pools)}"
        raise click.ClickException(f"there is no pool {name!r}; {remedy}")
    for resource in resources:
        if isinstance(resource, generated.Source) and (
            problem := generated.failure(view, resource)
        ):
            warn(f"{type(resource).__name__}/{resource.key}: {problem}")
    for secret in list(host_configs.stand_ins(view)):
        warn(f"the Secret {secret.key} is not among the manifests, so its values count as empty")
        view.put(secret)
    if not (configs := inputs.selected(view, pools[name])):
        warn(f"the pool {name} selects none of these configs")
    rendered = render(name, configs)
    head = MachineConfig(metadata=ObjectMeta(name=rendered.rendering.target.config))
    print_data(head.manifest() | {"spec": rendered.spec}, output)
