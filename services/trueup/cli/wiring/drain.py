from pathlib import Path

import click

from trueup.cli.wiring import ServiceContext
from trueup.core.domain.failure import Failure
from trueup.core.runtime.service import Service
from trueup.drain import service
from trueup.drain.commands import Commands

SERVICE = service.with_nothing()


@click.option(
    "--drain-kubeconfig",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The Kubernetes cluster in which to cordon and drain nodes.",
)
@click.option("--drain-command", default="", help="Run this to drain the node $TRUEUP_NODE.")
@click.option("--undrain-command", default="", help="Run this to put $TRUEUP_NODE back in service.")
@click.option(
    "--drain-command-timeout",
    type=click.IntRange(min=1),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="How long either command may run before it is killed and tried again.",
)
def build(
    context: ServiceContext,
    drain_kubeconfig: Path | None,
    drain_command: str,
    undrain_command: str,
    drain_command_timeout: int,
) -> Service:
    """Drain nodes for their updates, in a cluster or by command."""
    commands = drain_command or undrain_command
    if drain_kubeconfig and commands:
        raise click.UsageError("give --drain-kubeconfig or the drain commands, not both")
    if commands:
        return service.with_commands(
            Commands(drain_command, undrain_command, drain_command_timeout)
        )
    if drain_kubeconfig is None:
        return service.with_nothing()
    try:
        from trueup.drain.kubernetes import KubernetesCluster
    except ModuleNotFoundError as error:
        raise Failure(
            f"--drain-kubeconfig needs {error.name}; install trueup with its `kubernetes` extra"
        ) from None
    cluster = KubernetesCluster(drain_kubeconfig)
    context.resources.push_async_callback(cluster.close)
    return service.with_cluster(cluster)
